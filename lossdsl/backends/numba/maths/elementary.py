"""Elementary functions."""

from lossdsl.backends.numba.vector.arithmetic import larger
from lossdsl.backends.numba.vector.binding import lanewise
from lossdsl.backends.numba.vector.values import Lanes, select


@lanewise
def absolute(x: Lanes) -> Lanes:
    return abs(x)


@lanewise
def sign(x: Lanes) -> Lanes:
    return select(x > 0, 1, select(x < 0, -1, x))


@lanewise
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return larger(a, b)


@lanewise
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return -larger(-a, -b)


@lanewise
def sqrt(x: Lanes) -> Lanes:
    return x.intrinsic("sqrt")


@lanewise
def floor(x: Lanes) -> Lanes:
    return x.intrinsic("floor")


@lanewise
def rint(x: Lanes) -> Lanes:
    return x.intrinsic("rint")


@lanewise
def exp(x: Lanes) -> Lanes:
    return x.intrinsic("exp")


@lanewise
def log(x: Lanes) -> Lanes:
    return x.intrinsic("log")


@lanewise
def tanh(x: Lanes) -> Lanes:
    return x.intrinsic("tanh")
