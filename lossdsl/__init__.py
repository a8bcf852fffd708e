"""A compiler for machine-learning losses."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lossdsl.errors import FormulaError, InputError, LossError, NumericError

if TYPE_CHECKING:
    from lossdsl.analysis.checking import check
    from lossdsl.loss import Loss, compile
    from lossdsl.models import MLP, Boosted, load
    from lossdsl.sweeps.search import sweep

__all__ = [
    "MLP",
    "Boosted",
    "FormulaError",
    "InputError",
    "Loss",
    "LossError",
    "NumericError",
    "check",
    "compile",
    "load",
    "sweep",
]

# Imported on first use, so that `lossdsl --help` doesn't wait for NumPy and Numba.
_HOMES = {
    "check": "analysis.checking",
    "Loss": "loss",
    "compile": "loss",
    "MLP": "models",
    "Boosted": "models",
    "load": "models",
    "sweep": "sweeps.search",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module("lossdsl.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'lossdsl' has no attribute '{name}'")
    globals()[name] = getattr(import_module(f"lossdsl.{_HOMES[name]}"), name)
    return globals()[name]


# Keras loads a saved model only if its loss's class is registered. An older Keras must not break the import.
if "keras" in sys.modules:
    with suppress(ImportError, AttributeError):
        import_module("lossdsl.adapters.keras")
