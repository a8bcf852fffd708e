"""A Parquet file, or a folder of them, as one table that need not fit in memory."""

import os
import re
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from lossdsl.data.convert import column_names, from_polars
from lossdsl.data.stacking import stack
from lossdsl.data.table import Table, counted, listed, quoted
from lossdsl.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from lossdsl.data.row_groups import RowGroups

MAGIC = b"PAR1"
_SUFFIXES = (".parquet", ".parq", ".pq")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_NOTHING = np.empty(0)
# A table that is read whole is held some times over, and a column of text can become a hundred 0/1 inputs.
_COPIES, _ONE_HOT_BYTES, _SMALL_BYTES = 3, 400, 384 << 20


def is_parquet(path: str | os.PathLike[str]) -> bool:
    """Whether `scan_parquet` should read it: any folder, or a Parquet file that isn't a pipe."""
    given = Path(path).expanduser()
    return given.is_dir() or (given.is_file() and os.access(given, os.R_OK) and _starts_as_parquet(given))


def is_shard(file: Path) -> bool:
    """Whether a file in a folder counts as part of its table."""
    return file.suffix.lower() in _SUFFIXES or is_parquet(file)


def is_index(name: str) -> bool:
    """Where pandas and Dask save an index with no name, which is no column to their users either."""
    return bool(re.fullmatch(r"__(index_level_\d+|null_dask_index)__", name))


@dataclass(frozen=True)
class Places:
    """Says which file, and which of its rows, a row of the whole is."""

    files: list[str]
    starts: list[int]

    def __call__(self, row: int) -> str:
        index = bisect_right(self.starts, row) - 1
        return f"{self.files[index]}, row {row - self.starts[index] + 1}"


@dataclass(frozen=True, repr=False)
class ParquetTable:
    """Made by `scan_parquet`. `head` has its columns and no rows. `client` is a Dask client, or None."""

    head: Table
    runs: "list[RowGroups]"
    # Each column's name in the files.
    stored_names: dict[str, str]
    categorical: tuple[str, ...] = ()
    client: Any = None

    def __len__(self) -> int:
        return sum(run.height for run in self.runs)

    def __repr__(self) -> str:
        return f"<Parquet table of {counted(len(self), 'row')}: {listed(self.head.names)}>"

    def select(self, names: Iterable[str]) -> "ParquetTable":
        return replace(self, head=self.head.select(names))

    def drop(self, names: Iterable[str]) -> "ParquetTable":
        return replace(self, head=self.head.drop(names))

    def with_categorical(self, names: Iterable[str]) -> "ParquetTable":
        return replace(self, categorical=(*self.categorical, *map(self.head.resolve, names)))

    def with_wanted(self, names: Iterable[str]) -> "ParquetTable":
        return replace(self, head=self.head.with_wanted(names))

    def each_run(self) -> "list[ParquetTable]":
        """Tables that can be read apart, each small to send."""
        return [replace(self, head=_located(self.head, [run]), runs=[run], client=None) for run in self.runs]

    def frames(self) -> "Iterator[pl.DataFrame]":
        """The rows in order, a few megabytes at a time, under the names of `head`."""
        for run in self.runs:
            for frame in run.frames([self.stored_names[name] for name in self.head.names]):
                frame.columns = list(self.head.names)
                yield frame

    def frames_and_tables(self, most_rows: int = sys.maxsize) -> "Iterator[tuple[pl.DataFrame, Table]]":
        """The tables' rows are numbered through all the files, from 0."""
        start = self.runs[0].start
        for frame in (
            part for whole in self.frames() for part in whole.iter_slices(min(most_rows, whole.height))
        ):
            yield frame, self._table_of(frame, start)
            start += frame.height

    def tables(self) -> Iterator[Table]:
        return (table for _, table in self.frames_and_tables())

    def whole(self) -> Table:
        import polars as pl

        return self._table_of(pl.concat(self.frames(), rechunk=False), 0)

    def _table_of(self, frame: "pl.DataFrame", start: int) -> Table:
        table = replace(
            self.head,
            columns=[from_polars(series) for series in frame],
            height=frame.height,
            row_numbers=range(start, start + frame.height),
        )
        return table.with_categorical(name for name in self.categorical if name in table.names)

    def sample(self, rows: int) -> Table:
        """About so many rows, evenly spaced. It takes a pass."""
        return stack([table.take(np.arange(0, len(table), -(-len(self) // rows))) for table in self.tables()])

    @property
    def text_columns(self) -> list[str]:
        from lossdsl.data.row_groups import is_plain

        schema = self.runs[0].schema
        return [name for name in self.head.names if not is_plain(schema.field(self.stored_names[name]).type)]

    @property
    def is_large(self) -> bool:
        """Whether reading it whole, and encoding it, might take more memory than streaming."""
        decoded = len(self) * self.runs[0].row_bytes([self.stored_names[name] for name in self.head.names])
        held = _COPIES * max(decoded, sum(run.stored_bytes for run in self.runs))
        return held + len(self) * _ONE_HOT_BYTES * len(self.text_columns) > _SMALL_BYTES


def scan_parquet(path: str | os.PathLike[str], client: Any = None) -> ParquetTable:
    """Reads only the footers. `MLP` then takes the result as `X`, and reads it a part at a time.

    With a Dask `client`, its workers do that, and so they must see the files at the same path.
    """
    import pyarrow as pa

    from lossdsl.data.row_groups import runs_of

    source, root = os.fspath(path), Path(path).expanduser()
    files, notes = _files_in(root, source) if root.is_dir() else ([root], [])
    runs: list[RowGroups] = []
    for file in files:
        inside = file.relative_to(root)
        start = runs[-1].start + runs[-1].height if runs else 0
        runs += runs_of(file.absolute(), str(Path(source, inside)), _partition_values(inside), start)
    if not runs:
        raise InputError(f"{source} has column names but no rows.")
    schema = pa.schema([(name, _common_type(runs, name)) for name in _common_names(runs)])
    names = column_names(schema.names, source)
    head = Table(names, [_NOTHING] * len(names), 0, source=source, notes=tuple(notes))
    stored_names = dict(zip(names, schema.names, strict=True))
    runs = [replace(run, schema=schema) for run in runs]
    return ParquetTable(_located(head, runs), runs, stored_names, client=client)


def _located(head: Table, runs: "list[RowGroups]") -> Table:
    starts = {run.title: run.start - run.rows_before for run in runs}
    return replace(head, locate=Places(list(starts), list(starts.values())))


def _starts_as_parquet(file: Path) -> bool:
    with file.open("rb") as opened:
        start = opened.read(4096)
    # A text table's first column may be called PAR1.
    return start.startswith(MAGIC) and b"\0" in start


def _files_in(folder: Path, source: str) -> tuple[list[Path], list[str]]:
    """In the order of their numbers: part.2 before part.10. Writers hide their own files by a prefix."""

    def in_order(file: Path) -> list[Any]:
        return [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", str(file))]

    def is_hidden(name: str) -> bool:
        return name.startswith((".", "_")) and "=" not in name

    # By real path, since links can lead to one file twice, or in a circle.
    found: dict[Path, Path] = {}
    entered = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        inner = {Path(parent, name).resolve(): name for name in sorted(folders) if not is_hidden(name)}
        folders[:] = [name for real, name in inner.items() if real not in entered]
        entered |= inner.keys()
        for name in sorted(name for name in names if not is_hidden(name)):
            found.setdefault(Path(parent, name).resolve(), Path(parent, name))
    visible = list(found.values())
    files = [file for file in visible if is_shard(file)]
    if not files:
        raise InputError(f"{source} is a folder with no Parquet file in it. Name a table's file.")
    others = sorted(str(file.relative_to(folder)) for file in set(visible) - set(files))
    return sorted(files, key=in_order), [f"Skipped what isn't Parquet in {source}: {listed(others)}."] * bool(
        others
    )


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"Can't read {error.filename}: {error.strerror}.")


def _partition_values(inside: Path) -> dict[str, str | None]:
    """A folder called year=2024 stands for a column that its files leave out."""
    pairs = (map(unquote, name.split("=", 1)) for name in inside.parts[:-1] if "=" in name)
    return {name: None if value == _NO_VALUE else value for name, value in pairs}


def _common_names(runs: "list[RowGroups]") -> list[str]:
    first, *others = ([name for name in run.schema.names if not is_index(name)] for run in runs)
    column_names(first, runs[0].title)  # Refuses two of one name.
    for run, own in zip(runs[1:], others, strict=True):
        for name in sorted(set(first) ^ set(own)):
            has, lacks = (runs[0], run) if name in first else (run, runs[0])
            raise InputError(f"{has.title} has a column {quoted(name)}, which {lacks.title} lacks.")
    return first


def _common_type(runs: "list[RowGroups]", name: str) -> Any:
    import pyarrow as pa

    kinds = [run.schema.field(name).type for run in runs]
    if len(set(kinds)) == 1:
        return kinds[0]
    # A writer has to guess the type of a column with no values.
    filled = [(run, kind) for run, kind in zip(runs, kinds, strict=True) if not run.lacks_values(name)]
    common = pa.null()
    for run, kind in filled:
        values = kind.value_type if pa.types.is_dictionary(kind) else kind
        try:
            pair = [pa.schema([(name, own)]) for own in (common, values)]
            common = pa.unify_schemas(pair, promote_options="permissive").field(0).type
        except pa.ArrowException:
            raise InputError(
                f"Column {quoted(name)} holds {kind} in {run.title}, but {common} in the files before it. "
                "Save them all with one type."
            ) from None
    is_categorical = any(pa.types.is_dictionary(kind) for _, kind in filled)
    return pa.dictionary(pa.int32(), common) if is_categorical else common
