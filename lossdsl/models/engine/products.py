"""Matrix products and transposes on blocked matrices."""

from math import inf

from lossdsl.backends.numba.vector import load, offset, split_columns, store
from lossdsl.models.engine.ops import Chunk, Op
from lossdsl.models.engine.records import Floats
from lossdsl.models.engine.tiles import NARROW_HEIGHT, WIDEST, WIDEST_HEIGHT, Finish, dot_tile, multiply_tile

_AT_LEAST, _ADD = int(Finish.AT_LEAST), int(Finish.ADD)


class Product(Op):
    """target[line, :] = the sum over d of left[line, d] * right[d, :], then `finish`.

    The chunk's rows are the length of `right`, unless `length` is given. Then they are the depth, and
    the result is a weight gradient, which goes to `gradient_start` in the chunk's gradient.
    """

    left: Floats
    line_step: int
    line_jump: int
    depth_step: int
    depth_jump: int
    right: Floats
    right_block: int
    lines: int
    target_block: int

    depth: int = 0
    target: Floats = None
    finish: int = Finish.AT_LEAST
    floor: float = -inf
    constant: float = 0.0
    linear: float = 0.0
    square: float = 0.0

    length: int = 0
    gradient_start: int = 0
    always_adds: int = 0

    def run(self, chunk: Chunk) -> float:
        length, depth, target, finish = chunk.size, self.depth, self.target, self.finish
        if self.length:
            length, depth, target = self.length, chunk.size, offset(chunk.gradient, self.gradient_start)
            finish = _ADD if self.always_adds >= chunk.is_first else _AT_LEAST
        right = self.right
        vectors = WIDEST
        while length > 0:
            while (vectors - 1) * self.lanes >= length:
                vectors >>= 1
            tallest = WIDEST_HEIGHT if vectors == WIDEST else NARROW_HEIGHT
            line = 0
            while line < self.lines:
                height = self.lines - line
                if height > tallest:
                    # Two middling tiles beat a tall one and a sliver, which would wait on its own sums.
                    height = tallest if height > 2 * tallest else (height + 1) >> 1
                multiply_tile(self, right, target, line, height, vectors, depth, finish)
                line += height
            right = offset(right, vectors * self.right_block)
            target = offset(target, vectors * self.target_block)
            length -= vectors * self.lanes
        return 0.0


class DotProducts(Op):
    """A weight gradient with few lines, straight from the activations: it needs no transpose.

    gradient[line, i] = the dot product of narrow[line] and wide[i].
    """

    narrow: Floats
    narrow_block: int
    wide: Floats
    wide_block: int
    lines: int
    length: int
    gradient_start: int
    always_adds: int

    def run(self, chunk: Chunk) -> float:
        gradient, adds = offset(chunk.gradient, self.gradient_start), self.always_adds >= chunk.is_first
        blocks = (chunk.size + self.lanes - 1) // self.lanes
        for start in range(0, self.length, self.lanes):
            wide = offset(self.wide, start * self.lanes)
            for line in range(self.lines):
                narrow = offset(self.narrow, line * self.lanes)
                sums = dot_tile(narrow, self.narrow_block, wide, self.wide_block, blocks)
                store(gradient, 0, sums + load(gradient, 0) if adds else sums)
                gradient = offset(gradient, self.lanes)
        return 0.0


class Transpose(Op):
    """Moves the chunk between a line for each unit and a line for each row, a square at a time.

    Each stride is the distance from one square to the next, in rows or in units.
    """

    units: int
    source: Floats
    source_rows_stride: int
    source_units_stride: int
    target: Floats
    target_rows_stride: int
    target_units_stride: int

    def run(self, chunk: Chunk) -> float:
        for rows in range((chunk.size + self.lanes - 1) // self.lanes):
            source = offset(self.source, rows * self.source_rows_stride)
            target = offset(self.target, rows * self.target_rows_stride)
            for _ in range(0, self.units, self.lanes):
                split_columns(source, 0, self.lanes, self.lanes, target)
                source = offset(source, self.source_units_stride)
                target = offset(target, self.target_units_stride)
        return 0.0
