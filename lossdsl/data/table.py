"""Named columns, with the place in the file that each row came from."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lossdsl.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from lossdsl.data.text import TextColumn

Array: TypeAlias = NDArray[Any]
# An array holds numbers (NaN where missing), booleans or datetime64 values.
Column: TypeAlias = "Array | TextColumn"

# What a spreadsheet would run. Written CSV guards it with an apostrophe, which reading takes off.
FORMULA_START = r"[=+\-@]"
_NAMES_LISTED = 12
_CHARACTERS_QUOTED = 60


class CellError(Exception):
    """A column can't be read because of one cell. `Table.cell_error` adds where it is."""

    def __init__(self, row: int, problem: str) -> None:
        self.row = row
        self.problem = problem


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_table`."""

    source: str
    sheet: str | None
    decimal: str | None
    encoding: str | None
    as_text: tuple[str, ...]


def quoted(text: str) -> str:
    """A user's text for a message: short, on one line, and with control characters spelt out."""
    return repr(text if len(text) <= _CHARACTERS_QUOTED else text[:_CHARACTERS_QUOTED] + "…")


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_LISTED:,} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(map(quoted, names[:_NAMES_LISTED])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def folded(text: str) -> str:
    """What is left of a name when case, spacing and a final full stop don't count."""
    return re.sub(r"[\s_]+|(?<=\w)-(?=[^\W\d])|\.$", "", unicodedata.normalize("NFKC", text).casefold())


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Immutable; `select` and `drop` share their columns with the original."""

    names: tuple[str, ...]
    # A two-dimensional array here is the transpose of a matrix of numbers.
    columns: "Sequence[Column] | Array"
    height: int
    # False for an array, whose columns are known by position and called "0", "1", ….
    named: bool = True
    source: str | None = None
    # Each row's number in the file, or in the table that `take` took it from.
    row_numbers: "Array | range | None" = None
    row_word: str = "row"
    # Words the place of a row number, if the rows come from several files.
    locate: Callable[[int], str] | None = None
    # What reading the file left out or chose, as sentences.
    notes: tuple[str, ...] = ()
    # Columns that are features even if they look like identifiers.
    wanted: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return self.height

    def __repr__(self) -> str:
        return f"<Table of {counted(self.height, 'row')}: {listed(self.names)}>"

    @property
    def matrix(self) -> Array | None:
        """The table as one (rows, columns) array, if that is how it is held."""
        return self.columns.T if isinstance(self.columns, np.ndarray) else None

    def place(self, row: int) -> str:
        """Where the row with this index is, for a message: "houses.csv, line 12" or "row 10"."""
        number = row if self.row_numbers is None else self.row_numbers[row]
        if self.locate:
            return self.locate(int(number))
        return f"{self.source + ', ' if self.source else ''}{self.row_word} {number}"

    def cell_error(self, name: str, row: int, problem: str) -> InputError:
        return InputError(f"{self.place(row)}, column {quoted(name) if self.named else name}: {problem}")

    def find(self, name: str) -> str | None:
        """The column called `name`, or else the only one that differs from it just in case or spacing."""
        if name in self._positions:
            return name
        alike = [own for own in self.names if folded(own) == folded(name)]
        return alike[0] if len(alike) == 1 else None

    def resolve(self, name: str) -> str:
        """As `find`, but a missing column is an error with a suggestion."""
        found = self.find(name)
        if found is None:
            hint = did_you_mean(name, self.names) or f"Its columns are {listed(self.names)}."
            raise InputError(f"{self.source or 'The table'} has no column {quoted(name)}. {hint}")
        return found

    def column(self, name: str) -> Column:
        column: Column = self.columns[self._positions[self.resolve(name)]]
        return column

    def select(self, names: Iterable[str]) -> "Table":
        own = tuple(dict.fromkeys(map(self.resolve, names)))
        if own == self.names:
            return self
        return replace(self, names=own, columns=[self.column(name) for name in own])

    def drop(self, names: Iterable[str]) -> "Table":
        dropped = set(map(self.resolve, names))
        return self.select(name for name in self.names if name not in dropped)

    def take(self, rows: Array | slice) -> "Table":
        """The rows with these indices; messages still give their original places."""
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        columns = [column[rows] for column in self.columns] if self.matrix is None else self.matrix[rows].T
        numbers = range(self.height) if self.row_numbers is None else self.row_numbers
        if isinstance(rows, slice):
            numbers = numbers[rows]
        else:
            numbers = numbers.start + numbers.step * rows if isinstance(numbers, range) else numbers[rows]
        return replace(self, columns=columns, height=len(numbers), row_numbers=numbers)

    def with_categorical(self, names: Iterable[str]) -> "Table":
        """These columns hold categories, even if they look like numbers or dates."""
        chosen = set(map(self.resolve, names))
        columns = [
            replace(self.text_column(name), categorical=True) if name in chosen else column
            for name, column in zip(self.names, self.columns, strict=True)
        ]
        return replace(self, columns=columns) if chosen else self

    def with_wanted(self, names: Iterable[str]) -> "Table":
        return replace(self, wanted=self.wanted | set(map(self.resolve, names)))

    def numbers(self, name: str) -> Array:
        """A column as numbers, NaN where missing, in its own dtype if it has one. Text is an error."""
        column = self.column(name)
        if not isinstance(column, np.ndarray):
            try:
                return column.numbers()
            except CellError as error:
                raise self.cell_error(self.resolve(name), error.row, error.problem) from None
        if column.dtype.kind == "M":
            raise InputError(f"Column {quoted(name)} holds dates where numbers are needed.")
        return column

    def labels(self, name: str) -> Array:
        """A target column: `numbers` if it mostly holds numbers, else `texts`."""
        column = self.column(name)
        if isinstance(column, np.ndarray):
            return self.numbers(name)
        try:
            return self.numbers(name) if column.is_numeric() else column.texts()
        except InputError as error:
            raise InputError(f"{error} For categories, use --categorical or a category dtype.") from None

    def texts(self, name: str) -> Array:
        """A column as an object array of trimmed strings, None where missing. 3.0 becomes "3"."""
        return self.text_column(name).texts()

    def text_column(self, name: str) -> "TextColumn":
        from lossdsl.data.text import TextColumn

        column = self.column(name)
        return TextColumn.from_array(column) if isinstance(column, np.ndarray) else column

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}
