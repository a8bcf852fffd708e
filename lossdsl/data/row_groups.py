"""Decodes a Parquet file's row groups in bounded memory, however tall or wide they are."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lossdsl.errors import InputError
from lossdsl.files import scratch_file

_FRAME_BYTES, _MOST_FRAME_ROWS = 32 << 20, 1 << 17
_RUN_BYTES = 128 << 20
# An open column holds a page and a dictionary, of 1 MB each as a rule, both packed and unpacked.
_OPEN_COLUMN_BYTES, _OPEN_BYTES = 5 << 20, 200 << 20
_READ_BYTES = 64 << 10
_PROBED_ROWS = 64
# A list or a struct becomes Python's objects, and then text.
_NESTED_GROWTH = 16


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file. `start` counts the rows before them in all files."""

    path: Path
    title: str
    file_bytes: int
    groups: range
    height: int
    # Of all the columns, unpacked but still encoded.
    stored_bytes: int
    start: int
    rows_before: int
    # What the columns are to be read as, those in `partition` too.
    schema: Any
    partition: dict[str, str | None]

    def frames(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        stored = [name for name in names if name not in self.partition]
        schema = pa.schema([self.schema.field(name) for name in names])
        with _reading(self.title), _opened(self.path) as file:
            if self.path.stat().st_size != self.file_bytes:
                raise InputError(f"{self.title} has changed while it was being read.")
            for batch in self._batches(file, stored):
                for name in self.partition.keys() & set(names):
                    batch = batch.append_column(
                        name, pa.repeat(pa.scalar(self.partition[name], "string"), len(batch))
                    )
                yield as_frame(pa.table([_cast(batch[field.name], field.type) for field in schema], names))

    def row_bytes(self, names: Sequence[str]) -> int:
        """About how many a row of these columns takes once it is decoded."""
        varying = [n for n in names if n not in self.partition and not is_plain(self.schema.field(n).type)]
        if not varying:
            return 8 * len(names)
        # The footer counts a text that repeats only once, and the first rows may be unlike the others.
        with _reading(self.title), _opened(self.path) as file:
            probes = (next(file.iter_batches(_PROBED_ROWS, list(self.groups), [name]))[0] for name in varying)
            probed = sum(_decoded_bytes(probe) // len(probe) for probe in probes)
        return max(8 * len(names) + probed, self.stored_bytes // self.height)

    def lacks_values(self, name: str) -> bool:
        with _reading(self.title), _opened(self.path) as file:
            batches = file.iter_batches(row_groups=list(self.groups), columns=[name])
            return name not in self.partition and all(batch[0].null_count == len(batch) for batch in batches)

    def _batches(self, file: Any, names: list[str]) -> Iterator[Any]:
        groups = [file.metadata.row_group(index) for index in self.groups]
        rows = max(1, min(_FRAME_BYTES // max(1, self.row_bytes(names)), _MOST_FRAME_ROWS))

        def decode(columns: list[str]) -> Iterator[Any]:
            batches: Iterator[Any] = file.iter_batches(rows, list(self.groups), columns)
            return batches

        at_once = _OPEN_BYTES // _OPEN_COLUMN_BYTES
        if len(names) <= at_once or 3 * max(group.total_byte_size for group in groups) <= _OPEN_BYTES:
            return decode(names)
        return _side_by_side(
            [decode(names[i : i + at_once // 2]) for i in range(0, len(names), at_once // 2)], rows
        )


def is_plain(kind: Any) -> bool:
    """Whether an Arrow type holds numbers or times, and not text."""
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


def as_frame(table: Any) -> pl.DataFrame:
    """Polars has no zone that is only an offset, and no decimal of 256 bits."""
    for index, field in enumerate(table.schema):
        if (getattr(field.type, "tz", None) or "").startswith(("+", "-")):
            import pyarrow.compute

            table = table.set_column(index, field.name, pyarrow.compute.local_timestamp(table[index]))
        elif pa.types.is_decimal256(field.type):
            table = table.set_column(index, field.name, table[index].cast(pa.float64()))
    return pl.DataFrame(table)


def frame_of(content: bytes, title: str) -> pl.DataFrame:
    """A whole file that is in memory."""
    with _reading(title):
        return as_frame(pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read())


def runs_of(path: Path, title: str, partition: dict[str, str | None], start: int) -> list[RowGroups]:
    """The file's rows, cut between row groups into runs of a size to give one worker."""
    with _reading(title), _opened(path) as file:
        schema, metadata, file_bytes = file.schema_arrow.remove_metadata(), file.metadata, path.stat().st_size
    partition = {name: value for name, value in partition.items() if name not in schema.names}
    schema = pa.schema([*schema, *(pa.field(name, pa.string()) for name in partition)])
    runs: list[RowGroups] = []
    first = rows_before = height = size = 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        height += group.num_rows
        size += max(group.total_byte_size, 4 * group.num_rows * len(schema))
        if height and (size >= _RUN_BYTES or index == metadata.num_row_groups - 1):
            groups = range(first, index + 1)
            runs.append(
                RowGroups(
                    path,
                    title,
                    file_bytes,
                    groups,
                    height,
                    size,
                    start + rows_before,
                    rows_before,
                    schema,
                    partition,
                )
            )
            first, rows_before, height, size = index + 1, rows_before + height, 0, 0
    return runs


def _cast(column: Any, kind: Any) -> Any:
    if column.type == kind:
        return column
    return pa.nulls(len(column), kind) if column.null_count == len(column) else column.cast(kind, safe=False)


def _decoded_bytes(column: Any) -> int:
    plain = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return int(plain.nbytes * (_NESTED_GROWTH if pa.types.is_nested(plain.type) else 1))


def _opened(path: Path) -> Any:
    return pq.ParquetFile(path, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True)


@contextmanager
def _reading(title: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"There is no file {title}.") from None
    except PermissionError:
        raise InputError(f"Can't read {title}: permission denied.") from None
    except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        raise InputError(f"{title} is a damaged Parquet file: {str(error).splitlines()[0]}") from None


def _side_by_side(readers: list[Iterator[Any]], rows: int) -> Iterator[Any]:
    """Joins readers of different columns. They take turns, through scratch files, so that few are open."""
    with ExitStack() as files:
        staged = []
        for reader in readers:
            file, first = files.enter_context(scratch_file()), next(reader)
            with pa.ipc.new_stream(file, first.schema) as writer:
                writer.write(first)
                for batch in reader:
                    writer.write(batch)
            file.seek(0)
            staged.append(_evenly(pa.ipc.open_stream(file), rows))
        for tables in zip(*staged, strict=True):
            names = [name for table in tables for name in table.schema.names]
            yield pa.table([column for table in tables for column in table.columns], names)


def _evenly(batches: Any, rows: int) -> Iterator[Any]:
    """A column of categories ends a batch early where its dictionary changes."""
    waiting = batches.schema.empty_table()
    for batch in batches:
        waiting = pa.Table.from_batches([*(b for b in waiting.to_batches() if len(b)), batch])
        while len(waiting) >= rows:
            yield waiting[:rows]
            waiting = waiting[rows:]
    if len(waiting):
        yield waiting
