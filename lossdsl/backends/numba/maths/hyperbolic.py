"""Hyperbolic functions and their inverses."""

from lossdsl.backends.numba.maths.exact import sqrt
from lossdsl.backends.numba.maths.exponential import LN2, exp, exp_times, power_of_two
from lossdsl.backends.numba.maths.logarithm import log1p
from lossdsl.backends.numba.maths.toolkit import at_most, copy_sign, polynomial, round_product, routine
from lossdsl.backends.numba.vector.values import Lanes, multiply_add, select

# From here on exp(-2x) vanishes beside 1, in float64 too.
_FLAT = 20


@routine
def tanh(x: Lanes) -> Lanes:
    # With exp(2|x|) = 2^n (c + r)/(c - r) and c = r coth(r), one division serves for both quotients.
    size = at_most(abs(x), _FLAT)
    whole, n = round_product(size, 2 / LN2)
    r = multiply_add(whole, -LN2 / 2, size)
    square = r * r
    c = multiply_add(polynomial("x_coth_x", square), square, 1)
    weight, total = power_of_two(n - 1) - 0.5, c + r
    return copy_sign(multiply_add(weight, total, r) / multiply_add(weight, total, c), x)


@routine
def cosh(x: Lanes) -> Lanes:
    half = exp_times(abs(x), 0.5)
    return half + 0.25 / half


@routine
def sinh(x: Lanes) -> Lanes:
    size, square = abs(x), x * x
    half = exp_times(size, 0.5)
    near = multiply_add(polynomial("sinh", square) * square, size, size)
    return copy_sign(select(size < 1, near, half - 0.25 / half), x)


@routine
def logcosh(x: Lanes) -> Lanes:
    size, square = abs(x), x * x
    near = multiply_add(polynomial("logcosh", square), square, 0.5) * square
    decay = exp(at_most(size, _FLAT) * -2)
    return select(size < 1, near, multiply_add(polynomial("logcosh_tail", decay), decay, size - LN2))


@routine
def asinh(x: Lanes) -> Lanes:
    size, square = abs(x), x * x
    huge = size > 1 / float(x.limits.eps)
    grown = size + square / (1 + sqrt(square + 1))
    return copy_sign(log1p(select(huge, size, grown)) + select(huge, x.like(LN2), 0), x)


@routine
def atanh(x: Lanes) -> Lanes:
    size = abs(x)
    return copy_sign(log1p((size + size) / (1 - size)) * 0.5, x)
