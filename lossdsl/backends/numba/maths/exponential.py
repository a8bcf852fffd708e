"""The exponential, as 2^n * exp(r) with |r| <= log(2)/2."""

import math

from llvmlite import ir

from lossdsl.backends.numba.maths.toolkit import (
    at_least,
    at_most,
    clamp,
    copy_sign,
    patch,
    polynomial,
    round_product,
    routine,
    short_pieces,
    subtract_multiple,
)
from lossdsl.backends.numba.target import target
from lossdsl.backends.numba.vector.values import INT32, Lanes, Operand, call_intrinsic, multiply_add, select

LN2 = math.log(2)
_LN2_DIGITS = "0.693147180559945309417232121458176568075500134360255"
LN2_PIECES = {32: short_pieces(_LN2_DIGITS, 16, 1), 64: short_pieces(_LN2_DIGITS, 42, 1)}


def saturation(x: Lanes) -> float:
    """Beyond this, exp is far into overflow or underflow, and `scale` still copes."""
    return 150 if x.bits == 32 else 1200


def power_of_two(n: Lanes) -> Lanes:
    """2^n for integers in the range of normal exponents."""
    return ((n + (n.limits.maxexp - 1)) << n.limits.nmant).from_bits()


def scale(x: Lanes, n: Lanes) -> Lanes:
    """x * 2^n for x near 1 and integers of up to twice the range of normal exponents."""
    if target().has_ldexp:
        exponents = n.builder.trunc(n.value, ir.VectorType(INT32, n.width))
        name = f"llvm.ldexp.{x.suffix}.v{n.width}i32"
        return x.wrap(call_intrinsic(x.builder, name, x.value.type, [x.value, exponents]))
    half = n >> 1
    return x * power_of_two(half) * power_of_two(n - half)


def _reduce(x: Lanes) -> tuple[Lanes, Lanes]:
    """r and the integers n."""
    whole, n = round_product(x, 1 / LN2)
    if target().has_ldexp and x.bits == 32:
        whole = n.to_float(32)  # `scale` makes this same conversion, so it is free.
    return subtract_multiple(x, whole, LN2_PIECES[x.bits]), n


def exp_reduced(r: Lanes) -> Lanes:
    return multiply_add(polynomial("exp", r), r, 1)


def exp_times(x: Lanes, factor: float) -> Lanes:
    """`factor * exp(x)`, also where exp(x) alone is out of range."""
    r, n = _reduce(clamp(x, saturation(x)))
    return scale(exp_reduced(r) * factor, n)


def exp_of_sum(head: Lanes, tail: Lanes, factor: Operand) -> Lanes:
    """`factor * exp(head + tail)` without rounding the sum, which must be short of saturation."""
    whole, n = round_product(head + tail, 1 / LN2)
    high, low = LN2_PIECES[head.bits]
    r = multiply_add(whole, -high, head) + multiply_add(whole, -low, tail)
    return scale(exp_reduced(r) * factor, n)


@routine
def exp(x: Lanes) -> Lanes:
    return exp_times(x, 1)


@routine
def expm1(x: Lanes) -> Lanes:
    r, n = _reduce(at_least(x, -40))
    power = power_of_two(n)
    result = multiply_add(multiply_add(polynomial("expm1", r), r * r, r), power, power - 1)
    return patch(copy_sign(result, x), x > (x.limits.maxexp - 1) * LN2, lambda: exp(x))


@routine
def expm1_minus_x(x: Lanes) -> Lanes:
    far = expm1(x) - at_most(x, saturation(x))
    return select(abs(x) < 1.5, polynomial("expm1_minus_x", x) * x * x, far)
