"""A loss as C functions that the training engine calls, with no Python in between."""

from dataclasses import dataclass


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
