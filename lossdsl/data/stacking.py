"""Puts tables with the same columns one below another."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lossdsl.data.table import Column, Table


def stack(tables: Sequence[Table]) -> Table:
    """The first table lends its names, and the rows keep their numbers."""
    first = tables[0]
    numbers = np.concatenate([np.arange(len(t)) if t.row_numbers is None else t.row_numbers for t in tables])
    matrices = [table.matrix for table in tables if table.matrix is not None]
    is_matrix = len(matrices) == len(tables)
    columns = np.concatenate(matrices).T if is_matrix else [_column(tables, name) for name in first.names]
    return replace(first, columns=columns, height=len(numbers), row_numbers=numbers.astype(np.int64))


def _column(tables: Sequence[Table], name: str) -> Column:
    columns = [table.column(name) for table in tables]
    arrays = [column for column in columns if isinstance(column, np.ndarray)]
    if len(arrays) == len(columns) and len({array.dtype.kind == "M" for array in arrays}) == 1:
        return np.concatenate(arrays)
    from lossdsl.data.text import TextColumn

    return TextColumn.joined([table.text_column(name) for table in tables])
