"""From rows of text cells, out of a sheet or a text file, to a table."""

import re
from array import array
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from lossdsl.data.convert import column_names
from lossdsl.data.layout import SAMPLE_ROWS
from lossdsl.data.numerals import evident_decimal_mark, plain_numbers, read_numerals
from lossdsl.data.table import Array, Column, ReadOptions, Table, counted, folded
from lossdsl.data.text import TextColumn

_TOTAL = re.compile(r"(?i)((grand )?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?")
_PLAIN_DECIMAL = re.compile(r"-?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?")
_LAST_ROWS_SEARCHED = 10

# The rows below the names, as text. It may parse the columns that it is given as floats, and fail at that.
Body: TypeAlias = Callable[[Collection[str]], pl.LazyFrame]


@dataclass(frozen=True)
class Cells:
    columns: list[Column]
    # How many cells of each row have something in them, if only "NA".
    per_row: Array


def read_cells(body: Body, header: Sequence[str], options: ReadOptions, usual_decimal: str | None) -> Cells:
    """Columns of plain numbers become floats, and all others text."""
    sample = body(()).head(SAMPLE_ROWS).collect()
    decimal = options.decimal
    if decimal is None:
        cells = pl.concat(sample.get_columns()).str.strip_chars()
        marked = cells.filter(cells.str.contains_any([".", ","])).unique()
        decimal = evident_decimal_mark(read_numerals(marked)) or usual_decimal
    as_text = set(map(folded, options.as_text))
    keys = [key for key, name in zip(sample.columns, header, strict=True) if folded(name) not in as_text]
    keys = _without_nan(sample.select(plain_numbers(pl.col(keys), decimal).name.keep()))
    # With a decimal point, a column can't be codes such as 007, so its spelling needs no look.
    floats = [key for key in keys if decimal == "." and _are_plain_decimals(sample[key].to_list())]
    try:
        numbers, frame, per_row = _stream(body(floats), keys, decimal)
    except pl.exceptions.PolarsError:
        numbers, frame, per_row = _stream(body(()), keys, decimal)
    if unread := [key for key in keys if key not in numbers]:
        frame = frame.hstack(body(()).select(unread).collect(engine="streaming"))

    def text(key: str) -> TextColumn:
        column = TextColumn.from_series(frame.drop_in_place(key))
        return replace(column, decimal=decimal, decimal_is_given=options.decimal is not None)

    return Cells([numbers[key] if key in numbers else text(key) for key in sample.columns], per_row)


def _stream(
    body: pl.LazyFrame, keys: list[str], decimal: str | None
) -> tuple[dict[str, Array], pl.DataFrame, Array]:
    """Those of `keys` that are plain numbers throughout, the columns not in `keys`, and `Cells.per_row`.

    Numbers go batch by batch into arrays that grow in place, so neither they nor their text is held twice.
    """
    text, floats = pl.selectors.string(), pl.selectors.float()
    filled = pl.sum_horizontal(text.str.strip_chars() != "", floats.is_not_null()).cast(pl.Int32)
    plain = plain_numbers(text & pl.selectors.by_name(keys), decimal).name.keep()
    numbers, per_row = {key: array("d") for key in keys}, array("i")
    others = [body.drop(keys).clear().collect()]
    for batch in body.with_columns(plain, per_row=filled).collect_batches(engine="streaming"):
        per_row.frombytes(batch.drop_in_place("per_row").to_numpy().tobytes())
        for key in list(numbers):
            values = batch[key].to_numpy()
            numbers[key].frombytes(values.tobytes())
            if np.count_nonzero(np.isnan(values)) > batch[key].null_count():
                del numbers[key]
        others.append(batch.drop(keys))
    return {key: np.asarray(own) for key, own in numbers.items()}, pl.concat(others), np.asarray(per_row)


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


def _are_plain_decimals(cells: list[str | None]) -> bool:
    filled = [cell for cell in cells if cell]
    return any("." in cell for cell in filled) and all(map(_PLAIN_DECIMAL.fullmatch, filled))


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
    sums: list[bool | np.bool_] = []
    for column in table.columns:
        if isinstance(column, TextColumn):
            if column.counts[column.codes[row]] == 1 and _TOTAL.fullmatch(column.value_at(row)):
                return True
        elif all(sums) and column[row] and np.isfinite(column[row]):
            above = column[:row]
            with np.errstate(over="ignore", invalid="ignore"):
                sums.append(np.isclose(column[row], np.nansum(above), atol=0) and np.count_nonzero(above) > 2)
    return len(sums) > 1 and all(sums)
