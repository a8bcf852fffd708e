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
SUFFIXES = (".parquet", ".parq", ".pq")
# Where pandas and Dask save an index, which is no column to their users either.
INDEXES = ("__index_level_0__", "__null_dask_index__")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_NOTHING = np.empty(0)
# What a cell may take in memory, with its copies. Text can become a hundred 0/1 inputs.
_NUMBER_BYTES, _TEXT_BYTES, _SMALL_BYTES = 16, 400, 256 << 20


def is_parquet(path: str | os.PathLike[str]) -> bool:
    """Whether `scan_parquet` should read it: any folder, or a Parquet file that isn't a pipe."""
    given = Path(path).expanduser()
    return given.is_dir() or (given.is_file() and os.access(given, os.R_OK) and _starts_as_parquet(given))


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
        import pyarrow as pa

        kinds = {name: self.runs[0].schema.field(self.stored_names[name]).type for name in self.head.names}
        return [
            name
            for name, kind in kinds.items()
            if not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind))
        ]

    @property
    def is_large(self) -> bool:
        """Whether reading it whole, and encoding it, might take more memory than streaming."""
        row_bytes = _NUMBER_BYTES * len(self.head.names) + _TEXT_BYTES * len(self.text_columns)
        return len(self) * row_bytes > _SMALL_BYTES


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
    schema = pa.schema([field for field in _common_schema(runs) if field.name not in INDEXES])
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

    visible = []
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        visible += [Path(parent, name) for name in names if not is_hidden(name)]
    files = [file for file in visible if file.suffix.lower() in SUFFIXES or is_parquet(file)]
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


def _common_schema(runs: "list[RowGroups]") -> Any:
    import pyarrow as pa

    first, schema = runs[0], runs[0].schema
    for run in runs:
        if run.schema == schema:
            continue
        for name in sorted((set(schema.names) ^ set(run.schema.names)) - set(INDEXES)):
            has, lacks = (first, run) if name in schema.names else (run, first)
            raise InputError(f"{has.title} has a column {quoted(name)}, which {lacks.title} lacks.")
        for own in run.schema:
            index = schema.get_field_index(own.name)
            if index < 0 or own.type == schema.field(index).type:
                continue
            known = schema.field(index)
            try:
                pair = [pa.schema([_plain(field)]) for field in (known, own)]
                schema = schema.set(index, pa.unify_schemas(pair, promote_options="permissive").field(0))
            except pa.ArrowException:
                raise InputError(
                    f"Column {quoted(own.name)} holds {own.type} in {run.title}, but {known.type} in the "
                    "files before it. Save them all with one type."
                ) from None
    return schema


def _plain(field: Any) -> Any:
    """A column of categories, as its values."""
    return field.with_type(field.type.value_type) if hasattr(field.type, "index_type") else field
