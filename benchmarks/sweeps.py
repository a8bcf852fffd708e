"""The figures of docs/sweeps.md: one core against two. It wants an idle Linux machine for five minutes.

python benchmarks/sweeps.py
"""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import numpy as np
import polars as pl

import lossdsl
from lossdsl.cluster import local_cluster

LOSSES = ["huber", "pseudo_huber"]
FOLDS = 5
ROUNDS = 2


class Case(NamedTuple):
    rows: int
    trials: int

    def __str__(self) -> str:
        return f"{self.rows:,} rows, {self.trials * FOLDS} fits"

    @property
    def deltas(self) -> list[float]:
        return np.geomspace(0.2, 5, self.trials // len(LOSSES)).tolist()

    def table(self) -> pl.DataFrame:
        rng = np.random.default_rng(0)
        X = rng.normal(size=(self.rows, 20))
        y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.standard_t(3, self.rows)
        return pl.DataFrame(X).with_columns(y=y)


TINY, SHORT_FITS, LONG_FITS = Case(500, 4), Case(500, 160), Case(50_000, 8)


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """New threads and processes inherit this."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def seconds(cores: int, call: Callable[[], object]) -> float:
    with on_cores(cores):
        start = perf_counter()
        call()
        return perf_counter() - start


def print_row(case: Case, one_core: Callable[[], object], *two_cores: Callable[[], object]) -> None:
    """The rivals take turns, and each counts with its best round."""
    rounds = [[seconds(1, one_core), *(seconds(2, call) for call in two_cores)] for _ in range(ROUNDS)]
    alone, *others = np.min(rounds, axis=0)
    cells = [f"{time:.2f} s ({alone / time:.2f}x)" for time in others]
    print(f"| {case} | {alone:.2f} s | {' | '.join(cells)} |", flush=True)


def time_the_command(folder: str) -> None:
    print("| whole command, with `--out` | one core | two cores |\n|---|---|---|")
    for case in (TINY, SHORT_FITS, LONG_FITS, LONG_FITS._replace(trials=32)):
        case.table().write_csv(Path(folder, "table.csv"))
        command = [sys.executable, "-m", "lossdsl", "sweep", "table.csv", "--target", "y", "--loss", *LOSSES]
        command += ["--set", f"delta={','.join(map(str, case.deltas))}", "--folds", str(FOLDS)]
        command += ["--out", "best.lossdsl", "--checkpoint", "kept", "--fresh"]
        run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
        if case is TINY:
            run()  # Compiles.
        print_row(case, run, run)


def time_the_executors() -> None:
    print("\n| from Python | one core | default | threads | process pool | Dask |\n|---|---|---|---|---|---|")
    processes = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    with on_cores(2), ThreadPoolExecutor(2) as threads, processes, local_cluster(2) as client:
        executors = [None, threads, processes, client]
        for executor in executors:
            sweep_of(TINY)(executor=executor)  # Starts the workers.
        for case in (TINY, SHORT_FITS, LONG_FITS._replace(trials=16)):
            sweep = sweep_of(case)
            print_row(case, sweep, *(partial(sweep, executor=executor) for executor in executors))


def sweep_of(case: Case) -> Callable[..., object]:
    options = {"grid": {"delta": case.deltas}, "folds": FOLDS, "checkpoint": False, "refit": False}
    return partial(lossdsl.sweep, LOSSES, case.table(), "y", **options)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        time_the_command(scratch)
    time_the_executors()
