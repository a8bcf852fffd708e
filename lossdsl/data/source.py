"""Reads a table's features block by block, so that no float64 copy of the data is ever whole."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.data.features import Feature, NumberFeature
from lossdsl.data.moments import Moments
from lossdsl.data.notes import Tell
from lossdsl.data.table import Array, Table, quoted
from lossdsl.errors import InputError

_BLOCK_CELLS = 1 << 15
# Columns are copied one at a time, so their blocks are long, and laid out by column.
_COLUMN_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 1 << 19, 1024
# Columns that lie a power of two apart would evict each other from the cache.
_COLUMN_PADDING = 8


class Source:
    """A table's features before filling and scaling, in float64 blocks."""

    def __init__(self, table: Table, features: list[Feature], names: Sequence[str], tell: Tell) -> None:
        self.table, self.features, self.names = table, features, names
        whole = tuple(names) == table.names and all(type(feature) is NumberFeature for feature in features)
        self.matrix = table.matrix if whole else None
        if self.matrix is None:
            self.values = [
                feature.read(table, name, tell) for feature, name in zip(features, names, strict=True)
            ]
            self.widths = [len(feature.inputs) for feature in features]
        else:
            self.widths = [1] * len(features)
        self.width = sum(self.widths)
        self.by_column = self.matrix is None or self.matrix.strides[0] < self.matrix.strides[1]
        cells, fewest = (_COLUMN_BLOCK_CELLS, _FEWEST_BLOCK_ROWS) if self.by_column else (_BLOCK_CELLS, 1)
        self.block_rows = max(cells // max(1, self.width), fewest)

    @cached_property
    def owners(self) -> Array:
        """The index of the feature that each input belongs to."""
        return np.repeat(np.arange(len(self.features)), self.widths)

    def is_ready_as(self, dtype: DTypeLike) -> bool:
        matrix = self.matrix
        if (
            matrix is None
            or matrix.dtype != dtype
            or not (matrix.flags.c_contiguous and matrix.flags.aligned)
        ):
            return False
        step = self.block_rows
        return all(np.isfinite(matrix[start : start + step]).all() for start in range(0, len(matrix), step))

    def blocks(self, rows: Array | None) -> Iterator[tuple[int, Array]]:
        """Each block with the index of its first row. One buffer serves them all."""
        height = len(self.table) if rows is None else len(rows)
        longest = min(height, self.block_rows)
        buffer = (
            np.empty((self.width, longest + _COLUMN_PADDING)).T
            if self.by_column
            else np.empty((longest, self.width))
        )
        for start in range(0, height, self.block_rows):
            stop = min(height, start + self.block_rows)
            block = buffer[: stop - start]
            if self.matrix is not None:
                block[:] = self.matrix[start:stop] if rows is None else self.matrix[rows[start:stop]]
            else:
                chosen = slice(start, stop) if rows is None else rows[start:stop]
                offset = 0
                for feature, values, width in zip(self.features, self.values, self.widths, strict=True):
                    feature.expand(values[chosen], block[:, offset : offset + width])
                    offset += width
            yield start, block

    def repeated(self, values: Array, height: int) -> Array:
        """A value for each input, to apply to blocks. NumPy is slow to broadcast along short rows."""
        return np.repeat(values[None], 1 if self.by_column else min(height, self.block_rows), axis=0)

    def moments(self, rows: Array | None, weights: Array | None) -> Moments:
        """Of each input's known values."""
        count, mass, total, squares = np.zeros((4, self.width))
        # Sums are taken about each input's first value: no cancellation, and a constant gives exactly 0.
        origin = np.full(self.width, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            for start, block in self.blocks(rows):
                missing = None if np.isfinite(block).all() else np.isnan(block)
                if missing is not None and np.isinf(block).any():
                    self.refuse(np.isinf(block), start, rows)
                if np.isnan(origin).any():
                    first_known = block[np.argmax(~np.isnan(block), axis=0), np.arange(self.width)]
                    origin = np.where(np.isnan(origin), first_known, origin)
                block -= origin
                weight = np.ones(len(block)) if weights is None else weights[start : start + len(block)]
                count += len(block)
                mass += weight.sum(dtype=np.float64)
                if missing is not None:
                    block[missing] = 0
                    count -= missing.sum(axis=0)
                    mass -= np.einsum("i,ij->j", weight, missing, dtype=np.float64)
                weighted = block if weights is None else block * weight[:, None]
                total += np.einsum("ij->j", weighted)
                squares += np.einsum("ij,ij->j", weighted, block)
        if not np.isfinite(squares).all():
            name = self.names[self.owners[np.argmin(np.isfinite(squares))]]
            raise InputError(f"Column {quoted(name)} has values too large to learn from. Rescale it.")
        mass[count == 0] = 0
        shift = total / np.where(mass > 0, mass, 1)
        return Moments(count, mass, np.nan_to_num(origin) + shift, np.maximum(squares - total * shift, 0))

    def refuse(self, bad: Array, start: int, rows: Array | None) -> None:
        row, index = np.argwhere(bad)[0]
        row = start + row if rows is None else rows[start + row]
        name = self.names[self.owners[index]]
        value = self.table.numbers(name)[row]
        problem = "an infinite value can't be a feature" if np.isinf(value) else f"{value:g} is too large"
        raise self.table.cell_error(name, int(row), f"{problem}. Correct the cell or leave it empty.")
