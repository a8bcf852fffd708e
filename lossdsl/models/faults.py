"""Errors that name the row, and the part of the formula, behind a loss that isn't a number."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lossdsl.analysis.labels import first_bottomless_row, first_undefined_row
from lossdsl.data.table import Array
from lossdsl.errors import InputError, NumericError
from lossdsl.loss import Loss
from lossdsl.models.rows import Rows
from lossdsl.models.task import Task, without_link

_VALUES_SHOWN = 6


def check_labels(loss: Loss, task: Task, rows: Rows) -> None:
    """Raises if some row's label or inputs leave the formula with nothing to minimise."""
    if list(rows.tables) != ["pred"]:
        return
    loss = without_link(loss)
    probe = rows.probe(loss, task.outputs)
    row = first_undefined_row(probe)
    if row is not None:
        suspects = rows if loss.is_batch_level else rows.take(np.array([row]))
        pred = suspects.probe(loss, task.outputs).neutral()[0]
        fault = _first_fault(loss, {"pred": pred}, suspects, {}, [np.ones((1, 1))])
        row, problem = (0, "the loss is not finite") if fault is None else _described(fault)
        raise InputError(f"{_outside(suspects, row, task)}: {problem} whatever the prediction.")
    if loss.uses_label:
        sample = rows.telling()
        row = first_bottomless_row(sample.probe(loss, task.outputs), task.link)
        if row is not None:
            hint = ""
            if rows.label.shape[1] == 1 and len(np.unique(rows.label)) == 2:
                hint = f" If the two values are classes, set positive to {rows.label.max():g}."
            raise InputError(f"{_outside(sample, row, task)}: the loss would fall without limit.{hint}")


def explain_not_finite(
    when: str,
    loss: Loss,
    scores: Mapping[str, Array],
    rows: Rows,
    learned: Mapping[str, float],
    matrices: Sequence[Array],
) -> NumericError:
    """`scores` are the network's raw outputs for `rows`, and `when` opens the message."""
    fault = _first_fault(loss, scores, rows, learned, matrices)
    finite = np.all([np.isfinite(values).all(axis=1) for values in scores.values()], axis=0)
    advice = "A lower learning_rate, dtype float64, or an output link that keeps pred in range may help."
    if fault is None and finite.all():
        return NumericError(f"{when}, the loss or its gradient overflows or is NaN. {advice}")
    row, problem = (
        (int(finite.argmin()), "the network's output is not finite") if fault is None else _described(fault)
    )
    shown = {
        f"{name} before its link" if loss.output not in (None, "identity") else name: s
        for name, s in scores.items()
    }
    values = _values({**shown, **rows.columns}, row) + "".join(f", {n} = {v:g}" for n, v in learned.items())
    return NumericError(
        f"{when}, {problem} at {rows.place(row)} ({values}). {advice}",
        row=int(row if rows.index is None else rows.index[row]),
        expression=None if fault is None else fault.expression,
    )


def _first_fault(
    loss: Loss,
    scores: Mapping[str, Array],
    rows: Rows,
    learned: Mapping[str, float],
    matrices: Sequence[Array],
) -> NumericError | None:
    columns, constants = rows.inputs_for(loss)
    inputs: dict[str, Any] = {**constants, **columns, **learned, **scores}
    pred, label = inputs.pop("pred", None), inputs.pop("label", None)
    keywords: dict[str, Any] = {"inputs": inputs, "sample_weight": rows.weights}
    if loss.uses_net_weights:
        keywords["net_weights"] = list(matrices)
    try:
        results = [loss(pred, label, reduction="none", **keywords)]
        if np.isfinite(results[0]).all():
            results = list(loss.grad(pred, label, wrt=tuple(scores), **keywords))
    except NumericError as error:
        return error
    for result in results:
        infinite = np.isinf(np.atleast_1d(result)).reshape(len(np.atleast_1d(result)), -1).any(axis=1)
        if infinite.any():
            return NumericError("infinite", int(infinite.argmax()))
    return None


def _described(fault: NumericError) -> tuple[int, str]:
    problem = f"{fault.expression} is NaN" if fault.expression else "the loss or its gradient is infinite"
    return fault.row or 0, problem


def _outside(rows: Rows, row: int, task: Task) -> str:
    named = task.targets is not None and task.targets.named and len(task.targets.names) == 1
    column = f" (the label is {task.targets.title(task.targets.names[0])})" if task.targets and named else ""
    return (
        f"{rows.place(row)} has {_values(rows.columns, row)}{column}, which is outside the formula's domain"
    )


def _values(columns: Mapping[str, Array], row: int) -> str:
    def shown(values: Array) -> str:
        texts = ["missing" if np.isnan(value) else f"{value:g}" for value in values[:_VALUES_SHOWN]]
        return texts[0] if len(values) == 1 else f"[{', '.join(texts + ['…'] * (len(values) > len(texts)))}]"

    return ", ".join(f"{name} = {shown(column[row])}" for name, column in columns.items())
