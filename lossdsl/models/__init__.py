"""Models trained on a formula. Their modules are imported on first use, so `settings` stays cheap."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lossdsl.models.boosted import Boosted
    from lossdsl.models.loading import load
    from lossdsl.models.mlp import MLP
    from lossdsl.models.reporting import Progress, Reporter
    from lossdsl.models.rows import MissingInputError

__all__ = ["MLP", "Boosted", "MissingInputError", "Progress", "Reporter", "load"]

_HOMES = {
    "Boosted": "boosted",
    "MLP": "mlp",
    "MissingInputError": "rows",
    "Progress": "reporting",
    "Reporter": "reporting",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lossdsl.models' has no attribute '{name}'")
    return getattr(import_module(f"lossdsl.models.{_HOMES[name]}"), name)
