"""Shares the parts of a stage among threads, which spin between stages and so start one in nanoseconds."""

import ctypes
import sys
from typing import Any

from llvmlite import ir
from numba.core import types

from lossdsl.backends.numba.vector import offset
from lossdsl.backends.numba.vector.binding import Argument, operation
from lossdsl.models.engine.layout import CACHE_LINE
from lossdsl.models.engine.ops import Chunk, Op, call
from lossdsl.models.engine.records import Doubles, Record, Words

SPACING = CACHE_LINE // 8
"""Words between two values that different threads write."""
DISMISSED = -1

_PART_BITS = 16
_SPINS_BEFORE_YIELD = 1 << 15


def yield_address() -> int:
    """The C function that offers this core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@operation(lambda word: types.int64)
def _read(word: Argument) -> Any:
    return word.builder.load_atomic(word.value, "acquire", 8)


@operation(lambda word, value: types.none)
def _publish(word: Argument, value: Argument) -> None:
    word.builder.store_atomic(value.index, word.value, "release", 8)


@operation(lambda word, value: types.int64)
def _raise_to(word: Argument, value: Argument) -> Any:
    """Returns the old value."""
    return word.builder.atomic_rmw("max", word.value, value.index, "acq_rel")


@operation(lambda give_way, spins: types.int64)
def _wait(give_way: Argument, spins: Argument) -> Any:
    """One turn of a spin. It returns `spins + 1`, and yields the core once the wait is long."""
    builder = spins.builder
    with builder.if_then(builder.icmp_signed(">", spins.index, spins.index.type(_SPINS_BEFORE_YIELD))):
        function = ir.FunctionType(ir.IntType(32), []).as_pointer()
        builder.call(builder.inttoptr(give_way.index, function), [])
    return builder.add(spins.index, spins.index.type(1))


class Board(Record):
    """Where the leading thread posts work. A ticket is a serial number followed by the number of parts."""

    workers: int
    give_way: int
    ticket: Words
    serial: int = 0
    work: Op | None = None
    claimed: Words
    """For each part, the last ticket that it was taken for."""
    finished: Words
    results: Doubles


class Share(Op):
    """Runs the parts of the ticket in `chunk.part` that no other thread has taken.

    A thread starts with its own share, whose data its cache still holds, and then takes what is left:
    nobody waits for a thread that the system isn't running.
    """

    board: Board

    def run(self, chunk: Chunk) -> float:
        board, ticket = self.board, chunk.part
        parts = ticket & ((1 << _PART_BITS) - 1)
        first = chunk.worker * parts // board.workers
        own = (chunk.worker + 1) * parts // board.workers - first
        for turn in range(parts):
            # Others' parts are taken from the far end, to meet their owners last.
            part = first + turn if turn < own else first - 1 - (turn - own)
            part += parts if part < 0 else 0
            claim = offset(board.claimed, part * SPACING)
            if _read(claim) < ticket and _raise_to(claim, ticket) < ticket:
                chunk.part = part
                board.results[part * SPACING] = call(board.work, chunk)
                _publish(offset(board.finished, part * SPACING), ticket)
        return 0.0


class Lead(Op):
    """Runs `work` on every part, with whichever helpers turn up, and adds the results in order."""

    board: Board
    share: Op
    work: Op
    size: int
    """0 for the batch's rows."""
    part_size: int

    def run(self, chunk: Chunk) -> float:
        board = self.board
        parts = ((self.size or chunk.batch.rows) + self.part_size - 1) // self.part_size
        board.serial += 1
        ticket = board.serial << _PART_BITS | parts
        board.work = self.work
        _publish(board.ticket, ticket)
        chunk.part = ticket
        call(self.share, chunk)
        total, spins = 0.0, 0
        for part in range(parts):
            while _read(offset(board.finished, part * SPACING)) != ticket:
                spins = _wait(board.give_way, spins)
            total += board.results[part * SPACING]
        return total


class Help(Op):
    """What every thread but the leading one runs, until it is dismissed."""

    board: Board
    share: Op

    def run(self, chunk: Chunk) -> float:
        posted, give_way = self.board.ticket, self.board.give_way
        seen = spins = 0
        while seen != DISMISSED:
            ticket = _read(posted)
            if ticket == seen:
                spins = _wait(give_way, spins)
            elif ticket != DISMISSED:
                chunk.part, spins = ticket, 0
                call(self.share, chunk)
            seen = ticket
        return 0.0
