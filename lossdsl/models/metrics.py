"""Scores for a model's predictions: named ones, and any formula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import lossdsl.loss
from lossdsl.data.table import Array, quoted
from lossdsl.errors import InputError, did_you_mean
from lossdsl.loss import Loss
from lossdsl.models.rows import Rows
from lossdsl.models.task import Task


@dataclass(frozen=True)
class _Pairs:
    """Predicted and true values of the rows whose label is known, with their weights."""

    predicted: Array
    true: Array
    weights: Array

    def mean(self, values: Array) -> float:
        return float(values @ self.weights / self.weights.sum()) if len(values) else np.nan


@dataclass(frozen=True)
class _Classified(_Pairs):
    """`probabilities` has a column per class. `ranking` orders rows by class 1 without saturating."""

    probabilities: Array
    ranking: Array

    def tally(self, classes: Array, where: Array | bool = True) -> Array:
        return np.bincount(classes, self.weights * where, self.probabilities.shape[1])

    def per_class(self, against: Array) -> float:
        """Hits over `against`: for class 1 of two, else the mean over the classes that occur."""
        rates = self.tally(self.true, self.true == self.predicted) / np.where(against > 0, against, 1)
        occurs = self.tally(self.true) + self.tally(self.predicted) > 0
        return float(rates[1] if len(rates) == 2 else rates[occurs].mean())


def _r2(pairs: _Pairs) -> float:
    variance = pairs.mean((pairs.true - pairs.mean(pairs.true)) ** 2)
    error = pairs.mean((pairs.predicted - pairs.true) ** 2)
    return 1 - error / variance if variance else float(error == 0)


def _balanced_accuracy(pairs: _Classified) -> float:
    sizes = pairs.tally(pairs.true)
    return float(
        np.mean(pairs.tally(pairs.true, pairs.true == pairs.predicted)[sizes > 0] / sizes[sizes > 0])
    )


def _log_loss(pairs: _Classified) -> float:
    given = pairs.probabilities[np.arange(len(pairs.true)), pairs.true]
    return pairs.mean(-np.log(np.maximum(given, np.finfo(np.float64).eps)))


def _auc(pairs: _Classified) -> float:
    """For more than two classes, the mean of each against the rest."""
    if pairs.probabilities.shape[1] == 2:
        return _area(pairs.ranking, pairs.true == 1, pairs.weights)
    areas = [_area(pairs.probabilities[:, k], pairs.true == k, pairs.weights) for k in np.unique(pairs.true)]
    return float(np.mean(areas))


def _area(ranking: Array, is_positive: Array, weights: Array) -> float:
    _, level = np.unique(ranking, return_inverse=True)
    positive, negative = np.bincount(level, weights * is_positive), np.bincount(level, weights * ~is_positive)
    all_pairs = positive.sum() * negative.sum()
    return float(positive @ (np.cumsum(negative) - negative / 2) / all_pairs) if all_pairs else np.nan


_REGRESSION: dict[str, Callable[[_Pairs], float]] = {
    "rmse": lambda p: p.mean((p.predicted - p.true) ** 2) ** 0.5,
    "mse": lambda p: p.mean((p.predicted - p.true) ** 2),
    "mae": lambda p: p.mean(np.abs(p.predicted - p.true)),
    "r2": _r2,
}
CLASSIFICATION: dict[str, Callable[[_Classified], float]] = {
    "accuracy": lambda p: p.mean(p.predicted == p.true),
    "balanced_accuracy": _balanced_accuracy,
    "precision": lambda p: p.per_class(p.tally(p.predicted)),
    "recall": lambda p: p.per_class(p.tally(p.true)),
    "f1": lambda p: p.per_class((p.tally(p.predicted) + p.tally(p.true)) / 2),
    "auc": _auc,
    "roc_auc": _auc,
    "log_loss": _log_loss,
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
        scores = _named_scores(self.names, task, pred, rows, asked=True)
        for title, formula in self.formulas.items():
            columns, constants = rows.inputs_for(formula)
            label = columns.pop("label", None)
            inputs = {**constants, **columns, **{n: v for n, v in learned.items() if n in formula.inputs}}
            scores[title] = float(formula(pred, label, sample_weight=rows.weights, inputs=inputs))
        return scores


def automatic_scores(task: Task, pred: Array, rows: Rows) -> dict[str, float]:
    """Metrics that suit the task; none for an output that doesn't estimate the label itself."""
    scores = _named_scores(_AUTOMATIC[task.kind], task, pred, rows, asked=False)
    return {name: value for name, value in scores.items() if not np.isnan(value)}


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


def _named_scores(names: Sequence[str], task: Task, pred: Array, rows: Rows, asked: bool) -> dict[str, float]:
    if not names or "label" not in rows.columns or task.targets is None:
        return {}
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    pred = pred.astype(np.float64)
    scores = {}
    if any(name in CLASSIFICATION for name in names):
        classified = _classified(task, pred, rows.label, weights)
        scores = {name: CLASSIFICATION[name](classified) for name in names if name in CLASSIFICATION}
    numeric = [name for name in names if name in _REGRESSION]
    by_column = {}
    for column, output in _compared_outputs(task, asked).items() if numeric else ():
        true = np.asarray(rows.label[:, column], np.float64)
        known = ~np.isnan(true) if np.isnan(true).any() else slice(None)
        by_column[column] = _Pairs(pred[known, output], true[known], weights[known])
    for name in numeric if len(by_column) == rows.label.shape[1] else ():
        scores[name] = _pooled(name, list(by_column.values()))
    if len(task.targets.names) > 1 and (task.targets.named or len(by_column) < rows.label.shape[1]):
        for column, pairs in by_column.items():
            scores |= {f"{name}_{task.targets.names[column]}": _REGRESSION[name](pairs) for name in numeric}
    return scores


def _pooled(name: str, columns: list[_Pairs]) -> float:
    """Errors are pooled over all elements; R² has no units, and is averaged over the targets."""
    if name == "r2":
        return float(np.mean([_r2(pairs) for pairs in columns]))
    parts = zip(*((pairs.predicted, pairs.true, pairs.weights) for pairs in columns), strict=True)
    return _REGRESSION[name](_Pairs(*map(np.concatenate, parts)))


def _classified(task: Task, pred: Array, label: Array, weights: Array) -> _Classified:
    if task.kind == "multilabel":
        # Every element counts as one row of a binary task.
        task = Task(None, 1, task.link, [], "binary", [0, 1], task.gives_scores)
        pred, label, weights = pred.reshape(-1, 1), label.reshape(-1, 1), np.repeat(weights, pred.shape[1])
    true = task.actual(label)
    pred, weights = pred[true >= 0], weights[true >= 0]
    ranking = pred[:, 0] if task.outputs == 1 else pred[:, 1] - pred[:, 0]
    return _Classified(task.chosen(pred), true[true >= 0], weights, task.probabilities(pred), ranking)
