"""How the engine lays matrices out in memory."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

CACHE_LINE = 128
"""Bytes. CPUs with shorter lines fetch them in pairs."""


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def address(array: Array) -> int:
    return array.ctypes.data


def aligned_zeros(size: int, dtype: DTypeLike) -> Array:
    """Zeros that share no cache line with anything else."""
    size *= np.dtype(dtype).itemsize
    room = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    start = -address(room) % CACHE_LINE
    return room[start : start + size].view(dtype)


def padded_lines(lines: int, length: int, dtype: np.dtype[Any]) -> Array:
    """Zeros whose lines are an odd number of cache lines long, so that they spread over the cache's sets."""
    per_line = CACHE_LINE // dtype.itemsize
    stride = (round_up(length, per_line) // per_line | 1) * per_line
    return aligned_zeros(lines * stride, dtype).reshape(lines, stride)


class Axis(NamedTuple):
    """Index i lies at `i*step + (i // lanes)*jump`."""

    step: int
    jump: int


@dataclass(frozen=True)
class Blocked:
    """A matrix of `lines` by `length`, in blocks that each hold one vector of every line.

    Within a block, vectors are adjacent whatever the matrix's size: kernels address them by constants,
    and no stride is a large power of two that would fold them onto a few cache sets.
    """

    lines: int
    length: int
    lanes: int

    @property
    def block(self) -> int:
        return self.lines * self.lanes

    @property
    def size(self) -> int:
        return self.lines * round_up(self.length, self.lanes)

    @property
    def across(self) -> Axis:
        """From one line to the next."""
        return Axis(self.lanes, 0)

    @property
    def along(self) -> Axis:
        return Axis(1, self.block - self.lanes)

    def by_line(self, flat: Array) -> Array:
        """A view indexed by (line, block, lane)."""
        return flat[: self.size].reshape(-1, self.lines, self.lanes).swapaxes(0, 1)

    def read(self, flat: Array) -> Array:
        return self.by_line(flat).reshape(self.lines, -1)[:, : self.length]

    def write(self, flat: Array, matrix: Array) -> None:
        padded = np.zeros((self.lines, round_up(self.length, self.lanes)), flat.dtype)
        padded[:, : self.length] = matrix
        self.by_line(flat)[...] = padded.reshape(self.lines, -1, self.lanes)
