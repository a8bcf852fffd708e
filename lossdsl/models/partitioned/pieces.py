"""The arguments of a call, cut into pieces of a few megabytes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossdsl.data import Table
from lossdsl.data.stacking import stack
from lossdsl.data.table import Array
from lossdsl.models.recipe import Given
from lossdsl.models.rows import WEIGHT, Rows

FEATURES, LABEL = "pred", "label"
MOST_CELLS = 1 << 22


@dataclass(frozen=True)
class Piece:
    """The same rows of X, and of each other argument that has rows, numbered as in the whole."""

    tables: Mapping[str, Table]

    @classmethod
    def stacked(cls, pieces: Sequence["Piece"]) -> "Piece":
        return cls({name: stack([piece.tables[name] for piece in pieces]) for name in pieces[0].tables})

    def __len__(self) -> int:
        return len(self.features)

    @property
    def features(self) -> Table:
        return self.tables[FEATURES]

    @property
    def start(self) -> int:
        return 0 if self.features.row_numbers is None else int(self.features.row_numbers[0])

    @property
    def text_bytes(self) -> int:
        columns = () if self.features.matrix is not None else self.features.columns
        return sum(column.bytes for column in columns if not isinstance(column, np.ndarray))

    def take(self, rows: Array | slice) -> "Piece":
        return Piece({name: table.take(rows) for name, table in self.tables.items()})

    def located_as(self, head: Table) -> "Piece":
        """For rows from several files, each of which knew only its own places."""
        return Piece({**self.tables, FEATURES: replace(self.features, locate=head.locate)})

    def cut(self, width: int) -> Iterator["Piece"]:
        """Into pieces that stay small at `width` numbers a row."""
        step = max(1, MOST_CELLS // width)
        for start in range(0, len(self), step):
            yield self if len(self) <= step else self.take(slice(start, start + step))


@dataclass(frozen=True)
class Arguments:
    """What is the same for every piece: in `fixed`, the names of columns and the formula's constants."""

    fixed: Given
    # The axes of one row's label.
    label_shape: tuple[int, ...] = ()

    def given(self, piece: Piece) -> Given:
        tables: dict[str, Any] = dict(piece.tables)
        features, y = tables.pop(FEATURES), tables.pop(LABEL, self.fixed.y)
        if len(self.label_shape) > 1:
            y = np.reshape(y.matrix, (len(piece), *self.label_shape))
        weights = tables.pop(WEIGHT, self.fixed.sample_weight)
        return replace(
            self.fixed, features=features, y=y, sample_weight=weights, inputs={**self.fixed.inputs, **tables}
        )

    @property
    def named_columns(self) -> list[str]:
        """The columns of X that the formula reads."""
        others = (self.fixed.sample_weight, *self.fixed.inputs.values())
        return [*(self.fixed.y or ()), *(name for name in others if isinstance(name, str))]


def numbers_of(rows: Rows) -> Array:
    """Of some rows of a piece, in the whole."""
    if rows.table.row_numbers is None:
        return np.array(rows.index)
    positions = np.arange(len(rows)) if rows.index is None else rows.index
    return np.asarray(rows.table.select([]).take(positions).row_numbers)


def placed_rows(
    like: Table, numbers: Array, columns: Mapping[str, Array], constants: Mapping[str, Any]
) -> Rows:
    """Rows with no features, which can still say where in the whole they are."""
    return Rows({FEATURES: replace(like.select([]), row_numbers=None)}, columns, constants, index=numbers)
