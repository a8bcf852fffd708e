"""Decides how work is cut up, and runs it on Python threads that last as long as the call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Event, Thread
from typing import Any

import numpy as np

from lossdsl.backends.numba.system import cores, yield_address
from lossdsl.models.engine.layout import Array, round_up
from lossdsl.models.engine.network import Network
from lossdsl.models.engine.ops import Batch, Chunk, Op
from lossdsl.models.engine.stages import Part
from lossdsl.models.engine.threads import DISMISSED, Board, Help, Lead, Post, Share, Task
from lossdsl.models.engine.tiles import WIDEST

_MOST_PARTS = 32

# Work is counted in vector multiply-adds, of which a core does 4 to 8 in a nanosecond.
_WORK_FOR_A_PART = 80_000
"""Enough to pay for passing weights and gradients between cores that share no cache."""
_WORK_TO_START_THREADS = 4_000_000
_WORK_TO_STAY_INTERRUPTIBLE = 100_000_000
_WORK_OF_A_UNIT = 16
_WORK_OF_A_ROW = 16

_LEAST_PART_VECTORS = 2
_GOOD_PART_VECTORS = 8
_LEAST_PART_PARAMETERS = 1024
_CHUNK_BYTES = 32 << 10
_PROGRESS_SECONDS = 0.1


def forward_work(network: Network, rows: int) -> float:
    """An estimate. A backward pass takes twice as much again."""
    per_vector = sum((layer.inputs + _WORK_OF_A_UNIT) * layer.outputs for layer in network.layers)
    return per_vector * round_up(rows, network.lanes) / network.lanes + rows * _WORK_OF_A_ROW


@dataclass(frozen=True)
class Cut:
    """A range in parts, which threads share, and each part in chunks, which fit the cache."""

    parts: int
    part_size: int
    chunk_size: int
    size: int = 0
    """0 for the batch's rows, however many."""

    @classmethod
    def whole(cls, rows: int) -> "Cut":
        return cls(1, rows, rows)

    @classmethod
    def of_rows(cls, network: Network, rows: int, work: float) -> "Cut":
        """This never depends on the number of threads, and so no result does.

        Each part has a gradient of its own to add up, so more than two only pay when they are long.
        """
        lanes, tile = network.lanes, WIDEST * network.lanes
        parts = 2 if rows >= 2 * _LEAST_PART_VECTORS * lanes and work >= 2 * _WORK_FOR_A_PART else 1
        while 2 * parts <= min(_MOST_PARTS, work / _WORK_FOR_A_PART, rows / (_GOOD_PART_VECTORS * lanes)):
            parts *= 2
        part_size = round_up(-(-rows // parts), lanes)
        fitting = _CHUNK_BYTES // (sum(network.widths) * network.dtype.itemsize) // tile * tile
        # Each chunk reads all weights and adds to their gradient, which large networks want to do seldom.
        least = tile if network.parameters.nbytes < 2 * _CHUNK_BYTES else _GOOD_PART_VECTORS * lanes
        chunk_size = min(part_size, max(fitting, least))
        return cls(-(-rows // part_size), part_size, chunk_size)

    @classmethod
    def of_parameters(cls, network: Network, workers: int) -> "Cut":
        parts = max(1, min(workers, network.size // _LEAST_PART_PARAMETERS))
        part_size = round_up(-(-network.size // parts), 2 * network.lanes)
        return cls(-(-network.size // part_size), part_size, part_size, network.size)


class Team:
    """The calling thread and its helpers. With no pool, `fork()` and other callers find nothing to break."""

    def __init__(self, dtype: np.dtype[Any], threads: int | None, parts: int, work: float) -> None:
        self.dtype = dtype
        self.workers = max(1, min(threads or parts, cores(), parts)) if work > _WORK_TO_START_THREADS else 1
        self.batch = Batch()
        self._chunks = [Chunk(batch=self.batch, worker=worker) for worker in range(self.workers)]

    @cached_property
    def _board(self) -> Board:
        post, tasks = Post(), [Task() for _ in range(_MOST_PARTS)]
        return Board(workers=self.workers, give_way=yield_address(), post=post, tasks=tasks)

    @cached_property
    def _share(self) -> Share:
        return Share(dtype=self.dtype, board=self._board)

    def workers_for(self, cut: Cut) -> int:
        return self.workers if cut.parts > 1 else 1

    def stage(self, cut: Cut, programs: Sequence[Sequence[Op]], gradients: Array | None = None) -> Op:
        """Runs a list of ops over the cut. There is a list for each worker, or one for all."""
        if len(programs) == 1:
            programs = [programs[0]] * self.workers_for(cut)
        part = Part(
            dtype=self.dtype,
            ops=[op for program in programs for op in program],
            op_count=len(programs[0]),
            size=cut.size,
            is_split=cut.parts > 1,
            part_size=cut.part_size,
            chunk_size=cut.chunk_size,
            gradients=gradients,
            gradient_stride=0 if gradients is None else gradients.shape[1],
        )
        if cut.parts == 1:
            return part
        return Lead(
            dtype=self.dtype,
            board=self._board,
            share=self._share,
            work=part,
            size=cut.size,
            part_size=cut.part_size,
        )

    def run(self, op: Op, work: float, on_progress: Callable[[], None] | None = None) -> float:
        """Runs `op`. An exception on this thread, such as KeyboardInterrupt, cancels it."""
        self.batch.is_cancelled = 0
        threads: list[Thread] = []

        def start(target: Callable[..., object], *arguments: object) -> None:
            thread = Thread(target=target, args=arguments, name="lossdsl-engine", daemon=True)
            thread.start()
            threads.append(thread)

        results: list[float] = []
        done = Event()

        def lead() -> None:
            results.append(op.launch(self._chunks[0]))
            self._dismiss()
            done.set()

        try:
            if self.workers > 1 and work > _WORK_TO_START_THREADS:
                self._board.post.ticket = 0
                helper = Help(dtype=self.dtype, board=self._board, share=self._share)
                for chunk in self._chunks[1:]:
                    start(helper.launch, chunk)
            if work < _WORK_TO_STAY_INTERRUPTIBLE:
                lead()
            else:
                start(lead)
                while not done.wait(_PROGRESS_SECONDS):
                    if on_progress:
                        on_progress()
        finally:
            self.batch.is_cancelled = 1
            self._dismiss()
            for thread in threads:
                thread.join()
        return results[0]

    def _dismiss(self) -> None:
        if self.workers > 1:
            self._board.post.ticket = DISMISSED
