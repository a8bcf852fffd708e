"""The pass over all rows that makes exact derivatives safe, as one compiled loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.analysis.probe import Array

Order = Literal["C", "F"]


class Slopes(NamedTuple):
    """(rows, outputs) in C order, but for the weights. A row without a minimiser has NaN."""

    gradient: Array
    hessian: Array
    scores: Array
    minimisers: Array
    weights: Array


@dataclass(frozen=True)
class Limits:
    """One value for each output."""

    # A row reaches this far beyond its minimiser.
    beyond: Array
    # A row that has none reaches up to `far`, and the further the steeper it is against the mean `slope`:
    # if all took the same step, no split would gain, and LightGBM would not move.
    far: Array
    slope: Array
    # Upwards, it reaches no further than this.
    rise: Array
    # Within about `near` of a lopsided kink, a row on the gentle side gets this much more curvature.
    near: Array
    kink_below: Array
    kink_above: Array
    # The curvature of a row where the loss is flat.
    flat: Array | float = 0.0
    gradient_factor: Array | float = 1.0
    curvature_factor: Array | float = 1.0


def safe_derivatives(
    slopes: Slopes, limits: Limits, order: Order, dtype: DTypeLike = np.float32
) -> tuple[Array, Array]:
    """The gradient and the curvature. Both boosters take float32, so that spares them a copy."""
    rows, outputs = shape = slopes.scores.shape
    table = np.empty((outputs, len(vars(limits))), slopes.scores.dtype)
    for column, values in enumerate(vars(limits).values()):
        table[:, column] = values
    gradient, curvature = np.empty(rows * outputs, dtype), np.empty(rows * outputs, dtype)
    steps = (outputs, 1) if order == "C" else (1, rows)
    kernel = _compiled(table.dtype, gradient.dtype)
    kernel(rows, outputs, *steps, table, *(array.ravel() for array in slopes), gradient, curvature)
    return gradient.reshape(shape, order=order), curvature.reshape(shape, order=order)


@cache
def _compiled(given: np.dtype[Any], wanted: np.dtype[Any]) -> Callable[..., None]:
    from numba import from_dtype, types

    from lossdsl.backends.numba.cache import compile_function

    read, written = types.Array(from_dtype(given), 1, "C", readonly=True), from_dtype(wanted)[::1]
    signature = types.void(*[types.uintp] * 4, from_dtype(given)[:, ::1], *[read] * 5, written, written)
    kernel: Callable[..., None] = compile_function(_kernel, signature)
    return kernel


def _kernel(
    rows: Any,
    outputs: Any,
    row_step: Any,
    output_step: Any,
    limits: Array,
    gradient: Array,
    hessian: Array,
    scores: Array,
    minimisers: Array,
    weights: Array,
    safe_gradient: Array,
    curvature: Array,
) -> None:
    # Unsigned indices spare the test for negative ones, which would keep LLVM from vectorising.
    block: Any = np.uintp(512)
    for first in range(np.uintp(0), rows, block):
        for k in range(outputs):
            beyond, far, slope, rise = limits[k, 0], limits[k, 1], limits[k, 2], limits[k, 3]
            near, kink_below, kink_above = limits[k, 4], limits[k, 5], limits[k, 6]
            flat, g_factor, h_factor = limits[k, 7], limits[k, 8], limits[k, 9]
            for i in range(first, min(first + block, rows)):
                source, target = i * outputs + k, i * row_step + k * output_step
                g, h, weight = gradient[source], hessian[source], weights[i]
                size, usual, where_flat = abs(g), slope * weight, flat * weight
                distance = abs(scores[source] - minimisers[source])
                from_kink = max(distance, near)
                kink = (kink_above if g > 0 else kink_below) * (near / from_kink / from_kink)
                aimed = max(h, size / (distance + beyond) + size * kink)
                unaimed = max(abs(h), (size + min(size, usual)) / far, -g / rise)
                h = aimed if distance == distance else unaimed
                safe_gradient[target] = g * g_factor
                curvature[target] = (h if h != 0 else where_flat) * h_factor
