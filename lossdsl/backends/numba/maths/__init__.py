"""Maths on vectors, for jitted code."""

from lossdsl.backends.numba.maths.elementary import (
    absolute,
    exp,
    floor,
    log,
    maximum,
    minimum,
    rint,
    sign,
    sqrt,
    tanh,
)

__all__ = ["absolute", "exp", "floor", "log", "maximum", "minimum", "rint", "sign", "sqrt", "tanh"]
