"""Exact leaves for a loss that is straight on either side of each row's label.

Such a loss has no curvature to size a step by. But its best step for any set of rows is a weighted quantile
of their residuals, so a tree can be grown on the slopes alone and its leaves set afterwards.
"""

from dataclasses import dataclass

import numpy as np

from lossdsl.analysis.probe import Array
from lossdsl.boosting.batch import Batch
from lossdsl.boosting.minimisers import depend_on_each_other
from lossdsl.boosting.profile import Conventions, Profile


@dataclass(frozen=True)
class Kinks:
    """(rows, outputs): where each row's loss is least, and its weighted steepness below and above."""

    places: Array
    below: Array
    above: Array
    weights: Array
    conventions: Conventions

    @classmethod
    def of(cls, batch: Batch, profile: Profile, conventions: Conventions) -> "Kinks | None":
        """None unless the loss has this shape in every row and output."""
        if (profile.label_columns < 0).any() or batch.loss.is_batch_level or depend_on_each_other(batch):
            return None
        batch = batch.astype(np.float64)
        places = profile.minimisers(batch, batch.everywhere(profile.point))
        places = np.where(np.isnan(places), profile.point, places)
        distances = 1e-4 * profile.scale, profile.scale, profile.scale + np.ptp(places, axis=0)
        sides = []
        for sign in (-1, 1):
            near, *further = (sign * batch.try_gradient(places + sign * d)[1] for d in distances)
            if not (near >= 0).all() or not np.allclose(further, near, rtol=1e-9, atol=0):
                return None
            sides.append(near)
        weights = batch.all_weights()
        below, above = sides
        turn = (below + above).sum(axis=0) / weights.sum()
        return cls(places, below / turn, above / turn, weights, conventions) if turn.all() else None

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The slopes, which turn by 1 on average, and a curvature that only counts rows."""
        below, turn = self.below.astype(np.float32), (self.below + self.above).astype(np.float32)
        # At a kink, the boosters' own objectives take 0 if it is even and the upper slope if not.
        at_kink = np.where(turn == 2 * below, 0, turn - below)
        gradient = np.where(scores == self.places, at_kink, np.where(scores > self.places, turn, 0) - below)
        return gradient, np.where(turn > 0, self.weights[:, None], 0).astype(np.float32)

    def best_constant(self) -> Array:
        zeros = np.zeros(self.places.shape, int)
        return np.array([steps[0] for steps in self.best_steps(zeros, zeros)])

    def best_steps(self, scores: Array, leaves: Array) -> list[dict[int, float]]:
        """For each output, the best step for each number in `leaves`."""
        columns = (self.places - scores).T, self.below.T, self.above.T, leaves.T
        return [self._best_steps(*output) for output in zip(*columns, strict=True)]

    def _best_steps(self, residuals: Array, below: Array, above: Array, leaves: Array) -> dict[int, float]:
        steps = dict.fromkeys(np.flatnonzero(np.bincount(leaves)).tolist(), 0.0)
        order = np.flatnonzero(below + above)
        order = order[np.argsort(residuals[order])]
        order = order[np.argsort(leaves[order].astype(np.min_scalar_type(leaves.max())), kind="stable")]
        for rows in np.split(order, np.flatnonzero(np.diff(leaves[order])) + 1):
            # The leaf's slope jumps at each residual. A line through one point of each jump has one root.
            after = np.cumsum(below[rows] + above[rows]) - below[rows].sum()
            within = after - (below if self.conventions.leaves_lean_out else above)[rows]
            steps[int(leaves[rows[0]])] = float(np.interp(0, within, residuals[rows]))
        return steps
