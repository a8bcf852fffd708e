"""Works on a few pieces at once, without reading far ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from lossdsl.backends.numba.system import cores

T = TypeVar("T")
R = TypeVar("R")

# Each thread holds a piece or two, and the bound on memory must hold with any number of cores.
_MOST_THREADS = 3


def in_threads(work: Callable[[T], R], items: Iterable[T], threads: int | None) -> Iterator[R]:
    """In order. Unlike `Executor.map`, it takes an item only when a thread is about to be free."""
    workers = thread_count(threads)
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > workers:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def thread_count(threads: int | None) -> int:
    return min(threads or cores(), _MOST_THREADS)
