"""Runs fits on any `concurrent.futures` executor."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lossdsl.sweeps.fits import Fit, Study, Work
from lossdsl.sweeps.workers.kept import run_from_file
from lossdsl.sweeps.workers.local import run_locally
from lossdsl.sweeps.workers.processes import Processes, usable_cores

# The flag says that a worker asked for the study.
Submit = Callable[[Fit, bool], Future[Any]]


def worker_count(executor: Executor) -> int:
    """The standard executors tell, though not in public."""
    return getattr(executor, "_max_workers", None) or usable_cores()


def run_on_executor(work: Work, executor: Executor, workers: int | None) -> None:
    # With one fit for each worker, a study that was asked for goes to the only idle one: the one that asked.
    most = workers or worker_count(executor)
    waiting, running = deque((fit, False) for fit in work.fits), dict[Future[Any], Fit]()
    with _submitter(executor, work.study) as submit:
        try:
            while waiting or running:
                while waiting and len(running) < most:
                    running[submit(*waiting[0])] = waiting[0][0]
                    waiting.popleft()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    outcome = future.result()
                    if outcome is None:
                        waiting.appendleft((running.pop(future), True))
                    else:
                        work.record(running.pop(future), outcome)
            return
        except BrokenExecutor:
            work.tell("A worker of the executor died, which broke it. The rest runs on this machine.")
        finally:
            for future in running:
                future.cancel()
    rest = replace(work, fits=[fit for fit, _ in waiting])
    run_locally(rest, Processes(workers), suspects=list(running.values()))


@contextmanager
def _submitter(executor: Executor, study: Study) -> Iterator[Submit]:
    """Threads share the study. Other workers read it from a private file, if they can see that."""
    if isinstance(executor, ThreadPoolExecutor):
        yield lambda fit, asked: executor.submit(study.run, fit)
        return
    with TemporaryDirectory(prefix="lossdsl-sweep-") as folder:
        path = Path(folder, "study")
        with path.open("wb") as file:
            pickle.dump(study, file, pickle.HIGHEST_PROTOCOL)
        yield lambda fit, asked: executor.submit(run_from_file, str(path), fit, study if asked else None)
