"""Worker processes on this machine. This imports no NumPy, so they can start before the caller loads it."""

import gc
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")
# loky would take a study of 300 MB for a leak, and replace the process that holds it.
_ENVIRONMENT = _ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
_WATCH_SECONDS = 0.2


def usable_cores() -> int:
    """It heeds the affinity mask and a container's quota."""
    import loky

    return int(loky.cpu_count())


class Process:
    """One worker, in a pool of its own: its death then harms no other, and each task goes just to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: Any = None
        self._is_closed = False

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with self._lock:
            if self._is_closed:
                raise BrokenExecutor("the sweep is over")
            if self._pool is None:
                self._pool = _new_pool()
                with _deferring_ctrl_c():
                    self._pool.submit(int)  # The first task starts the process.
            future: Future[Any] = self._pool.submit(function, *arguments)
            return future

    def stop(self, for_good: bool) -> None:
        """Unless it is for good, the next task starts a new process."""
        with self._lock:
            pool, self._pool, self._is_closed = self._pool, None, self._is_closed or for_good
        if pool is not None:
            pool.shutdown(kill_workers=True)


class Processes:
    """The workers beside the calling process, which is one of the `workers` itself."""

    def __init__(self, workers: int | None) -> None:
        self._workers = workers
        self._started: list[Process] = []

    def start(self, fits: int, at_least: int = 0) -> list[Process]:
        """As many as so many fits can use. It doesn't wait for them."""
        wanted = max(at_least, min(self._workers or usable_cores(), fits) - 1)
        while len(self._started) < wanted:
            self._started.append(Process())
            with suppress(OSError, AssertionError):  # Its first real task reports why it can't start.
                self._started[-1].submit(_load_modules)
        return self._started[:wanted]

    def close(self) -> None:
        while self._started:
            self._started.pop().stop(for_good=True)


def _new_pool() -> Any:
    import loky

    # Without psutil or pgrep, loky can't look for a worker's children. It has none.
    warnings.filterwarnings("ignore", "Failed to kill subprocesses", module="loky")
    return loky.ProcessPoolExecutor(1, initializer=_settle_in, initargs=(os.getpid(),), env=_ENVIRONMENT)


@contextmanager
def _deferring_ctrl_c() -> Iterator[None]:
    """A process started now is deaf to it from its first moment, and so prints no traceback."""
    if os.name != "posix":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Starting it would lift the mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _settle_in(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(200_000)
    if os.name == "posix":
        threading.Thread(target=_exit_with, args=[parent], daemon=True).start()


def _exit_with(parent: int) -> None:
    """A parent that is killed can't stop its workers."""
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _load_modules() -> None:
    import_module("lossdsl.sweeps.workers.kept")
    import_module("lossdsl.loss").compile("pred")  # Builds the parser.
    gc.freeze()
