"""Runs fits on a Dask cluster, which schedules them and retries those of a worker that dies."""

import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from importlib.metadata import version
from itertools import cycle
from typing import Any

from lossdsl.cluster import DASK
from lossdsl.errors import InputError
from lossdsl.extras import require
from lossdsl.sweeps.fits import Fit, Outcome, Study, Work
from lossdsl.sweeps.workers.local import DIED

# Dask spreads more tasks than this by itself, but leaves fewer on the worker that has their data.
_FEW_FITS_A_THREAD = 2


def run_on_dask(work: Work, client: Any) -> None:
    _check_workers(client, work.tell)
    with warnings.catch_warnings():
        # Scattered data is lost with its workers. A task stays with the scheduler, which can run it again.
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(pickle.loads, pickle.dumps(work.study), key=f"study-{uuid.uuid4().hex}")
    try:
        suspects, fatal_trials = [], set()
        for fit, outcome in _outcomes(client, shared, work.fits):
            if outcome == DIED:
                suspects.append(fit)
            else:
                work.record(fit, outcome)
        # Dask also blames the fits that only waited in a worker that died, so each gets a try alone.
        for fit in suspects:
            outcome = DIED if fit.trial in fatal_trials else next(_outcomes(client, shared, [fit]))[1]
            if outcome == DIED:
                fatal_trials.add(fit.trial)
            work.record(fit, outcome)
    finally:
        if client.status == "running":
            client.cancel([shared])  # And with it every fit.


def _outcomes(client: Any, shared: Any, fits: Sequence[Fit]) -> Iterator[tuple[Fit, Outcome]]:
    distributed, name = require("distributed", DASK), uuid.uuid4().hex
    fit_of = {f"fit-{name}-{place}": fit for place, fit in enumerate(fits)}
    threads = client.nthreads()
    slots = [
        worker
        for turn in range(max(threads.values(), default=0))
        for worker in threads
        if turn < threads[worker]
    ]
    if len(fits) > _FEW_FITS_A_THREAD * len(slots):
        futures = client.map(_run, list(map(pickle.dumps, fits)), key=list(fit_of), study=shared)
    else:
        futures = [
            client.submit(_run, pickle.dumps(fit), shared, key=key, workers=worker, allow_other_workers=True)
            for (key, fit), worker in zip(fit_of.items(), cycle(slots))
        ]
    finished = distributed.as_completed(futures, with_results=True, raise_errors=False, loop=client.loop)
    for future, outcome in finished:
        if isinstance(outcome, CancelledError):
            raise InputError("The Dask scheduler is gone, or cancelled the sweep. Run it again to resume.")
        if isinstance(outcome, tuple):
            kind, error, _ = outcome
            outcome = DIED if kind is distributed.KilledWorker else f"{kind.__name__}: {error}"
        yield fit_of[future.key], outcome


def _check_workers(client: Any, tell: Callable[[str], None]) -> None:
    own, versions = version("lossdsl"), client.run(version, "lossdsl", on_error="return")
    if not versions:
        tell("The cluster has no workers yet. Waiting for one.")
    for worker, theirs in versions.items():
        if theirs != own and not isinstance(theirs, OSError):  # That one has just died.
            found = f"lossdsl {theirs}" if isinstance(theirs, str) else "no lossdsl"
            raise InputError(f"The worker {worker} has {found}, but this is {own}. Install the same on all.")


def _run(fit: bytes, study: Study) -> Outcome:
    """The fit comes pickled, since Dask would rebuild its tuples and dicts as collections of its own."""
    return study.run(pickle.loads(fit))
