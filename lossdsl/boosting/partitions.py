"""Predictions for a Dask collection, made lazily on each of its partitions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lossdsl.analysis.probe import Array
from lossdsl.data.convert import is_dask
from lossdsl.data.partitions import is_array, partitions_of
from lossdsl.errors import InputError

# From features and their start to pred.
Predict = Callable[[Any, Any], Array]


def predict_by_partition(predict: Predict, X: Any, start: Any) -> Any:
    """A Dask array. A start that differs by row must be partitioned as X is."""
    import dask.array

    parts = partitions_of(X)
    by_row = is_dask(start)
    starts = partitions_of(start) if by_row else [start] * len(parts)
    if len(starts) != len(parts):
        raise InputError(f"start has {len(starts)} partitions and X has {len(parts)}. Partition them alike.")
    pairs = list(zip(parts, starts, strict=True))
    examples = (dask.delayed(_no_rows_of_pred)(predict, *pair, by_row).compute() for pair in pairs)
    like = next((example for example in examples if example is not None), None)
    if like is None:
        raise InputError("X has no rows.")
    if not by_row and np.size(start) not in (1, np.prod(like.shape[1:])):
        raise InputError("A start for each row of a Dask collection must be one too, partitioned as X is.")
    heights = X.chunks[0] if is_array(X) else [np.nan] * len(parts)
    blocks = [
        dask.array.from_delayed(
            dask.delayed(_predict_part)(predict, *pair, by_row, like), (height, *like.shape[1:]), meta=like
        )
        for pair, height in zip(pairs, heights, strict=True)
    ]
    return dask.array.concatenate(blocks, allow_unknown_chunksizes=True)


def _no_rows_of_pred(predict: Predict, part: Any, start: Any, by_row: bool) -> Array | None:
    """It shows the width and the type. A booster can't be asked with no rows."""
    return predict(part[:1], np.asarray(start)[:1] if by_row else None)[:0] if part.shape[0] else None


def _predict_part(predict: Predict, part: Any, start: Any, by_row: bool, like: Array) -> Array:
    if by_row and len(start) != part.shape[0]:
        raise InputError(
            f"A partition of start has {len(start):,} rows and that of X has {part.shape[0]:,}. "
            "Partition them alike."
        )
    return predict(part, start).astype(like.dtype, copy=False) if part.shape[0] else like
