"""A Dask array or data frame as its partitions, each of which holds whole rows."""

from typing import Any

from lossdsl.errors import InputError


def is_array(collection: Any) -> bool:
    return hasattr(collection, "rechunk")


def in_whole_rows(collection: Any) -> Any:
    if not hasattr(collection, "_meta") or not getattr(collection, "ndim", 0):
        raise InputError(f"Expected a Dask array or data frame, not {type(collection).__name__}.")
    if is_array(collection) and max(collection.numblocks[1:], default=1) > 1:
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def partitions_of(collection: Any) -> list[Any]:
    """Delayed, in the rows' order."""
    # Optimised apart, X and y would each repeat a shuffle that they share, and get their rows in two orders.
    delayed = in_whole_rows(collection).to_delayed(optimize_graph=False)
    return list(delayed.ravel() if is_array(collection) else delayed)
