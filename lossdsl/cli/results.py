"""A fitted model's predictions, laid out as columns or as a picture."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lossdsl.cli.sources import head_of
from lossdsl.data import ParquetTable, Table
from lossdsl.data.notes import Notes, Tell
from lossdsl.data.table import Array
from lossdsl.data.text import TextColumn
from lossdsl.models.model import Model
from lossdsl.models.partitioned.threads import in_threads

_MOST_CELLS_WRITTEN = 1 << 19


def predicted_parts(
    model: Model, source: Table | ParquetTable, copied: list[str], tell: Tell
) -> Iterator[dict[str, Any]]:
    """The copied columns and the predictions, for a part of the rows at a time."""
    encoder, all_notes = model.encoder_, Notes()
    # A model of arrays takes columns by position, so what is only copied must not count.
    by_position = not encoder.named and len(head_of(source).names) > len(encoder.training_columns)

    def predicted(part: tuple[Table, dict[str, Any]]) -> tuple[dict[str, Any], Notes]:
        (table, copies), notes = part, Notes()
        pred = model.predict_part(table.drop(copied) if by_position else table, notes)
        predictions = _prediction_columns(model, pred)
        return {f"{n}_input" if n in predictions else n: x for n, x in copies.items()} | predictions, notes

    parts: Iterable[tuple[Table, dict[str, Any]]]
    if isinstance(source, Table):
        parts = [(source, {name: source.column(name) for name in copied})]
    else:
        model.threads = 1
        files = source.select([*encoder.match(source.head), *copied]) if encoder.named else source
        rows = max(1, _MOST_CELLS_WRITTEN // (model.outputs_ + len(copied)))
        # From the frame, since a table holds whole numbers as floats in the parts where some are missing.
        parts = (
            (table, {name: frame[name] for name in copied}) for frame, table in files.frames_and_tables(rows)
        )
    for columns, notes in in_threads(predicted, parts, None):
        all_notes += notes
        yield columns
    all_notes.pass_on(tell)


def _prediction_columns(model: Model, pred: Array) -> dict[str, Any]:
    if model.classes_ is not None:
        names = _class_names(model)
        shares = model.task_.probabilities(pred).T
        probabilities = {f"probability_{name}": share for name, share in zip(names, shares, strict=True)}
        return {"class": TextColumn.from_codes(names, model.task_.chosen(pred), False), **probabilities}
    outputs = pred.T
    if len(outputs) == 1:
        return {"prediction": outputs[0]}
    targets = model.task_.targets
    by_target = targets is not None and targets.named and len(targets.names) == len(outputs)
    suffixes: Any = targets.names if targets and by_target else range(len(outputs))
    return {f"prediction_{suffix}": values for suffix, values in zip(suffixes, outputs, strict=True)}


def plot_run(path: str, model: Model, features: Table, labels: Table | None, rows_name: str) -> None:
    from lossdsl.analysis.plots import Confusion, Scatter, plot_training

    task = model.task_
    fits: list[Scatter | Confusion] = []
    if labels is not None and task.targets is not None:
        pred = model.predict(features).reshape(len(features), -1)
        label = task.targets.encode(labels)
        names = task.targets.names
        if model.classes_ is not None:
            fits.append(
                Confusion(_class_names(model), task.actual(task.targets.expand(label)), task.chosen(pred))
            )
        elif len(names) == 1 and not any(output is not None for output in task.estimates):
            outputs = {f"pred[{index}]": values for index, values in enumerate(pred.T[:10])}
            fits.append(Scatter(names[0], label[:, 0], outputs, comparable=False))
        else:
            for index, name in enumerate(names[: pred.shape[1]]):
                output = task.estimates[index] if index < len(task.estimates) else None
                values = pred[:, index if output is None else output]
                fits.append(Scatter(name, label[:, index], {name: values}, comparable=output is not None))
    plot_training(
        path, model.history_, model.best_epoch_, fits, f"Fit on the {rows_name} rows", model.step_name
    )


def _class_names(model: Model) -> list[str]:
    classes = np.asarray(model.classes_).tolist()
    return [str(name).removesuffix(".0") if isinstance(name, float) else str(name) for name in classes]
