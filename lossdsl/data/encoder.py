"""From a table's columns to the matrix that a network reads."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.data.census import Census
from lossdsl.data.choice import choose_features
from lossdsl.data.features import FEATURE_KINDS, CategoryFeature, Feature, NumberFeature
from lossdsl.data.notes import Tell, say_nothing
from lossdsl.data.source import Source
from lossdsl.data.table import Array, Table, counted, listed
from lossdsl.errors import InputError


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
        census: Census | None = None,
        expects_more: bool = False,
    ) -> "FeatureEncoder":
        """Learn from the rows with these indices alone (default: all), each with its positive weight.

        With a `census`, they are a sample of the rows that it counted.
        """
        height = len(table) if rows is None else len(rows)
        if not height or not table.names:
            raise InputError(f"There are no {'feature columns' if height else 'rows'} to learn from.")
        notes: list[str] = []
        features = choose_features(table, rows, notes.append, census, expects_more)
        source = Source(table, features, [feature.column for feature in features], say_nothing)
        moments = source.moments(rows, weights)
        count, mean, spread = moments.count, moments.mean, moments.spread
        firsts = np.flatnonzero(np.diff(source.owners, prepend=-1))
        gaps = height - count
        if census is not None:
            gaps *= census.height / height
            counted_columns = set(census.columns)
            known = [i for i, name in enumerate(source.names) if name in counted_columns]
            exact, inputs = census.moments_of([source.names[i] for i in known]), firsts[known]
            count[inputs] = exact.count
            gaps[inputs], mean[inputs], spread[inputs] = census.height - exact.count, exact.mean, exact.spread
        is_number = np.array([isinstance(f, NumberFeature) for f in features])[source.owners]
        # Scaling a rare category's 0/1 input up to unit variance would only amplify noise.
        scale = np.where(is_number | (spread > 1), 1 / np.where(spread > 0, spread, np.inf), spread > 0)
        flagged = [int(first) for first in firsts if count[first] and gaps[first]]
        if flagged:
            filled = counted(round(gaps[flagged].sum()), "missing value")
            columns = listed([source.names[source.owners[index]] for index in flagged])
            notes.append(f"Filled {filled} with the training mean, in {columns}.")
        constant = [
            source.names[source.owners[first]] for first in firsts if is_number[first] and not spread[first]
        ]
        if constant and standardize and table.named and not expects_more:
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
        tell: Tell = say_nothing,
    ) -> Array:
        """A finite, C-contiguous (rows, width) matrix. It may be the table's own, so don't write to it.

        `tell` hears about values that training never saw.
        """
        source = Source(table, self.features, self.match(table), tell)
        if rows is None and not self.standardize and not self.flagged and source.is_ready_as(dtype):
            return np.asarray(source.matrix)
        out = np.empty((len(table) if rows is None else len(rows), self.width), dtype)
        inputs = len(self.mean)
        gaps = np.zeros(inputs, np.int64)
        mean, scale = source.repeated(self.mean, len(out)), source.repeated(self.scale, len(out))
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

    def match(self, table: Table) -> Sequence[str]:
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

    def _tell_new_gaps(self, gaps: Array, source: Source, tell: Tell) -> None:
        owners = set(source.owners[gaps > 0]) - set(source.owners[self.flagged])
        names = [source.names[i] for i in sorted(owners) if not isinstance(self.features[i], CategoryFeature)]
        if names:
            tell(f"Filled missing values with the training mean in {listed(names)} (training had none).")
