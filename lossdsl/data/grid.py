"""From rows of text cells, out of a sheet or a text file, to a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from lossdsl.data.convert import column_names
from lossdsl.data.layout import SAMPLE_ROWS
from lossdsl.data.numerals import evident_decimal_mark, plain_numbers, read_numerals
from lossdsl.data.table import Array, Column, ReadOptions, Table, counted, folded
from lossdsl.data.text import TextColumn

_TOTAL = re.compile(r"(?i)((grand )?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?")
_LAST_ROWS_SEARCHED = 10


@dataclass(frozen=True)
class Cells:
    columns: list[Column]
    # How many cells of each row have something in them, if only "NA".
    per_row: Array


def read_cells(
    body: pl.LazyFrame, header: Sequence[str], options: ReadOptions, usual_decimal: str | None
) -> Cells:
    """Plain numbers become floats as they stream by, so their text is never held all at once."""
    sample = body.head(SAMPLE_ROWS).collect()
    decimal = options.decimal
    if decimal is None:
        cells = pl.concat(sample.get_columns()).str.strip_chars()
        marked = cells.filter(cells.str.contains_any([".", ","])).unique()
        decimal = evident_decimal_mark(read_numerals(marked)) or usual_decimal
    as_text = set(map(folded, options.as_text))
    keys = [key for key, name in zip(sample.columns, header, strict=True) if folded(name) not in as_text]
    keys = _without_nan(sample.select(plain_numbers(pl.col(keys), decimal).name.keep()))
    per_row = pl.sum_horizontal(pl.all().str.strip_chars() != "").cast(pl.Int32)
    numbers = plain_numbers(pl.col(keys), decimal).name.keep()
    frame = body.with_columns(numbers, per_row=per_row).collect(engine="streaming")
    if unread := set(keys) - set(_without_nan(frame.select(keys))):
        frame = frame.with_columns(body.select(sorted(unread)).collect(engine="streaming"))
    columns: list[Column] = []
    for key in sample.columns:
        series = frame.drop_in_place(key)
        if series.dtype == pl.String:
            text = TextColumn.from_series(series)
            columns.append(replace(text, decimal=decimal, decimal_is_given=options.decimal is not None))
        else:
            columns.append(series.to_numpy())
    return Cells(columns, frame["per_row"].to_numpy())


def make_table(
    cells: Cells, header: Sequence[str], source: str, row_numbers: Array | range, row_word: str
) -> Table:
    """Without the empty columns that have no name, empty rows, and totals or remarks at the foot."""
    names = column_names(header, source)
    columns = cells.columns
    kept = [names[i] for i, heading in enumerate(header) if heading.strip() or not _is_empty(columns[i])]
    table = Table(names, columns, len(row_numbers), source=source, row_numbers=row_numbers, row_word=row_word)
    table = table.select(kept)
    rows = np.flatnonzero(cells.per_row)
    notes = []
    remarks = _remarks_at_foot(rows, cells.per_row) if len(kept) > 2 else 0
    if remarks:
        notes.append(f"Skipped the remarks below the table, from {table.place(rows[-remarks])}.")
        rows = rows[:-remarks]
    if len(rows) > 2 and _is_total(table, rows[-1]):
        notes.append(f"Skipped the row of totals at {table.place(rows[-1])}.")
        rows = rows[:-1]
    if len(rows) and (gaps := int(rows[-1] - rows[0]) + 1 - len(rows)):
        notes.append(f"Skipped {counted(gaps, 'empty row')} in {source}.")
    if len(rows) < len(table):
        table = table.take(slice(len(rows)) if not len(rows) or rows[-1] == len(rows) - 1 else rows)
    return replace(table, notes=tuple(notes))


def _without_nan(frame: pl.DataFrame) -> list[str]:
    return [series.name for series in frame.select(pl.all().is_nan().any()) if not series[0]]


def _is_empty(column: Column) -> bool:
    return bool(np.isnan(column).all()) if isinstance(column, np.ndarray) else not column.values.count()


def _remarks_at_foot(rows: Array, cell_counts: Array) -> int:
    """How many of the last rows have one cell each and follow an empty row."""
    remarks = 0
    for count in range(1, min(_LAST_ROWS_SEARCHED, len(rows))):
        if cell_counts[rows[-count]] > 1:
            break
        if rows[-count] > rows[-count - 1] + 1:
            remarks = count
    return remarks


def _is_total(table: Table, row: int) -> bool:
    """Whether the row alone is labelled as a total, or its numbers are all the sums of those above."""
    sums = []
    for column in table.columns:
        if isinstance(column, TextColumn):
            if column.counts[column.codes[row]] == 1 and _TOTAL.fullmatch(column.value_at(row)):
                return True
        elif column[row] and np.isfinite(column[row]):
            above = column[:row]
            with np.errstate(over="ignore", invalid="ignore"):
                sums.append(np.isclose(column[row], np.nansum(above), atol=0) and np.count_nonzero(above) > 2)
    return len(sums) > 1 and all(sums)
