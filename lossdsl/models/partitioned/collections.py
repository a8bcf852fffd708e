"""Dask's arrays and data frames, as datasets and as lazy predictions."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np

from lossdsl.cluster import wait_for_a_worker
from lossdsl.data import Table, as_table
from lossdsl.data.convert import is_dask
from lossdsl.data.partitions import in_whole_rows, is_array, partitions_of
from lossdsl.data.stacking import stack
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.models.partitioned.dataset import Dataset, Shard, check_heights, computed, sent, sort_arguments
from lossdsl.models.partitioned.pieces import FEATURES, Piece
from lossdsl.models.recipe import Given

# A partition, the rows that it should have, and those that are wanted.
_Overlap = tuple[Any, int, slice]


def dataset_of(given: Given) -> Dataset:
    """Rows pair up by position, however each argument is partitioned."""
    client = _current_client()
    if client is not None:
        wait_for_a_worker(client)
    others = (given.y, given.sample_weight, *given.inputs.values())
    lazy = {id(x): x for x in (given.features, *(x for x in others if getattr(x, "ndim", 0))) if is_dask(x)}
    partitions = {key: partitions_of(collection) for key, collection in lazy.items()}
    # In one pass, since they are often columns of one frame.
    heights = computed(
        dask.delayed({key: _heights(lazy[key], own) for key, own in partitions.items()}), client, None
    )
    own_heights = heights[id(given.features)]
    head = as_table(_empty(given.features))
    arguments, per_row = sort_arguments(given, head, sum(own_heights))
    sources = {FEATURES: given.features} | {n: x if is_dask(x) else as_table(x) for n, x in per_row.items()}
    check_heights(
        sum(own_heights), {n: sum(heights[id(x)]) if is_dask(x) else len(x) for n, x in sources.items()}
    )
    spans = [slice(a, b) for a, b in pairwise(accumulate(own_heights, initial=0)) if a < b]

    def overlaps(source: Any, span: slice) -> list[_Overlap]:
        if is_dask(source):
            return _overlaps(partitions[id(source)], starts[id(source)], span)
        return [(sent(source.take(span)), span.stop - span.start, slice(None))]

    starts = {key: np.cumsum([0, *own]) for key, own in heights.items()}
    shards = [
        dask.delayed(_shard)(span.start, {name: overlaps(source, span) for name, source in sources.items()})
        for span in spans
    ]
    return Dataset(arguments, head, shards, [span.stop - span.start for span in spans], client)


def mapped(features: Any, predict: Callable[[Any], Array]) -> Any:
    """A lazy array for an array; for a frame, a series or a frame with its index."""
    rows = in_whole_rows(features)
    # This also finds missing columns now, and not when the result is computed.
    example, sent_once = predict(_empty(features)), sent(predict)
    if not is_array(features):
        meta = _with_index(features._meta, predict)
        return features.map_partitions(_with_index, sent_once, meta=meta)
    import dask.array

    inner, tail = range(1, rows.ndim), {rows.ndim + axis: size for axis, size in enumerate(example.shape[1:])}
    return dask.array.blockwise(
        _applied,
        (0, *tail),
        rows,
        (0, *inner),
        sent_once,
        None,
        new_axes=tail,
        concatenate=True,
        meta=example,
    )


def _applied(rows: Any, predict: Callable[[Any], Array]) -> Array:
    return predict(rows)


def _with_index(frame: Any, predict: Callable[[Any], Array]) -> Any:
    pandas, values = sys.modules["pandas"], predict(frame)
    if values.ndim == 1:
        return pandas.Series(values, frame.index, name="prediction")
    return pandas.DataFrame(values.reshape(len(values), np.prod(values.shape[1:])), frame.index)


def _current_client() -> Any:
    """The one that `compute` would use, if it would use one."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def _empty(collection: Any) -> Any:
    return (
        np.empty((0, *collection.shape[1:]), collection.dtype) if is_array(collection) else collection._meta
    )


def _heights(collection: Any, partitions: Iterable[Any]) -> list[Any]:
    if is_array(collection) and not np.isnan(collection.shape[0]):
        return list(collection.chunks[0])
    return [dask.delayed(len)(partition) for partition in partitions]


def _overlaps(partitions: Sequence[Any], starts: Array, span: slice) -> list[_Overlap]:
    first, stop = np.searchsorted(starts, span.start, "right") - 1, np.searchsorted(starts, span.stop)
    bounds = zip(
        partitions[first:stop], starts[first:stop].tolist(), starts[first + 1 :].tolist(), strict=False
    )
    return [(part, b - a, slice(max(span.start - a, 0), span.stop - a)) for part, a, b in bounds if a < b]


def _shard(start: int, overlaps: Mapping[str, list[_Overlap]]) -> Shard:
    return partial(_read, start, overlaps)


def _read(start: int, overlaps: Mapping[str, list[_Overlap]]) -> Iterable[Piece]:
    tables = {name: _joined(own) for name, own in overlaps.items()}
    piece = Piece({name: replace(t, row_numbers=range(start, start + len(t))) for name, t in tables.items()})
    return piece.cut(len(piece.features.names))


def _joined(overlaps: list[_Overlap]) -> Table:
    if any(len(partition) != height for partition, height, _ in overlaps):
        raise InputError(
            "A partition's rows changed between two passes. Call persist() on the collection first."
        )
    tables = [as_table(partition).take(rows) for partition, _, rows in overlaps]
    return tables[0] if len(tables) == 1 else stack(tables)
