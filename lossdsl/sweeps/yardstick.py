"""The one metric that all trials are scored by, with the rows and labels that it is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lossdsl.analysis import labels
from lossdsl.analysis.label_values import lower_of_two
from lossdsl.data.notes import Tell
from lossdsl.data.table import Array, counted, quoted
from lossdsl.errors import InputError
from lossdsl.loss import Loss, compile
from lossdsl.models.metrics import CLASSIFICATION, Metrics
from lossdsl.models.rows import Rows
from lossdsl.models.targets import Targets
from lossdsl.models.task import Task
from lossdsl.sweeps.candidates import Candidate
from lossdsl.sweeps.conventions import suit_formula
from lossdsl.sweeps.dataset import Dataset
from lossdsl.sweeps.views import Classes, Numbers

_HIGHER_IS_BETTER = {*CLASSIFICATION, "r2"} - {"log_loss"}


def formula_of(metric: str | Loss | None) -> Loss | None:
    """None for a named metric."""
    return next(iter(Metrics(metric).formulas.values()), None)


@dataclass(frozen=True)
class Yardstick:
    """`rows` are those that can be scored, with the label as the metric sees it."""

    metric: str | Loss
    maximize: bool
    view: Numbers | Classes
    rows: Rows

    def score(self, task: Task, pred: Array, rows: Rows) -> float:
        """`pred` is a model's prediction for some of `self.rows`, and `task` is that model's."""
        metrics, pred = Metrics(self.metric), pred.reshape(len(rows), -1).astype(np.float64)
        if metrics.need_classes and isinstance(self.view, Classes):
            task = self.view.classifier(task)
        else:
            pred = self.view.pred(task, pred)
            task = Task(
                Targets(list(map(str, range(pred.shape[1]))), False, {}), pred.shape[1], "identity", []
            )
        return next(iter(metrics.score(task, pred, rows, {}).values()))

    def doubt(self, task: Task, tasks: Sequence[Task]) -> str | None:
        """Why the score of this one among the `tasks` may say little about its loss."""
        if _predicts_label(task) or not task.estimates:
            return None
        if isinstance(self.view, Classes) or _estimates_label(formula_of(self.metric), self.rows, self.view):
            return "its pred doesn't estimate the label itself, but is scored as if it did"
        if any(map(_predicts_label, tasks)):
            return "its pred doesn't estimate the label itself, unlike that of another loss here"
        return None


def choose_yardstick(
    data: Dataset, tasks: Sequence[Task], metric: str | Loss | None, maximize: bool, tell: Tell
) -> tuple[Yardstick, Array | None]:
    """The yardstick for these tasks, and the class of each of its rows if there are classes."""
    if metric is None:
        metric = _usual_metric(tasks)
        tell(f"No metric is given, so it is {metric}.")
    formula = formula_of(metric)
    if formula is None:
        if maximize and metric not in _HIGHER_IS_BETTER:
            raise InputError(f"A lower {metric} is better, so it can't be maximized.")
        maximize = metric in _HIGHER_IS_BETTER
    if data.labels is None or (targets := data.targets) is None:
        if formula is None or formula.uses_label:
            raise InputError("The metric compares pred with label, so it needs a target.")
        rows = data.rows.usable(True, tell)
        return Yardstick(metric, maximize, _numbers(formula, rows), rows), None
    targets = targets if data.positive is None else next(t.targets for t in tasks if t.targets)
    rows = data.rows.with_label(replace(targets, one_hot=False).encode(data.labels))
    rows = rows.usable(formula is not None and formula.masks_missing_labels, tell)
    if reference := _reference_classifier(data, rows, tasks, metric):
        view, rows = _classes(data, reference, rows)
        strata = None if view.kind == "multilabel" else rows.label[:, 0]
        if not Metrics(metric).need_classes:
            view, rows = _for_formula(view, formula or compile("mse"), maximize, rows, tasks, tell)
        yardstick = Yardstick(metric, maximize, view, rows)
    else:
        has_two_values = rows.label.shape[1] == 1 and lower_of_two(rows.label) is not None
        strata = rows.label[:, 0] if has_two_values else None
        yardstick = Yardstick(metric, maximize, _numbers(formula, rows), rows)
    if formula is not None:
        _check_defined(formula, yardstick)
    return yardstick, strata


def check_folds(yardstick: Yardstick, folds: int) -> None:
    view = yardstick.view
    if (
        yardstick.metric not in ("auc", "roc_auc")
        or not isinstance(view, Classes)
        or view.kind == "multilabel"
    ):
        return
    sizes = np.bincount(yardstick.rows.label[:, 0].astype(np.intp), minlength=2)
    if (others := int(sizes.sum() - sizes.max())) < folds:
        raise InputError(
            f"auc needs two classes in each of the {folds} folds, but only {counted(others, 'row')} can give "
            "a second. Use fewer folds, or another metric."
        )


def _predicts_label(task: Task) -> bool:
    return task.kind != "regression" or any(output is not None for output in task.estimates)


def _usual_metric(tasks: Sequence[Task]) -> str:
    numeric = [task for task in tasks if task.kind == "regression"]
    is_mixed = numeric and any(task.kind == "multiclass" and task.outputs > 2 for task in tasks)
    if len(numeric) < len(tasks) and not is_mixed:
        return "log_loss"
    if not is_mixed and any(task.estimates and None not in task.estimates for task in tasks):
        return "rmse"
    why = (
        "some losses predict classes and others numbers" if is_mixed else "no loss estimates the label itself"
    )
    raise InputError(f"Give a metric to rank by, such as the cost of an error: {why}, so none is obvious.")


def _reference_classifier(
    data: Dataset, rows: Rows, tasks: Sequence[Task], metric: str | Loss
) -> Task | None:
    """The task whose classes all are compared on; None if the metric compares numbers."""
    classifiers = sorted((t for t in tasks if t.kind != "regression"), key=lambda t: t.kind == "multilabel")
    formula = formula_of(metric)
    if Metrics(metric).need_classes or (formula is not None and formula.indexes_by_label):
        reference = (classifiers or [data.task_for(Candidate("mse", compile("mse"), {}, {}), classify=True)])[
            0
        ]
        if reference.kind == "regression":
            raise InputError("The metric needs classes, but the losses predict numbers.")
        return reference
    # Ratings may be classes to one loss and numbers to another.
    are_numbers = len(classifiers) < len(tasks) and lower_of_two(rows.label) is None
    return classifiers[0] if classifiers and not are_numbers else None


def _classes(data: Dataset, task: Task, rows: Rows) -> tuple[Classes, Rows]:
    """The view for named metrics, and the rows with class numbers as their label."""
    assert task.targets is not None and data.labels is not None
    label = task.targets.encode(data.labels)
    numbers = task.actual(label if rows.index is None else label[rows.index]).reshape(len(rows), -1)
    count = len(task.classes) if task.classes else task.outputs
    is_pair = count == 2 and task.kind == "multiclass" and len(task.targets.names) == 1
    view = Classes("binary" if is_pair else task.kind, task.classes, count, lower_of_two(rows.label))
    return view, rows.with_label(np.where(numbers < 0, np.nan, numbers))


def _for_formula(
    view: Classes, formula: Loss, maximize: bool, rows: Rows, tasks: Sequence[Task], tell: Tell
) -> tuple[Classes, Rows]:
    all_by_class = all(task.outputs > 1 for task in tasks)
    view, label, form = suit_formula(view, formula, -1 if maximize else 1, rows, all_by_class)
    whose = "each class" if view.by_class else f"class {view.classes[1]!r}" if view.classes else "each label"
    what = "logit or margin" if view.wants_scores else "probability"
    tell(f"For every loss, the metric's pred is the {what} of {whose}, and its label is {form}.")
    return view, rows.with_label(label)


def _numbers(formula: Loss | None, rows: Rows) -> Numbers:
    if formula is None:
        return Numbers(rows.label.shape[1], picks=False)
    if formula.parsed.picks_outputs:
        return Numbers(formula.least_outputs, picks=True)
    columns, constants = rows.inputs_for(formula)
    widths = [np.shape(value)[-1] for value in (*columns.values(), *constants.values()) if np.ndim(value)]
    width = max([formula.least_outputs, *widths])
    return Numbers(width, picks=width == 1 and formula.mixes_outputs)


def _estimates_label(formula: Loss | None, rows: Rows, view: Numbers) -> bool:
    if formula is None:
        return True
    return formula.uses_label and None not in labels.estimating_outputs(
        rows.telling().probe(formula, view.width)
    )


@np.errstate(all="ignore")
def _check_defined(formula: Loss, yardstick: Yardstick) -> None:
    view, rows = yardstick.view, yardstick.rows
    width = view.width if isinstance(view, Numbers) else view.count if view.by_class else rows.label.shape[1]
    if formula.is_batch_level or (isinstance(view, Numbers) and view.picks):
        return  # Only the folds, or the models' widths, can tell.
    row = labels.first_undefined_row(rows.probe(formula, width), "identity")
    if row is not None:
        raise InputError(
            f"The metric {quoted(formula.formula)} is undefined at {rows.place(row)}, whatever pred is."
        )
