"""The score at which each row's own loss is least, found from the signs of its gradient alone."""

import numpy as np

from lossdsl.analysis.probe import MOST_APART, Array
from lossdsl.boosting.batch import Batch

_DOUBLINGS = 24
_HALVINGS = 16


def label_columns(batch: Batch, point: Array, scale: Array) -> Array:
    """For each output, the column of the label that minimises it in every row, or -1."""
    found = np.full(batch.outputs, -1)
    label = batch.label
    if label is None or batch.loss.indexes_by_label:
        return found
    width = label.shape[1]
    pairings = [np.arange(width)] if width == batch.outputs else []
    if not pairings or batch.loss.least_outputs > 1:
        pairings += [np.full(batch.outputs, column) for column in range(min(width, MOST_APART))]
    for columns in pairings:
        labels = np.where(np.isnan(label[:, columns]), point, label[:, columns])
        margin = 1e-4 * scale + 1e-12 * np.abs(labels)
        for group in _groups(batch):
            scores = batch.everywhere(point)
            below, above, at_point = (
                _signs(batch, scores, group, tried[:, group])
                for tried in (labels - margin, labels + margin, scores)
            )
            toward = at_point * (point - labels)[:, group] >= 0
            fits = ((below <= 0) & (above >= 0) & toward).all(axis=0)
            fits &= (below != above).any(axis=0) | (at_point != 0).any(axis=0)
            found[group] = np.where(fits & (found[group] < 0), columns[group], found[group])
    return found


def find(batch: Batch, scores: Array, columns: Array, searched: Array, scale: Array, reach: Array) -> Array:
    """Each output's minimiser with the others held at `scores`, or NaN.

    It is read from the label's `columns`, or else `searched` for. A loss that only levels off, as a hinge
    does, has one if it does so within `reach`.
    """
    label = batch.label
    if label is not None and np.array_equal(columns, np.arange(label.shape[1])):
        return label
    found = np.full_like(scores, np.nan)
    if label is not None:
        found[:, columns >= 0] = label[:, columns[columns >= 0]]
    if searched.any():
        batch, scores = batch.astype(np.float64), scores.astype(np.float64)
        for group in _groups(batch):
            if len(group := group[searched[group]]):
                found[:, group] = _search(batch, scores, group, scale[group], reach[group])
    return found


def depend_on_each_other(batch: Batch) -> bool:
    """Whether one output's best value may move with another's."""
    return batch.outputs > 1 and bool(batch.loss.parsed.across_outputs or batch.loss.output == "softmax")


def _groups(batch: Batch) -> list[Array]:
    """The outputs that can be varied together."""
    outputs = np.arange(batch.outputs)
    apart = depend_on_each_other(batch) and batch.outputs <= MOST_APART
    return list(outputs[:, None]) if apart else [outputs]


def _signs(batch: Batch, scores: Array, group: Array, values: Array) -> Array:
    tried = scores.copy()
    tried[:, group] = values
    signs: Array = np.sign(batch.try_gradient(tried)[1][:, group])
    return signs


def _search(batch: Batch, scores: Array, group: Array, scale: Array, reach: Array) -> Array:
    origin = scores[:, group]
    uphill = np.nan_to_num(_signs(batch, scores, group, origin))

    def slope_after(distance: Array) -> Array:
        """1 while the loss still falls, -1 once it rises."""
        slope: Array = uphill * _signs(batch, scores, group, origin - uphill * distance)
        return slope

    short, far = np.zeros(origin.shape), np.full(origin.shape, np.inf)
    rises, searching = np.zeros(origin.shape, bool), uphill != 0
    for doubling in range(_DOUBLINGS):
        if not searching.any():
            break
        distance = np.where(searching, scale * 2.0**doubling, 0)
        slope = slope_after(distance)
        short = np.where(searching & (slope > 0), distance, short)
        far = np.where(searching & (slope <= 0), np.minimum(far, distance), far)
        rises |= searching & (slope < 0)
        searching &= slope >= 0
    exists = rises | (far <= reach)
    short, far = np.where(exists, short, 0), np.where(exists, far, 0)
    for _ in range(_HALVINGS if exists.any() else 0):
        middle = (short + far) / 2
        falls = slope_after(middle) > 0
        short, far = np.where(falls, middle, short), np.where(falls, far, middle)
    return np.where(exists, origin - uphill * far, np.where(uphill == 0, origin, np.nan))
