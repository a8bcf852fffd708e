"""The multiple of a loss at which `min_child_weight` and `lambda` mean what they do for a built-in objective.

Neither rule depends on the multiple that was typed.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.analysis.probe import Array
from lossdsl.boosting.batch import Batch
from lossdsl.boosting.profile import Profile
from lossdsl.boosting.start import sample_of

# Below this share of a likelihood's curvature, a booster's defaults would starve the trees of leaves.
_LEAST_SHARE = 1 / 40
# Sums of larger curvatures would come too near the end of float32.
_MOST_CURVATURE = 1e12


@np.errstate(all="ignore")
def natural_multiple(batch: Batch, profile: Profile, dtype: DTypeLike) -> Array:
    """For each output: that of a unit deviance if there is one and it can train, or else a likelihood's."""
    gradient, hessian = batch.derivatives(batch.everywhere(profile.point, dtype))
    weights, size = batch.all_weights(dtype)[:, None], np.abs(gradient)
    total = weights.sum(dtype=np.float64)
    slope = size.sum(axis=0, dtype=np.float64) / total
    curvature = np.maximum(np.abs(hessian).sum(axis=0, dtype=np.float64) / total, slope / profile.reach)
    unweighted = np.divide(size, weights, out=np.zeros_like(size), where=weights > 0)
    variance = np.einsum("ij,ij->j", size, unweighted, dtype=np.float64) / total
    # A log-likelihood's curvature is its slopes' variance. The mean is kept between 1 and a share that is
    # small only if a few rows hold all the slope.
    as_likelihood = np.clip(curvature**2 / variance, slope**2 / variance / 4, 1)
    as_deviance = curvature / _response_to_label(sample_of(batch), profile)
    trains = (as_deviance * profile.damping > _LEAST_SHARE * as_likelihood) & (as_deviance < _MOST_CURVATURE)
    multiple = np.where(trains, as_deviance, as_likelihood) / curvature
    return np.where(np.isfinite(multiple) & (multiple > 0), multiple, 1)


def _response_to_label(sample: Batch, profile: Profile) -> Array:
    """How far the gradient at a score of 0 falls for each unit of label, or NaN if it isn't linear in it.

    It is linear for the losses that estimate a mean, and the fall is 1 for half of any GLM's deviance.
    """
    label = sample.label
    if label is None or label.shape[1] != sample.outputs or sample.loss.indexes_by_label:
        return np.full(sample.outputs, np.nan)
    low, high = np.fmin.reduce(label), np.fmax.reduce(label)

    def fall(point: Array, top: Array) -> Array:
        """In each row, from the lowest label up to `top`."""
        lower, upper = (
            replace(sample, columns={**sample.columns, "label": sample.everywhere(tried)}).try_gradient(
                sample.everywhere(point)
            )[1]
            for tried in (low, top)
        )
        per_unit: Array = (lower - upper) / (top - low)
        return per_unit

    aside = profile.point + profile.scale / 2
    whole, third = fall(aside, high), fall(aside, low + (high - low) / 3)
    is_linear = np.isclose(whole, third, rtol=1e-6, atol=0).all(axis=0)
    response = fall(np.zeros(sample.outputs), high).sum(axis=0) / sample.all_weights().sum()
    return np.where(is_linear, response, np.nan)
