"""Functions with kinks and jumps."""

from functools import reduce
from operator import add

import numpy as np

from lossdsl.functions.operators import choose, identity
from lossdsl.functions.record import Function
from lossdsl.ir import ONE, ZERO, F, Node
from lossdsl.ir.ranges import NONNEGATIVE, SIGNED_UNIT, UNIT


def _tie_shares(op: str, sign: int, args: tuple[Node, ...]) -> tuple[Node, ...]:
    """The slopes of a max (sign 1) or min (sign -1): those that attain it share a slope of 1."""
    if len(args) == 2:
        lead = sign * (args[0] - args[1])
        return F.step(lead), F.step(-lead)
    winners = [F.equal(arg, Node(op, *args)) for arg in args]
    return tuple(F.share(winner / reduce(add, winners)) for winner in winners)


def _extreme(name: str, about: str, numpy: np.ufunc, sign: int) -> Function:
    def means(*args: Node) -> Node:
        return sign * F.largest(sign * args[0]) if len(args) == 1 else Node(name, *args)

    return Function(
        name,
        f"the {about} of its arguments, or of one argument's outputs",
        "a, …",
        means=means,
        numpy=lambda *args: reduce(numpy, args),
        slopes=lambda *args: _tie_shares(name, sign, args),
        kernel=f"{numpy.__name__}({{0}}, {{1}})",
    )


PIECEWISE = [
    Function(
        "where",
        "a where c is true, else b",
        "c, a, b",
        means=choose,
        numpy=np.where,
        slopes=lambda c, a, b: (ZERO, F.where(c, 1, 0), F.where(c, 0, 1)),
    ),
    Function(
        "abs",
        "the absolute value",
        numpy=np.abs,
        slopes=F.side,
        kernel="absolute({0})",
        range=NONNEGATIVE,
        parity=1,
    ),
    Function("sign", "-1, 0 or 1", numpy=np.sign, range=SIGNED_UNIT, parity=-1, keeps_sign=True, jumps=True),
    _extreme("min", "smallest", np.minimum, -1),
    _extreme("max", "largest", np.maximum, 1),
    Function("minimum", "min(a, b)", "a, b", means=F.min),
    Function("maximum", "max(a, b)", "a, b", means=F.max),
    Function(
        "clip",
        "min(max(x, low), high)",
        "x, low, high",
        means=lambda x, low, high: F.min(F.max(x, low), high),
    ),
    Function("relu", "max(x, 0)", means=lambda x: F.max(x, 0)),
    Function("floor", "the largest whole number up to x", numpy=np.floor, rising=True, jumps=True),
    Function(
        "round",
        "the nearest whole number; halves go to the even one",
        numpy=np.rint,
        kernel="rint({0})",
        rising=True,
        jumps=True,
    ),
    Function("isnan", "1 where x is NaN, else 0", numpy=np.isnan, kernel="{0} != {0}", range=UNIT),
    Function(
        "stop_gradient",
        "x, with every derivative 0",
        numpy=identity,
        computed=identity,
        rising=True,
        keeps_sign=True,
    ),
    # Slopes of kinks. At the kink each is the mean of its two sides, and so is any power of it.
    Function(
        "side", numpy=np.sign, kernel="sign({0})", shown=F.sign, range=SIGNED_UNIT, parity=-1, jumps=True
    ),
    Function(
        "step",
        numpy=lambda x: np.heaviside(x, 0.5),
        computed=lambda x: F.where(x > 0, 1, F.where(x < 0, 0, 0.5)),
        shown=lambda x: (ONE + F.sign(x)) / 2,
        range=UNIT,
    ),
    Function("share", numpy=identity, computed=identity, shown=identity, range=UNIT),
]
