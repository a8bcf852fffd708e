"""Shares out chunks of work. The threads survive concurrent calls, and a forked child starts its own."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def _pool() -> tuple[ThreadPoolExecutor, int]:
    from numba import config  # its thread count follows the CPU affinity and NUMBA_NUM_THREADS

    helpers = config.NUMBA_NUM_THREADS - 1
    return ThreadPoolExecutor(max(helpers, 1), "lossdsl"), helpers


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def map_chunks(work: Callable[[int], float], count: int) -> list[float]:
    """`work` of each number below `count`. The caller works too, so a busy pool only costs parallelism."""
    results = [0.0] * count
    remaining = iter(range(count))

    def drain() -> None:
        for chunk in remaining:
            results[chunk] = work(chunk)

    pool, helpers = _pool()
    helping = [pool.submit(drain) for _ in range(min(helpers, count // 2 - 1))]
    try:
        drain()
    finally:
        for _ in remaining:  # after an error, leave the helpers nothing to start
            pass
        for future in helping:
            if not future.cancel():
                future.result()
    return results
