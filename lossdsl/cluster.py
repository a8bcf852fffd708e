"""Reaches a Dask cluster, or starts one that only this machine can reach."""

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from lossdsl.errors import InputError, LossError
from lossdsl.extras import require

DASK = "'dask[array,dataframe,distributed]'"
_LOOPBACK = "127.0.0.1"
_SECONDS_TO_CONNECT, _SECONDS_BETWEEN_LOOKS, _SECONDS_TO_FIND_A_WORKER = 10, 5, 60


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A `distributed.Client` for the scheduler at `address`, closed when the block ends."""
    distributed = require("distributed", DASK)
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise InputError(
            f"There is no Dask scheduler at {address!r}: {error}. An address looks like tcp://host:8786."
        ) from None
    with client:
        yield client


def wait_for_a_worker(client: Any) -> None:
    """Dask itself would wait for ever, and say nothing."""
    try:
        client.wait_for_workers(1, _SECONDS_TO_FIND_A_WORKER)
    except TimeoutError:
        raise InputError(
            f"The Dask scheduler has had no worker for {_SECONDS_TO_FIND_A_WORKER} seconds."
        ) from None


def results(client: Any, futures: Sequence[Any]) -> list[Any]:
    """As `client.gather`, but it doesn't wait for ever once every worker is gone."""
    distributed = require("distributed", DASK)
    while True:
        with suppress(TimeoutError):
            distributed.wait(futures, _SECONDS_BETWEEN_LOOKS)
            return list(client.gather(futures))
        wait_for_a_worker(client)


@contextmanager
def explaining_failures(client: Any) -> Iterator[None]:
    """Words the failure of a cluster, or of its workers, as our own error."""
    if client is None:
        yield
        return
    distributed = require("distributed", DASK)
    try:
        yield
    except distributed.KilledWorker as error:
        raise InputError(
            f"Workers keep dying on one task, the last at {error.last_worker.address}. They may lack the "
            "memory for a partition; their logs would say."
        ) from None
    except Exception as error:
        is_lost = isinstance(error, CancelledError | distributed.comm.CommClosedError)
        if isinstance(error, LossError) or (client.status == "running" and not is_lost):
            raise
        raise InputError(f"The Dask scheduler is gone, or has lost or cancelled the work: {error}") from None


@contextmanager
def local_cluster(workers: int = 2, **options: Any) -> Iterator[Any]:
    """A client with its own worker processes, of one thread each. `options` go to `LocalCluster`.

    Dask's own default opens its dashboard to every network, and anyone who reaches a cluster can run code.
    """
    distributed = require("distributed", DASK)
    settings = {
        "n_workers": workers,
        "threads_per_worker": 1,
        "host": _LOOPBACK,
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": f"{_LOOPBACK}:0"},
    }
    with distributed.LocalCluster(**settings | options) as cluster, distributed.Client(cluster) as client:
        yield client
