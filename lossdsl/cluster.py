"""Reaches a Dask cluster, or starts one that only this machine can reach."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lossdsl.errors import InputError
from lossdsl.extras import require

DASK = "'dask[array,dataframe,distributed]'"
_LOOPBACK = "127.0.0.1"
_SECONDS_TO_CONNECT, _SECONDS_TO_FIND_A_WORKER = 10, 60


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
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": f"{_LOOPBACK}:0"},
    }
    with distributed.LocalCluster(**settings | options) as cluster, distributed.Client(cluster) as client:
        yield client
