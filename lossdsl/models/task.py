"""What is being learned: how labels are coded, how many outputs there are, their link and their meaning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

import lossdsl.loss
from lossdsl.analysis import labels
from lossdsl.analysis.label_values import lower_of_two, refuse_zeros_for_signs
from lossdsl.analysis.link import infer_link, link_range
from lossdsl.analysis.probe import Probe
from lossdsl.data import Table
from lossdsl.data.table import Array, counted
from lossdsl.errors import InputError
from lossdsl.loss import Loss, apply_output
from lossdsl.models.rows import Rows
from lossdsl.models.targets import Targets

Kind = Literal["regression", "binary", "multiclass", "multilabel"]

_EMBEDDING_WIDTH = 8
MOST_ONE_HOT_CLASSES = 10_000


@dataclass(frozen=True)
class Task:
    """`estimates` holds, for each label column, the output that estimates the label itself, or None."""

    targets: Targets | None
    outputs: int
    link: str
    estimates: list[int | None]
    kind: Kind = "regression"
    classes: list[Any] | None = None
    # Whether a classifier's pred is a logit or a margin, and not a probability.
    gives_scores: bool = False

    def probabilities(self, pred: Array) -> Array:
        """From pred (rows, outputs) to one column per class, or per label of a multi-label task."""
        pred = pred.astype(np.float64)
        if self.gives_scores:
            shares = apply_output("softmax" if self.kind == "multiclass" else "sigmoid", pred)
        else:
            shares = np.clip(pred, 0, 1)
        if self.kind == "binary":
            other = apply_output("sigmoid", -pred) if self.gives_scores else 1 - shares
            return np.hstack([other, shares])
        if self.kind == "multiclass":
            shares = shares + np.finfo(shares.dtype).tiny
            shares /= shares.sum(axis=1, keepdims=True)
        return np.asarray(shares)

    def chosen(self, pred: Array) -> Array:
        """Each row's class number; for a multi-label task, a 0 or 1 for each label."""
        if self.kind == "multiclass":
            return np.asarray(pred.argmax(axis=1))
        above = (pred > (0 if self.gives_scores else 0.5)).astype(np.intp)
        return above[:, 0] if self.kind == "binary" else above

    def named_choice(self, pred: Array) -> Array:
        return (
            self.chosen(pred)
            if self.classes is None
            else np.asarray(np.array(self.classes)[self.chosen(pred)])
        )

    def shaped(self, pred: Array) -> Array:
        """From (rows, outputs) to (rows,) for one output, or to a mask's shape."""
        if self.targets and self.targets.shape and np.prod(self.targets.shape) == pred.shape[1]:
            return pred.reshape(len(pred), *self.targets.shape)
        return pred[:, 0] if pred.shape[1] == 1 else pred

    def actual(self, label: Array) -> Array:
        """The formula's label in the form that `chosen` has. A missing one is -1."""
        if self.kind == "multilabel":
            return np.where(np.isnan(label), -1, label > 0.5)
        if self.kind == "binary":
            numbers = label[:, 0] > 0.5
        else:
            numbers = label.argmax(axis=1) if label.shape[1] > 1 else np.nan_to_num(label[:, 0])
        return np.where(np.isnan(label[:, 0]), -1, numbers).astype(np.intp)


@dataclass(frozen=True)
class Wishes:
    """What the user said about the task. `classify` is set by asking for a classifier's metric."""

    output: str = "auto"
    outputs: int | None = None
    positive: object = None
    classify: bool = False
    # All the classes, where the rows at hand may lack some.
    classes: tuple[Any, ...] | None = None


def without_link(loss: Loss) -> Loss:
    return loss if loss.output in (None, "identity") else lossdsl.loss.compile(loss.formula)


@np.errstate(all="ignore")
def infer_task(
    loss: Loss,
    rows: Rows,
    y: Table | None,
    targets: Targets | None,
    wishes: Wishes,
    tell: Callable[[str], None],
) -> tuple[Task, Rows]:
    """The task, and the usable rows with their labels as the formula sees them."""
    link = loss.with_output(None if wishes.output == "auto" else wishes.output).output
    loss = without_link(loss)
    if y is None or targets is None:
        rows = rows.usable(True, tell)
    else:
        targets = _with_numeric_classes(loss, rows, y, targets, wishes)
        rows = rows.with_label(targets.encode(y)).usable(loss.masks_missing_labels, tell)
    if "pred" not in rows.tables or len(rows.tables) > 1:
        return _shared_network_task(loss, rows, targets, link, wishes, tell), rows
    if y is not None and targets is not None:
        targets, rows = _with_one_hot(loss, rows, y, targets, wishes)
        for note in targets.notes():
            tell(note)
    outputs = _count_outputs(loss, rows, targets, wishes.outputs)
    probe = rows.telling().probe(loss, outputs)
    if any(width != outputs for width in _input_widths(loss, rows, with_label=True).values()):
        _check_shapes(probe, rows)
    if link in (None, "identity") and loss.uses_label:
        refuse_zeros_for_signs(probe, rows.label)
    if link is None:
        choice = infer_link(probe, classes=targets is not None and targets.sole_classes is not None)
        link = choice.link
        tell(f"Picked output={link} with {counted(outputs, 'output')}: {choice.reason}.")
    elif wishes.outputs is None:
        tell(f"The model has {counted(outputs, 'output')}.")
    if link == "softmax" and outputs == 1:
        raise InputError("A softmax over one output is always 1. Use output='sigmoid', or more outputs.")
    task = Task(targets, outputs, link, [])
    if y is not None and targets is not None and loss.uses_label:
        task = _with_meaning(task, targets, y, rows, probe, wishes)
        _tell_of_odd_labels(task, rows, probe.label, tell)
    return task, rows


def _distinct(y: Table) -> Array:
    values = np.unique(y.numbers(y.names[0]))
    return values[~np.isnan(values)] if values.dtype.kind == "f" else values


def _with_numeric_classes(loss: Loss, rows: Rows, y: Table, targets: Targets, wishes: Wishes) -> Targets:
    """Numbers are classes if the formula indexes by them, or if one of them is called positive."""
    if len(targets.names) == 1 and not targets.classes:
        if loss.indexes_by_label:
            width = wishes.outputs or max(_input_widths(loss, rows).values(), default=None)
            targets = _numbered(targets, y, width)
        elif wishes.positive is not None and len(_distinct(y)) == 2:
            targets = targets.with_classes(targets.names[0], _distinct(y).tolist(), len(y))
    return targets if wishes.positive is None else targets.with_positive(wishes.positive)


def _numbered(targets: Targets, y: Table, width: int | None) -> Targets:
    """Labels that already index `width` outputs keep their numbers, even if some class is absent."""
    values = y.numbers(y.names[0]).astype(np.float64)
    broken = (values != np.floor(values)) & ~np.isnan(values) | np.isinf(values)
    if broken.any():
        row = int(broken.argmax())
        problem = f"the formula takes the label as a class, but {values[row]:g} is not a whole number."
        raise y.cell_error(y.names[0], row, problem)
    distinct = _distinct(y)
    if width is not None and len(distinct) and distinct[0] >= 0 and distinct[-1] < width:
        distinct = np.arange(width).astype(
            distinct.dtype if distinct.dtype.kind != "b" or width == 2 else int
        )
    return targets.with_classes(targets.names[0], distinct.tolist(), len(y))


def _with_one_hot(loss: Loss, rows: Rows, y: Table, targets: Targets, wishes: Wishes) -> tuple[Targets, Rows]:
    if len(targets.names) > 1 or loss.indexes_by_label or not loss.uses_label:
        return targets, rows
    classes = targets.sole_classes
    width = wishes.outputs or max([loss.least_outputs, *_input_widths(loss, rows).values()])
    if classes is None:
        sample = rows.telling()
        if not _all_whole(sample.label) or not labels.wants_one_hot(sample.probe(loss, width)):
            return targets, rows
        if not _all_whole(rows.label) or len(_distinct(y)) > MOST_ONE_HOT_CLASSES:
            return targets, rows
        targets = _numbered(targets, y, width if width > 1 else None)
        label = targets.encode(y)
        rows = rows.with_label(label if rows.index is None else label[rows.index])
    elif (
        len(classes) == 2
        and wishes.outputs != 2
        and not labels.wants_one_hot(rows.telling().probe(loss, width))
    ):
        return targets, rows
    targets = replace(targets, one_hot=True)
    return targets, rows.with_label(targets.expand(rows.label))


def _all_whole(label: Array) -> bool:
    return bool(((label == np.floor(label)) | np.isnan(label)).all())


def _input_widths(loss: Loss, rows: Rows, with_label: bool = False) -> dict[str, int]:
    """The inputs that hold one value per output, with how many."""
    columns, constants = rows.inputs_for(loss)
    given = {**columns, **constants}
    widths = {name: np.shape(value)[-1] for name, value in given.items() if np.ndim(value)}
    return {name: width for name, width in widths.items() if width > 1 and (with_label or name != "label")}


def _check_shapes(probe: Probe, rows: Rows) -> None:
    try:
        probe.values(probe.neutral())
    except InputError:
        # The same error again, with the shapes that the user knows.
        whole = rows.probe(probe.loss, probe.outputs)
        whole.values(whole.neutral())
        raise


def _count_outputs(loss: Loss, rows: Rows, targets: Targets | None, wished: int | None) -> int:
    classes = targets.sole_classes if targets else None
    if targets and classes and (loss.indexes_by_label or targets.one_hot):
        if wished not in (None, len(classes)):
            raise InputError(f"outputs is {wished}, but there are {len(classes)} classes and each needs one.")
        return len(classes)
    if wished is not None:
        if wished < loss.least_outputs:
            raise InputError(f"outputs is {wished}, but the formula uses {loss.least_outputs}.")
        return wished
    label_width = rows.label.shape[1] if loss.uses_label else 1
    return max(1, loss.least_outputs, label_width, *_input_widths(loss, rows).values())


def _shared_network_task(
    loss: Loss,
    rows: Rows,
    targets: Targets | None,
    link: str | None,
    wishes: Wishes,
    tell: Callable[[str], None],
) -> Task:
    if link not in (None, "identity"):
        name = next(iter(rows.tables))
        raise InputError(f"With a dict as X, apply the output link in the formula, as in {link}({name}).")
    outputs = wishes.outputs
    if outputs is None:
        outputs = max([loss.least_outputs, *_input_widths(loss, rows).values()])
        if outputs == 1 and loss.parsed.across_outputs:
            outputs = _EMBEDDING_WIDTH
        tell(
            f"The network gives {counted(outputs, 'output')} for each array; set outputs for another number."
        )
    for note in targets.notes() if targets else ():
        tell(note)
    if loss.uses_label:
        probe = rows.telling().probe(loss, outputs)
        for name in rows.tables:
            refuse_zeros_for_signs(probe.varying(name, rows.tables), rows.label)
    return Task(targets, outputs, "identity", [])


def _with_meaning(task: Task, targets: Targets, y: Table, rows: Rows, probe: Probe, wishes: Wishes) -> Task:
    classes = targets.sole_classes
    as_probability = task.link in ("sigmoid", "softmax")
    if classes is not None and (probe.loss.indexes_by_label or targets.one_hot):
        scores = not as_probability and (probe.loss.indexes_by_label or _takes_scores(probe))
        return replace(task, kind="multiclass", classes=classes, gives_scores=scores)
    regression = replace(task, estimates=labels.estimating_outputs(probe))
    declared = np.array([[-1.0]]) if wishes.classes and set(wishes.classes) == {-1, 1} else None
    low = lower_of_two(probe.label if declared is None else declared)
    is_mixed = declared is None and lower_of_two(rows.label) != low
    if low is None or probe.label.shape[1] != task.outputs or is_mixed:
        return regression
    scores = task.link == "identity" and labels.takes_class_scores(probe, low)
    if task.outputs == 1:
        if not (scores or as_probability or classes or wishes.classify):
            return regression
        values = _distinct(y).tolist() if classes is None else classes
        return replace(
            task, kind="binary", classes=values if len(values) == 2 else [low, 1], gives_scores=scores
        )
    one_class_a_row = low == 0 and bool((rows.label.sum(axis=1) == 1).all())
    normalised = task.link == "softmax" or (task.link == "identity" and labels.ignores_shifts(probe))
    if one_class_a_row and (normalised or wishes.classify):
        names = targets.names if targets.named else list(range(task.outputs))
        return replace(
            task,
            kind="multiclass",
            classes=names,
            gives_scores=task.link == "identity" and _takes_scores(probe),
        )
    if scores or task.link == "sigmoid" or wishes.classify:
        return replace(task, kind="multilabel", gives_scores=scores)
    return regression


def _tell_of_odd_labels(task: Task, rows: Rows, extremes: Array, tell: Callable[[str], None]) -> None:
    if len(rows) > 1 and (extremes == extremes[0]).all():
        tell("Every row has the same label, so the model can only learn a constant.")
    low, high = link_range(task.link)
    estimated = extremes[:, [column for column, output in enumerate(task.estimates) if output is not None]]
    if ((estimated < low) | (estimated > high)).any():
        tell(f"Some labels are out of reach: output={task.link} only gives values from {low} to {high}.")


def _takes_scores(probe: Probe) -> bool:
    return labels.ignores_shifts(probe) or labels.takes_class_scores(probe, 0)
