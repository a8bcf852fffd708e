"""Passes over all the pieces of a call's arguments, on this machine's threads or by Dask."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from lossdsl.cluster import explaining_failures, results, wait_for_a_worker
from lossdsl.data import ParquetTable, Table, as_table
from lossdsl.data.convert import is_dask, is_lazy
from lossdsl.data.table import counted
from lossdsl.errors import InputError
from lossdsl.models.partitioned.pieces import FEATURES, LABEL, Arguments, Piece
from lossdsl.models.partitioned.threads import in_threads, thread_count
from lossdsl.models.recipe import ColumnNames, Given, Recipe, target_names
from lossdsl.models.rows import WEIGHT, sorted_input

T = TypeVar("T")
R = TypeVar("R")
# Reads some consecutive rows, anew each time that it is called.
Shard: TypeAlias = Callable[[], Iterable[Piece]]

_ADDED_AT_ONCE = 8


@dataclass(frozen=True)
class Dataset:
    """With Dask, each of `shards` is a delayed `Shard`. `head` has X's names and places, and no rows."""

    arguments: Arguments
    head: Table
    shards: Sequence[Any]
    heights: Sequence[int]
    client: Any = None
    # What it was made of, if that is not a Dask collection.
    given: Given | None = None

    def __len__(self) -> int:
        return sum(self.heights)

    @classmethod
    def of(cls, given: Given, client: Any = None) -> "Dataset":
        """Dask's own collections go to the current client, and anything else to `client`, if there is one."""
        features = given.features
        if isinstance(features, Mapping):
            raise InputError("A dict as X must hold arrays that are in memory.")
        if is_dask(features):
            from lossdsl.models.partitioned.collections import dataset_of

            return dataset_of(given)
        features = features if isinstance(features, ParquetTable) else as_table(features)
        runs: Sequence[ParquetTable | Table]
        if isinstance(features, ParquetTable):
            head, runs, client = features.head, features.each_run(), client or features.client
        else:
            features = replace(
                features, source=None, row_numbers=range(len(features)), row_word="row", locate=None
            )
            head, runs = features.take(slice(0)), [features]
        arguments, per_row = sort_arguments(given, head, len(features))
        tables = {name: as_table(values) for name, values in per_row.items()}
        check_heights(len(features), {name: len(table) for name, table in tables.items()})
        heights = list(map(len, runs))
        spans = [slice(*ends) for ends in pairwise(accumulate(heights, initial=0))]
        shards: list[Any] = [
            partial(_read, runs[index], {name: table.take(span) for name, table in tables.items()})
            for index, span in enumerate(spans)
        ]
        if client is not None:
            wait_for_a_worker(client)
            shards = [sent(shard) for shard in shards]
        return cls(arguments, head, shards, heights, client, given)

    def for_recipe(self, recipe: Recipe) -> "Dataset":
        """Files are then read for the columns that a model needs alone."""
        if self.given is None or not isinstance(self.given.features, ParquetTable):
            return self
        features = needed(self.given.features, recipe, self.arguments.named_columns)
        return Dataset.of(replace(self.given, features=features), self.client)

    def total(self, work: Callable[[Piece], T], finish: Callable[[T], R], threads: int | None) -> R:
        """`finish` of the sum, in order, of `work` on each piece. A cluster sends back just that."""
        if not is_dask(self.shards[0]):
            pieces = (piece for shard in self.shards for piece in shard())
            return finish(added(in_threads(work, pieces, threads)))
        import dask

        delayed_work = sent(work)
        sums = [dask.delayed(total_of)(delayed_work, shard) for shard in self.shards]
        return cast(R, computed(added_by_dask(sums, finish), self.client, threads))


def needed(files: ParquetTable, recipe: Recipe, also: Iterable[str]) -> ParquetTable:
    """Only the columns that a model reads, and those in `also`."""
    if not recipe.encoder.named:
        return files
    bound = [column for column in recipe.bound.values() if files.head.find(column)]
    return files.select([*recipe.encoder.match(files.head), *bound, *also])


def sort_arguments(given: Given, head: Table, height: int) -> tuple[Arguments, dict[str, Any]]:
    """Parts what is the same for all rows from what has a value for each."""
    y = ColumnNames(target_names(given.y, head, height)) or None
    per_row = {LABEL: given.y} if y is None and given.y is not None else {}
    fixed: dict[str, Any] = {}
    for name, value in {**given.inputs, WEIGHT: given.sample_weight}.items():
        if isinstance(value, str) or (value is None and name == WEIGHT) or np.isscalar(value):
            fixed[name] = value
        elif is_dask(value) and not getattr(value, "ndim", 0):
            fixed[name] = float(value.compute())
        elif is_lazy(value):
            per_row[name] = value
        else:
            has_rows, array = sorted_input(name, value, height)
            (per_row if has_rows else fixed)[name] = array
    weights = fixed.pop(WEIGHT, None)
    shape = getattr(per_row.get(LABEL), "shape", ())[1:]
    return Arguments(Given(None, y, weights, fixed), shape), per_row


def check_heights(height: int, others: Mapping[str, int]) -> None:
    if not height:
        raise InputError("X has no rows.")
    for name, own in others.items():
        if own != height:
            raise InputError(
                f"X has {counted(height, 'row')} but {'y' if name == LABEL else name} has {own:,}."
            )


def added(values: Iterable[T]) -> T:
    return reduce(operator.add, values)


def total_of(work: Callable[[Piece], T], shard: Shard) -> T:
    return added(map(work, shard()))


def sent(value: object) -> Any:
    """A delayed value that is in the graph once, and that Dask neither searches nor calls."""
    import dask

    return dask.delayed(_Sealed.opened)(dask.delayed(_Sealed(value), traverse=False))


class _Sealed:
    def __init__(self, value: object) -> None:
        self.value = value

    def opened(self) -> object:
        return self.value


def added_by_dask(values: Sequence[Any], finish: Callable[[Any], Any]) -> Any:
    import dask

    while len(values) > 1:
        groups = [values[i : i + _ADDED_AT_ONCE] for i in range(0, len(values), _ADDED_AT_ONCE)]
        values = [dask.delayed(added)(group) for group in groups]
    return dask.delayed(operator.call)(sent(finish), values[0])


def computed(delayed: Any, client: Any, threads: int | None) -> Any:
    """Without a cluster it must be threads, which can share a scratch file."""
    import dask

    if client is None:
        return dask.compute(delayed, scheduler="threads", num_workers=thread_count(threads))[0]
    with explaining_failures(client):
        return results(client, client.compute([delayed]))[0]


def _read(run: ParquetTable | Table, others: Mapping[str, Table]) -> Iterator[Piece]:
    start = 0
    for table in run.tables() if isinstance(run, ParquetTable) else [run]:
        span = slice(start, start + len(table))
        piece = Piece({FEATURES: table} | {name: other.take(span) for name, other in others.items()})
        yield from piece.cut(len(table.names))
        start = span.stop
