"""A column of text, held as its distinct spellings so that each is examined once.

A polars expression has a fixed cost that dwarfs a few spellings, so columns of words never meet one.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import polars as pl

from lossdsl.data.numerals import CODE, CURRENCY, MISSING, MISSING_NUMBER, evident_decimal_mark, read_numerals
from lossdsl.data.table import FORMULA_START, Array, CellError, counted, quoted

_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\u200b\ufeff"
_GUARDED = re.compile(f"'{FORMULA_START}")
# How any number, amount, code or date starts.
_FIGURE = re.compile(
    rf"\W*({CURRENCY}\W*)?(\d|(?i:inf|infinity)\W*$)|[A-Za-z]{{3,9}}[, ].{{0,15}}\b\d{{4}}\b"
)
_TRUTH = {"false": 0.0, "true": 1.0}
_NUMBER_WITH_UNIT = r"^[+-]?[0-9][0-9.,]* ?([^0-9\s.,:/+-][^0-9]{0,11})$"
MANY_DISTINCT = 10


@dataclass(frozen=True, eq=False)
class TextColumn:
    spellings: pl.Series
    # Each row's index into `spellings`.
    codes: Array
    # Declared to be categories, whatever the cells look like.
    categorical: bool = False
    # The decimal mark of the file, for cells such as 1,234 that don't show their own.
    decimal: str | None = None
    decimal_is_given: bool = False

    @classmethod
    def from_series(cls, series: pl.Series, categorical: bool = False) -> "TextColumn":
        series = series.fill_null("") if series.has_nulls() else series
        spellings = _detached(series.unique(maintain_order=True))
        return cls(spellings, series.cast(pl.Enum(spellings)).to_physical().to_numpy(), categorical)

    @classmethod
    def from_objects(cls, texts: Sequence[str | None], categorical: bool = False) -> "TextColumn":
        return cls.from_series(pl.Series([text or "" for text in texts], dtype=pl.String), categorical)

    @classmethod
    def from_codes(cls, texts: Iterable[str | None], codes: Array, categorical: bool) -> "TextColumn":
        """`codes` index into `texts`, and -1 means missing."""
        spellings = pl.Series([*(text or "" for text in texts), ""], dtype=pl.String)
        return cls(spellings, np.where(codes < 0, len(spellings) - 1, codes), categorical)[:]

    @classmethod
    def from_array(cls, values: Array) -> "TextColumn":
        distinct, codes = np.unique(values, return_inverse=True)
        if values.dtype.kind == "M":
            distinct = distinct.astype("datetime64[us]")
        spellings = pl.Series(distinct).cast(pl.String).str.replace(r"( 00:00:00)?\.0+$", "")
        return cls(spellings.fill_null(""), codes, decimal=".")

    @classmethod
    def joined(cls, columns: Sequence["TextColumn"]) -> "TextColumn":
        spelt = cls.from_series(pl.concat([column.spellings for column in columns]))
        starts = accumulate((len(column.spellings) for column in columns), initial=0)
        codes = [spelt.codes[start:][column.codes] for start, column in zip(starts, columns, strict=False)]
        categorical = any(column.categorical for column in columns)
        return replace(
            columns[0], spellings=spelt.spellings, codes=np.concatenate(codes), categorical=categorical
        )

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "TextColumn":
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.spellings)) > 0
        if used.all():
            return replace(self, codes=codes)
        renumbered = (np.cumsum(used) - 1).astype(np.int32)
        return replace(
            self, spellings=_detached(self.spellings.filter(pl.Series(used))), codes=renumbered[codes]
        )

    @cached_property
    def values(self) -> pl.Series:
        """What each spelling means: trimmed, with accents composed, and null if missing."""
        return pl.Series(map(_meaning, self.spellings), dtype=pl.String)

    @property
    def bytes(self) -> int:
        """Of the distinct spellings."""
        return int(self.spellings.str.len_bytes().cast(pl.Int64).sum())

    def tally(self) -> Counter[str | None]:
        """The rows that have each value."""
        tally: Counter[str | None] = Counter()
        for value, count in zip(self.values, self.counts.tolist(), strict=True):
            tally[value] += count
        return tally

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.spellings))

    @cached_property
    def filled(self) -> Array:
        """Which spellings would not count as missing among numbers or dates."""
        return self._where(lambda value: value not in MISSING_NUMBER)

    @cached_property
    def has_figures(self) -> bool:
        """Whether it could be numbers or dates: a quick test that most categories fail."""
        return not self.categorical and self.mostly(self._where(_FIGURE.match))

    def first_row(self, spellings: Array) -> int:
        """The first row that holds one of the spellings in this mask."""
        return int(np.argmax(spellings[self.codes]))

    def value_at(self, row: int) -> str:
        return str(self.values[int(self.codes[row])])

    def texts(self) -> Array:
        texts: Array = np.array(self.values.to_list(), dtype=object)[self.codes]
        return texts

    def mostly(self, spellings: Array) -> bool:
        """Whether this mask covers most of the filled cells, or nearly all of many distinct values."""
        covered = int(spellings.sum())
        return bool(
            2 * self.counts[spellings].sum() > self.counts[self.filled].sum()
            or (covered > MANY_DISTINCT and covered > 0.8 * self.filled.sum())
        )

    def is_boolean(self) -> bool:
        filled = (value for value in self.values if value is not None and value not in MISSING_NUMBER)
        return all(value.lower() in _TRUTH for value in filled) and bool(self.filled.any())

    def is_numeric(self) -> bool:
        """Whether the column is meant as numbers, even if `numbers` will refuse some cells."""
        if not self.has_figures:
            return False
        numerals = _mask(self._readings["."].is_not_null() | self._readings[","].is_not_null())
        return (self.mostly(numerals) and not self.is_codes()) or self._unit is not None

    def is_codes(self) -> bool:
        """Whether its digits are names such as 007, and not numbers of which a stray one has a leading 0."""
        codes = _mask(self.values.str.contains(CODE))
        if not codes.any() or self.values.str.contains("[.,]").any():
            return False
        one_width = self.values.filter(self.filled).str.len_chars().n_unique() == 1
        return one_width or bool(4 * self.counts[codes].sum() >= self.counts[self.filled].sum())

    def numbers(self) -> Array:
        numbers: Array = self._number_of_each_spelling[self.codes]
        return numbers

    @cached_property
    def _number_of_each_spelling(self) -> Array:
        if self.is_boolean():
            return np.array([_TRUTH.get(str(value).lower(), np.nan) for value in self.values])
        numbers = self._readings[self._decimal_mark()]
        self._refuse_text(self.filled & _mask(numbers.is_null()))
        self._refuse_mixed_units()
        return numbers.to_numpy()

    def _where(self, test: Callable[[str], object]) -> Array:
        """A mask of the spellings that aren't missing and pass the test."""
        return np.fromiter((value is not None and bool(test(value)) for value in self.values), bool)

    @cached_property
    def _readings(self) -> pl.DataFrame:
        return read_numerals(self.values)

    @cached_property
    def _unit(self) -> str | None:
        """The unit that follows most cells' number. A few values such as "36 months" are categories."""
        units = self.values.str.extract(_NUMBER_WITH_UNIT)
        if units.count() <= MANY_DISTINCT:
            return None
        unit = str(units.drop_nulls().mode().sort()[0])
        return unit if self.mostly(_mask(units == unit)) else None

    def _decimal_mark(self) -> str:
        mark = self.decimal if self.decimal_is_given else evident_decimal_mark(self._readings) or self.decimal
        ambiguous = _mask(self._readings["."] != self._readings[","])
        if mark is None and ambiguous.any():
            row = self.first_row(ambiguous)
            one, other = self._readings.row(int(self.codes[row]))
            raise CellError(
                row,
                f"{quoted(self.value_at(row))} could be {one:g} or {other:g}. "
                "Name the decimal mark with --decimal, or with decimal= in read_table.",
            )
        return mark or "."

    def _refuse_text(self, unread: Array) -> None:
        if not unread.any():
            return
        row = self.first_row(unread)
        others = int(self.counts[unread].sum()) - 1
        problem = f"{quoted(self.value_at(row))} is not a number"
        if others:
            problem += f" ({counted(others, 'more cell')} like it)"
        if self._unit and self.value_at(row).endswith(self._unit):
            raise CellError(row, f"{problem}. Move the unit {quoted(self._unit)} into the column's name.")
        units_row = row == 0 and not others and not any(map(str.isdigit, self.value_at(row)))
        fix = ", or delete the row if it gives units" if units_row else ""
        raise CellError(row, f"{problem}. Correct the cell or leave it empty{fix}.")

    def _refuse_mixed_units(self) -> None:
        signs = self.values.str.extract(f"({CURRENCY}|%)")
        if not signs.count():
            return
        sign = signs.drop_nulls()[0]
        # A bare 12 among prices is a price, but among percentages it could be 12% or 1200%.
        others = _mask(signs.ne_missing(sign) if sign == "%" else signs != sign) & self.filled
        others &= _mask(self._readings["."].ne_missing(0))
        if others.any():
            row = self.first_row(others)
            raise CellError(
                row, f"{quoted(self.value_at(row))} is among values in {sign}. Use one unit throughout."
            )


def _detached(texts: pl.Series) -> pl.Series:
    """A copy. As polars gives them, a few texts keep all those that they were picked from in memory."""
    return texts + ""


def _meaning(spelling: str) -> str | None:
    text = unicodedata.normalize("NFC", spelling).strip(_PADDING)
    return None if text in MISSING else text[1:] if _GUARDED.match(text) else text


def _mask(condition: pl.Series) -> Array:
    return (condition.fill_null(False) if condition.has_nulls() else condition).to_numpy()
