"""Curvature that a booster can divide by, whatever the formula and the label's units.

A leaf moves by -sum(g)/sum(h). With h at least |g|/reach in every row, it never moves further than its
rows' reach, even where the exact h is 0, negative or vanishing. docs/boosters.md has the rules.
"""

import threading
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.analysis.probe import Array
from lossdsl.boosting.batch import Batch, some_rows
from lossdsl.boosting.minimisers import depend_on_each_other
from lossdsl.boosting.multiples import natural_multiple
from lossdsl.boosting.profile import Conventions, Profile
from lossdsl.boosting.secant import Limits, Slopes, safe_derivatives

_WATCHED_ROWS = 4096
_CELLS_IN_CACHE = 1 << 15
# The share of a lopsided kink that a row near it feels. Tuned, as are the conventions' distances,
# against the boosters' own absolute and quantile errors: see benchmarks/boosting.py.
_KINK_SHARE = 0.4
# A typical row's gain, in units of the booster's threshold. Raising small gains weakens its other limits on
# a split, so they are raised only until the threshold takes their place, at about the gain of noise.
_GAIN_MARGIN = 0.1


class SafeDerivatives:
    """A function from a batch's scores to its gradient and safe curvature. Rounds don't affect each other."""

    def __init__(
        self,
        batch: Batch,
        conventions: Conventions,
        dtype: DTypeLike = np.float32,
        picks_unit: bool = False,
        profile: Profile | None = None,
    ) -> None:
        """With `picks_unit`, the caller must multiply the trees' outputs by `unit`."""
        self.batch, self.conventions, self.dtype = batch.astype(dtype), conventions, np.dtype(dtype)
        self.profile = profile = profile or Profile.of(batch, conventions)
        # A booster's gains go as the square of the unit, and are float32 with an absolute threshold.
        is_odd = profile.has_minimisers & ((profile.scale < 0.1) | (profile.scale > 1e10))
        self.unit = np.where(picks_unit & is_odd, profile.scale, 1.0)
        self._scratch = threading.local()
        self._weights = self.batch.all_weights(dtype)
        counted = np.flatnonzero(self._weights)
        self._watched = counted[some_rows(len(counted), _WATCHED_ROWS)]
        start = self.batch.everywhere(profile.point, dtype)
        self._minimisers = profile.minimisers(self.batch, start)
        self._minimisers_move = profile.searched.any() and depend_on_each_other(batch)
        self._multiple = (
            np.ones(batch.outputs)
            if profile.has_minimisers.all()
            else natural_multiple(self.batch, profile, dtype)
        )

    def __call__(self, scores: Array) -> tuple[Array, Array]:
        slopes = self._slopes(scores)
        return safe_derivatives(slopes, self._limits(slopes), self.conventions.order)

    def of_part(self, part: Batch, scores: Array, batch_scores: Array | None = None) -> tuple[Array, Array]:
        """For other rows like the batch's, with the limits at the batch's scores, or else at its start."""
        limits = self._first_limits if batch_scores is None else self._limits(self._slopes(batch_scores))
        part, scores = part.astype(self.dtype), np.ascontiguousarray(scores, self.dtype)
        best = self.profile.minimisers(part, scores)
        slopes = Slopes(*part.derivatives(scores), scores, best, part.all_weights(self.dtype))
        return safe_derivatives(slopes, limits, self.conventions.order)

    @cached_property
    def _first_limits(self) -> Limits:
        return self._limits(self._slopes(self.batch.everywhere(self.profile.point)))

    def _slopes(self, scores: Array) -> Slopes:
        """They last until this thread's next call: touching fresh memory would cost more than the kernels."""
        if not hasattr(self._scratch, "arrays"):
            self._scratch.arrays = [np.empty(scores.shape, self.dtype) for _ in range(3)]
        converted, gradient, hessian = self._scratch.arrays
        if scores.dtype != self.dtype or not scores.flags.c_contiguous:
            _copy(scores, converted)
            scores = converted
        best = self.profile.minimisers(self.batch, scores) if self._minimisers_move else self._minimisers
        return Slopes(*self.batch.derivatives(scores, (gradient, hessian)), scores, best, self._weights)

    def _limits(self, slopes: Slopes) -> Limits:
        """This round's limits, from a sample of the rows."""
        profile, aimed = self.profile, self.profile.has_minimisers
        watched = Slopes(*(array[self._watched] for array in slopes))
        near, least = self._distances(watched)
        # Scores that start far from the best constant may go there in one step.
        outside = np.maximum(
            watched.scores.min(axis=0) - profile.point, profile.point - watched.scores.max(0)
        )
        kinks = (_KINK_SHARE * np.maximum(ratio - 1, 0) for ratio in (profile.tilt, 1 / profile.tilt))
        slope = np.abs(watched.gradient).sum(axis=0) / watched.weights.sum()
        far, rise = np.maximum(profile.reach, outside), np.maximum(profile.rise, outside)
        limits = Limits(least, far, slope, rise, near, *kinks)
        if not aimed.any():
            return self._scaled(limits, self._multiple)
        curvature = safe_derivatives(watched, limits, "C", self.dtype)[1]
        total, mass = curvature.sum(axis=0, dtype=np.float64), watched.weights @ (curvature > 0)
        typical = np.divide(total, mass, out=np.ones(len(total)), where=total > 0)
        # A mean of 1 makes settings count rows. At a lopsided kink they count the steep side's.
        mean = np.minimum(profile.tilt, 1 / profile.tilt)
        mean = np.maximum(mean, _GAIN_MARGIN * self.conventions.least_gain / (least / self.unit) ** 2)
        factor = np.where(aimed, mean / typical, self._multiple)
        return self._scaled(replace(limits, flat=np.where(aimed, typical, 0)), factor)

    def _scaled(self, limits: Limits, factor: Array) -> Limits:
        return replace(
            limits, gradient_factor=factor / self.unit, curvature_factor=factor * self.profile.damping
        )

    def _distances(self, watched: Slopes) -> tuple[Array, Array]:
        """How far a near and a typical row are from their minimisers. The steeper side counts for more."""
        profile, rule = self.profile, self.conventions.distances
        near, typical = profile.scale.copy(), profile.scale.copy()
        for k in np.flatnonzero(profile.has_minimisers):
            distance = np.abs(watched.scores[:, k] - watched.minimisers[:, k])
            order = np.argsort(distance)[: np.count_nonzero(distance == distance)]
            gradient = watched.gradient[order, k]
            mass = np.cumsum(watched.weights[order] * np.where(gradient > 0, profile.tilt[k], gradient < 0))
            if len(mass) and mass[-1] > 0:
                places = np.searchsorted(mass, mass[-1] * np.array([rule.near, rule.typical, 0.95]))
                low, middle, high = distance[order[places]]
                # Rows that sit on their minimisers, as tied labels do, must not freeze the others.
                typical[k] = max(middle, high * rule.of_distant, 1e-6 * profile.scale[k])
                near[k] = max(low, typical[k] / 10)
        return near, typical


def _copy(source: Array, target: Array) -> None:
    """NumPy is slow to go from F order to short rows in C order, unless it goes down the columns."""
    if source.flags.c_contiguous:
        target[...] = source
        return
    step = max(_CELLS_IN_CACHE // source.shape[1], 1024)
    for first in range(0, len(source), step):
        for k in range(source.shape[1]):
            target[first : first + step, k] = source[first : first + step, k]
