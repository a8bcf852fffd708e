"""A loss as an objective and a metric for XGBoost."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xgboost
from numpy.typing import ArrayLike

from lossdsl.adapters.booster import BoosterObjective
from lossdsl.boosting.partitions import predict_by_partition
from lossdsl.boosting.profile import XGBOOST
from lossdsl.boosting.workers import Workers
from lossdsl.calls.arguments import Array
from lossdsl.data.convert import is_dask
from lossdsl.errors import InputError

# XGBoost passes a metric on as text, with six decimals.
_LEAST_VISIBLE_LOSS = 1e-4


class XGBoostObjective(BoosterObjective):
    """For `train(obj=…)`, and for the `objective` of the scikit-learn wrappers."""

    conventions = XGBOOST
    several_outputs = "Set XGBoost's num_class to their number, or give a label with a column for each."

    # The wrappers pass weights only to a parameter of this name.
    def __call__(
        self, first: Any, second: Any, sample_weight: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """`(scores, dmatrix)` from `xgboost.train`, or `(y, scores)` from a wrapper."""
        return self._derivatives(*_scores_label_weights(first, second, sample_weight))

    @property
    def metric(self) -> "XGBoostMetric":
        """The mean loss, for `custom_metric` and `eval_metric`."""
        return XGBoostMetric(self)

    def predict(self, booster: Any, X: Any, start: ArrayLike | None = None, **options: Any) -> Any:
        """What the formula calls `pred`. `start` defaults to where this objective's latest training began.

        It replaces `base_score`. A DMatrix that has a `base_margin` keeps it, unless `start` is given.
        A Dask collection gives a Dask array.
        """
        booster, options = _local(booster, options)
        if hasattr(X, "worker_map"):
            raise InputError("Give predict the Dask array or data frame itself, not a DaskDMatrix.")
        if is_dask(X):
            return predict_by_partition(partial(self.predict, booster, **options), X, start)
        if not isinstance(X, xgboost.DMatrix):
            margin = self._start(start, np.shape(X)[0])
            if isinstance(booster, xgboost.Booster):
                scores = booster.inplace_predict(X, predict_type="margin", base_margin=margin, **options)
            else:
                scores = booster.predict(X, output_margin=True, base_margin=margin, **options)
            return self._linked(scores)
        own = X.get_base_margin()
        margin = None if own.size and start is None else self._start(start, X.num_row())
        trees = booster if isinstance(booster, xgboost.Booster) else booster.get_booster()
        if margin is None:
            return self._linked(trees.predict(X, output_margin=True, **options))
        X.set_base_margin(margin)
        try:
            # A booster remembers its predictions for a DMatrix, whatever the margin has become since.
            return self._linked(trees.copy().predict(X, output_margin=True, **options))
        finally:
            X.set_base_margin(own.reshape(X.num_row(), -1) if own.size else own)

    def _workers(self) -> Workers | None:
        count = xgboost.collective.get_world_size()
        return Workers(count, _exchange) if count > 1 else None


@dataclass(frozen=True)
class XGBoostMetric:
    objective: XGBoostObjective
    __name__ = "loss"

    def __call__(self, first: Any, second: Any, sample_weight: ArrayLike | None = None) -> Any:
        """`(name, value)` for `xgboost.train`, and the value alone for a wrapper."""
        # XGBoost averages the workers' values whatever their rows, so each gives that of all the rows.
        value = self.objective.mean_loss_of_all(*_scores_label_weights(first, second, sample_weight))
        if 0 < abs(value) < _LEAST_VISIBLE_LOSS:
            warnings.warn(
                "XGBoost keeps six decimals of a metric, too few to stop early on a loss this small. "
                "Multiply the formula by a large constant, or use lossdsl.Boosted.",
                stacklevel=1,
            )
        return (self.__name__, value) if isinstance(second, xgboost.DMatrix) else value


def _exchange(own: Array) -> Array:
    collective = xgboost.collective
    rows = np.zeros((collective.get_world_size(), len(own)))
    rows[collective.get_rank()] = own
    return np.reshape(collective.allreduce(rows, collective.Op.SUM), rows.shape)


def _local(booster: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The trees in what `xgboost.dask` returns, with the options under which it would predict."""
    if isinstance(booster, dict):
        return booster["booster"], options
    if not hasattr(type(booster), "client"):
        return booster, options
    rounds = getattr(booster, "best_iteration", -1) + 1
    return booster.get_booster(), {"iteration_range": (0, rounds), "missing": booster.missing} | options


def _scores_label_weights(first: Any, second: Any, weight: Any) -> tuple[Any, Any, Any]:
    is_native = isinstance(second, xgboost.DMatrix)
    scores, label, weight = (
        (first, second.get_label(), second.get_weight()) if is_native else (second, first, weight)
    )
    # A label with several columns arrives flattened.
    return scores, np.reshape(label, (len(scores), -1)) if np.size(label) > len(scores) else label, weight
