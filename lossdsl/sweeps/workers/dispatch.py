"""Picks where the fits run."""

import sys
import warnings
from typing import Any

from lossdsl.errors import InputError
from lossdsl.sweeps.fits import Work
from lossdsl.sweeps.workers.dask import run_on_dask
from lossdsl.sweeps.workers.executor import run_on_executor, worker_count
from lossdsl.sweeps.workers.local import run_locally
from lossdsl.sweeps.workers.processes import Processes


def check_executor(executor: Any) -> None:
    can_submit = callable(getattr(executor, "submit", None)) and not isinstance(executor, type)
    if not (executor is None or isinstance(executor, Processes) or can_submit):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}."
        )


def run(work: Work, executor: Any, workers: int | None) -> None:
    """Records every fit once, or raises."""
    if executor is None or isinstance(executor, Processes):
        run_locally(work, executor or Processes(workers))
    elif client := _dask_client(executor):
        run_on_dask(work, client)
    elif _forks(executor) and work.study.data.has_text:
        warnings.warn(
            "This executor forks, and polars, which reads the columns of text, can hang after a fork. So the "
            "sweep starts its own processes. To use yours, give it mp_context=get_context('spawn').",
            stacklevel=4,
        )
        run_locally(work, Processes(workers or worker_count(executor)))
    else:
        run_on_executor(work, executor, workers)


def _forks(executor: Any) -> bool:
    context = getattr(executor, "_mp_context", None)
    return context is not None and context.get_start_method() == "fork"


def _dask_client(executor: Any) -> Any:
    if "distributed" not in sys.modules:
        return None
    # `Client.get_executor()` has no public way back to its client.
    candidates = (executor, getattr(executor, "_client", None))
    return next((one for one in candidates if isinstance(one, sys.modules["distributed"].Client)), None)
