"""What is counted over all the parts of a table, of which only a sample is then at hand."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lossdsl.data.features import NumberFeature
from lossdsl.data.moments import Moments
from lossdsl.data.notes import say_nothing
from lossdsl.data.source import Source
from lossdsl.data.table import Array, Table

if TYPE_CHECKING:
    from lossdsl.data.text import TextColumn

# Past these, a column's rare categories are pooled, and the sample shows which are common.
_MOST_CATEGORIES, _MOST_CATEGORY_BYTES = 500, 1 << 20


def has_few_categories(column: "TextColumn") -> bool:
    return len(column.spellings) <= _MOST_CATEGORIES and column.bytes <= _MOST_CATEGORY_BYTES


@dataclass(frozen=True)
class Census:
    """`moments` are of the numeric `columns`, and `tallies` of the columns of text that have few values."""

    height: int
    columns: list[str]
    moments: Moments
    tallies: Mapping[str, Counter[str | None]]

    @classmethod
    def of(cls, table: Table, rows: Array | None, weights: Array | None) -> "Census":
        names, tallies = [], {}
        for name, column in zip(table.names, table.columns, strict=True):
            if isinstance(column, np.ndarray):
                names += [name] * (column.dtype.kind != "M")
            elif has_few_categories(column):
                tallies[name] = (column if rows is None else column[rows]).tally()
        source = Source(table, list(map(NumberFeature, names)), names, say_nothing)
        return cls(len(table) if rows is None else len(rows), names, source.moments(rows, weights), tallies)

    def __add__(self, other: "Census") -> "Census":
        shared = sorted({*self.columns} & {*other.columns})
        tallies = {
            name: own + other.tallies[name] for name, own in self.tallies.items() if name in other.tallies
        }
        few = {name: tally for name, tally in tallies.items() if len(tally) <= _MOST_CATEGORIES}
        return Census(
            self.height + other.height, shared, self.moments_of(shared) + other.moments_of(shared), few
        )

    def moments_of(self, names: Sequence[str]) -> Moments:
        positions = {name: position for position, name in enumerate(self.columns)}
        return self.moments[[positions[name] for name in names]]
