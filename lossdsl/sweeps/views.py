"""Puts the predictions of unlike losses into the one form that the metric sees."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossdsl.data.table import Array, counted
from lossdsl.errors import InputError
from lossdsl.models.task import Kind, Task

# A probability of exactly 0 or 1 is rounding, which a logit is spared. `log_loss` has the same bound.
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Numbers:
    """The metric sees `pred` after the link, and the labels as they are.

    It needs `width` outputs; if it `picks` them by index, it takes more too.
    """

    width: int
    picks: bool

    def check(self, task: Task) -> None:
        self._columns(task)

    def pred(self, task: Task, pred: Array) -> Array:
        return pred[:, self._columns(task)]

    def _columns(self, task: Task) -> Any:
        if task.kind == "multiclass" and task.targets and len(task.targets.names) == 1:
            raise InputError(
                "This loss predicts classes, but the metric compares numbers. Use a metric of classes, such "
                "as accuracy, with losses that all predict them."
            )
        if task.outputs == self.width or (self.picks and task.outputs > self.width):
            return slice(None)
        if len(task.estimates) == self.width and None not in task.estimates:
            return task.estimates
        fix = " Pick one in the metric, as in mae(pred[0], label)." * (task.outputs > self.width)
        raise InputError(
            f"The model has {counted(task.outputs, 'output')}, but the metric needs {self.width}.{fix}"
        )


@dataclass(frozen=True)
class Classes:
    """The metric sees probabilities, or their logits if it `wants_scores`, whatever the loss takes.

    There is one for each class if `by_class`, and otherwise that of class 1.
    """

    kind: Kind
    classes: list[Any] | None
    # How many classes there are; for a multi-label task, how many labels.
    count: int
    # The lower label, if the table's own are 0 and 1 or -1 and 1.
    low: int | None
    by_class: bool = False
    wants_scores: bool = False

    def check(self, task: Task) -> None:
        self.classifier(task)

    def classifier(self, task: Task) -> Task:
        """The task as one of these classes. An estimate of a 0/1 label counts as a probability."""
        fits = task.outputs == self.count or (task.outputs == 1 and self.kind == "binary")
        if task.kind == "regression" and (self.low is None or not fits):
            raise InputError("This loss predicts numbers, but the metric compares classes.")
        if not fits or (task.classes and self.classes and task.classes != self.classes):
            raise InputError("This loss has other classes than the rest, so they can't be compared.")
        kind: Kind = "multilabel" if self.kind == "multilabel" else "multiclass"
        gives_scores = self.low == -1 if task.kind == "regression" else task.gives_scores
        return replace(task, kind="binary" if task.outputs == 1 else kind, gives_scores=gives_scores)

    def pred(self, task: Task, pred: Array) -> Array:
        task, height = self.classifier(task), len(pred)
        if task.kind == "multilabel":
            task, pred = replace(task, kind="binary"), pred.reshape(-1, 1)
        if self.wants_scores and task.gives_scores:
            columns = np.hstack([np.zeros_like(pred), pred]) if task.kind == "binary" else pred
        else:
            columns = np.clip(task.probabilities(pred), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            columns = np.log(columns) if self.wants_scores else columns
        if self.by_class:
            return columns
        of_class_one: Array = columns[:, 1] - columns[:, 0] if self.wants_scores else columns[:, 1]
        return of_class_one.reshape(height, -1)
