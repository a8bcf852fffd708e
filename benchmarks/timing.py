"""Times rivals in turns, so that a noisy spell falls on all of them."""

from collections.abc import Callable, Mapping
from time import perf_counter
from timeit import timeit


def best_seconds(calls: Mapping[str, Callable], seconds: float = 0.03, rounds: int = 7) -> dict[str, float]:
    """Each call's mean time in its best round. A round repeats it for about `seconds`."""
    repeats = {}
    for name, call in calls.items():
        call(), call()
        start = perf_counter()
        call()
        repeats[name] = max(2, round(seconds / (perf_counter() - start)))
    times = [
        {name: timeit(call, number=repeats[name]) / repeats[name] for name, call in calls.items()}
        for _ in range(rounds)
    ]
    return {name: min(each[name] for each in times) for name in calls}
