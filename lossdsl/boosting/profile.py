"""How a formula behaves on some labels: all that the safe curvature needs to know, found by trying it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lossdsl.analysis.probe import Array
from lossdsl.boosting import minimisers
from lossdsl.boosting.batch import Batch
from lossdsl.boosting.secant import Order
from lossdsl.boosting.start import rough_constant, sample_of, shares_one_degree

_REACH_IN_SCALES = 15
# Under these links a score is a logarithm, so that a step has a meaning whatever the labels' spread.
_LOGARITHMIC, _LEAST_LOGARITHMIC_REACH = ("exp", "sigmoid", "softmax"), 20
_MOST_LOPSIDED = 100
# LightGBM's and XGBoost's own step for a log link, across which they take its curvature at the largest.
_LOOK_AHEAD = 0.7


class Distances(NamedTuple):
    """Which quantiles of the rows' distances to their minimisers count as near and as typical."""

    near: float
    typical: float
    # The typical distance is at least this share of the 95th percentile.
    of_distant: float


@dataclass(frozen=True)
class Conventions:
    """How a booster treats its own objectives, so that its settings mean the same under a formula."""

    order: Order
    # Under a softmax all outputs move at once, and the diagonal alone would overshoot.
    softmax_damping: Callable[[int], float]
    distances: Distances
    # The least gain for which it makes a split, whatever its settings.
    least_gain: float = 0.0
    # Whether the quantile q of a leaf's n rows has the rank q(n + 1), and not 1 + q(n - 1).
    leaves_lean_out: bool = False
    # Its longest step up where the curvature grows exponentially.
    longest_rise: float = np.inf


def _at_equal_shares(outputs: int) -> float:
    return outputs / (outputs - 1)


def _at_any_shares(outputs: int) -> float:
    return 2.0


LIGHTGBM = Conventions("F", _at_equal_shares, Distances(0.3, 0.45, 1 / 5))
XGBOOST = Conventions(
    "C",
    _at_any_shares,
    Distances(0.3, 1 / 3, 1 / 8),
    least_gain=1e-6,
    leaves_lean_out=True,
    longest_rise=_LOOK_AHEAD,
)
CATBOOST = Conventions("C", _at_equal_shares, Distances(0.2, 1 / 3, 1 / 8))


@dataclass(frozen=True)
class Profile:
    """Each array has one entry per output."""

    # The best constant, and how far a score must move from it to matter.
    point: Array
    scale: Array
    # The longest step for a row that has no minimiser to aim at.
    reach: Array
    # The same upwards, before damping.
    rise: Array
    # The label's column that minimises each row's loss, or -1.
    label_columns: Array
    # Where the exact curvature misleads, and each row's minimiser must be searched for.
    searched: Array
    # The slope just above a row's minimiser over that just below it: 1/9 for the quantile 0.9.
    tilt: Array
    damping: Array

    @classmethod
    def of(cls, batch: Batch, conventions: Conventions) -> "Profile":
        sample = sample_of(batch)
        constant = rough_constant(sample)
        point, scale = constant.point, constant.scale
        if np.isnan(constant.value):
            batch.mean_loss(batch.everywhere(point))  # Raises, and names the row.
        scores, reach = sample.everywhere(point), _REACH_IN_SCALES * scale
        columns = minimisers.label_columns(sample, point, scale)
        searched, damping = columns < 0, np.ones(batch.outputs)
        if searched.any():
            misleads = _misleads(sample, scores, reach)
            damping = np.where(searched & ~misleads, _growth(sample, scores), 1)
            searched &= misleads
            if batch.loss.output in _LOGARITHMIC:
                reach = np.where(misleads, reach, np.maximum(reach, _LEAST_LOGARITHMIC_REACH))
        rise = np.where(damping > 1.01, conventions.longest_rise * damping, np.inf)
        if shares_one_degree(sample):
            damping *= conventions.softmax_damping(batch.outputs)
        best = minimisers.find(sample, scores, columns, searched, scale, reach)
        searched &= (np.abs(best - scores) > 0).any(axis=0)
        return cls(point, scale, reach, rise, columns, searched, _tilt(sample, scores, best, scale), damping)

    @property
    def has_minimisers(self) -> Array:
        has: Array = self.searched | (self.label_columns >= 0)
        return has

    def minimisers(self, batch: Batch, scores: Array) -> Array:
        return minimisers.find(batch, scores, self.label_columns, self.searched, self.scale, self.reach)


def _misleads(sample: Batch, scores: Array, reach: Array) -> Array:
    """Whether the loss is not convex, or most rows' Newton steps go out of reach."""
    gradient, hessian = sample.try_derivatives(scores)
    too_far = (np.abs(gradient) > reach * hessian).sum(axis=0)
    is_concave = (hessian < -1e-9 * np.abs(hessian).max(axis=0)).any(axis=0)
    misleads: Array = is_concave | (2 * too_far > (gradient != 0).sum(axis=0))
    return misleads


@np.errstate(all="ignore")
def _growth(sample: Batch, scores: Array) -> Array:
    """The factor by which every row's curvature grows across one step up, both here and far above."""
    here, next_here, far, next_far = (
        sample.try_derivatives(scores + shift)[1] for shift in (0, _LOOK_AHEAD, 20, 20 + _LOOK_AHEAD)
    )
    least = np.fmin.reduce(np.fmin(next_here / here, next_far / far), axis=0)
    growth: Array = np.clip(np.nan_to_num(least), 1, np.exp(_LOOK_AHEAD))
    return growth


def _tilt(sample: Batch, scores: Array, best: Array, scale: Array) -> Array:
    tilt, known = np.ones(sample.outputs), ~np.isnan(best)
    if known.any():
        below, above = (
            np.nansum(np.abs(sample.try_gradient(np.where(known, best + shift, scores))[1]), 0, where=known)
            for shift in (-scale / 100, scale / 100)
        )
        np.divide(above, below, out=tilt, where=(above > 0) & (below > 0) & np.isfinite(above + below))
    return np.clip(tilt, 1 / _MOST_LOPSIDED, _MOST_LOPSIDED)
