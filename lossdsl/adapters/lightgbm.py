"""A loss as an objective and a metric for LightGBM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lossdsl.adapters.booster import BoosterObjective
from lossdsl.boosting.profile import LIGHTGBM
from lossdsl.calls.arguments import Array


class LightGBMObjective(BoosterObjective):
    """For `params["objective"]`, and for the `objective` of the scikit-learn wrappers."""

    conventions = LIGHTGBM
    several_outputs = "Set LightGBM's num_class to their number."

    # The wrappers choose what to pass by counting these parameters.
    def __call__(self, first: Any, second: Any, weight: ArrayLike | None = None) -> tuple[Array, Array]:
        """`(scores, dataset)` from `lightgbm.train`, or `(y, scores, weight)` from a wrapper."""
        return self._derivatives(*_scores_label_weights(first, second, weight))

    @property
    def metric(self) -> "LightGBMMetric":
        """The mean loss, for `feval` and `eval_metric`."""
        return LightGBMMetric(self)

    def predict(self, booster: Any, X: Any, start: ArrayLike | None = None, **options: Any) -> Array:
        """What the formula calls `pred`. `start` defaults to where this objective's latest training began."""
        scores = np.asarray(booster.predict(X, raw_score=True, **options))
        return self._linked(scores, self._start(start, len(scores)))


@dataclass(frozen=True)
class LightGBMMetric:
    objective: LightGBMObjective

    def __call__(self, first: Any, second: Any, weight: ArrayLike | None = None) -> tuple[str, float, bool]:
        return "loss", self.objective.mean_loss(*_scores_label_weights(first, second, weight)), False


def _scores_label_weights(first: Any, second: Any, weight: Any) -> tuple[Any, Any, Any]:
    if not hasattr(second, "get_label"):
        return second, first, weight
    dataset = second.construct()
    return first, dataset.get_label(), dataset.get_weight()
