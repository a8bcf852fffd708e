"""Picks where the fits run."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from lossdsl.errors import InputError
from lossdsl.sweeps.fits import Fit, Record, Study
from lossdsl.sweeps.workers.dask import run_on_dask
from lossdsl.sweeps.workers.executor import run_on_executor
from lossdsl.sweeps.workers.local import run_locally
from lossdsl.sweeps.workers.processes import Processes

# It records every fit once, or raises. The last argument hears its notes.
Runner: TypeAlias = Callable[[Study, Sequence[Fit], Record, Callable[[str], None]], None]


def runner_for(executor: Any, workers: int | None) -> Runner:
    if executor is None or isinstance(executor, Processes):
        return partial(run_locally, executor or Processes(workers))
    if "distributed" in sys.modules:
        # `Client.get_executor()` has no public way back to its client.
        for client in (executor, getattr(executor, "_client", None)):
            if isinstance(client, sys.modules["distributed"].Client):
                return partial(run_on_dask, client)
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}."
        )
    return partial(run_on_executor, executor, workers)
