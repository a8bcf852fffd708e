"""Keeps encoded rows in scratch files, and reads them back well mixed, a load at a time.

Parquet can't be read in small pieces at random, so a buffer of row groups would not mix a sorted table.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from threading import Lock
from typing import BinaryIO

import numpy as np

from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.files import scratch_file, scratch_folder
from lossdsl.models.engine import Optimizer
from lossdsl.models.partitioned.blocks import (
    Block,
    Coder,
    Findings,
    Scoring,
    Stepping,
    Steps,
    height_of,
    rows_of,
)
from lossdsl.models.partitioned.dataset import Dataset, added
from lossdsl.models.partitioned.pieces import Piece
from lossdsl.models.partitioned.threads import in_threads

_LOAD_BYTES, _MOST_LOAD_ROWS = 32 << 20, 1 << 19
_STRIPS_IN_A_LOAD = 256
# Beyond this many, strips grow instead, so that their list stays small.
_MOST_STRIPS = 1 << 21
# Rows are numbered from a multiple of this in each volume.
_VOLUME_ROWS = 1 << 48


@dataclass
class _Volume:
    """A file for each of a block's arrays, which holds those of many blocks end to end."""

    start: int
    files: dict[str, BinaryIO]
    height: int = 0


@dataclass
class Spool:
    """A strip is the (start, length) of some rows in the volumes. `strips` has them in the table's order."""

    coder: Coder
    closing: ExitStack
    strips: list[tuple[int, int]] = field(default_factory=list)
    # A block with no rows, for its arrays' types and shapes.
    _like: Block = field(default_factory=dict)
    _volumes: list[_Volume] = field(default_factory=list)
    _idle: list[_Volume] = field(default_factory=list)
    _lock: Lock = field(default_factory=Lock)

    @property
    def height(self) -> int:
        return sum(volume.height for volume in self._volumes)

    def write(self, block: Block | None) -> list[tuple[int, int]]:
        """Threads call this in any order, so it is for the caller to keep the strips.

        Each writes to a volume of its own, since the system makes writes to one file take turns.
        """
        if block is None:
            return []
        with self._lock:
            volume = self._idle.pop() if self._idle else self._new_volume(block)
        for name, array in block.items():
            volume.files[name].write(_bytes_of(array))
            volume.files[name].flush()
        strip = volume.start + volume.height, height_of(block)
        volume.height += height_of(block)
        self._idle.append(volume)
        return [strip]

    def train(self, optimizer: Optimizer, stepping: Stepping) -> Iterator[Steps]:
        rows = max(1, self._load_rows // stepping.batch_size) * stepping.batch_size
        generator = np.random.default_rng([stepping.seed, stepping.epoch])
        strips = self._mixed(generator) if stepping.shuffle else np.array(self.strips)
        return (self.coder.train(block, optimizer, stepping) for block in self._loads(strips, rows))

    def score(self, scoring: Scoring, most_rows: int | None) -> dict[str, float]:
        strips = np.array(self.strips)
        if most_rows is not None and self.height > most_rows:
            strips = next(_in_loads(self._mixed(np.random.default_rng(0)), most_rows))
        blocks = self._loads(strips, self._load_rows)
        total = added(self.coder.tally(block, scoring) for block in blocks)
        return scoring.scorer.finish(self.coder.head, total)[0]

    @property
    def _load_rows(self) -> int:
        return max(1, min(_LOAD_BYTES // (self.coder.width * self.coder.dtype.itemsize), _MOST_LOAD_ROWS))

    def _loads(self, strips: Array, rows: int) -> Iterator[Block]:
        """Each is read while the one before is in use, and lasts until the next is asked for."""
        shapes = {name: (min(rows, self.height), *like.shape[1:]) for name, like in self._like.items()}
        rooms = cycle(
            [{n: np.empty(shapes[n], like.dtype) for n, like in self._like.items()} for _ in range(2)]
        )
        return in_threads(lambda load: self._read(load, next(rooms)), _in_loads(strips, rows), 1)

    def _new_volume(self, block: Block) -> _Volume:
        self._like = rows_of(block, np.arange(0))
        files = {name: self.closing.enter_context(scratch_file()) for name in block}
        self._volumes.append(_Volume(len(self._volumes) * _VOLUME_ROWS, files))
        return self._volumes[-1]

    def _read(self, strips: Array, room: Block) -> Block:
        block = rows_of(room, slice(strips[:, 1].sum()))
        places = np.column_stack([*np.divmod(strips[:, 0], _VOLUME_ROWS), strips[:, 1]]).tolist()
        for name, array in block.items():
            left, row_bytes = _bytes_of(array), array[:1].nbytes
            unbuffered = [volume.files[name].raw for volume in self._volumes]  # type: ignore[attr-defined]
            for volume, start, length in places if row_bytes else ():
                unbuffered[volume].seek(start * row_bytes)
                unbuffered[volume].readinto(left[: length * row_bytes])
                left = left[length * row_bytes :]
        return block

    def _mixed(self, generator: np.random.Generator) -> Array:
        """Short strips, in an order that gives each load one at random from every stretch of the table."""
        if self.height <= self._load_rows:
            return np.array(self.strips)
        length = max(self._load_rows // _STRIPS_IN_A_LOAD, -(-self.height // _MOST_STRIPS))
        strips = _cut(np.array(self.strips), np.arange(generator.integers(length), self.height, length))
        loads = -(-self.height // self._load_rows)
        stretches = np.arange(-(-len(strips) // loads) * loads).reshape(-1, loads)
        order = generator.permuted(generator.permuted(stretches, axis=1), axis=0).T.ravel()
        return strips.take(order[order < len(strips)], axis=0)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _cut(strips: Array, cuts: Array) -> Array:
    """Also cut after so many rows, counted through them all."""
    starts = np.append(0, np.cumsum(strips[:, 1]))
    edges = np.union1d(starts, cuts)
    owners = np.searchsorted(starts, edges[:-1], "right") - 1
    return np.column_stack([strips[owners, 0] + edges[:-1] - starts[owners], np.diff(edges)])


def _in_loads(strips: Array, rows: int) -> Iterator[Array]:
    cuts = np.arange(rows, strips[:, 1].sum(), rows)
    strips = _cut(strips, cuts)
    return iter(np.split(strips, np.searchsorted(np.cumsum(strips[:, 1]), cuts) + 1))


@dataclass(frozen=True)
class _Written:
    training: list[tuple[int, int]]
    validation: list[tuple[int, int]]
    findings: Findings

    def __add__(self, other: "_Written") -> "_Written":
        findings = self.findings + other.findings
        return _Written(self.training + other.training, self.validation + other.validation, findings)


@contextmanager
def spooled(dataset: Dataset, coder: Coder, threads: int | None) -> Iterator[tuple[Spool, Spool, Findings]]:
    """The training rows and the held-out rows."""
    needed, free = len(dataset) * coder.packed_bytes, shutil.disk_usage(scratch_folder()).free
    if needed > free:
        raise InputError(
            f"Shuffling these rows takes {needed / 1e9:.1f} GB of scratch space, but {scratch_folder()} has "
            f"{free / 1e9:.1f} GB free. Set TMPDIR to a folder on a larger disk."
        )
    with ExitStack() as closing:
        training, validation = Spool(coder, closing), Spool(coder, closing)

        def write(piece: Piece) -> _Written:
            parts = coder.encode(piece)
            return added(_Written(training.write(a), validation.write(b), found) for a, b, found in parts)

        written = dataset.total(write, lambda written: written, threads)
        training.strips, validation.strips = written.training, written.validation
        yield training, validation, written.findings
