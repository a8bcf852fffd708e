"""Opens a table file of any supported kind."""

import gzip
import os
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lossdsl.data.convert import as_table
from lossdsl.data.parquet import MAGIC, is_index, scan_parquet
from lossdsl.data.table import ReadOptions, Table
from lossdsl.errors import InputError
from lossdsl.files import read_file

_GZIP, _WORKBOOKS = b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    as_text: Iterable[str] = (),
) -> Table:
    """Read CSV, TSV, Parquet or a workbook, gzipped or not, or a folder of Parquet. The content tells which.

    `decimal` ("." or ",") and `encoding` settle what a text file leaves ambiguous. The columns in
    `as_text` keep their spelling even if they look like numbers.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark is '.' or ',', not {decimal!r}.")
    source = os.fspath(path)
    options = ReadOptions(source, sheet, decimal, encoding, tuple(as_text))
    if Path(source).expanduser().is_dir():
        return scan_parquet(source).whole()
    content = _unzipped(read_file(source), source)
    if content.startswith(_WORKBOOKS):
        from lossdsl.data.workbook import read_workbook

        table = read_workbook(content, options)
    elif sheet is not None:
        raise InputError(f"{source} is not a workbook, so it has no sheet {sheet!r}.")
    elif content.startswith(MAGIC) and b"\0" in content:
        table = _read_parquet(content, source)
    else:
        from lossdsl.data.delimited import read_delimited

        table = read_delimited(content, options)
    if not len(table):
        raise InputError(f"{source} has column names but no rows.")
    return table


def _unzipped(content: bytes, source: str) -> bytes:
    try:
        return gzip.decompress(content) if content.startswith(_GZIP) else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{source} is a damaged gzip file: {error}.") from None


def _read_parquet(content: bytes, source: str) -> Table:
    from lossdsl.data.row_groups import frame_of

    frame = frame_of(content, source)
    frame = frame.drop(name for name in frame.columns if is_index(name))
    return replace(as_table(frame), source=source, row_numbers=range(1, frame.height + 1))
