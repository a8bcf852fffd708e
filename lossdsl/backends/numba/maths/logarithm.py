"""The logarithm, as e*log(2) + log1p(f) with 1 + f between sqrt(1/2) and sqrt(2)."""

import math

from lossdsl.backends.numba.maths.exponential import LN2
from lossdsl.backends.numba.maths.toolkit import bits_of, copy_sign, outside, patch_all, polynomial, routine
from lossdsl.backends.numba.vector.values import Lanes, multiply_add, select


def _exponent_field(x: Lanes) -> Lanes:
    """e of a positive normal number, in the place that it has among a float's bits."""
    return (x.to_bits() - bits_of(math.sqrt(0.5), x)) & -(1 << x.limits.nmant)


def _split_normal(x: Lanes) -> list[Lanes]:
    field = _exponent_field(x)
    return [(x.to_bits() - field).from_bits() - 1, (field >> x.limits.nmant).to_float(x.bits)]


def _split_any(x: Lanes) -> list[Lanes]:
    denormal, digits = x < float(x.limits.tiny), x.limits.nmant
    f, e = _split_normal(x * select(denormal, x.like(2.0**digits), 1))
    e = select(denormal, e - digits, e)
    e = select(x > 0, select(x < math.inf, e, x), select(x.equals(0), x.like(-math.inf), math.nan))
    return [f, e]


def split(x: Lanes) -> list[Lanes]:
    """f and e. Where the logarithm is infinite or NaN, so is e."""
    return patch_all(_split_normal(x), outside(x, float(x.limits.tiny), math.inf), lambda: _split_any(x))


def _atanh_factors(x: Lanes, series: str) -> tuple[Lanes, Lanes]:
    """Two factors of log1p(x) - x, from log1p(x) = 2 atanh(s) with s = x/(2 + x)."""
    s = x / (x + 2)
    square = s * s
    return -s, multiply_add(polynomial(series, square), -square, x)


def log1p_excess(f: Lanes) -> tuple[Lanes, Lanes]:
    """Two factors of log1p(f) - f, for f as `split` gives it."""
    return (polynomial("log1p", f), f * f) if f.bits == 32 else _atanh_factors(f, "atanh_narrow")


def combine(f: Lanes, e: Lanes) -> Lanes:
    return multiply_add(e, LN2, multiply_add(*log1p_excess(f), f))


@routine
def log(x: Lanes) -> Lanes:
    return combine(*split(x))


@routine
def log1p(x: Lanes) -> Lanes:
    # The rounded sum only chooses e: f is made from x itself.
    total = x + 1
    inverse_power = (bits_of(1, x) - _exponent_field(total)).from_bits()
    ordinary = [multiply_add(x, inverse_power, inverse_power - 1), _split_normal(total)[1]]
    tiny = float(x.limits.tiny)
    return copy_sign(
        combine(*patch_all(ordinary, outside(total, tiny, 1 / tiny), lambda: _split_any(total))), x
    )


@routine
def log1p_minus_x(x: Lanes) -> Lanes:
    minus_s, rest = _atanh_factors(x, "atanh_wide")
    return select(abs(minus_s) < 0.5, minus_s * rest, select(x.equals(math.inf), -x, log1p(x) - x))


@routine
def log1p_of_fraction(x: Lanes) -> Lanes:
    """log1p for 0 <= x <= 1, as softplus needs it, with less to do than `split`."""
    upper = x > math.sqrt(2) - 1
    return combine(select(upper, multiply_add(x, 0.5, -0.5), x), select(upper, x.like(1), 0))
