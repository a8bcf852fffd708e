"""A loss as an objective and a metric for LightGBM."""

import ctypes
import traceback
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import ArrayLike

from lossdsl.adapters.booster import BoosterObjective
from lossdsl.boosting.partitions import predict_by_partition
from lossdsl.boosting.profile import LIGHTGBM
from lossdsl.boosting.workers import Workers
from lossdsl.calls.arguments import Array
from lossdsl.data.convert import is_dask
from lossdsl.errors import InputError

# LightGBM's Python package has no way for workers to talk, but its library exports
# Network::num_machines() and Network::Allgather(char*, int, char*) under these names.
_NETWORK_SYMBOLS = ("_ZN8LightGBM7Network12num_machinesEv", "_ZN8LightGBM7Network9AllgatherEPciS1_")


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

    def predict(self, booster: Any, X: Any, start: ArrayLike | None = None, **options: Any) -> Any:
        """What the formula calls `pred`. `start` defaults to where this objective's latest training began.

        A Dask collection gives a Dask array.
        """
        booster = booster.to_local() if hasattr(booster, "to_local") else booster
        if is_dask(X):
            return predict_by_partition(partial(self.predict, booster, **options), X, start)
        scores = np.asarray(booster.predict(X, raw_score=True, **options))
        return self._linked(scores, self._start(start, len(scores)))

    def _workers(self) -> Workers | None:
        if network := _network(_NETWORK_SYMBOLS):
            count, gather = network[0](), network[1]
            return Workers(count, partial(_exchange, gather, count)) if count > 1 else None
        if any(frame.f_globals.get("__name__") == "lightgbm.dask" for frame, _ in traceback.walk_stack(None)):
            raise InputError(
                "This build of LightGBM gives its workers no way to agree on a formula's curvature. "
                "Use its Linux wheel, or xgboost.dask."
            )
        return None


@dataclass(frozen=True)
class LightGBMMetric:
    objective: LightGBMObjective

    def __call__(self, first: Any, second: Any, weight: ArrayLike | None = None) -> tuple[str, float, bool]:
        return "loss", self.objective.mean_loss(*_scores_label_weights(first, second, weight)), False


@cache
def _network(symbols: tuple[str, str]) -> tuple[Any, Any] | None:
    try:
        count, gather = (vars(lightgbm.basic)["_LIB"][symbol] for symbol in symbols)
    except (KeyError, AttributeError):
        return None
    gather.argtypes, gather.restype = (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p), None
    return count, gather


def _exchange(gather: Any, count: int, own: Array) -> Array:
    rows = np.empty((count, len(own)))
    gather(own.ctypes.data, own.nbytes, rows.ctypes.data)
    return rows


def _scores_label_weights(first: Any, second: Any, weight: Any) -> tuple[Any, Any, Any]:
    if not hasattr(second, "get_label"):
        return second, first, weight
    dataset = second.construct()
    return first, dataset.get_label(), dataset.get_weight()
