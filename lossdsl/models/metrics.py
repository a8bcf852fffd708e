"""Scores for a model's predictions: named ones, and any formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import lossdsl.loss
from lossdsl.data.table import Array, quoted
from lossdsl.errors import InputError, did_you_mean
from lossdsl.loss import Loss
from lossdsl.models.rows import Rows
from lossdsl.models.tallies import Errors, Hits, Ranks, share
from lossdsl.models.task import Task

_REGRESSION: dict[str, Callable[[Errors], float]] = {
    "rmse": lambda e: share(e.squared, e.weight) ** 0.5,
    "mse": lambda e: share(e.squared, e.weight),
    "mae": lambda e: share(e.absolute, e.weight),
    "r2": lambda e: e.r2,
}
CLASSIFICATION: dict[str, Callable[[Hits], float]] = {
    "accuracy": lambda h: share(h.both.sum(), h.true.sum()),
    "balanced_accuracy": lambda h: float(np.mean(h.both[h.true > 0] / h.true[h.true > 0])),
    "precision": lambda h: h.per_class(h.predicted),
    "recall": lambda h: h.per_class(h.true),
    "f1": lambda h: h.per_class((h.predicted + h.true) / 2),
    "auc": lambda h: h.auc,
    "roc_auc": lambda h: h.auc,
    "log_loss": lambda h: share(h.surprise, h.true.sum()),
}
_AUTOMATIC = {
    "regression": ("rmse", "mae", "r2"),
    "binary": ("accuracy", "balanced_accuracy", "f1", "auc"),
    "multiclass": ("accuracy", "balanced_accuracy", "f1"),
    "multilabel": ("accuracy", "f1"),
}


class Metrics:
    """The metrics that a user asked for: names from the tables above, library losses and formulas."""

    def __init__(self, asked: Sequence[str | Loss] | str | Loss | None) -> None:
        entries = [asked] if isinstance(asked, str | Loss) else [] if asked is None else asked
        if not isinstance(entries, Sequence) or not all(isinstance(e, str | Loss) for e in entries):
            raise InputError(f"metrics must be a list of names or formulas, not {asked!r}.")
        self.entries = list(entries)
        self.names = [e for e in entries if isinstance(e, str) and (e in _REGRESSION or e in CLASSIFICATION)]
        others = [entry for entry in entries if entry not in self.names]
        self.formulas = {e if isinstance(e, str) else e.formula: _compiled(e) for e in others}

    @property
    def need_classes(self) -> bool:
        return any(name in CLASSIFICATION for name in self.names)

    def check(self, task: Task) -> None:
        for name in self.names:
            if name in CLASSIFICATION and task.kind == "regression":
                raise InputError(f"The metric {name} needs classes, but this model predicts numbers.")
            if name in _REGRESSION and not _compared_outputs(task, asked=True):
                raise InputError(
                    f"The metric {name} needs one output for each target. Write a formula that picks one, "
                    "such as mae(pred[0], label)."
                )

    def score(self, task: Task, pred: Array, rows: Rows, learned: dict[str, float]) -> dict[str, float]:
        """`pred` is (rows, outputs), after the output link."""
        formulas = {title: value_of(formula, pred, rows, learned) for title, formula in self.formulas.items()}
        return self.tally(task, pred, rows).scores(task) | formulas

    def tally(self, task: Task, pred: Array, rows: Rows) -> "NamedTally":
        return NamedTally.of(self.names, task, pred, rows, asked=True)


@dataclass(frozen=True)
class NamedTally:
    """What the metrics in `names` are worked out from. `errors` is for some of `width` label columns."""

    names: Sequence[str]
    asked: bool = True
    width: int = 0
    errors: Mapping[int, Errors] = field(default_factory=dict)
    hits: Hits | None = None

    @classmethod
    def of(cls, names: Sequence[str], task: Task, pred: Array, rows: Rows, asked: bool) -> "NamedTally":
        if not names or "label" not in rows.columns or task.targets is None:
            return cls([])
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
        pred, errors, hits = pred.astype(np.float64), {}, None
        if any(name in CLASSIFICATION for name in names):
            hits = _hits(task, pred, rows.label, weights, ranked="auc" in names or "roc_auc" in names)
        for column, output in _compared_outputs(task, asked).items() if _REGRESSION.keys() & names else ():
            true = np.asarray(rows.label[:, column], np.float64)
            known = ~np.isnan(true) if np.isnan(true).any() else slice(None)
            errors[column] = Errors.of(pred[known, output], true[known], weights[known])
        return cls(names, asked, rows.label.shape[1], errors, hits)

    def __add__(self, other: "NamedTally") -> "NamedTally":
        errors = {column: own + other.errors[column] for column, own in self.errors.items()}
        return replace(self, errors=errors, hits=self.hits and other.hits and self.hits + other.hits)

    def scores(self, task: Task) -> dict[str, float]:
        hits, is_complete = self.hits, len(self.errors) == self.width
        scores = {name: CLASSIFICATION[name](hits) for name in self.names if hits and name in CLASSIFICATION}
        numeric = [name for name in self.names if name in _REGRESSION]
        for name in numeric if is_complete else ():
            scores[name] = _pooled(name, list(self.errors.values()))
        if task.targets and len(task.targets.names) > 1 and (task.targets.named or not is_complete):
            for column, own in self.errors.items():
                scores |= {f"{name}_{task.targets.names[column]}": _REGRESSION[name](own) for name in numeric}
        return {name: value for name, value in scores.items() if self.asked or not np.isnan(value)}


def automatic_tally(task: Task, pred: Array, rows: Rows) -> NamedTally:
    """For the metrics that suit the task; none for an output that doesn't estimate the label itself."""
    return NamedTally.of(_AUTOMATIC[task.kind], task, pred, rows, asked=False)


def automatic_scores(task: Task, pred: Array, rows: Rows) -> dict[str, float]:
    return automatic_tally(task, pred, rows).scores(task)


def value_of(formula: Loss, pred: Array, rows: Rows, learned: Mapping[str, float], **options: Any) -> float:
    columns, constants = rows.inputs_for(formula)
    label = columns.pop("label", None)
    inputs = {**constants, **columns, **{n: v for n, v in learned.items() if n in formula.inputs}}
    return float(formula(pred, label, sample_weight=rows.weights, inputs=inputs, **options))


def _compiled(entry: str | Loss) -> Loss:
    formula = lossdsl.loss.compile(entry) if isinstance(entry, str) else entry
    if not formula.uses_pred:
        known = [*_REGRESSION, *CLASSIFICATION]
        hint = did_you_mean(formula.formula, known) or f"The names are {', '.join(known)}."
        raise InputError(
            f"The metric {quoted(formula.formula)} is neither a name nor a formula of pred. {hint}"
        )
    if formula.uses_net_weights:
        raise InputError("A metric scores predictions, so it can't use net_weights.")
    return formula


def _compared_outputs(task: Task, asked: bool) -> dict[int, int]:
    """For each label column that can be scored, its output."""
    if task.targets is None:
        return {}
    width = task.outputs if task.targets.one_hot else len(task.targets.names)
    if asked and width == task.outputs:
        return {column: column for column in range(width)}
    classes = [name in task.targets.classes for name in task.targets.names]
    return {i: output for i, output in enumerate(task.estimates) if output is not None and not classes[i]}


def _pooled(name: str, columns: list[Errors]) -> float:
    """Errors are pooled over all elements; R² has no units, and is averaged over the targets."""
    if name == "r2":
        return float(np.mean([errors.r2 for errors in columns]))
    return _REGRESSION[name](sum(columns[1:], columns[0]))


def _hits(task: Task, pred: Array, label: Array, weights: Array, ranked: bool) -> Hits:
    if task.kind == "multilabel":
        # Every element counts as one row of a binary task.
        task = Task(None, 1, task.link, [], "binary", [0, 1], task.gives_scores)
        pred, label, weights = pred.reshape(-1, 1), label.reshape(-1, 1), np.repeat(weights, pred.shape[1])
    true = task.actual(label)
    pred, weights, true = pred[true >= 0], weights[true >= 0], true[true >= 0]
    shares, rankings = task.probabilities(pred), {}
    if ranked and shares.shape[1] == 2:
        # Unlike a probability, this doesn't saturate.
        rankings = {1: pred[:, 0] if task.outputs == 1 else pred[:, 1] - pred[:, 0]}
    elif ranked:
        rankings = dict(enumerate(shares.T))
    ranks = [Ranks.of(ranking, true == k, weights) for k, ranking in rankings.items()]
    return Hits.of(task.chosen(pred), true, weights, shares, ranks)
