"""The threads that help with long calls. They sleep between bursts, and a forked child starts its own."""

import os
from _thread import LockType
from contextlib import suppress
from threading import Lock, Thread
from time import perf_counter

import numpy as np
from numba import config, types

from lossdsl.backends.numba import sharing
from lossdsl.backends.numba.cache import compile_function
from lossdsl.backends.numba.system import cores, yield_address

_BURST_SECONDS = 100e-6

BOARD = np.zeros(sharing.BOARD_WORDS, np.int64)
_gates: list[LockType] = []
_last_call = 0.0


def _reset() -> None:
    _gates.clear()
    BOARD[:] = 0
    BOARD[sharing.GIVE_WAY] = yield_address()


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


def most_helpers() -> int:
    return int(min(cores(), config.NUMBA_NUM_THREADS)) - 1


def _start_helper() -> None:
    serve, gate = compile_function(sharing.serve, types.void(types.intp)), Lock()

    def help_when_woken(board: np.typing.NDArray[np.int64]) -> None:
        while gate.acquire():
            serve(board.ctypes.data)

    _gates.append(gate)
    Thread(target=help_when_woken, args=[BOARD], name="lossdsl-helper", daemon=True).start()


def wake(count: int) -> None:
    while len(_gates) < count:
        _start_helper()
    for gate in _gates[:count]:
        if gate.locked():
            with suppress(RuntimeError):  # another caller was quicker
                gate.release()


def wake_in_a_burst(count: int) -> None:
    """Waking takes longer than a short call, but a helper then stays awake for the calls that follow."""
    global _last_call
    since, _last_call = _last_call, perf_counter()
    if _last_call - since < _BURST_SECONDS:
        wake(count)
