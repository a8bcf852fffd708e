"""Decides whether a command reads its table whole, or a part at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from lossdsl.cli.arguments import Reading, option
from lossdsl.cli.terminal import say
from lossdsl.errors import InputError

if TYPE_CHECKING:
    from lossdsl.data import ParquetTable, Table

Stream = Annotated[
    bool | None,
    option("", "Read Parquet a part at a time. By default, if it is large.", "--stream/--no-stream"),
]


def open_source(
    reading: Reading, path: str, as_text: Iterable[str], stream: bool | None, client: Any = None
) -> "Table | ParquetTable":
    """With a Dask `client`, its workers will read it."""
    from lossdsl.data.parquet import is_parquet, scan_parquet

    given = Path(path).expanduser()
    if not is_parquet(path):
        if (stream or client) and given.exists():
            needy = "--scheduler" if client else "--stream"
            raise InputError(f"{needy} needs a Parquet file or a folder of them, which {path} is not.")
        return reading.table(path, as_text)
    if reading.sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {reading.sheet!r}.")
    files = scan_parquet(path, client)
    for note in files.head.notes:
        say(note)
    return files if stream or client or (stream is None and files.is_large) else files.whole()


def head_of(source: "Table | ParquetTable") -> "Table":
    """What knows the columns' names."""
    from lossdsl.data import Table

    return source if isinstance(source, Table) else source.head
