"""Runs fits on a Dask cluster, which schedules them and retries those of a worker that dies."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from importlib.metadata import version
from typing import Any

from lossdsl.cluster import DASK
from lossdsl.errors import InputError
from lossdsl.extras import require
from lossdsl.sweeps.fits import Fit, Record, Study
from lossdsl.sweeps.workers.local import DIED

_ROUNDS_WITHOUT_PROGRESS = 3


def run_on_dask(
    client: Any, study: Study, fits: Sequence[Fit], record: Record, tell: Callable[[str], None]
) -> None:
    """Each round sends the study to the workers. Another follows only if all its copies were lost."""
    fruitless = 0
    while fruitless < _ROUNDS_WITHOUT_PROGRESS:
        _wait_for_workers(client, tell)
        lost = _round(client, study, fits, record)
        if not lost:
            return
        fits, fruitless = lost, fruitless + 1 if len(lost) == len(fits) else 0
        if client.status != "running":
            raise InputError("The connection to the Dask scheduler was lost. Run the sweep again to resume.")
        tell("Every worker that held the data is gone, so it is sent again.")
    for fit in fits:
        record(fit, DIED)


def _wait_for_workers(client: Any, tell: Callable[[str], None]) -> None:
    if not client.nthreads():
        tell("The cluster has no workers yet. Waiting for one.")
        client.wait_for_workers(1)
    own = version("lossdsl")
    for worker, theirs in client.run(version, "lossdsl", on_error="return").items():
        if theirs != own and not isinstance(theirs, OSError):  # That one has just died.
            found = f"lossdsl {theirs}" if isinstance(theirs, str) else "no lossdsl"
            raise InputError(f"The worker {worker} has {found}, but this is {own}. Install the same on all.")


def _round(client: Any, study: Study, fits: Sequence[Fit], record: Record) -> list[Fit]:
    """Returns the fits that lost their data."""
    distributed = require("distributed", DASK)
    try:
        [shared] = client.scatter([study], broadcast=True, hash=False)
    except OSError:  # A worker died meanwhile.
        return list(fits)
    name, lost = uuid.uuid4().hex, []
    keys = [f"fit-{name}-{place}" for place in range(len(fits))]
    # Dask would take a tuple for a collection to look into, so each fit goes as its parts.
    futures = client.map(_run, *zip(*fits, strict=True), key=keys, study=shared)
    fit_of = dict(zip(keys, fits, strict=True))
    try:
        for future, outcome in distributed.as_completed(
            futures, with_results=True, raise_errors=False, loop=client.loop
        ):
            fit = fit_of[future.key]
            if isinstance(outcome, CancelledError):
                lost.append(fit)
            elif future.status == "error":
                error = outcome[1]
                record(
                    fit,
                    DIED
                    if isinstance(error, distributed.KilledWorker)
                    else f"{type(error).__name__}: {error}",
                )
            else:
                record(fit, outcome)
    finally:
        if client.status == "running":
            client.cancel([shared, *futures])
    return lost


def _run(trial: int, fold: int, candidate: Any, study: Study) -> Any:
    return study.run(Fit(trial, fold, candidate))
