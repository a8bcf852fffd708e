"""Shares the parts of a stage among threads, which spin between stages that may last microseconds."""

from typing import Any

from numba.core import types

from lossdsl.backends.numba.system import wait
from lossdsl.backends.numba.vector.binding import Argument, operation
from lossdsl.models.engine.ops import Chunk, Op, call
from lossdsl.models.engine.records import Record, field_address

DISMISSED = -1

_PART_BITS = 16


def _word(record: Argument, name: Argument) -> Any:
    return field_address(record, name.type.literal_value)


@operation(lambda record, name: types.int64)
def _read(record: Argument, name: Argument) -> Any:
    return record.builder.load_atomic(_word(record, name), "acquire", 8)


@operation(lambda record, name, value: types.none)
def _publish(record: Argument, name: Argument, value: Argument) -> None:
    record.builder.store_atomic(value.index, _word(record, name), "release", 8)


@operation(lambda record, name, value: types.int64)
def _raise_to(record: Argument, name: Argument, value: Argument) -> Any:
    """Returns the old value."""
    return record.builder.atomic_rmw("max", _word(record, name), value.index, "acq_rel")


# Moving a cache line between cores can take 200 ns, so what changes together shares a record.
class Post(Record):
    """The current stage. A ticket is a serial number followed by the number of parts."""

    ticket: int = 0
    serial: int = 0
    work: Op | None = None


class Task(Record):
    """One part of the current stage, with the last tickets that it was claimed and finished for."""

    claimed: int = 0
    finished: int = 0
    result: float = 0.0


class Board(Record):
    workers: int
    give_way: int
    post: Post
    tasks: list[Task]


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
            task = board.tasks[part]
            may_be_free = turn < own or _read(task, "claimed") < ticket
            if may_be_free and _raise_to(task, "claimed", ticket) < ticket:
                chunk.part = part
                task.result = call(board.post.work, chunk)
                _publish(task, "finished", ticket)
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
        board, post = self.board, self.board.post
        parts = ((self.size or chunk.batch.rows) + self.part_size - 1) // self.part_size
        post.serial += 1
        ticket = post.serial << _PART_BITS | parts
        post.work = self.work
        _publish(post, "ticket", ticket)
        chunk.part = ticket
        call(self.share, chunk)
        total, spins = 0.0, 0
        for part in range(parts):
            while _read(board.tasks[part], "finished") != ticket:
                spins = wait(board.give_way, spins)
            total += board.tasks[part].result
        return total


class Help(Op):
    """What every thread but the leading one runs, until it is dismissed."""

    board: Board
    share: Op

    def run(self, chunk: Chunk) -> float:
        post, give_way = self.board.post, self.board.give_way
        seen = spins = 0
        while seen != DISMISSED:
            ticket = _read(post, "ticket")
            if ticket == seen:
                spins = wait(give_way, spins)
            elif ticket != DISMISSED:
                chunk.part, spins = ticket, 0
                call(self.share, chunk)
            seen = ticket
        return 0.0
