"""Writes tables. In CSV, text stays text when a spreadsheet opens it."""

import gzip
import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain
from typing import IO

import polars as pl

from lossdsl.data.convert import from_polars
from lossdsl.data.table import FORMULA_START, Column
from lossdsl.data.text import TextColumn

_GZIP_LEVEL = 4
# A signed number or a lone sign is no formula.
_HARMLESS = r"^([+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?|[+-])$"


def write_table(parts: Iterable[Mapping[str, "Column | pl.Series"]], file: IO[bytes], name: str = "") -> None:
    """UTF-8 CSV with floats that read back exactly, unless `name` ends in .tsv, .gz or .parquet.

    Each of `parts` holds the next rows of every column.
    """
    name = name.lower()
    frames = (pl.DataFrame({heading: _cells(column) for heading, column in part.items()}) for part in parts)
    if name.endswith(".parquet"):
        _write_parquet(frames, file)
        return
    separator = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
    with (
        gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
        if name.endswith(".gz")
        else nullcontext(file) as target
    ):
        for index, frame in enumerate(frames):
            headings = _guarded(pl.Series(frame.columns))
            guarded = pl.DataFrame(
                {heading: _guarded(cells) for heading, cells in zip(headings, frame, strict=True)}
            )
            # Polars would write past Python, and report a closed pipe as any other fault.
            text = io.BytesIO()
            guarded.write_csv(text, separator=separator, include_header=not index)
            target.write(text.getbuffer())


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    import pyarrow.parquet as pq

    tables = (frame.to_arrow() for frame in frames)
    first = next(tables)
    # Looking for repeats among predictions would take most of the time.
    repeating = [name for name in first.schema.names if first[name].type not in ("float", "double")]
    with pq.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _cells(column: "Column | pl.Series") -> pl.Series:
    if isinstance(column, pl.Series):
        is_plain = column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String, pl.Date, pl.Datetime)
        return column if is_plain else _cells(from_polars(column))
    if isinstance(column, TextColumn):
        return column.spellings.replace("", None).gather(column.codes)
    return pl.Series(column.tolist() if column.dtype.kind in "OU" else column, nan_to_null=True)


def _guarded(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    runs = cells.str.contains(rf"^\s*{FORMULA_START}") & ~cells.str.strip_chars().str.contains(_HARMLESS)
    return ("'" + cells).zip_with(runs.fill_null(False), cells)
