"""Sine, cosine and arctangent."""

import math

from lossdsl.backends.numba.maths.exact import rint
from lossdsl.backends.numba.maths.toolkit import (
    copy_sign,
    patch,
    polynomial,
    round_product,
    routine,
    short_pieces,
    subtract_multiple,
)
from lossdsl.backends.numba.vector.values import Lanes, multiply_add, select

_HALF_PI_DIGITS = "1.570796326794896619231321691639751442098584699687552910487472"
# For each precision, the largest argument whose multiples of the pieces are exact, and the pieces.
_REDUCTIONS = {
    32: (2.0**12, short_pieces(_HALF_PI_DIGITS, 12, 3)),
    64: (2.0**20, short_pieces(_HALF_PI_DIGITS, 33, 3)),
}


def _turned_sine(r: Lanes, quarters: Lanes) -> Lanes:
    """sin(r + quarters*pi/2) for |r| <= pi/4."""
    square = r * r
    sine = multiply_add(polynomial("sin", square), square, 1) * r
    cosine = multiply_add(polynomial("cos", square), square, 1)
    result = select((quarters & 1) > 0, cosine, sine)
    return (result.to_bits() ^ (quarters >> 1 << (r.bits - 1))).from_bits()


def _wave(x: Lanes, name: str, phase: int) -> Lanes:
    limit, pieces = _REDUCTIONS[x.bits]
    whole, quarters = round_product(x, 2 / math.pi)
    result = _turned_sine(subtract_multiple(x, whole, pieces), quarters + phase)
    return patch(result, abs(x) > limit, lambda: x.intrinsic(name))


@routine
def sin(x: Lanes) -> Lanes:
    return _wave(x, "sin", 0)


@routine
def cos(x: Lanes) -> Lanes:
    return _wave(x, "cos", 1)


def sin_cos_pi(x: Lanes) -> tuple[Lanes, Lanes]:
    """sin(pi x) and cos(pi x), with exact zeros."""
    x = x - rint(x * 0.5) * 2
    whole, quarters = round_product(x, 2)
    r = multiply_add(whole, -0.5, x) * math.pi
    return _turned_sine(r, quarters), _turned_sine(r, quarters + 1)


@routine
def atan(x: Lanes) -> Lanes:
    size = abs(x)
    small = select(size > 1, 1 / size, size)
    square = small * small
    angle = multiply_add(polynomial("atan", square) * square, small, small)
    return copy_sign(select(size > 1, math.pi / 2 - angle, angle), x)
