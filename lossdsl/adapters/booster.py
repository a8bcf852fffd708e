"""What the objectives for XGBoost, LightGBM and CatBoost share: inputs, the start, the metric and checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from lossdsl.analysis.label_values import needs_float64
from lossdsl.boosting.batch import Batch, check_boostable
from lossdsl.boosting.checks import check_before_labels, check_rows
from lossdsl.boosting.curvature import SafeDerivatives
from lossdsl.boosting.profile import Conventions
from lossdsl.boosting.start import best_scores
from lossdsl.boosting.workers import Workers
from lossdsl.calls.arguments import Array, as_value, check_known
from lossdsl.errors import InputError
from lossdsl.ir import WEIGHT
from lossdsl.loss import Loss, apply_output

# Cross-validation takes its folds in turn with one objective.
_MOST_DATASETS = 12
_Otherwise = TypeVar("_Otherwise")


@dataclass
class _Record:
    """What an objective has learned from being used. The boosters train on copies, which all share it."""

    suggested_start: Array | None = None
    seen_start: Array | None = None
    # A checksum of the labels that the per-row inputs belong to.
    owner: int | None = None

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@dataclass
class _Dataset:
    label: Array
    weights: Array | None
    batch: Batch
    safe: SafeDerivatives | None
    was_constant: bool = False

    def begins_at(self, scores: Array) -> bool:
        """Scores that stay constant come from trees without a split, not from a new start."""
        was_constant, self.was_constant = self.was_constant, are_alike(scores)
        return self.was_constant and not was_constant


class BoosterObjective:
    """It holds no booster and no features, so one objective can train any number of models in turn."""

    conventions: ClassVar[Conventions]
    # How to make this booster train several outputs.
    several_outputs: ClassVar[str]

    def __init__(self, loss: Loss, hessian: str, inputs: Mapping[str, Any]) -> None:
        if hessian not in ("safe", "exact"):
            raise InputError(f"hessian must be 'safe' or 'exact', not {hessian!r}.")
        check_boostable(loss)
        if WEIGHT in inputs:
            raise InputError("Give the sample weights to the booster, which hands them to the objective.")
        check_known(loss.parsed, inputs)
        for name in loss.inputs:
            if name not in (*inputs, *loss.defaults):
                raise InputError(f"The formula needs the input '{name}': pass {name}=….")
        self.loss, self.hessian = loss, hessian
        given = {**loss.defaults, **inputs}
        self._inputs = {name: np.array(as_value(name, value), np.float64) for name, value in given.items()}
        self._lists = {name for name, value in given.items() if isinstance(value, list | tuple)}
        self._record = _Record()
        self._datasets: list[_Dataset] = []
        check_before_labels(loss, self._inputs)

    def initial_score(
        self, y: ArrayLike, sample_weight: ArrayLike | None = None, outputs: int | None = None
    ) -> Any:
        """The best constant raw score: a float, or an array with one for each output.

        Give it to the booster as every row's start. `outputs` is needed only if the formula doesn't tell.
        """
        batch = self._batch(y, sample_weight, outputs)
        check_rows(batch)
        start = self._record.suggested_start = best_scores(batch)
        self._record.owner, self._datasets = None, []
        return float(start[0]) if len(start) == 1 else start.copy()

    def mean_loss(self, scores: ArrayLike, label: ArrayLike, weights: ArrayLike | None = None) -> float:
        """The metric's value at these raw scores."""
        matrix = as_matrix("pred", scores)
        batch = self._batch(label, weights, matrix.shape[1])
        self._check_owner(batch, label)
        return batch.mean_loss(matrix)

    def mean_loss_of_all(self, scores: Array, label: ArrayLike, weights: ArrayLike | None) -> float:
        """The same over every worker's rows, if training is distributed. All of them must ask."""
        if not (workers := self._workers()):
            return self.mean_loss(scores, label, weights)
        weight = float(_given_weights(weights, np.array(len(scores))).sum(dtype=np.float64))
        with workers.failing_together():
            value = self.mean_loss(scores, label, weights) if weight else 0.0
        return workers.mean(value, weight)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.loss!r}, hessian={self.hessian!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_datasets": []}

    def _derivatives(
        self, scores: ArrayLike, label: ArrayLike, weights: ArrayLike | None
    ) -> tuple[Array, Array]:
        """For all the rows of a training set, or of one worker's part of it, in the shape of `scores`."""
        if workers := self._workers():
            gradient, hessian = self._derivatives_among(workers, scores, label, weights)
        else:
            matrix = as_matrix("pred", scores)
            dataset = self._dataset(as_matrix("label", label), weights, matrix.shape[1])
            if dataset.begins_at(matrix):
                self._record.seen_start = matrix[0].astype(np.float64)
            gradient, hessian = (dataset.safe or dataset.batch.derivatives)(matrix)
        # A worker without rows gets scores without columns, yet must answer with one for each output.
        shape = np.shape(scores) if gradient.size else gradient.shape
        return gradient.reshape(shape), hessian.reshape(shape)

    def _workers(self) -> Workers | None:
        """Those that this thread is training with, if any."""
        return None

    def _derivatives_among(
        self, workers: Workers, scores: ArrayLike, label: ArrayLike, weights: ArrayLike | None
    ) -> tuple[Array, Array]:
        """Every worker tunes the curvature on the same pooled rows, and applies it to its own."""
        matrix = labels = own_weights = np.empty((0, 1))
        if np.size(scores):
            matrix, labels = as_matrix("pred", scores), as_matrix("label", label)
            own_weights = _given_weights(weights, np.ones((len(matrix), 1)))
        pooled_scores, pooled_label, pooled_weights = workers.pool(matrix, labels, own_weights)
        with workers.failing_together():
            self._check_divisible(pooled_scores.shape[1])
            pooled = self._dataset(pooled_label, pooled_weights, pooled_scores.shape[1])
            if pooled.begins_at(pooled_scores):
                self._check_start(pooled_scores[0])
            if not own_weights.any():
                zeros = np.zeros((len(matrix), pooled.batch.outputs))
                return zeros, zeros.copy()
            part = self._batch(label, weights, pooled.batch.outputs)
            return (
                pooled.safe.of_part(part, matrix, pooled_scores) if pooled.safe else part.derivatives(matrix)
            )

    def _check_divisible(self, outputs: int) -> None:
        if self.loss.is_batch_level:
            raise InputError(
                "Each worker sees only its own rows, so a formula can't reduce across the batch."
            )
        for name, value in self._inputs.items():
            if value.size > 1 and len(value) > 1 and not (self._is_list(name) and len(value) == outputs):
                raise InputError(
                    f"Can't line the per-row input '{name}' up with a worker's rows, since the booster "
                    "doesn't say which they are. Give it as a weight or a start, or train on one machine."
                )

    def _check_start(self, seen: Array) -> None:
        """A worker holds a copy of the objective, and can't tell the original where training began."""
        known = self._start(None, 1)
        if known is not None and not np.allclose(seen, known[0], rtol=1e-6, atol=0):
            raise InputError(
                f"The workers began at {seen}, but predict would add {known[0]}. Make a new objective, and "
                "give its initial_score to the booster as every row's start."
            )

    def _start(self, given: ArrayLike | None, rows: int) -> Array | None:
        """(rows, 1 or outputs): what `predict` was given, or else where the latest training began."""
        if given is None:
            record = self._record
            start = record.suggested_start if record.seen_start is None else record.seen_start
            return None if start is None else np.tile(start, (rows, 1))
        start = np.asarray(as_value("start", given), np.float64)
        return start.reshape(rows, -1) if start.shape[:1] == (rows,) else np.tile(start, (rows, 1))

    def _linked(self, scores: Array, start: Array | None = None) -> Array:
        if start is not None:
            scores = (scores.reshape(len(scores), -1) + start).reshape(scores.shape)
        return apply_output(self.loss.output, scores)

    def _dataset(self, label: Array, weights: ArrayLike | None, outputs: int) -> _Dataset:
        own_weights = _given_weights(weights, None)
        for known in self._datasets:
            if (
                known.batch.outputs == outputs
                and _same(known.label, label)
                and _same(known.weights, own_weights)
            ):
                return known
        label, own_weights = label.copy(), None if own_weights is None else own_weights.copy()
        batch = self._batch(label, own_weights, outputs)
        self._check_owner(batch, label)
        check_rows(batch)
        dataset = _Dataset(label, own_weights, batch, self._safe(batch) if self.hessian == "safe" else None)
        self._datasets = [dataset, *self._datasets[: _MOST_DATASETS - 1]]
        return dataset

    def _safe(self, batch: Batch) -> SafeDerivatives:
        is_wide = batch.label is not None and needs_float64(batch.label)
        return SafeDerivatives(batch, self.conventions, np.float64 if is_wide else np.float32)

    def _batch(self, label: ArrayLike, weights: ArrayLike | None, outputs: int | None) -> Batch:
        columns = {"label": as_matrix("label", label)}
        height = len(columns["label"])
        if (given := _given_weights(weights, None)) is not None:
            columns[WEIGHT] = given
            if given.shape != (height, 1):
                raise InputError(f"There are {given.size:,} sample weights for {height:,} rows.")
        constants: dict[str, Any] = {}
        for name, value in self._inputs.items():
            if value.size == 1:
                constants[name] = float(value.item())
            elif len(value) == 1 or (
                self._is_list(name) and (len(value) == outputs or (not outputs and len(value) != height))
            ):
                constants[name] = value.reshape(1, -1)
            elif len(value) == height:
                columns[name] = value.reshape(height, -1)
            else:
                raise self._misaligned(name, f"it has {len(value):,} rows and this data has {height:,}")
        outputs = outputs or self._count_outputs(columns, constants)
        least = max(
            self.loss.least_outputs, 1 + (self.loss.indexes_by_label or self.loss.output == "softmax")
        )
        if outputs < least:
            raise InputError(
                f"The formula needs at least {least} outputs, but there {'is' if outputs == 1 else 'are'} "
                f"{outputs}. {self.several_outputs}"
            )
        if not self.loss.uses_label:
            del columns["label"]
        return Batch(self.loss, outputs, height, columns, constants)

    def _is_list(self, name: str) -> bool:
        """Whether an input may hold one value for each output."""
        return name in self._lists and self._inputs[name].ndim == 1 and name != "label"

    def _count_outputs(self, columns: Mapping[str, Array], constants: Mapping[str, Any]) -> int:
        widths = [np.shape(value)[-1] for value in (*columns.values(), *constants.values()) if np.ndim(value)]
        if self.loss.indexes_by_label:
            widths.append(int(np.nan_to_num(columns["label"], posinf=0).max()) + 1)
        return max(self.loss.least_outputs, *widths)

    def _check_owner(self, batch: Batch, label: ArrayLike) -> None:
        """Per-row inputs belong to the first labels they meet. Another set of that size is not their rows."""
        if by_row := [name for name in batch.columns if name in self._inputs]:
            owner = crc32(np.ascontiguousarray(label, np.float32).data)
            if self._record.owner not in (None, owner):
                raise self._misaligned(by_row[0], "it was first used with other labels")
            self._record.owner = owner

    def _misaligned(self, name: str, why: str) -> InputError:
        return InputError(
            f"Can't line the per-row input '{name}' up with these rows: {why}. A booster doesn't say "
            "which rows a fold or a validation set holds. Make one objective for each set of rows, or use "
            "lossdsl.Boosted."
        )


def as_matrix(name: str, values: ArrayLike) -> Array:
    array = as_value(name, values)
    if isinstance(array, float) or not array.size:
        raise InputError(f"{name} must have one value for each row, and at least one row.")
    return array.reshape(len(array), -1)


def _given_weights(weights: ArrayLike | None, otherwise: _Otherwise) -> Array | _Otherwise:
    """XGBoost has an empty array for no weights."""
    given = np.empty(0) if weights is None else as_value(WEIGHT, weights)
    return as_matrix(WEIGHT, given) if np.size(given) else otherwise


def are_alike(scores: Array) -> bool:
    """Whether every row has the same scores. A few rows usually tell."""
    return all((rows == scores[0]).all() for rows in (scores[:: 1 + len(scores) // 64], scores))


def _same(known: Array | None, given: Array | None) -> bool:
    if known is None or given is None:
        return known is given
    # Comparing with NaN in mind is many times slower, and seldom needed.
    return np.array_equal(known, given) or (np.isnan(known.sum()) and np.array_equal(known, given, True))
