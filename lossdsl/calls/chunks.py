"""Runs a kernel on arrays that it can't take as they are: strided, or of another type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isnan

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.calls.arguments import Array, Value
from lossdsl.ir import SCALAR
from lossdsl.passes.derivatives.hessian import PROBE
from lossdsl.passes.pipeline import Program

CHUNK = 1 << 17  # elements: few enough to convert in the cache


def chunks_of_rows(program: Program, rows: int, width: int) -> list[slice]:
    size = max(1, CHUNK // width) if program.rows_are_independent else rows
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


@dataclass(frozen=True)
class ChunkedCall:
    """`kernel` takes a chunk's number of rows, then its inputs and results."""

    program: Program
    kernel: Callable[..., float]
    dtype: DTypeLike
    inputs: Sequence[Value]
    results: Sequence[Array]

    def run(self, chunks: list[slice]) -> list[float]:
        """Each chunk's part of the loss."""
        return [self._run_rows(rows) for rows in chunks]

    def _run_rows(self, rows: slice) -> float:
        inputs: list[Value] = []
        for value, shape in zip(self.inputs, self.program.inputs.values(), strict=False):
            array = np.asarray(value)[rows] if shape.rows else np.asarray(value)
            inputs.append(
                float(array.item()) if shape == SCALAR else np.ascontiguousarray(array, self.dtype).ravel()
            )
        pairs = zip(self.program.results, self.results, strict=True)
        targets = [array[rows] if result.shape.rows else array for result, array in pairs]
        flat = [target.ravel() for target in targets]  # a copy, if it is not contiguous
        if PROBE in self.program.inputs:
            loss = self._probe_each_output(rows.stop - rows.start, inputs, flat)
        else:
            loss = self.kernel(rows.stop - rows.start, *inputs, *flat)
        for target, array in zip(targets, flat, strict=True):
            if not target.flags.c_contiguous:
                target[...] = array.reshape(target.shape)
        return loss

    def _probe_each_output(self, rows: int, inputs: list[Value], totals: list[Array]) -> float:
        losses = [self.kernel(rows, *inputs, 0.0, *totals)]
        parts = [np.empty_like(total) for total in totals]
        for probe in range(1, self.program.probes):
            losses.append(self.kernel(rows, *inputs, float(probe), *parts))
            for result, total, part in zip(self.program.results, totals, parts, strict=True):
                if result.kind == "hessian":
                    total += part
        return next(filter(isnan, losses), losses[0])
