"""A sweep's table, labels, weights and inputs, read once for all trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossdsl.data import Table, as_table
from lossdsl.data.notes import say_nothing
from lossdsl.data.table import Array, counted, quoted
from lossdsl.errors import InputError, did_you_mean
from lossdsl.loss import Loss
from lossdsl.models.recipe import target_names
from lossdsl.models.rows import Rows, check_input_names, read_rows
from lossdsl.models.targets import Targets
from lossdsl.models.task import Task, Wishes, infer_task
from lossdsl.sweeps.candidates import Candidate, Grid


@dataclass(frozen=True)
class Dataset:
    """`rows.table` holds the features, which are the same whichever inputs a formula reads."""

    rows: Rows
    labels: Table | None
    positive: Any

    @classmethod
    def read(
        cls, table: Table, y: Any, sample_weight: Any, inputs: Mapping[str, Any], positive: Any
    ) -> "Dataset":
        rows = read_rows(table, sample_weight, inputs, ())
        if y is None:
            return cls(rows, None, positive)
        if names := target_names(y, table):
            labels = table.select(names)
            features = rows.table.drop(set(labels.names) & set(rows.table.names))
            return cls(replace(rows, tables={"pred": features}), labels, positive)
        labels = as_table(y)
        if len(labels) != len(table):
            raise InputError(f"X has {counted(len(table), 'row')} but y has {len(labels):,}.")
        return cls(rows, labels, positive)

    @property
    def targets(self) -> Targets | None:
        return None if self.labels is None else Targets.of(self.labels, ())

    @property
    def has_text(self) -> bool:
        tables = [table for table in (self.rows.table, self.labels) if table is not None]
        return any(not isinstance(column, np.ndarray) for table in tables for column in table.columns)

    def constants(self, grid: Grid) -> dict[str, list[Any]]:
        """The grid's values as a model takes them: floats, or one row with a value for each output."""
        return {name: [self._constant(name, value) for value in values] for name, values in grid.items()}

    def inputs_for(self, candidate: Candidate) -> dict[str, Any]:
        given = {**self.rows.constants, **self.rows.columns, **candidate.inputs}
        return {name: value for name, value in given.items() if name in candidate.loss.inputs}

    def task_for(self, candidate: Candidate, classify: bool = False) -> Task:
        """What training will make of the labels and the outputs."""
        if not candidate.loss.uses_pred:
            raise InputError("The formula doesn't use pred, so there is nothing to train.")
        rows = replace(self.rows, constants={**self.rows.constants, **candidate.inputs})
        output, outputs = candidate.settings.get("output", "auto"), candidate.settings.get("outputs")
        wishes = Wishes(output, outputs, self.positive, classify)
        return infer_task(candidate.loss, rows, self.labels, self.targets, wishes, say_nothing)[0]

    def weights_without(self, left_out: Array) -> Array:
        return np.where(left_out, np.float32(0), 1 if self.rows.weights is None else self.rows.weights)

    def _constant(self, name: str, value: Any) -> Any:
        value = np.array([value]) if isinstance(value, list | tuple) else value
        constants = read_rows(self.rows.table, None, {name: value}, ()).constants
        if name not in constants:
            raise InputError(f"A value in the grid of {name} is one for each row. Give it in inputs.")
        return constants[name]


def check_inputs(
    losses: Sequence[Loss], metric: Loss | None, grid: Grid, fixed: Mapping[str, Any], table: Table
) -> None:
    """Every name must be used, every input must have a value, and the metric must be the same for all."""
    formulas = [*losses, *([metric] if metric else [])]
    known = [name for formula in formulas for name in formula.inputs]
    for name in (*grid, *fixed):
        if name in grid and name in fixed:
            raise InputError(f"The input {quoted(name)} is given twice.")
        if name not in known:
            raise InputError(f"No formula has an input {quoted(name)}. {did_you_mean(name, known)}".strip())
    needed = [name for formula in formulas for name in formula.inputs if name not in formula.defaults]
    check_input_names([*grid, *fixed], needed, known, table)
    for name in metric.inputs if metric else ():
        if len(grid.get(name, ())) > 1:
            raise InputError(
                f"{quoted(name)} has several values, but the metric reads it too, and must be the same for "
                f"all trials. Give the metric its own value, as in quantile(q=0.9), or another name for it."
            )
