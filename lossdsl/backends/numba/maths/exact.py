"""Functions that are exact or correctly rounded."""

from lossdsl.backends.numba.vector.arithmetic import larger
from lossdsl.backends.numba.vector.binding import lanewise
from lossdsl.backends.numba.vector.values import Lanes, select


@lanewise
def absolute(x: Lanes) -> Lanes:
    return abs(x)


@lanewise
def sqrt(x: Lanes) -> Lanes:
    return x.intrinsic("sqrt")


@lanewise
def floor(x: Lanes) -> Lanes:
    return x.intrinsic("floor")


@lanewise
def rint(x: Lanes) -> Lanes:
    """The nearest whole number; a tie goes to the even one."""
    return x.intrinsic("rint")


@lanewise
def sign(x: Lanes) -> Lanes:
    """-1 or 1; a zero or NaN is returned as it is."""
    return select(x > 0, 1, select(x < 0, -1, x))


@lanewise
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """NaN if either is. One instruction when `b` is a constant."""
    return larger(a, b)


@lanewise
def minimum(a: Lanes, b: Lanes) -> Lanes:
    """NaN if either is. One instruction when `b` is a constant."""
    return select(b.is_nan(), b, select(b < a, b, a))


@lanewise
def rounded(x: Lanes) -> Lanes:
    """`x` itself. A product is rounded here, and not fused into a sum that uses it."""
    return x.intrinsic("arithmetic.fence")
