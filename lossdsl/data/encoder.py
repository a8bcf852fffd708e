"""From a table's columns to the matrix that a network reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.data.choice import choose_features
from lossdsl.data.features import FEATURE_KINDS, CategoryFeature, Feature, NumberFeature, Tell
from lossdsl.data.table import Array, Table, counted, listed, quoted
from lossdsl.errors import InputError

# Work goes block by block, so that no float64 copy of the data is ever whole.
_BLOCK_CELLS = 1 << 15
_FEWEST_BLOCK_ROWS = 1024


def _say_nothing(note: str) -> None:
    pass


@dataclass(eq=False)
class FeatureEncoder:
    """Made by `fit` or `from_state`. A matrix of numbers keeps its columns, in order."""

    features: list[Feature]
    # All columns of the training table, with those that were set aside.
    training_columns: list[str]
    named: bool
    standardize: bool
    # One entry for each input of `features`. The mean also fills what is missing.
    mean: Array
    scale: Array
    # The inputs that had gaps in training; each adds a 0/1 input at the end.
    flagged: list[int]
    # What `fit` decided that the user should hear, as sentences.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        table: Table,
        rows: Array | None = None,
        *,
        standardize: bool = True,
        weights: Array | None = None,
    ) -> "FeatureEncoder":
        """Learn from the rows with these indices alone (default: all), each with its positive weight."""
        height = len(table) if rows is None else len(rows)
        if not height or not table.names:
            raise InputError(f"There are no {'feature columns' if height else 'rows'} to learn from.")
        notes: list[str] = []
        features = choose_features(table, rows, notes.append)
        source = _Source(table, features, [feature.column for feature in features], _say_nothing)
        count, mean, spread = source.moments(rows, weights)
        is_number = np.array([isinstance(f, NumberFeature) for f in features])[source.owners]
        # Scaling a rare category's 0/1 input up to unit variance would only amplify noise.
        scale = np.where(is_number | (spread > 1), 1 / np.where(spread > 0, spread, np.inf), spread > 0)
        firsts = np.flatnonzero(np.diff(source.owners, prepend=-1))
        flagged = [int(first) for first in firsts if 0 < count[first] < height]
        if flagged:
            gaps = counted(int((height - count[flagged]).sum()), "missing value")
            columns = listed([source.names[source.owners[index]] for index in flagged])
            notes.append(f"Filled {gaps} with the training mean, in {columns}.")
        constant = [
            source.names[source.owners[first]] for first in firsts if is_number[first] and not spread[first]
        ]
        if constant and standardize and table.named:
            notes.append(f"The same in every training row, so of no effect: {listed(constant)}.")
        return cls(features, list(table.names), table.named, standardize, mean, scale, flagged, notes)

    @property
    def width(self) -> int:
        return len(self.mean) + len(self.flagged)

    @cached_property
    def columns(self) -> list[str]:
        """The columns that `transform` needs."""
        return [feature.column for feature in self.features]

    @property
    def category_columns(self) -> list[str]:
        return [feature.column for feature in self.features if isinstance(feature, CategoryFeature)]

    @property
    def input_names(self) -> list[str]:
        """What each column of the matrix stands for."""
        names = [name for feature in self.features for name in feature.inputs]
        return names + [f"{names[index]} is missing" for index in self.flagged]

    def transform(
        self,
        table: Table,
        rows: Array | None = None,
        dtype: DTypeLike = np.float32,
        tell: Tell = _say_nothing,
    ) -> Array:
        """A finite, C-contiguous (rows, width) matrix. It may be the table's own, so don't write to it.

        `tell` hears about values that training never saw.
        """
        source = _Source(table, self.features, self._match(table), tell)
        if rows is None and not self.standardize and not self.flagged and source.is_ready_as(dtype):
            return np.asarray(source.matrix)
        out = np.empty((len(table) if rows is None else len(rows), self.width), dtype)
        inputs = len(self.mean)
        gaps = np.zeros(inputs, np.int64)
        # Whole blocks of constants: NumPy is slow to broadcast along short rows.
        repeats = min(len(out), source.block_rows)
        mean, scale = (np.repeat(values[None], repeats, axis=0) for values in (self.mean, self.scale))
        with np.errstate(over="ignore", invalid="ignore"):
            for start, block in source.blocks(rows):
                target = out[start : start + len(block)]
                if self.flagged:
                    target[:, inputs:] = np.isnan(block[:, self.flagged])
                if not np.isfinite(block).all():
                    missing = np.isnan(block)
                    gaps += missing.sum(axis=0)
                    np.copyto(block, self.mean, where=missing)
                if self.standardize:
                    block -= mean[: len(block)]
                    block *= scale[: len(block)]
                target[:, :inputs] = block
                if not np.isfinite(target).all():
                    source.refuse(~np.isfinite(target), start, rows)
        if gaps.any():
            self._tell_new_gaps(gaps, source, tell)
        return out

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON-able data and float64 arrays, from which `from_state` makes an identical encoder."""
        description = {
            "features": [{"kind": feature.kind, **asdict(feature)} for feature in self.features],
            "training_columns": self.training_columns,
            "named": self.named,
            "standardize": self.standardize,
            "flagged": self.flagged,
        }
        return description, {"mean": self.mean, "scale": self.scale}

    @classmethod
    def from_state(cls, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> "FeatureEncoder":
        """Raises KeyError, TypeError or ValueError if the state is damaged."""
        records = [dict(record) for record in description["features"]]
        features = [FEATURE_KINDS[record.pop("kind")](**record) for record in records]
        encoder = cls(**{**description, "features": features}, mean=arrays["mean"], scale=arrays["scale"])
        inputs = sum(len(feature.inputs) for feature in features)
        if not encoder.mean.shape == encoder.scale.shape == (inputs,) or set(encoder.flagged) - set(
            range(inputs)
        ):
            raise ValueError("the features don't match their statistics")
        return encoder

    def _match(self, table: Table) -> Sequence[str]:
        """The table's column for each feature: by name if both sides have names, else by position."""
        if self.named and table.named:
            absent = [name for name in self.columns if table.find(name) is None]
            if len(absent) > 1:
                raise InputError(
                    f"{table.source or 'The table'} lacks columns that the model was trained on: "
                    f"{listed(absent)}. Its columns are {listed(table.names)}."
                )
            # An exact match of one feature is never the loose match of another.
            table = table.drop(set(self.training_columns) & set(table.names) - set(self.columns))
            names = [table.resolve(name) for name in self.columns]
            if len(set(names)) < len(names):
                raise InputError(
                    f"The model needs each of the columns {listed(self.columns)}, spelt just so."
                )
            return names
        if len(table.names) == len(self.features):
            return table.names
        if len(table.names) == len(self.training_columns):
            by_training_name = dict(zip(self.training_columns, table.names, strict=True))
            return [by_training_name[name] for name in self.columns]
        is_one_row = len(table.names) == 1 and len(table) == len(self.training_columns)
        raise InputError(
            f"X has {counted(len(table.names), 'column')}, but the model was trained on "
            f"{len(self.training_columns)}{': ' + listed(self.training_columns) if self.named else ''}."
            + " Give one row as a table of one row, such as X[:1]."
            * is_one_row
        )

    def _tell_new_gaps(self, gaps: Array, source: "_Source", tell: Tell) -> None:
        owners = set(source.owners[gaps > 0]) - set(source.owners[self.flagged])
        names = [source.names[i] for i in sorted(owners) if not isinstance(self.features[i], CategoryFeature)]
        if names:
            tell(f"Filled missing values with the training mean in {listed(names)} (training had none).")


class _Source:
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
        self.block_rows = max(_BLOCK_CELLS // self.width, _FEWEST_BLOCK_ROWS if self.matrix is None else 1)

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
        buffer = np.empty((min(height, self.block_rows), self.width))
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

    def moments(self, rows: Array | None, weights: Array | None) -> tuple[Array, Array, Array]:
        """The count, mean and standard deviation of each input's known values."""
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
        mass[count == 0] = 1
        shift = total / mass
        variance = np.maximum(squares / mass - shift**2, 0)
        return count, np.nan_to_num(origin) + shift, np.sqrt(variance)

    def refuse(self, bad: Array, start: int, rows: Array | None) -> None:
        row, index = np.argwhere(bad)[0]
        row = start + row if rows is None else rows[start + row]
        name = self.names[self.owners[index]]
        value = self.table.numbers(name)[row]
        problem = "an infinite value can't be a feature" if np.isinf(value) else f"{value:g} is too large"
        raise self.table.cell_error(name, int(row), f"{problem}. Correct the cell or leave it empty.")
