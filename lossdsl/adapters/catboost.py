"""A loss as an objective and a metric for CatBoost, which asks for a few rows at a time, from any thread."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

import catboost
import numpy as np
from numpy.typing import ArrayLike

from lossdsl.adapters.booster import BoosterObjective, are_alike
from lossdsl.boosting.batch import Batch
from lossdsl.boosting.checks import check_rows
from lossdsl.boosting.curvature import SafeDerivatives
from lossdsl.boosting.profile import CATBOOST
from lossdsl.boosting.start import sample_of
from lossdsl.calls.arguments import Array
from lossdsl.errors import InputError
from lossdsl.loss import Loss

_ENOUGH_LABELS = 4096
_LEARNING = Lock()


class CatBoostObjective(BoosterObjective):
    """For `loss_function`. CatBoost maximises, so the derivatives are negated."""

    conventions = CATBOOST
    several_outputs = (
        "For classes, set CatBoost's eval_metric to 'MultiClass'. "
        "Otherwise use to_catboost(multi_target=True), and a label with a column for each output."
    )
    # Without this, CatBoost tries to compile the methods with Numba.
    no_jit = True

    def __init__(self, loss: Loss, hessian: str, inputs: Mapping[str, Any]) -> None:
        super().__init__(loss, hessian, inputs)
        if loss.is_batch_level:
            raise InputError(
                "CatBoost passes a few rows at a time, so a formula can't reduce across the batch."
            )
        for name, value in self._inputs.items():
            if value.ndim and len(value) > 1 and not self._is_list(name):
                raise self._misaligned(name, "CatBoost passes rows without their indices")
        # Labels to tune the curvature on: those of `initial_score`, or else the first that training shows.
        self._labels: list[Batch] = []
        self._knows_labels = False
        self._tuned: SafeDerivatives | None = None
        self._labels_met = 0
        self._has_begun = False

    def initial_score(
        self, y: ArrayLike, sample_weight: ArrayLike | None = None, outputs: int | None = None
    ) -> Any:
        """The best constant raw score, for CatBoost's `baseline`. It also tunes the curvature to `y`."""
        start = super().initial_score(y, sample_weight, outputs)
        self._labels = [sample_of(self._batch(y, sample_weight, np.size(start)))]
        self._knows_labels, self._tuned, self._has_begun = True, None, False
        return start

    def calc_ders_range(self, approxes: Any, targets: Any, weights: Any) -> Array:
        return -np.hstack(self._of_part(np.reshape(approxes, (-1, 1)), targets, weights), dtype=np.float64)

    def calc_ders_multi(self, approx: Any, target: Any, weight: float) -> tuple[Array, Array]:
        gradient, hessian = self._of_part(np.reshape(approx, (1, -1)), np.reshape(target, (1, -1)), [weight])
        return -gradient[0].astype(np.float64), np.diag(-hessian[0].astype(np.float64))

    @property
    def metric(self) -> "CatBoostMetric":
        """The mean loss, for `eval_metric`."""
        return CatBoostMetric(self)

    def predict(self, booster: Any, X: Any, start: ArrayLike | None = None, **options: Any) -> Array:
        """What the formula calls `pred`. `start` defaults to where this objective's latest training began."""
        scores = np.asarray(booster.predict(X, prediction_type="RawFormulaVal", **options))
        # CatBoost itself adds the baseline of a Pool that has one.
        is_added = isinstance(X, catboost.Pool) and np.size(X.get_baseline()) > 0
        return self._linked(scores, None if is_added and start is None else self._start(start, len(scores)))

    def __getstate__(self) -> dict[str, Any]:
        forgotten = {} if self._knows_labels else {"_labels": [], "_labels_met": 0}
        return super().__getstate__() | {"_tuned": None, "_has_begun": False} | forgotten

    def _of_part(self, scores: Array, label: Any, weights: Any) -> tuple[Array, Array]:
        scores = self._with_own_start(scores)
        if not self._has_begun and are_alike(scores):
            self._record.seen_start = scores[0].astype(np.float64)
        self._has_begun = True
        part = self._batch(label, weights, scores.shape[1])
        for name in part.columns.keys() & self._inputs.keys():
            raise self._misaligned(name, "CatBoost passes rows without their indices")
        if part.weights is not None and not part.weights.any():
            return np.zeros(scores.shape), np.zeros(scores.shape)
        if self.hessian == "exact":
            return part.derivatives(scores)
        return self._tuned_with(part).of_part(part, scores)

    def _with_own_start(self, scores: Array) -> Array:
        return scores

    def _tuned_with(self, part: Batch) -> SafeDerivatives:
        with _LEARNING:
            tuned = self._tuned
            if not self._knows_labels and (tuned is None or tuned.batch.height < _ENOUGH_LABELS):
                # CatBoost reuses the memory behind its arrays.
                self._labels.append(part.take(np.arange(part.height)))
                self._labels_met += part.height
            if tuned is None or self._labels_met >= 2 * tuned.batch.height:
                batch = replace(_joined(self._labels), outputs=part.outputs)
                check_rows(batch)
                tuned = self._tuned = self._safe(batch)
            return tuned


class MultiTargetObjective(CatBoostObjective, catboost.MultiTargetCustomObjective):  # type: ignore[misc]
    """One output for each of the label's columns. CatBoost tells this case by the base class.

    It takes no baseline here, so the objective and its metric add the latest `initial_score` themselves.
    """

    def mean_loss(self, scores: ArrayLike, label: ArrayLike, weights: ArrayLike | None = None) -> float:
        return super().mean_loss(self._with_own_start(np.asarray(scores)), label, weights)

    def _with_own_start(self, scores: Array) -> Array:
        start = self._record.suggested_start
        return scores if start is None else scores + start

    @property
    def metric(self) -> "CatBoostMetric":
        return MultiTargetMetric(self)


@dataclass(frozen=True)
class CatBoostMetric:
    objective: CatBoostObjective
    no_jit = True

    def is_max_optimal(self) -> bool:
        return False

    def evaluate(self, approxes: Any, target: Any, weight: Any) -> tuple[float, float]:
        """The loss's sum and the total weight. Outputs, and several targets, come first and rows second."""
        scores = np.transpose(approxes)
        total = float(len(scores) if weight is None else np.sum(weight, dtype=np.float64))
        return self.objective.mean_loss(scores, np.transpose(target), weight) * total, total

    def get_final_error(self, error: float, weight: float) -> float:
        return error / weight


class MultiTargetMetric(CatBoostMetric, catboost.MultiTargetCustomMetric):  # type: ignore[misc]
    pass


def _joined(parts: list[Batch]) -> Batch:
    columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
    return replace(parts[0], height=sum(part.height for part in parts), columns=columns)
