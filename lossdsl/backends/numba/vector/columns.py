"""Row-major rows to one vector per column and back, in about K log K shuffles for K columns.

An even K is halved by separating even from odd elements. With an odd K, which shares no factor with
the width, each lane holds every column exactly once: blends gather a column and one permutation sorts it.
"""

from typing import Any

from numba.core import types

from lossdsl.backends.numba.vector.binding import Argument, is_index, operation
from lossdsl.backends.numba.vector.memory import Span, pointed_vector, read_rows, write_rows
from lossdsl.backends.numba.vector.values import Lanes


def _rotate(vectors: list[Lanes], direction: int) -> list[Lanes]:
    """Move each lane along the list by its own number, a power of two at a time."""
    total, width = len(vectors), vectors[0].width
    for bit in range((min(total, width) - 1).bit_length()):
        order = [lane + width * (lane % total >> bit & 1) for lane in range(width)]
        step = direction << bit
        vectors = [x.shuffle(vectors[(k - step) % total], order) for k, x in enumerate(vectors)]
    return vectors


def _lanes_of_rows(column: int, total: int, width: int) -> list[int]:
    return [(row * total + column) % width for row in range(width)]


def _split(rows: list[Lanes]) -> list[Lanes]:
    total, width = len(rows), rows[0].width
    if total == 1:
        return rows
    if total % 2:
        by_first_column = [rows[k * pow(width, -1, total) % total] for k in range(total)]
        gathered = _rotate(by_first_column, 1)
        return [x.shuffle(x, _lanes_of_rows(k, total, width)) for k, x in enumerate(gathered)]
    pairs = list(zip(rows[::2], rows[1::2], strict=True))
    halves = [_split([a.shuffle(b, range(first, 2 * width, 2)) for a, b in pairs]) for first in (0, 1)]
    return [halves[k % 2][k // 2] for k in range(total)]


def _join(columns: list[Lanes]) -> list[Lanes]:
    total, width = len(columns), columns[0].width
    if total == 1:
        return columns
    if total % 2:
        orders = [sorted(range(width), key=_lanes_of_rows(k, total, width).__getitem__) for k in range(total)]
        spread = _rotate([x.shuffle(x, order) for x, order in zip(columns, orders, strict=True)], -1)
        return [spread[k * width % total] for k in range(total)]
    woven = [k // 2 + k % 2 * width for k in range(2 * width)]
    pairs = zip(_join(columns[::2]), _join(columns[1::2]), strict=True)
    return [a.shuffle(b, order) for a, b in pairs for order in (woven[:width], woven[width:])]


def _type_transpose(rows: Any, index: Any, total: Any, count: Any, columns: Any) -> Any:
    is_literal = isinstance(total, types.IntegerLiteral) and total.literal_value > 0
    fits = pointed_vector(rows) and rows == columns and is_index(index, count)
    return types.none if is_literal and fits else None


@operation(_type_transpose)
def split_columns(
    source: Argument, index: Argument, total: Argument, count: Argument, columns: Argument
) -> None:
    """Read up to a vector of rows of `total` values at `source[index]`. Missing rows are 0."""
    for k, column in enumerate(_split(read_rows(source, index, count, total.type.literal_value))):
        Span(columns).write(column, k)


@operation(lambda columns, total, count, target, index: _type_transpose(target, index, total, count, columns))
def join_columns(
    columns: Argument, total: Argument, count: Argument, target: Argument, index: Argument
) -> None:
    """The inverse of `split_columns`: write up to a vector of rows at `target[index]`."""
    write_rows(target, index, count, _join([Span(columns).read(k) for k in range(total.type.literal_value)]))
