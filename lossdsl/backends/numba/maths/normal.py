"""The normal distribution. Every tail comes from one approximation, of hazard(x) - x for x >= 0."""

import math

from lossdsl.backends.numba.maths.exponential import exp_of_sum, saturation
from lossdsl.backends.numba.maths.logarithm import log1p
from lossdsl.backends.numba.maths.toolkit import at_most, copy_sign, polynomial, routine
from lossdsl.backends.numba.vector.values import Lanes, Operand, multiply_add, select

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_PEAK = 1 / _ROOT_TWO_PI


def _excess(size: Lanes) -> Lanes:
    inverse = 1 / (size + 4)
    return polynomial("hazard_excess", multiply_add(inverse, -8, 1)) * inverse


def _hazard(size: Lanes) -> Lanes:
    return size + _excess(size)


def _bell(size: Lanes, rate: float, factor: Operand) -> Lanes:
    """factor * exp(-rate * size^2), where rate is a power of two."""
    size = at_most(size, math.sqrt(saturation(size) / rate))
    # The upper half of the digits has an exact square.
    head = (size.to_bits() & -(1 << (size.limits.nmant // 2 + 1))).from_bits()
    return exp_of_sum(head * head * -rate, (size - head) * (size + head) * -rate, factor)


def _upper_tail(size: Lanes, hazard: Lanes) -> Lanes:
    return _bell(size, 0.5, _PEAK / hazard)


def _central_erf(x: Lanes) -> Lanes:
    """For |x| <= 1."""
    return multiply_add(polynomial("erf", x * x), x, x)


def _erfc_tail(size: Lanes) -> Lanes:
    return _bell(size, 1, 2 * _PEAK / _hazard(size * math.sqrt(2)))


@routine
def erf(x: Lanes) -> Lanes:
    size = abs(x)
    return copy_sign(select(size < 1, _central_erf(size), 1 - _erfc_tail(at_most(size, 6))), x)


@routine
def erfc(x: Lanes) -> Lanes:
    tail = _erfc_tail(abs(x))
    return select(abs(x) < 0.5, 1 - _central_erf(x), select(x < 0, 2 - tail, tail))


@routine
def normal_cdf(x: Lanes) -> Lanes:
    size = abs(x)
    tail = _upper_tail(size, _hazard(size))
    central = multiply_add(_central_erf(x * math.sqrt(0.5)), 0.5, 0.5)
    return select(size < 0.7, central, select(x < 0, tail, 1 - tail))


@routine
def log_normal_cdf(x: Lanes) -> Lanes:
    size = abs(x)
    hazard = _hazard(size)
    logarithm = log1p(select(x < 0, multiply_add(hazard, _ROOT_TWO_PI, -1), -_upper_tail(size, hazard)))
    return select(x < 0, multiply_add(size * -0.5, size, -logarithm), logarithm)


def _hazard_below_zero(size: Lanes, hazard: Lanes) -> Lanes:
    """hazard(-size), from hazard(size)."""
    density = _bell(size, 0.5, _PEAK)
    return density / (1 - density / hazard)


@routine
def normal_hazard(x: Lanes) -> Lanes:
    """pdf(x) / cdf(-x)."""
    hazard = _hazard(abs(x))
    return select(x < 0, _hazard_below_zero(abs(x), hazard), hazard)


@routine
def normal_hazard_excess(x: Lanes) -> Lanes:
    """normal_hazard(x) - x."""
    size = abs(x)
    excess = _excess(size)
    return select(x < 0, _hazard_below_zero(size, size + excess) + size, excess)
