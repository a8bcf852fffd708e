"""The inner loops of matrix products, whose sums stay in registers. One generator writes every shape."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import types

from lossdsl.backends.numba.target import target
from lossdsl.backends.numba.vector.binding import Argument, operation
from lossdsl.backends.numba.vector.memory import Span, pointed_vector
from lossdsl.backends.numba.vector.values import Lanes, broadcast, multiply_add, select
from lossdsl.models.engine.records import read_field

WORD = ir.IntType(64)

WIDEST = 4 if target().vector_bytes == 64 else 2
"""The most vectors across a tile. CPUs with the widest vectors also have twice the registers."""
WIDEST_HEIGHT, NARROW_HEIGHT = 6, 8
"""The most lines in a tile of `WIDEST` vectors, and in a narrower one."""


class Finish(IntEnum):
    """What a tile writes to the target, given its sums and the target's old values."""

    AT_LEAST = 0
    """max(sum, floor)"""
    ADD = 1
    WHERE_POSITIVE = 2
    """The sum where old > 0, else 0"""
    TIMES_QUADRATIC = 3
    """sum * (constant + linear*old + square*old^2)"""


def _sum_over(builder: Any, count: Any, zeros: list[Lanes], add: Callable[..., list[Lanes]]) -> list[Lanes]:
    """Emits `for index in range(count): sums = add(index, sums)`, for a positive count."""
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    index = builder.phi(WORD)
    carried = [builder.phi(zero.value.type) for zero in zeros]
    sums = add(index, [Lanes(builder, phi) for phi in carried])
    following = builder.add(index, WORD(1))
    index.add_incoming(WORD(0), before)
    index.add_incoming(following, loop)
    for phi, zero, total in zip(carried, zeros, sums, strict=True):
        phi.add_incoming(zero.value, before)
        phi.add_incoming(total.value, loop)
    _keep_rolled(builder.cbranch(builder.icmp_signed("<", following, count), loop, after))
    builder.position_at_end(after)
    return sums


def _keep_rolled(branch: Any) -> None:
    """Unrolling a loop this wide gains nothing, and multiplies the time to compile."""
    module = branch.module
    option = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, option)
    branch.set_metadata("llvm.loop", loop)


def _cases(builder: Any, value: Any, keys: Sequence[int], emit: Callable[[int], list[Lanes]]) -> list[Lanes]:
    """Emits a switch that runs `emit(value)`, and gives what that returned."""
    blocks = [builder.append_basic_block() for _ in keys]
    after = builder.append_basic_block()
    switch = builder.switch(value, blocks[-1])
    results, ends = [], []
    for key, block in zip(keys, blocks, strict=True):
        switch.add_case(WORD(int(key)), block)
        builder.position_at_end(block)
        results.append(emit(key))
        ends.append(builder.block)
        builder.branch(after)
    builder.position_at_end(after)
    merged = []
    for choices in zip(*results, strict=True):
        phi = builder.phi(choices[0].value.type)
        for choice, end in zip(choices, ends, strict=True):
            phi.add_incoming(choice.value, end)
        merged.append(Lanes(builder, phi))
    return merged


class _Tile:
    """Emits the code for `height` lines by some vectors of a `Product`, starting at `line`."""

    def __init__(self, op: Argument, right: Argument, target: Argument, line: Any, height: Any) -> None:
        self.op, self.right, self.target, self.line, self.height = op, right, target, line, height
        self.builder = op.builder
        self.vector = Span(right).vector

    def _field(self, name: str) -> Any:
        return read_field(self.op, name).value

    def _splat(self, name: str) -> Lanes:
        return read_field(self.op, name).as_lanes(self.op.type.element)

    def _left_offset(self, axis: str, index: Any) -> Any:
        builder = self.builder
        block = builder.udiv(index, WORD(self.vector.count))
        steps = builder.mul(index, self._field(f"{axis}_step"))
        return builder.add(steps, builder.mul(block, self._field(f"{axis}_jump")))

    def _blocks(self, start: Argument, stride: str, line: Any, vectors: int) -> list[Span]:
        builder = self.builder
        within = builder.mul(line, WORD(self.vector.count))
        offsets = [builder.mul(self._field(stride), WORD(block)) for block in range(vectors)]
        return [Span(start, builder.add(offset, within)) for offset in offsets]

    def _sums(self, depth: Any, vectors: int, tallest: int, height: int) -> list[Lanes]:
        builder = self.builder
        lines = [self._left_offset("line", builder.add(self.line, WORD(line))) for line in range(height)]
        starts = [builder.gep(self._field("left"), [line]) for line in lines]

        def add(index: Any, sums: list[Lanes]) -> list[Lanes]:
            right = [span.read() for span in self._blocks(self.right, "right_block", index, vectors)]
            offset, old, new = self._left_offset("depth", index), iter(sums), []
            for start in starts:
                left = broadcast(builder, builder.load(builder.gep(start, [offset])), self.vector.count)
                new += [multiply_add(left, vector, next(old)) for vector in right]
            return new

        sums = _sum_over(builder, depth, [Lanes(builder, self.vector(None))] * (height * vectors), add)
        return sums + [Lanes(builder, self.vector(ir.Undefined))] * ((tallest - height) * vectors)

    def _finisher(self, finish: int) -> Callable[[Lanes, Lanes], Lanes]:
        if finish == Finish.AT_LEAST:
            floor = self._splat("floor")
            return lambda total, _: select(floor > total, floor, total)
        if finish == Finish.ADD:
            return lambda total, old: total + old
        if finish == Finish.WHERE_POSITIVE:
            return lambda total, old: select(old > 0, total, 0)
        constant, linear, square = map(self._splat, ("constant", "linear", "square"))
        return lambda total, old: total * multiply_add(multiply_add(square, old, linear), old, constant)

    def _write(self, sums: list[Lanes], vectors: int, finish: int) -> list[Lanes]:
        """All heights share this code, which leaves after the last line."""
        builder, finished = self.builder, self._finisher(finish)
        blocks = self._blocks(self.target, "target_block", self.line, vectors)
        done = builder.append_basic_block()
        for line in range(len(sums) // vectors):
            for block, total in zip(blocks, sums[line * vectors :], strict=False):
                block.write(finished(total, block.read(line)), line)
            more = builder.append_basic_block()
            builder.cbranch(builder.icmp_signed(">", self.height, WORD(line + 1)), more, done)
            builder.position_at_end(more)
        builder.branch(done)
        builder.position_at_end(done)
        return []

    def emit(self, depth: Any, finish: Any, vectors: int) -> list[Lanes]:
        tallest = WIDEST_HEIGHT if vectors == WIDEST else NARROW_HEIGHT
        heights = range(1, tallest + 1)
        sums = _cases(self.builder, self.height, heights, partial(self._sums, depth, vectors, tallest))
        return _cases(self.builder, finish, list(Finish), partial(self._write, sums, vectors))


@operation(lambda *_: types.none)
def multiply_tile(
    op: Argument,
    right: Argument,
    target: Argument,
    line: Argument,
    height: Argument,
    vectors: Argument,
    depth: Argument,
    finish: Argument,
) -> None:
    """One tile of a `Product`. `vectors` is a power of two."""
    tile = _Tile(op, right, target, line.index, height.index)
    widths = [1 << power for power in range(WIDEST.bit_length())]
    _cases(op.builder, vectors.index, widths, partial(tile.emit, depth.index, finish.index))


def _totals(vectors: list[Lanes]) -> Lanes:
    """The vector whose lane i is the sum of `vectors[i]`."""
    width, distance = len(vectors), 1
    while len(vectors) > 1:
        low = [lane + width - distance if lane & distance else lane for lane in range(width)]
        high = [lane + distance for lane in low]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(b, low) + a.shuffle(b, high) for a, b in pairs]
        distance *= 2
    return vectors[0]


@operation(lambda line, *_: pointed_vector(line))
def dot_tile(
    line: Argument, line_block: Argument, others: Argument, others_block: Argument, blocks: Argument
) -> Lanes:
    """The dot products of one line of a blocked matrix with a vector's worth of lines of another."""
    builder, vector = line.builder, Span(line).vector

    def add(block: Any, sums: list[Lanes]) -> list[Lanes]:
        shared = Span(line, builder.mul(block, line_block.index)).read()
        span = Span(others, builder.mul(block, others_block.index))
        return [multiply_add(shared, span.read(position), total) for position, total in enumerate(sums)]

    return _totals(_sum_over(builder, blocks.index, [Lanes(builder, vector(None))] * vector.count, add))
