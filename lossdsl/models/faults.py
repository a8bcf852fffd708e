"""Errors that name the row, and the part of the formula, behind a loss that isn't a number."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lossdsl.analysis.checking.refusal import obstacle, refusal
from lossdsl.analysis.labels import first_bottomless_row, first_undefined_row
from lossdsl.analysis.landscape import Landscape
from lossdsl.analysis.link import falling
from lossdsl.calls.diagnosis import first_infinite
from lossdsl.data.table import Array
from lossdsl.errors import InputError, NumericError
from lossdsl.loss import Loss
from lossdsl.models.rows import Rows
from lossdsl.models.task import Task, without_link

_VALUES_SHOWN = 6


class _Fault(NamedTuple):
    row: int
    expression: str | None
    problem: str


@np.errstate(all="ignore")
def check_labels(loss: Loss, task: Task, rows: Rows) -> None:
    """Raises if some row's label or inputs leave the formula with nothing to minimise."""
    check_domain(loss, task, rows)
    _check_trainable(without_link(loss), task, rows)


@np.errstate(all="ignore")
def check_domain(loss: Loss, task: Task, rows: Rows) -> None:
    """The quick part of `check_labels`: rows where the formula is undefined."""
    loss = without_link(loss)
    first = next(iter(rows.tables))
    probe = rows.probe(loss, task.outputs).varying(first, rows.tables)
    row = first_undefined_row(probe, task.link) if first == "pred" or rows.columns else None
    if row is not None:
        suspects = rows if loss.is_batch_level else rows.take(np.array([row]))
        probe = suspects.probe(loss, task.outputs).varying(first, rows.tables)
        scores = {name: probe.columns.get(name, probe.neutral()[0]) for name in rows.tables}
        fault = _first_fault(loss, scores, suspects, {}, [np.ones((1, 1))])
        row, _, problem = fault or (0, None, "the loss is not finite")
        raise InputError(f"{_outside(suspects, row, task)}: {problem}, whatever the prediction.")


def _check_trainable(loss: Loss, task: Task, rows: Rows) -> None:
    sample = rows.telling()
    probe = sample.probe(loss, task.outputs)
    found = obstacle(Landscape(probe, task.link, tuple(rows.tables)))
    if found is None:
        return
    if not found.in_formula:
        probe = probe.varying(next(iter(rows.tables)), rows.tables)
        row = first_bottomless_row(probe, task.link, falling(probe, task.link))
        if row is not None:
            has_two_values = rows.label.shape[1] == 1 and len(np.unique(rows.label)) == 2
            hint = f" If the two values are classes, set positive to {rows.label.max():g}." * has_two_values
            raise InputError(f"{_outside(sample, row, task)}: the loss would fall without limit.{hint}")
    raise refusal(found.finding)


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
    if fault is not None:
        row, _, problem = fault
    elif not finite.all():
        row, problem = int(finite.argmin()), "the network's output is not finite"
    else:
        # Each row is finite alone, so name the most extreme one.
        row = int(np.abs(np.hstack(list(scores.values()))).max(axis=1).argmax())
        problem = "the loss or the weights' gradient overflows, with the largest output"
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
) -> _Fault | None:
    columns, constants = rows.inputs_for(loss)
    values: dict[str, Any] = {**constants, **columns, **learned, **scores}
    keywords: dict[str, Any] = {"inputs": values, "sample_weight": rows.weights}
    if loss.uses_net_weights:
        keywords["net_weights"] = list(matrices)
    for what in ("loss", "gradient"):
        try:
            results = (
                [loss(reduction="none", **keywords)]
                if what == "loss"
                else loss.grad(wrt=tuple(scores), **keywords)
            )
        except NumericError as error:
            return _Fault(error.row or 0, error.expression, f"{error.expression} makes the {what} NaN")
        infinite = np.hstack([np.isinf(x).reshape(len(x), -1) for x in map(np.atleast_1d, results)]).any(
            axis=1
        )
        if infinite.any():
            row = int(infinite.argmax())
            if not loss.is_batch_level:
                values |= {name: values[name][row : row + 1] for name in (*columns, *scores)}
            part = first_infinite(loss.parsed, values | dict.fromkeys(loss.parsed.penalties, 0.0))
            return _Fault(
                row, part, f"{part} makes the {what} infinite" if part else f"the {what} is infinite"
            )
    return None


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
