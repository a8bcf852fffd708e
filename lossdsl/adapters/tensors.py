"""What the PyTorch, JAX and Keras adapters share: a loss's defaults, and the arguments of a call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lossdsl.calls.arguments import Array
from lossdsl.calls.caller import ALIASES, Inputs
from lossdsl.ir import WEIGHT
from lossdsl.loss import Loss


def split_defaults(loss: Loss) -> tuple[dict[str, float], dict[str, Array]]:
    """The scalars, which are compiled in, and the arrays."""
    defaults = loss.bound_defaults
    arrays = {name: value for name, value in defaults.items() if isinstance(value, np.ndarray)}
    return {name: value for name, value in defaults.items() if isinstance(value, float)}, arrays


def gathered(
    defaults: Mapping[str, Any], pred: Any, label: Any, weight: Any, inputs: Inputs, values: Mapping[str, Any]
) -> dict[str, Any]:
    named = {ALIASES.get(name, name): value for name, value in {**values, **(inputs or {})}.items()}
    placed = {"pred": pred, "label": label, WEIGHT: weight}
    return {**defaults, **named, **{name: value for name, value in placed.items() if value is not None}}
