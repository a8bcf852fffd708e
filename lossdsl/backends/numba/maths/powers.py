"""Powers and the Euclidean length."""

import math

from lossdsl.backends.numba.maths.exact import rint, sqrt
from lossdsl.backends.numba.maths.exponential import LN2, LN2_PIECES, exp_reduced, saturation, scale
from lossdsl.backends.numba.maths.logarithm import combine, log1p_excess, split
from lossdsl.backends.numba.maths.toolkit import (
    clamp,
    copy_sign,
    has_sign_bit,
    outside,
    patch,
    patch_all,
    round_product,
    routine,
)
from lossdsl.backends.numba.vector.values import Lanes, multiply_add, select


def _is_whole(x: Lanes) -> Lanes:
    return rint(x).equals(x)


def _power_of_magnitude(x: Lanes, y: Lanes) -> Lanes:
    f, e = split(x)
    exponent = y * combine(f, e)
    whole, n = round_product(clamp(exponent, saturation(x)), 1 / LN2)
    # Reducing piece by piece keeps the rounding of log(x) and of its product with y out of r.
    high, low = LN2_PIECES[x.bits]
    octaves = multiply_add(y, e, -whole)
    first, second = log1p_excess(f)
    r = multiply_add(octaves, low, multiply_add(y, first * second, multiply_add(y, f, octaves * high)))
    return scale(exp_reduced(select(abs(exponent) > saturation(x), 0, r)), n)


def _power_by_logarithm(x: Lanes, y: Lanes) -> Lanes:
    magnitude = _power_of_magnitude(abs(x), y)

    def special() -> Lanes:
        is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & ~y.is_nan())
        result = select(is_one, 1, magnitude)
        signed = select(_is_whole(y * 0.5), result, copy_sign(result, x))
        return select(_is_whole(y), signed, select((x < 0) & (x > -math.inf), math.nan, result))

    return patch(magnitude, has_sign_bit(x) | magnitude.is_nan(), special)


@routine
def power(x: Lanes, y: Lanes) -> Lanes:
    """C's pow. A multiple of 1/2 between -4 and 4 as exponent costs only a few multiplications.

    Each lane chooses its own way. When y is the same throughout a loop, the masks are hoisted out of it.
    """
    size = abs(y)
    simple = _is_whole(y + y) & (size <= 4)
    halves = round_product(size, 2)[1]
    result = x.like(1)
    for bit in (8, 4, 2):
        result = result * result * select((halves & bit) > 0, x, 1)

    def with_root() -> list[Lanes]:
        return [result * sqrt(x), has_sign_bit(x)]

    result, general = patch_all([result, ~simple], simple & ((halves & 1) > 0), with_root, likely=None)

    def inverted() -> list[Lanes]:
        return [1 / result, general | outside(abs(result), float(x.limits.tiny), math.inf)]

    result, general = patch_all([result, general], simple & (y < 0), inverted, likely=None)
    return patch(result, general, lambda: _power_by_logarithm(x, y), likely=None)


@routine
def hypot(x: Lanes, y: Lanes) -> Lanes:
    def length(a: Lanes, b: Lanes) -> Lanes:
        return sqrt(multiply_add(a, a, b * b))

    def rescaled() -> Lanes:
        big = 2.0 ** (x.limits.maxexp * 3 // 4)
        factor = select(plain > 1, x.like(1 / big), big)
        infinite = abs(x).equals(math.inf) | abs(y).equals(math.inf)
        return select(infinite, math.inf, length(x * factor, y * factor) / factor)

    plain = length(x, y)
    return patch(plain, outside(plain, math.sqrt(x.limits.tiny / x.limits.eps), math.inf), rescaled)
