"""Compiled code that shares a kernel's rows among threads, with no Python in between.

The caller posts its job on a board and takes parts from the front, while helpers take them from the back.
So each core meets the rows that it had last time, and nobody waits for a helper that hasn't woken.
"""

from typing import Any

import numpy as np
from numba import njit

from lossdsl.backends.numba.system import (
    SPINS_BEFORE_YIELD,
    add_shared,
    address_of,
    call_kernel,
    read_shared,
    replace_shared,
    wait,
)
from lossdsl.backends.numba.vector import offset, pointer_at, stack

MOST_SLOTS = 64
_MOST_PARTS = 256
_IDLE_SPINS = SPINS_BEFORE_YIELD + 1000  # some 200 µs, in which a loop's next call may come

# A kernel's settings. The last is followed by one for each further slot.
BOARD, KERNEL, LEAST_ROWS, SLOT_COUNT, ROW_BYTES = range(5)
# The board. UNCLAIMED holds the first unclaimed part and, in its upper half, the one after the last.
TAKEN, GIVE_WAY, UNCLAIMED, JOB, FINISHED, BOARD_WORDS = 0, 1, 16, 17, 32, 48
# A job. It lies on its caller's stack, and so lasts until each claimed part is finished.
_SETTINGS, _SLOTS, _ROWS, _PART_ROWS, _NUMBERS = range(5)
_NUMBER_COUNT = _MOST_PARTS + 1  # each part's loss, then the batch's count
_HALF = 32


@njit  # type: ignore[untyped-decorator]
def _run_part(job: Any, part: int) -> None:
    settings, slots = pointer_at(np.intp, job[_SETTINGS]), pointer_at(np.intp, job[_SLOTS])
    first, moved = part * job[_PART_ROWS], stack(np.intp, MOST_SLOTS)
    for slot in range(settings[SLOT_COUNT]):
        moved[slot] = slots[slot] + first * settings[ROW_BYTES + slot]
    left, numbers = job[_ROWS] - first, pointer_at(np.float64, job[_NUMBERS])
    rows = left if left < job[_PART_ROWS] else job[_PART_ROWS]
    numbers[part] = call_kernel(settings[KERNEL], moved, rows, 0, numbers[_MOST_PARTS])


@njit  # type: ignore[untyped-decorator]
def _claim(board: Any, from_back: bool) -> int:
    """A part, or -1 if none is left."""
    while True:
        unclaimed: int = read_shared(offset(board, UNCLAIMED))
        front, back = unclaimed & ((1 << _HALF) - 1), unclaimed >> _HALF
        if front == back:
            return -1
        if replace_shared(offset(board, UNCLAIMED), unclaimed, unclaimed + (-1 << _HALF if from_back else 1)):
            return back - 1 if from_back else front


def lead(slots: Any, rows: int, settings_address: int, count: float) -> float:
    """Runs the kernel on all rows. The parts depend on the rows alone, and are added in order."""
    settings = pointer_at(np.intp, settings_address)
    board, least = pointer_at(np.int64, settings[BOARD]), settings[LEAST_ROWS]
    if rows < 2 * least:
        return float(call_kernel(settings[KERNEL], slots, rows, 0, count))
    job, numbers = stack(np.intp, 5), stack(np.float64, _NUMBER_COUNT)
    job[_SETTINGS], job[_SLOTS], job[_NUMBERS] = settings_address, address_of(slots), address_of(numbers)
    job[_ROWS], job[_PART_ROWS] = rows, least * -(-rows // (least * _MOST_PARTS))
    parts, numbers[_MOST_PARTS] = -(-rows // job[_PART_ROWS]), count
    if replace_shared(offset(board, TAKEN), 0, 1):
        board[JOB], board[FINISHED] = address_of(job), 0
        replace_shared(offset(board, UNCLAIMED), board[UNCLAIMED], parts << _HALF)
        own = spins = 0
        while _claim(board, False) >= 0:
            _run_part(job, own)
            own += 1
        while read_shared(offset(board, FINISHED)) < parts - own:
            spins = wait(board[GIVE_WAY], spins)
        add_shared(offset(board, TAKEN), -1)
    else:  # another caller has the helpers
        for part in range(parts):
            _run_part(job, part)
    total: float = 0.0
    for part in range(parts):
        total += numbers[part]
    return total


def serve(board_address: int) -> None:
    """A helper's work, until none has come for a while."""
    board, spins = pointer_at(np.int64, board_address), 0
    while spins < _IDLE_SPINS:
        part = _claim(board, True)
        if part < 0:
            spins = wait(board[GIVE_WAY], spins)
        else:
            _run_part(pointer_at(np.intp, board[JOB]), part)
            add_shared(offset(board, FINISHED), 1)
            spins = 0
