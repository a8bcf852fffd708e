"""Sorts a table's columns into features, targets and inputs, as the options say."""

from dataclasses import dataclass
from typing import Any

from lossdsl.cli.arguments import column_list
from lossdsl.cli.terminal import say
from lossdsl.data import ParquetTable, Table
from lossdsl.data.choice import lookalike_notes
from lossdsl.data.table import listed, quoted
from lossdsl.errors import InputError
from lossdsl.loss import Loss
from lossdsl.models.recipe import ColumnNames


@dataclass(frozen=True)
class Columns:
    """The options that say what each column is for, as they were typed."""

    target: list[str] | None
    features: list[str] | None
    drop: list[str] | None
    keep: list[str] | None
    categorical: list[str] | None
    weight: str | None
    assignments: list[str] | None
    bindings: list[str] | None


@dataclass(frozen=True)
class Data:
    """`table` holds the features, and the columns that inputs and weights are read from."""

    table: Table
    labels: Table | None

    def take(self, rows: Any) -> "Data":
        return Data(self.table.take(rows), None if self.labels is None else self.labels.take(rows))


@dataclass(frozen=True)
class StreamedData:
    """Here `table` holds the targets too, and `labels` names them."""

    table: ParquetTable
    labels: ColumnNames | None


def streamed_data(files: ParquetTable, loss: Loss, columns: Columns, bound: list[str]) -> StreamedData:
    head = training_data(files.head, loss, columns, bound)
    targets = ColumnNames(() if head.labels is None else head.labels.names)
    files = files.with_categorical(column_list(files.head, columns.categorical)).with_wanted(
        head.table.wanted
    )
    return StreamedData(files.select([*head.table.names, *targets]), targets or None)


def training_data(table: Table, loss: Loss, columns: Columns, bound: list[str]) -> Data:
    targets = column_list(table, columns.target)
    if not targets and loss.uses_label:
        raise InputError(f"Name the column to predict with --target. The columns are {listed(table.names)}.")
    dropped, kept = column_list(table, columns.drop), column_list(table, columns.keep)
    wanted = [*column_list(table, columns.features), *kept]
    for name in wanted:
        if name in targets or name in dropped:
            role = "a target" if name in targets else "dropped"
            raise InputError(f"Column {quoted(name)} is {role}, so it can't also be a feature.")
    unused = {*targets, *dropped}
    names = [
        name
        for name in table.names
        if name in bound or name in wanted or not (columns.features or name in unused)
    ]
    table = table.with_categorical(column_list(table, columns.categorical)).with_wanted(wanted)
    for name in targets:
        for note in lookalike_notes(table, name):
            say(note)
    return Data(table.select(names), table.select(targets) if targets else None)
