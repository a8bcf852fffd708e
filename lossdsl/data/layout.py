"""Finds the column names among the first rows of a sheet or a text file."""

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest

from lossdsl.data.numerals import MISSING_NUMBER
from lossdsl.errors import InputError

SAMPLE_ROWS = 100

_NUMERAL = re.compile(r"[+\-−]?[.,]?\d[\d.,\s]*([eE][+-]?\d+)?")
_YEARS = range(1800, 2200)


def find_header(rows: Sequence[Sequence[str]], places: Sequence[str]) -> int:
    """The index of the row of names, below any title or export details. Some row must have text."""
    rows = [[cell.strip() for cell in row] for row in rows]
    # A first column that is an index often has no name.
    names = [len(set(row) - {""}) + (len(row) > 1 and not row[0] and all(row[1:])) for row in rows]
    first_data = _first_data_row(rows)
    if first_data is None:
        enough = max(names) - (max(names) > 3)
        return next(index for index, count in enumerate(names) if count >= enough)
    above = [index for index in range(first_data) if 2 * names[index] > names[first_data]]
    if not above:
        if _could_be_names(rows[first_data]):
            return first_data
        raise InputError(
            f"{places[first_data]} holds numbers, with no column names above it. Put the names first."
        )
    # A title with commas in it can have more cells than the rows do.
    above = [index for index in above if names[index] <= len(rows[first_data])] or above
    best = max(above, key=names.__getitem__)
    for index in above:
        # Export details can be as wide as a narrow table; an empty row parts them from it.
        parted = index > best and not names[index - 1]
        if parted and names[index] == names[best] and not any(map(_NUMERAL.fullmatch, rows[index])):
            best = index
    return best


def _first_data_row(rows: list[list[str]]) -> int | None:
    """The first row that has numbers, and no words, in the columns that mostly hold numbers."""
    rows = [["" if cell in MISSING_NUMBER else cell for cell in row] for row in rows]
    filled_rows = [row for row in rows if any(row)]
    numeric = []
    for position, cells in enumerate(zip_longest(*filled_rows[len(filled_rows) // 2 :], fillvalue="")):
        if 2 * sum(bool(_NUMERAL.fullmatch(cell)) for cell in cells) > sum(map(bool, cells)):
            numeric.append(position)
    for index, row in enumerate(rows):
        cells = tuple(row[position] for position in numeric if position < len(row) and row[position])
        has_numbers = 2 * len(cells) > len(numeric) and all(map(_NUMERAL.fullmatch, cells))
        if has_numbers and 2 * len(row) > len(filled_rows[-1]):
            return index
    return None


def _could_be_names(row: list[str]) -> bool:
    """Whether the row's numbers are headings: evenly spaced, or years in order."""
    numerals = [cell for cell in row if _NUMERAL.fullmatch(cell)]
    if len(numerals) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in numerals):
        return False
    numbers = list(map(int, numerals))
    steps = {b - a for a, b in pairwise(numbers)}
    even = len(steps) == 1 and (numbers[:2] in ([0, 1], [1, 2]) or len(numbers) > 3)
    return min(steps) > 0 and (even or all(number in _YEARS for number in numbers))
