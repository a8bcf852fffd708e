"""A call's features, labels, weights and inputs, checked and kept aligned row by row."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lossdsl.analysis.probe import Probe, telling_rows
from lossdsl.data import Table, as_table
from lossdsl.data.convert import refuse_lazy
from lossdsl.data.notes import CountedNote
from lossdsl.data.table import Array, counted, listed, quoted
from lossdsl.errors import InputError, did_you_mean
from lossdsl.loss import Loss
from lossdsl.models.targets import as_floats

WEIGHT = "sample_weight"


class MissingInputError(InputError):
    """The formula's input `name` has no value. `column` is a column of X by that name, if there is one."""

    def __init__(self, name: str, column: str | None) -> None:
        super().__init__(name, column)
        self.name = name
        self.column = column

    def __str__(self) -> str:
        how = f"{quoted(self.column)} to read that column" if self.column else "…"
        return (
            f"The formula needs a value for {quoted(self.name)}: a number, one value per row, "
            f"or the name of a column of X. Pass {self.name}={how}."
        )


class NoRowsError(InputError):
    """Every row is left out, which for one part of a table is no fault."""


@dataclass(frozen=True)
class Rows:
    """Tables stay whole, and `index` says which of their rows are meant (None: all).

    `tables` holds the features for each name that the network's output goes by, usually just "pred".
    `columns` holds "label", "sample_weight" and per-row inputs as (rows, width), already cut to `index`.
    """

    tables: Mapping[str, Table]
    columns: Mapping[str, Array]
    constants: Mapping[str, Any]
    # The column of X that each input, or "sample_weight", was read from.
    bound: Mapping[str, str] = field(default_factory=dict)
    index: Array | None = None

    def __len__(self) -> int:
        return len(self.table) if self.index is None else len(self.index)

    @property
    def table(self) -> Table:
        return next(iter(self.tables.values()))

    @property
    def label(self) -> Array:
        return self.columns["label"]

    @property
    def weights(self) -> Array | None:
        return self.columns[WEIGHT][:, 0] if WEIGHT in self.columns else None

    def place(self, row: int) -> str:
        return self.table.place(int(row if self.index is None else self.index[row]))

    def take(self, rows: Array) -> "Rows":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, index=rows if self.index is None else self.index[rows])

    def with_label(self, label: Array) -> "Rows":
        if len(label) != len(self):
            raise InputError(f"X has {counted(len(self), 'row')} but y has {len(label):,}.")
        return replace(self, columns={**self.columns, "label": label})

    def inputs_for(self, loss: Loss) -> tuple[dict[str, Array], dict[str, Any]]:
        """The columns and the constants that this loss reads, the weights apart."""
        names = {*loss.inputs, *(["label"] if loss.uses_label else [])}
        columns = {name: column for name, column in self.columns.items() if name in names}
        given = {**defaults_of(loss), **self.constants}
        return columns, {name: given[name] for name in given if name in names and name not in columns}

    def probe(self, loss: Loss, outputs: int) -> Probe:
        return Probe(loss, outputs, len(self), *self.inputs_for(loss))

    def telling(self) -> "Rows":
        """A few rows that show the range of every column."""
        sample = self.take(telling_rows(self.columns, len(self)))
        return replace(sample, columns={name: c.astype(np.float64) for name, c in sample.columns.items()})

    def usable(self, keep_unlabelled: bool, tell: Callable[[str], None]) -> "Rows":
        """Without the rows of weight 0, nor those that lack a target."""
        keep = np.ones(len(self), bool) if self.weights is None else self.weights > 0
        if "label" in self.columns and not keep_unlabelled and np.isnan(self.label.min()):
            unlabelled = keep & np.isnan(self.label).any(axis=1)
            keep &= ~unlabelled
            if unlabelled.any():
                lack = "no target" if self.label.shape[1] == 1 else "a target missing"
                why = f"with {lack} (first: {self.place(int(unlabelled.argmax()))})."
                tell(CountedNote("unlabelled", "Left out", int(unlabelled.sum()), "row", why))
            if not keep.any():
                raise NoRowsError("No row has its target, so there is nothing to learn from or to score.")
        rows = self if keep.all() else self.take(np.flatnonzero(keep))
        if rows.weights is None or (rows.weights != 1).any():
            return rows
        # Weights of 1 would only call for another kernel.
        return replace(rows, columns={name: c for name, c in rows.columns.items() if name != WEIGHT})


def read_rows(features: Any, sample_weight: Any, inputs: Mapping[str, Any], streams: Collection[str]) -> Rows:
    """Sorts each input into a constant or a column. `streams` are the keys of a dict of features, if any."""
    tables = {name: as_table(features[name]) for name in streams} or {"pred": as_table(features)}
    table = next(iter(tables.values()))
    if len({len(other) for other in tables.values()}) > 1:
        heights = ", ".join(f"{name} has {len(other):,}" for name, other in tables.items())
        raise InputError(f"The arrays in X must have the same number of rows: {heights}.")
    if not len(table):
        raise InputError(f"{table.source or 'X'} has no rows.")
    columns, constants, bound = {}, {}, {}
    for name, value in {**inputs, **({} if sample_weight is None else {WEIGHT: sample_weight})}.items():
        if isinstance(value, str):
            bound[name] = _column_for(table, name, value)
            value = table.select([bound[name]])
        has_rows, array = sorted_input(name, value, len(table))
        if has_rows:
            columns[name] = array
        else:
            constants[name] = _constant(name, array)
    rows = Rows(tables, columns, constants, bound)
    if WEIGHT in columns:
        _check_weights(rows)
    features_only = {
        stream: own.drop(name for name in bound.values() if name not in own.wanted and own.find(name))
        for stream, own in tables.items()
    }
    return replace(rows, tables=features_only) if bound else rows


def sorted_input(name: str, value: Any, height: int) -> tuple[bool, Array]:
    """Whether an input has a value for each row, and its numbers: (rows, width) if so."""
    is_table = isinstance(value, Table)
    if is_table:
        value = (
            np.column_stack(list(map(value.numbers, value.names))) if value.matrix is None else value.matrix
        )
    array = _numbers(name, value)
    if is_table and len(array) == height:
        return True, array
    if name == WEIGHT and not array.ndim:
        array = np.full(height, array)
    if isinstance(value, list | tuple) and array.ndim == 1 and 2 * len(array) < height and name != WEIGHT:
        array = array[None]  # As in `compile`, a short list has one value for each output.
    if is_constant(array) and name != WEIGHT:
        return False, array
    if len(array) != height:
        per_output = "" if name == WEIGHT else " One value per output has the shape (1, outputs)."
        raise InputError(f"{name} has shape {array.shape}, but X has {counted(height, 'row')}.{per_output}")
    return True, array.reshape(height, -1)


def defaults_of(loss: Loss) -> dict[str, Any]:
    return {name: np.array([x]) if isinstance(x, list) else x for name, x in loss.defaults.items()}


def is_constant(value: Any) -> bool:
    """Whether an input is a scalar or one value per output, and so the same for any rows."""
    shape = np.shape(value)
    return not shape or (len(shape) > 1 and shape[0] == 1)


def check_input_names(
    given: Collection[str], needed: Collection[str], known: Collection[str], table: Table
) -> None:
    for name in given:
        if name not in known:
            hint = did_you_mean(name, known) or (f"Its inputs are {listed(sorted(known))}." if known else "")
            raise InputError(f"The formula has no input {quoted(name)}. {hint}".strip())
    for name in needed:
        if name not in given:
            raise MissingInputError(name, table.find(name) if table.named else None)


def split(
    rows: Rows, fraction: float, strata: Array | None, generator: np.random.Generator
) -> tuple[Rows, Rows]:
    """Training and validation rows, each in the table's order. Every stratum keeps a row for training."""
    order = generator.permutation(len(rows))
    count = max(1, round(fraction * len(rows)))
    if strata is None:
        chosen = order[: min(count, len(rows) - 1)]
    else:
        order = order[np.argsort(strata[order], kind="stable")]
        _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
        shares = np.diff(np.round(np.cumsum(sizes) * count / len(rows)).astype(int), prepend=0)
        rank = np.arange(len(rows)) - np.repeat(starts, sizes)
        chosen = order[rank < np.repeat(np.minimum(shares, sizes - 1), sizes)]
    if not len(chosen):
        raise InputError(
            f"{counted(len(rows), 'row')} can't spare any for validation. Set validation_split to 0."
        )
    held_out = np.zeros(len(rows), bool)
    held_out[chosen] = True
    return rows.take(np.flatnonzero(~held_out)), rows.take(np.flatnonzero(held_out))


def _column_for(table: Table, name: str, column: str) -> str:
    if not table.named:
        raise InputError(f"{name}={quoted(column)} names a column, but X has no column names. Pass numbers.")
    return table.resolve(column)


def _numbers(name: str, value: Any) -> Array:
    refuse_lazy(value)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmMSU" or value is None:
            raise TypeError
        return as_floats(array)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers, or name a column of X.") from None


def _constant(name: str, array: Array) -> Any:
    if np.isnan(array).any():
        raise InputError(f"{name} is NaN.")
    return float(array.item()) if array.size == 1 else array.astype(np.float64).reshape(1, -1)


def _check_weights(rows: Rows) -> None:
    weights = rows.columns[WEIGHT]
    if weights.shape[1] != 1:
        raise InputError(f"sample_weight must hold one number per row, not {weights.shape[1]}.")
    bad = ~(np.isfinite(weights) & (weights >= 0))[:, 0]
    if bad.any():
        row = int(bad.argmax())
        value = "missing" if np.isnan(weights[row, 0]) else f"{weights[row, 0]:g}"
        raise InputError(
            f"{rows.place(row)}: the weight is {value}, but must be a finite number of at least 0."
        )
    if not weights.any():
        raise NoRowsError("Every sample weight is zero, so there is nothing to learn from or to score.")
