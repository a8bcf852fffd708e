"""How each kind of column becomes network inputs. NaN stands for "unknown" until the encoder fills it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from lossdsl.data.notes import CountedNote, Tell
from lossdsl.data.table import Array, CellError, Table, folded, listed, quoted

CYCLE_DAYS = {"year": 365.2425, "week": 7.0, "day": 1.0}


@dataclass(frozen=True)
class NumberFeature:
    kind: ClassVar[str] = "number"
    column: str

    @property
    def inputs(self) -> list[str]:
        return [self.column]

    def read(self, table: Table, name: str, tell: Tell) -> Array:
        return table.numbers(name)

    def expand(self, values: Array, out: Array) -> None:
        out[:, 0] = values


@dataclass(frozen=True)
class DateFeature:
    """A trend, and a sine and cosine for each cycle that the training rows go through."""

    kind: ClassVar[str] = "date"
    column: str
    format: str
    cycles: list[str]

    @property
    def inputs(self) -> list[str]:
        waves = (f"{self.column}: {wave} of {cycle}" for cycle in self.cycles for wave in ("sine", "cosine"))
        return [self.column, *waves]

    def read(self, table: Table, name: str, tell: Tell) -> Array:
        from lossdsl.data.dates import CLOCK, read_dates

        column = table.column(name)
        if isinstance(column, np.ndarray) and column.dtype.kind == "M":
            days: Array = (column - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
            return days % 1 if self.format == CLOCK else days
        try:
            return read_dates(table.text_column(name), self.format)
        except CellError as error:
            raise table.cell_error(name, error.row, error.problem) from None

    def expand(self, values: Array, out: Array) -> None:
        out[:, 0] = values
        for position, cycle in enumerate(self.cycles):
            angle = values % CYCLE_DAYS[cycle] * (2 * math.pi / CYCLE_DAYS[cycle])
            out[:, 1 + 2 * position] = np.sin(angle)
            out[:, 2 + 2 * position] = np.cos(angle)


@dataclass(frozen=True)
class CategoryFeature:
    """One 0/1 input for each category. None is the category of empty cells."""

    kind: ClassVar[str] = "category"
    column: str
    categories: list[str | None]
    # Whether a last input stands for all the rare categories, and so for new ones too.
    pools_rare: bool

    @property
    def inputs(self) -> list[str]:
        names = [f"{self.column} is {'missing' if name is None else name}" for name in self.categories]
        return names + [f"{self.column} is rare"] * self.pools_rare

    def read(self, table: Table, name: str, tell: Tell) -> Array:
        """Each row's input, or -1 where the category is unknown."""
        column = table.text_column(name)
        values = column.values.to_list()
        matches = match_categories(values, self.categories, loosely=not self.pools_rare)
        unknown = matches < 0
        if self.pools_rare:
            matches[unknown] = len(self.categories)
        elif unknown.any():
            new = [values[index] or "" for index in np.flatnonzero(unknown)]
            what = f"Column {quoted(name)}: training never saw {listed(new)}, taken as an average category in"
            where = f"(first at {table.place(column.first_row(unknown))})."
            tell(CountedNote(f"new in {name}", what, int(column.counts[unknown].sum()), "row", where))
        by_row: Array = matches[column.codes]
        return by_row

    def expand(self, values: Array, out: Array) -> None:
        out[:] = 0
        out[np.arange(len(values)), values] = 1
        out[values < 0] = np.nan


Feature: TypeAlias = NumberFeature | DateFeature | CategoryFeature
FEATURE_KINDS: dict[str, type[Feature]] = {
    kind.kind: kind for kind in (NumberFeature, DateFeature, CategoryFeature)
}


def match_categories(
    values: Sequence[str | None], known: Iterable[str | None], loosely: bool = True
) -> Array:
    """Each value's index in `known`, or -1.

    A value with no exact match takes the only known one that is the same number (7 for 007, as
    spreadsheets and pandas rewrite it) or, if `loosely`, the same but for case and spacing.
    """

    def likeness(text: str) -> str | float:
        try:
            return int(text) if text.isdecimal() else float(text)
        except ValueError:
            return folded(text) if loosely else text

    exact = {name: index for index, name in enumerate(known)}
    if all(value in exact for value in values):
        return np.array([exact[value] for value in values], np.int32)
    alike = defaultdict(list)
    for name, index in exact.items():
        if name is not None:
            alike[likeness(name)].append(index)

    def match(value: str | None) -> int:
        if value is None or value in exact:
            return exact.get(value, -1)
        candidates = alike.get(likeness(value), [])
        return candidates[0] if len(candidates) == 1 else -1

    return np.fromiter(map(match, values), dtype=np.int32)
