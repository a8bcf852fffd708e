"""Operators, constructors and reductions of vectors and masks."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import types

from lossdsl.backends.numba.vector.binding import (
    SCALARS,
    Argument,
    Mask,
    Vector,
    common_lanes,
    common_vector,
    is_index,
    lanewise,
    named_vector,
    operation,
    register,
)
from lossdsl.backends.numba.vector.values import (
    Lanes,
    broadcast,
    float_vector,
    list_constant,
    multiply_add,
    select,
)


def _arithmetic(instruction: str, left: Argument, right: Argument) -> Any:
    a, b = common_lanes(left, right)
    return getattr(a.builder, instruction)(a.value, b.value, flags=("contract",))


def _compare(symbol: str, left: Argument, right: Argument) -> Lanes:
    a, b = common_lanes(left, right)
    return a.compare(symbol, b)


def _apply(function: Callable[..., Lanes], *arguments: Argument) -> Lanes:
    return function(*(argument.lanes for argument in arguments))


def _mask_of(vector: Vector | None) -> Mask | None:
    return None if vector is None else Mask(vector.element)


def _common_mask(first: Any, *others: Any) -> Mask | None:
    return first if isinstance(first, Mask) and all(other == first for other in others) else None


def _register_operators() -> None:
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        for spelling in (name, f"i{name}"):
            register(getattr(operator, spelling), common_vector, partial(_arithmetic, instruction))
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        register(getattr(operator, name), lambda *a: _mask_of(common_vector(*a)), partial(_compare, symbol))
    for logical in (operator.and_, operator.iand, operator.or_, operator.ior, operator.invert):
        register(logical, _common_mask, partial(_apply, logical))
    register(operator.neg, common_vector, partial(_apply, operator.neg))


_register_operators()


@operation(lambda dtype, x: named_vector(dtype) if isinstance(x, SCALARS) else None)
def splat(dtype: Argument, x: Argument) -> Lanes:
    """`x` in every lane."""
    return x.as_lanes(dtype.type.dtype)


@operation(named_vector)
def iota(dtype: Argument) -> Any:
    """0, 1, 2, ..."""
    vector = float_vector(dtype.type.dtype.bitwidth)
    return list_constant(vector.element, range(vector.count))


def leading_mask(builder: Any, count: Any, bits: int) -> Lanes:
    vector = float_vector(bits)
    limit = count.type(vector.count)
    count = builder.select(builder.icmp_signed("<", count, limit), count, limit)
    count = builder.select(builder.icmp_signed(">", count, count.type(0)), count, count.type(0))
    # Integers as wide as the floats give the mask in the layout that CPUs without mask registers use.
    counts = broadcast(builder, builder.trunc(count, ir.IntType(bits)), vector.count)
    return counts > counts.wrap(list_constant(ir.IntType(bits), range(vector.count)))


@operation(lambda dtype, count: _mask_of(named_vector(dtype)) if is_index(count) else None)
def first_lanes(dtype: Argument, count: Argument) -> Lanes:
    """The mask of the first `count` lanes, for any `count`."""
    return leading_mask(count.builder, count.index, dtype.type.dtype.bitwidth)


def _type_where(mask: Any, chosen: Any, otherwise: Any) -> Vector | None:
    return common_vector(Vector(mask.element), chosen, otherwise) if isinstance(mask, Mask) else None


@operation(_type_where)
def where(mask: Argument, chosen: Argument, otherwise: Argument) -> Lanes:
    element = mask.type.element
    return select(mask.lanes, chosen.as_lanes(element), otherwise.as_lanes(element))


@operation(lambda mask: types.boolean if isinstance(mask, Mask) else None)
def any_lane(mask: Argument) -> Any:
    return mask.lanes.any()


@lanewise
def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """a*b + c, rounded once where the CPU can."""
    return multiply_add(a, b, c)


def _fold(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Any:
    while x.width > 1:
        half = x.width // 2
        x = combine(x.shuffle(x, range(half)), x.shuffle(x, range(half, x.width)))
    return x.lane(0)


@operation(lambda x: types.float64 if isinstance(x, Vector) else None)
def lane_sum(x: Argument) -> Any:
    """The sum of the lanes in float64: the upper half is added to the lower until one is left."""
    return _fold(x.lanes.to_float(64), operator.add)


def larger(a: Lanes, b: Lanes) -> Lanes:
    """The larger value, or NaN if either is."""
    return select(b.is_nan(), b, select(b > a, b, a))


@operation(lambda x: x.element if isinstance(x, Vector) else None)
def lane_max(x: Argument) -> Any:
    """The largest lane, or NaN if any is."""
    return _fold(x.lanes, larger)
