"""LLVM vectors with Python's operators: using one writes instructions, at lowering time.

Nothing here is contracted or reordered, so code written on `Lanes` rounds exactly as it reads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from lossdsl.backends.numba.target import target

Operand: TypeAlias = "Lanes | float"

INT32 = ir.IntType(32)
_FLOATS = {32: ir.FloatType(), 64: ir.DoubleType()}


def float_vector(bits: int) -> Any:
    return ir.VectorType(_FLOATS[bits], target().vector_bytes * 8 // bits)


def call_intrinsic(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(result, [a.type for a in arguments]), name)
    return builder.call(function, arguments)


class _Splat(ir.Value):  # type: ignore[misc]
    """A constant that is shorter to print and to parse than a list of equal lanes."""

    def __init__(self, vector: Any, number: float) -> None:
        self.type = vector
        self.lane = ir.Constant(vector.element, number)

    def get_reference(self) -> str:
        return f"splat ({self.lane})"


def list_constant(element: Any, numbers: Sequence[float]) -> Any:
    return ir.Constant(ir.VectorType(element, len(numbers)), list(numbers))


def broadcast(builder: Any, scalar: Any, width: int) -> Lanes:
    empty = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(empty, scalar, INT32(0))
    return Lanes(builder, builder.shuffle_vector(first, empty, ir.VectorType(INT32, width)(None)))


def _binary(floating: str, integer: str, swap: bool = False) -> Callable[[Lanes, Operand], Lanes]:
    def method(self: Lanes, other: Operand) -> Lanes:
        emit = getattr(self.builder, floating if self.is_float else integer)
        operands = (self.value, self.like(other).value)
        return self.wrap(emit(*(operands[::-1] if swap else operands)))

    return method


def _comparison(symbol: str) -> Callable[[Lanes, Operand], Lanes]:
    def method(self: Lanes, other: Operand) -> Lanes:
        return self.compare(symbol, other)

    return method


class Lanes:
    """A vector of floats, of signed integers, or of booleans (a mask)."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value

    @property
    def width(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return not isinstance(self.value.type.element, ir.IntType)

    @property
    def bits(self) -> int:
        element = self.value.type.element
        return (32 if element == _FLOATS[32] else 64) if self.is_float else int(element.width)

    @property
    def limits(self) -> np.finfo[Any]:
        return np.finfo(np.float32) if self.bits == 32 else np.finfo(np.float64)

    @property
    def suffix(self) -> str:
        """The type, as LLVM spells it in an intrinsic's name."""
        return f"v{self.width}{'f' if self.is_float else 'i'}{self.bits}"

    def wrap(self, value: Any) -> Lanes:
        return Lanes(self.builder, value)

    def like(self, other: Operand) -> Lanes:
        """`other` as a vector of this type."""
        return other if isinstance(other, Lanes) else self.wrap(_Splat(self.value.type, other))

    def intrinsic(self, name: str, *others: Operand) -> Lanes:
        arguments = [self.value, *(self.like(other).value for other in others)]
        return self.wrap(
            call_intrinsic(self.builder, f"llvm.{name}.{self.suffix}", self.value.type, arguments)
        )

    def compare(self, symbol: str, other: Operand) -> Lanes:
        builder = self.builder
        floating = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        emit = floating if self.is_float else builder.icmp_signed
        return self.wrap(emit(symbol, self.value, self.like(other).value))

    def equals(self, other: Operand) -> Lanes:
        return self.compare("==", other)

    def is_nan(self) -> Lanes:
        return self.compare("!=", self)

    def below_unsigned(self, other: Operand) -> Lanes:
        return self.wrap(self.builder.icmp_unsigned("<", self.value, self.like(other).value))

    def to_bits(self) -> Lanes:
        return self.wrap(self.builder.bitcast(self.value, ir.VectorType(ir.IntType(self.bits), self.width)))

    def from_bits(self) -> Lanes:
        return self.wrap(self.builder.bitcast(self.value, ir.VectorType(_FLOATS[self.bits], self.width)))

    def to_float(self, bits: int) -> Lanes:
        """Convert integers or floats by value, keeping the number of lanes."""
        builder = self.builder
        resize = builder.fpext if bits > self.bits else builder.fptrunc
        convert = resize if self.is_float else builder.sitofp
        return self.wrap(convert(self.value, ir.VectorType(_FLOATS[bits], self.width)))

    def shuffle(self, other: Lanes, order: Sequence[int]) -> Lanes:
        """Pick lanes by their position in this vector followed by `other`."""
        return self.wrap(self.builder.shuffle_vector(self.value, other.value, list_constant(INT32, order)))

    def lane(self, index: int) -> Any:
        return self.builder.extract_element(self.value, INT32(index))

    def any(self) -> Any:
        """A scalar boolean: whether this mask holds in some lane."""
        packed = self.builder.bitcast(self.value, ir.IntType(self.width))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    def __bool__(self) -> bool:
        raise TypeError("lanes have no value at lowering time; use select() or a branch")

    def __neg__(self) -> Lanes:
        return self.wrap(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __invert__(self) -> Lanes:
        return self ^ -1

    __add__ = __radd__ = _binary("fadd", "add")
    __sub__ = _binary("fsub", "sub")
    __rsub__ = _binary("fsub", "sub", swap=True)
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __truediv__ = _binary("fdiv", "sdiv")
    __rtruediv__ = _binary("fdiv", "sdiv", swap=True)
    __and__ = _binary("and_", "and_")
    __or__ = _binary("or_", "or_")
    __xor__ = _binary("xor", "xor")
    __lshift__ = _binary("shl", "shl")
    __rshift__ = _binary("ashr", "ashr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")


def _common(*operands: Operand) -> list[Lanes]:
    model = next(operand for operand in operands if isinstance(operand, Lanes))
    return [model.like(operand) for operand in operands]


def select(mask: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    first, second = _common(chosen, otherwise)
    return mask.wrap(mask.builder.select(mask.value, first.value, second.value))


def multiply_add(a: Operand, b: Operand, c: Operand) -> Lanes:
    """a*b + c, rounded once where the CPU can."""
    first, *others = _common(a, b, c)
    return first.intrinsic("fmuladd", *others)


def either(
    builder: Any, condition: Any, emit: Callable[[bool], Sequence[Lanes]], likely: bool | None
) -> list[Lanes]:
    """Branch on the scalar `condition`: `emit(True)` runs if it holds, else `emit(False)`."""
    results, blocks = [], []
    with builder.if_else(condition, likely=likely) as sides:
        for side, holds in zip(sides, (True, False), strict=True):
            with side:
                results.append(emit(holds))
                blocks.append(builder.block)
    merged = []
    for pair in zip(*results, strict=True):
        phi = builder.phi(pair[0].value.type)
        for result, block in zip(pair, blocks, strict=True):
            phi.add_incoming(result.value, block)
        merged.append(Lanes(builder, phi))
    return merged
