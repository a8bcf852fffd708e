"""A loss as C functions that the training engine calls, with no Python in between."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.errors import InputError
from lossdsl.ir import PER_ROW, SCALAR, WEIGHT, Shape
from lossdsl.loss import Loss
from lossdsl.passes.pipeline import Request, build_program
from lossdsl.syntax import Formula
from lossdsl.syntax.formula import NET_WEIGHTS


@dataclass(frozen=True)
class StepKernel:
    """`double kernel(intp *slots, intp rows, intp stride, double count)`, at `address`.

    `slots` holds the address of each of `inputs`, then where to write each of `gradients`.
    `count` is the whole batch's number of rows, or its total weight. The result is the loss, or NaN
    if it or a gradient is NaN. If `splittable`, the results for parts of a batch add up.
    """

    address: int
    inputs: tuple[str, ...]
    gradients: tuple[str, ...]
    splittable: bool


@dataclass(frozen=True)
class Objective:
    """Each penalty is a sum over `net_weights`, whose value `loss` takes as a scalar of that name."""

    loss: StepKernel
    penalties: dict[str, StepKernel]


def compile_objective(
    loss: Loss,
    *,
    dtype: DTypeLike,
    shapes: Mapping[str, Shape],
    wrt: tuple[str, ...],
    reduction: str = "mean",
    planar: bool = True,
) -> Objective:
    """With `planar`, row i of output k is at k*stride + i; else at i*width + k."""
    formula, penalties = loss.parsed, {}
    for name in formula.penalties:
        penalty, how = formula.penalty(name)
        scalars = {key: shapes.get(key, SCALAR) for key in penalty.names if key != NET_WEIGHTS}
        if others := [key for key, shape in scalars.items() if shape != SCALAR]:
            raise InputError(f"'{others[0]}' is inside a sum over net_weights, so it must be one number")
        request = Request(
            ((NET_WEIGHTS, PER_ROW), *scalars.items()), (NET_WEIGHTS, *(key for key in wrt if key in scalars))
        )
        penalties[name] = _step_kernel(penalty, request, np.dtype(dtype), how, planar)
    known = {**shapes, **dict.fromkeys(formula.penalties, SCALAR)}
    names = dict.fromkeys(["pred", *wrt, *formula.names, *formula.penalties, WEIGHT])
    request = Request(
        tuple((name, known[name]) for name in names if name in known), (*wrt, *formula.penalties)
    )
    return Objective(_step_kernel(formula, request, np.dtype(dtype), reduction, planar), penalties)


@lru_cache(maxsize=256)
def _step_kernel(
    formula: Formula, request: Request, dtype: np.dtype[Any], reduction: str, planar: bool
) -> StepKernel:
    program = build_program(formula, request)
    from lossdsl.backends.numba.kernels import kernel_address

    address = kernel_address(program, dtype, mean=reduction == "mean", planar=planar)
    return StepKernel(address, tuple(program.inputs), request.wrt, program.splittable)
