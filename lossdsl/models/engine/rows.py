"""Moves a chunk's rows between the table, the network and the loss kernel.

The loss kernel's arrays are planar: column k of row i is at `k*stride + i`. They hold one chunk, or with
`spans_batch` the whole batch.
"""

from typing import Any

from lossdsl.backends.numba import maths
from lossdsl.backends.numba.vector import first_lanes, iota, load, offset, splat, store, where
from lossdsl.models.engine.layout import Array
from lossdsl.models.engine.ops import Chunk, Op
from lossdsl.models.engine.records import Floats


def planar_fields(planar: Array, spans_batch: bool) -> dict[str, Any]:
    """The fields that describe a planar array of shape (width, stride) to the ops here."""
    width, stride = planar.shape
    return {
        "dtype": planar.dtype,
        "planar": planar,
        "width": width,
        "stride": stride,
        "spans_batch": spans_batch,
    }


class GatherFeatures(Op):
    """Copies rows to the lines of a blocked matrix, with a 1 after each for the bias."""

    source: Floats
    width: int
    target: Floats
    block: int

    def run(self, chunk: Chunk) -> float:
        order, is_shuffled = chunk.batch.order, chunk.batch.is_shuffled
        start, rows = chunk.batch.start + chunk.start, chunk.size
        rest = self.width % self.lanes
        whole = self.width - rest
        is_bias = iota(self.dtype) == rest
        for line in range(rows):
            row = order[start + line] if is_shuffled else start + line
            source = offset(self.source, row * self.width)
            target = offset(self.target, line * self.lanes)
            column = 0
            while column < whole:
                store(target, 0, load(source, column))
                target = offset(target, self.block)
                column += self.lanes
            store(target, 0, where(is_bias, 1, load(source, whole, rest)))
        # The last vector's spare lanes are computed too. A NaN left there would reach the gradient.
        for column in range(whole // self.lanes + 1):
            for line in range(rows, rows + -rows % self.lanes):
                store(self.target, column * self.block + line * self.lanes, 0)
        return 0.0


class GatherInput(Op):
    """Copies a per-row input of the formula."""

    source: Floats
    width: int
    planar: Floats
    stride: int
    spans_batch: int

    def run(self, chunk: Chunk) -> float:
        order, is_shuffled = chunk.batch.order, chunk.batch.is_shuffled
        start, rows = chunk.batch.start + chunk.start, chunk.size
        for column in range(self.width):
            source = offset(self.source, column)
            target = offset(self.planar, column * self.stride + self.spans_batch * chunk.start)
            for line in range(rows):
                row = order[start + line] if is_shuffled else start + line
                target[line] = source[row * self.width]
        return 0.0


class WriteScores(Op):
    """score = offset + scale * output"""

    outputs: Floats
    block: int
    width: int
    offsets: Floats
    scales: Floats
    planar: Floats
    stride: int
    spans_batch: int

    def run(self, chunk: Chunk) -> float:
        rows = chunk.size
        for column in range(self.width):
            source = offset(self.outputs, column * self.lanes)
            target = offset(self.planar, column * self.stride + self.spans_batch * chunk.start)
            for row in range(0, rows, self.lanes):
                store(target, row, load(source, 0) * self.scales[column] + self.offsets[column])
                source = offset(source, self.block)
        return 0.0


class Stretch(Op):
    """Replaces one column of planar scores with its sinh."""

    scores: Floats
    spans_batch: int

    def run(self, chunk: Chunk) -> float:
        scores = offset(self.scores, self.spans_batch * chunk.start)
        for row in range(0, chunk.size, self.lanes):
            store(scores, row, maths.sinh(load(scores, row)))
        return 0.0


class StretchGradient(Op):
    """Multiplies that column's gradient by the slope of sinh."""

    scores: Floats
    gradient: Floats
    spans_batch: int

    def run(self, chunk: Chunk) -> float:
        start, one = self.spans_batch * chunk.start, splat(self.dtype, 1)
        for row in range(start, start + chunk.size, self.lanes):
            store(self.gradient, row, load(self.gradient, row) * maths.hypot(one, load(self.scores, row)))
        return 0.0


class ReadGradient(Op):
    """Replaces the network's outputs with the gradient by them, and with 0 in the spare lanes."""

    outputs: Floats
    block: int
    width: int
    scales: Floats
    planar: Floats
    stride: int
    spans_batch: int

    def run(self, chunk: Chunk) -> float:
        rows = chunk.size
        for column in range(self.width):
            source = offset(self.planar, column * self.stride + self.spans_batch * chunk.start)
            target = offset(self.outputs, column * self.lanes)
            for row in range(0, rows, self.lanes):
                gradient = load(source, row) * self.scales[column]
                store(target, 0, where(first_lanes(self.dtype, rows - row), gradient, 0))
                target = offset(target, self.block)
        return 0.0


class WritePredictions(Op):
    """Copies a chunk's planar scores to their rows of the result."""

    planar: Floats
    stride: int
    width: int
    target: Floats

    def run(self, chunk: Chunk) -> float:
        rows, target = chunk.size, offset(self.target, chunk.start * self.width)
        for column in range(self.width):
            for row in range(rows):
                target[row * self.width + column] = self.planar[column * self.stride + row]
        return 0.0
