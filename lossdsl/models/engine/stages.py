"""Runs lists of ops over a range of rows or parameters, a cache-sized chunk at a time."""

from lossdsl.backends.numba.vector import offset
from lossdsl.models.engine.ops import Chunk, Op, call
from lossdsl.models.engine.records import Floats


class Part(Op):
    """Runs this worker's ops on each chunk of one part of a range, and adds their results."""

    ops: list[Op]
    """`op_count` for each worker in turn."""
    op_count: int
    size: int
    """0 for the batch's rows."""
    is_split: int
    """Whether there may be several parts. Else this op needs no `Lead` above it."""
    part_size: int
    chunk_size: int
    gradients: Floats
    gradient_stride: int

    def run(self, chunk: Chunk) -> float:
        batch, part = chunk.batch, chunk.part * self.is_split
        ops = offset(self.ops, chunk.worker * self.op_count)
        start = part * self.part_size
        left = (self.size or batch.rows) - start
        left = left if left < self.part_size else self.part_size
        chunk.gradient = offset(self.gradients, part * self.gradient_stride)
        chunk.is_first, total = 1, 0.0
        # Stages over parameters are short, and half an update would spoil the weights.
        while left > 0 and not (batch.is_cancelled and self.size == 0):
            chunk.start, chunk.size = start, left if left < self.chunk_size else self.chunk_size
            chunk.is_last = left <= self.chunk_size
            for index in range(self.op_count):
                total += call(ops[index], chunk)
            chunk.is_first = 0
            start += self.chunk_size
            left -= self.chunk_size
        return total


class Stages(Op):
    """Counts the batch, then runs stages in turn and adds their results. A weightless batch runs none."""

    stages: list[Op]
    stage_count: int
    is_weighted: int
    total_weight: Op | None

    def run(self, chunk: Chunk) -> float:
        count = call(self.total_weight, chunk) if self.is_weighted else float(chunk.batch.rows)
        chunk.batch.count, total = count, 0.0
        if count != 0:
            for index in range(self.stage_count):
                total += call(self.stages[index], chunk)
        return total
