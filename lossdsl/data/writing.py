"""Writes tables. In CSV, text stays text when a spreadsheet opens it."""

from collections.abc import Mapping
from typing import IO

import polars as pl

from lossdsl.data.table import FORMULA_START, Column
from lossdsl.data.text import TextColumn

# A signed number or a lone sign is no formula.
_HARMLESS = r"^([+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?|[+-])$"


def write_table(columns: Mapping[str, Column], file: IO[bytes], name: str = "") -> None:
    """UTF-8 CSV with floats that read back exactly, unless `name` ends in .tsv, .gz or .parquet."""
    name = name.lower()
    frame = pl.DataFrame({heading: _cells(column) for heading, column in columns.items()})
    if name.endswith(".parquet"):
        frame.write_parquet(file)
        return
    headings = _guarded(pl.Series(frame.columns))
    frame = pl.DataFrame({heading: _guarded(cells) for heading, cells in zip(headings, frame, strict=True)})
    frame.write_csv(
        file,
        separator="\t" if name.endswith((".tsv", ".tsv.gz")) else ",",
        compression="gzip" if name.endswith(".gz") else "uncompressed",
        check_extension=False,
    )


def _cells(column: Column) -> pl.Series:
    if isinstance(column, TextColumn):
        return column.spellings.replace("", None).gather(column.codes)
    return pl.Series(column.tolist() if column.dtype.kind in "OU" else column, nan_to_null=True)


def _guarded(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    runs = cells.str.contains(rf"^\s*{FORMULA_START}") & ~cells.str.strip_chars().str.contains(_HARMLESS)
    return ("'" + cells).zip_with(runs.fill_null(False), cells)
