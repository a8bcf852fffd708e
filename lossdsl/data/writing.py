"""Writes CSV in which text stays text when a spreadsheet opens it."""

from collections.abc import Mapping
from typing import IO

import polars as pl

from lossdsl.data.table import FORMULA_START, Column
from lossdsl.data.text import TextColumn

# A signed number or a lone sign is no formula.
_HARMLESS = r"^([+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?|[+-])$"


def write_csv(columns: Mapping[str, Column], file: IO[bytes], compressed: bool = False) -> None:
    """UTF-8, with floats in the fewest digits that read back exactly."""
    names = _guarded(pl.Series(list(columns), dtype=pl.String))
    frame = pl.DataFrame(
        [_cells(column).alias(name) for name, column in zip(names, columns.values(), strict=True)]
    )
    frame.write_csv(file, compression="gzip" if compressed else "uncompressed", check_extension=False)


def _cells(column: Column) -> pl.Series:
    if isinstance(column, TextColumn):
        return _guarded(column.spellings).replace("", None).gather(column.codes)
    if column.dtype.kind in "OU":
        return _guarded(pl.Series(column.tolist(), dtype=pl.String))
    return pl.Series(column, nan_to_null=True)


def _guarded(text: pl.Series) -> pl.Series:
    runs = text.str.contains(rf"^\s*{FORMULA_START}") & ~text.str.strip_chars().str.contains(_HARMLESS)
    return ("'" + text).zip_with(runs.fill_null(False), text)
