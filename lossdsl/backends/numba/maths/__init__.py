"""Maths on vectors, for jitted code. docs/kernels.md gives each function's error bound."""

from lossdsl.backends.numba.maths.exact import absolute, floor, maximum, minimum, rint, rounded, sign, sqrt
from lossdsl.backends.numba.maths.exponential import exp, expm1, expm1_minus_x
from lossdsl.backends.numba.maths.gamma import lgamma, lgamma_difference, polygamma, polygamma_difference
from lossdsl.backends.numba.maths.hyperbolic import asinh, atanh, cosh, logcosh, sinh, tanh
from lossdsl.backends.numba.maths.logarithm import log, log1p, log1p_minus_x, log1p_of_fraction
from lossdsl.backends.numba.maths.normal import (
    erf,
    erfc,
    log_normal_cdf,
    normal_cdf,
    normal_hazard,
    normal_hazard_excess,
)
from lossdsl.backends.numba.maths.powers import hypot, power
from lossdsl.backends.numba.maths.trigonometric import atan, cos, sin

__all__ = [
    "absolute",
    "asinh",
    "atan",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "expm1_minus_x",
    "floor",
    "hypot",
    "lgamma",
    "lgamma_difference",
    "log",
    "log1p",
    "log1p_minus_x",
    "log1p_of_fraction",
    "log_normal_cdf",
    "logcosh",
    "maximum",
    "minimum",
    "normal_cdf",
    "normal_hazard",
    "normal_hazard_excess",
    "polygamma",
    "polygamma_difference",
    "power",
    "rint",
    "rounded",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "tanh",
]
