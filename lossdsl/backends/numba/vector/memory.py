"""Raw pointers, and loads and stores through them. Nothing checks bounds or counts references."""

from typing import Any

from llvmlite import ir
from numba.core import types

from lossdsl.backends.numba.vector.arithmetic import leading_mask
from lossdsl.backends.numba.vector.binding import (
    Argument,
    Vector,
    common_vector,
    is_index,
    named_type,
    operation,
)
from lossdsl.backends.numba.vector.values import INT32, Lanes, call_intrinsic, either, float_vector


@operation(lambda array: types.CPointer(array.dtype) if isinstance(array, types.Array) else None)
def pointer(array: Argument) -> Any:
    """The array's first element. The caller keeps the array alive."""
    return array.context.make_array(array.type)(array.context, array.builder, array.value).data


def _pointer_to(dtype: Any) -> Any:
    element = named_type(dtype)
    return None if element is None else types.CPointer(element)


@operation(lambda dtype, address: _pointer_to(dtype) if is_index(address) else None)
def pointer_at(dtype: Argument, address: Argument) -> Any:
    return address.builder.inttoptr(address.index, dtype.context.get_value_type(_pointer_to(dtype.type)))


@operation(lambda start, count: start if isinstance(start, types.CPointer) and is_index(count) else None)
def offset(start: Argument, count: Argument) -> Any:
    """The pointer `count` elements after `start`."""
    return start.builder.gep(start.value, [count.index])


@operation(lambda dtype, size: _pointer_to(dtype) if isinstance(size, types.IntegerLiteral) else None)
def stack(dtype: Argument, size: Argument) -> Any:
    """Room for a literal number of elements, uninitialised, until the function returns."""
    builder = dtype.builder
    element = dtype.context.get_data_type(dtype.type.dtype)
    with builder.goto_entry_block():
        room = builder.alloca(element, size.type.literal_value)
    room.align = 64
    return room


class Span:
    """Consecutive vectors in memory. With a `count`, only that many elements exist."""

    def __init__(self, start: Argument, index: Any = None, count: Any = None) -> None:
        self.builder = start.builder
        self.bits: int = start.type.dtype.bitwidth
        self.vector = float_vector(self.bits)
        self.start = start.value if index is None else self.builder.gep(start.value, [index])
        self.count = count

    def _address(self, position: int) -> Any:
        element = self.builder.gep(self.start, [INT32(position * self.vector.count)])
        return self.builder.bitcast(element, self.vector.as_pointer())

    def _mask(self, position: int) -> Any:
        left = self.builder.sub(self.count, self.count.type(position * self.vector.count))
        return leading_mask(self.builder, left, self.bits).value

    def _masked(self, action: str, result: Any, *arguments: Any) -> Any:
        name = f"llvm.masked.{action}.v{self.vector.count}f{self.bits}.p0"
        return call_intrinsic(self.builder, name, result, arguments)

    def read(self, position: int = 0) -> Lanes:
        address, align = self._address(position), self.bits // 8
        if self.count is None:
            return Lanes(self.builder, self.builder.load(address, align=align))
        mask, zeros = self._mask(position), self.vector(None)
        return Lanes(self.builder, self._masked("load", self.vector, address, INT32(align), mask, zeros))

    def write(self, x: Lanes, position: int = 0) -> None:
        address, align = self._address(position), self.bits // 8
        if self.count is None:
            self.builder.store(x.value, address, align=align)
        else:
            self._masked("store", ir.VoidType(), x.value, address, INT32(align), self._mask(position))


def pointed_vector(start: Any) -> Vector | None:
    is_floats = isinstance(start, types.CPointer) and isinstance(start.dtype, types.Float)
    return Vector(start.dtype) if is_floats else None


def _fills_vector(start: Argument, count: Argument) -> Any:
    width = float_vector(start.type.dtype.bitwidth).count
    return count.builder.icmp_signed(">=", count.index, count.context.get_constant(types.intp, width))


def _rows(start: Argument, index: Argument, count: Argument, columns: int, full: bool) -> Span:
    elements = (
        None if full else start.builder.mul(count.index, count.context.get_constant(types.intp, columns))
    )
    return Span(start, index.index, elements)


def read_rows(start: Argument, index: Argument, count: Argument, columns: int) -> list[Lanes]:
    """Read `count` rows, a vector's width at most, as they lie in memory."""

    def read(full: bool) -> list[Lanes]:
        span = _rows(start, index, count, columns, full)
        return [span.read(position) for position in range(columns)]

    return either(start.builder, _fills_vector(start, count), read, likely=True)


def write_rows(start: Argument, index: Argument, count: Argument, vectors: list[Lanes]) -> None:
    def write(full: bool) -> list[Lanes]:
        span = _rows(start, index, count, len(vectors), full)
        for position, x in enumerate(vectors):
            span.write(x, position)
        return []

    either(start.builder, _fills_vector(start, count), write, likely=True)


@operation(lambda start, index, count=types.intp: pointed_vector(start) if is_index(index, count) else None)
def load(start: Argument, index: Argument, count: Argument | None = None) -> Lanes:
    """The vector at `start[index]`. Lanes from `count` on are 0, and their memory is not touched."""
    return Span(start, index.index).read() if count is None else read_rows(start, index, count, 1)[0]


def _type_store(start: Any, index: Any, x: Any, count: Any = types.intp) -> Any:
    return types.none if is_index(index, count) and common_vector(pointed_vector(start), x) else None


@operation(_type_store)
def store(start: Argument, index: Argument, x: Argument, count: Argument | None = None) -> None:
    """Write `x`, or its first `count` lanes, at `start[index]`."""
    values = x.as_lanes(start.type.dtype)
    if count is None:
        Span(start, index.index).write(values)
    else:
        write_rows(start, index, count, [values])
