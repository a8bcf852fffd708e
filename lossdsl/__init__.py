"""A compiler for machine-learning losses."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lossdsl.errors import FormulaError, InputError, LossError, NumericError

if TYPE_CHECKING:
    from lossdsl.loss import Loss, compile
    from lossdsl.models import MLP, load

__all__ = ["MLP", "FormulaError", "InputError", "Loss", "LossError", "NumericError", "compile", "load"]

# Imported on first use, so that `lossdsl --help` doesn't wait for NumPy and Numba.
_HOMES = {"Loss": "loss", "compile": "loss", "MLP": "models", "load": "models"}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module("lossdsl.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'lossdsl' has no attribute '{name}'")
    globals()[name] = getattr(import_module(f"lossdsl.{_HOMES[name]}"), name)
    return globals()[name]
