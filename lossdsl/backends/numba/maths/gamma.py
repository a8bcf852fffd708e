"""The logarithm of the gamma function, its derivatives and its differences."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from numba.core import types

from lossdsl.backends.numba.maths.exact import rint
from lossdsl.backends.numba.maths.logarithm import log, log1p
from lossdsl.backends.numba.maths.toolkit import (
    coefficients,
    horner,
    inline_or_call,
    patch,
    polynomial,
    routine,
    short_pieces,
)
from lossdsl.backends.numba.maths.trigonometric import sin_cos_pi
from lossdsl.backends.numba.vector.binding import Argument, common_lanes, common_vector, operation
from lossdsl.backends.numba.vector.values import Lanes, multiply_add, select

# The asymptotic series are fitted from here on.
_LARGE = 4
_HIGHEST_ORDER = 5
_DIGAMMA_ROOT_DIGITS = "1.461632144968362341262659542325721328468196204006446"


def _step_inwards(x: Lanes) -> tuple[Lanes, Lanes, Callable[[Lanes], Lanes]]:
    """One step of gamma(x + 1) = x gamma(x), from 0..4 to 1..3.

    Returns the step, the recurrence's factor, and a function that gives a term the step's sign.
    """
    step = select(x < 1, 1, select(x > 3, x.like(-1), 0))
    return step, select(x > 3, x - 1, x), lambda term: select(step.equals(0), 0, step * term)


def _positive_lgamma(x: Lanes) -> Lanes:
    step, factor, signed = _step_inwards(x)
    logarithm = log(select(x < _LARGE, factor, x))
    past_one, past_two = x + (step - 1), x + (step - 2)
    small = multiply_add(polynomial("lgamma", past_two), past_one * past_two, -signed(logarithm))
    inverse = 1 / x
    series = multiply_add(polynomial("stirling", inverse * inverse), inverse, (math.log(2 * math.pi) - 1) / 2)
    return select(x < _LARGE, small, multiply_add(x - 0.5, logarithm - 1, series))


@routine
def lgamma(x: Lanes) -> Lanes:
    """log |gamma(x)|."""
    mirrored = _positive_lgamma(abs(x))

    def reflected() -> Lanes:
        result = -log(abs(x * sin_cos_pi(x)[0]) * (1 / math.pi)) - mirrored
        return select(rint(x).equals(x), math.inf, result)

    # Closer to 0 the function is even.
    return patch(mirrored, x < -float(x.limits.eps), reflected)


def _positive_digamma(x: Lanes) -> Lanes:
    step, factor, signed = _step_inwards(x)
    inverse = 1 / select(x < _LARGE, factor, x)
    root, root_rest = short_pieces(_DIGAMMA_ROOT_DIGITS, x.limits.nmant, 1)
    past_root = x + (step - root) - root_rest
    small = polynomial("digamma", x + (step - 2)) * past_root / (x + step) - signed(inverse)
    series = multiply_add(polynomial("digamma_tail", inverse * inverse), inverse, 0.5)
    return select(x < _LARGE, small, multiply_add(series, -inverse, log(x)))


def _times_power(factor: Lanes, x: Lanes, exponent: int) -> Lanes:
    for _ in range(exponent):
        factor = factor * x
    return factor


def _positive_polygamma(order: int, x: Lanes) -> Lanes:
    if order == 0:
        return _positive_digamma(x)
    factor = -((-1) ** order) * math.factorial(order - 1)
    inverse = 1 / (x + _LARGE)
    series = horner(inverse, [1, order / 2, polynomial(f"polygamma{order}_tail", inverse * inverse)])
    total = _times_power(series * factor, inverse, order)
    for k in reversed(range(_LARGE)):
        total = total + _times_power(x.like(factor * order), 1 / (x + k if k else x), order + 1)
    return total


def _cotangent_derivative(order: int) -> list[int]:
    """The derivative of cot as a polynomial in cot, by cot' = -1 - cot^2."""
    terms = [0, 1]
    for _ in range(order):
        slope = [k * term for k, term in enumerate(terms)][1:]
        terms = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return terms


def _polygamma(order: int, x: Lanes) -> Lanes:
    mirrored = _positive_polygamma(order, select(x < 0, 1 - x, x))

    def reflected() -> Lanes:
        sine, cosine = sin_cos_pi(x)
        cotangent = cosine / sine
        terms = [term * math.pi ** (order + 1) for term in _cotangent_derivative(order)]
        if order % 2:
            return -mirrored - horner(cotangent * cotangent, terms[::2])
        # At a pole of odd order the two sides disagree.
        return select(
            sine.equals(0), math.nan, mirrored - horner(cotangent * cotangent, terms[1::2]) * cotangent
        )

    return patch(mirrored, x < 0, reflected)


def _type_polygamma(order: Any, x: Any) -> Any:
    is_order = isinstance(order, types.IntegerLiteral) and 0 <= order.literal_value <= _HIGHEST_ORDER
    return common_vector(x) if is_order else None


@operation(_type_polygamma)
def polygamma(order: Argument, x: Argument) -> Lanes:
    """The derivative of digamma of a literal order from 0 to 5."""
    n = order.type.literal_value
    return inline_or_call(f"polygamma{n}", partial(_polygamma, n), x.lanes)


def _tail_slope(series: str, power: int, u: Lanes, v: Lanes) -> Lanes:
    """(S(u) - S(v)) / (u - v) for a series S(u) = u^power P(u^2), without subtracting."""
    *terms, last = coefficients(series, u)
    u_square, v_square = u * u, v * v
    value, slope = u.like(last), u.like(0)
    for term in reversed(terms):
        slope = multiply_add(slope, v_square, value)
        value = multiply_add(value, u_square, term)
    slope = slope * (u + v)
    for _ in range(power):
        slope, value = multiply_add(slope, v, value), value * u
    return slope


def _large_lgamma_rise(x: Lanes, d: Lanes) -> Lanes:
    """lgamma(x + d) - lgamma(x) for large x and d >= 0: Stirling's formula, differenced term by term."""
    ratio, after = d / x, 1 / (x + d)
    growth = select(ratio < float(x.limits.tiny), d, (x - 0.5) * log1p(ratio))
    series = _tail_slope("stirling", 1, after, 1 / x) * ratio * after
    return multiply_add(d, log(x + d) - 1, growth) - series


@routine
def lgamma_difference(x: Lanes, d: Lanes) -> Lanes:
    """lgamma(x + d) - lgamma(x)."""
    start, rise = select(d < 0, x + d, x), abs(d)
    # The recurrence moves both arguments up, at the cost of the product of 1 + rise/(start + k).
    product_less_one = rise / start
    for k in range(1, _LARGE):
        ratio = rise / (start + k)
        product_less_one = multiply_add(product_less_one, ratio, product_less_one + ratio)
    result = _large_lgamma_rise(start + _LARGE, rise) - log1p(product_less_one)
    ordinary = (start > 0) & (product_less_one < math.inf)
    return patch(select(d < 0, -result, result), ~ordinary, lambda: lgamma(x + d) - lgamma(x))


def _polygamma_difference(order: int, x: Lanes, d: Lanes) -> Lanes:
    start, rise = select(d < 0, x + d, x), abs(d)
    total = x.like(0)
    for k in range(_LARGE + 1):
        u, v = 1 / (start + k), 1 / (start + k + rise)
        gap = rise * v * u  # u - v
        if k < _LARGE:
            total = total + (gap if order == 0 else -gap * (u + v))
        elif order == 0:
            total = total + log1p(rise * u) + gap * (0.5 + _tail_slope("digamma_tail", 2, u, v))
        else:
            total = total - gap * (1 + (u + v) * 0.5 + _tail_slope("polygamma1_tail", 3, u, v))
    ordinary = (start > 0) & (abs(total) < math.inf)
    return patch(
        select(d < 0, -total, total), ~ordinary, lambda: _polygamma(order, x + d) - _polygamma(order, x)
    )


@operation(lambda order, x, d: common_vector(x, d) if isinstance(order, types.IntegerLiteral) else None)
def polygamma_difference(order: Argument, x: Argument, d: Argument) -> Lanes:
    """polygamma(order, x + d) - polygamma(order, x), for a literal order of 0 or 1."""
    n = order.type.literal_value
    return inline_or_call(f"polygamma{n}_difference", partial(_polygamma_difference, n), *common_lanes(x, d))
