"""The kinds of label, ordinary labels of each kind, and whether a formula's best prediction follows them."""

from typing import NamedTuple

import numpy as np

from lossdsl.analysis.landscape import Landscape, Line
from lossdsl.analysis.probe import MOST_APART, Array


class Kind(NamedTuple):
    name: str
    words: str
    values: tuple[float, ...] = ()

    def sample(self, width: int, outputs: int) -> Array:
        """Labels (rows, width), with every value in each column."""
        if self is ONE_HOT:
            return np.eye(min(outputs, 8), outputs)
        values = np.arange(min(outputs, 8.0)) if self is CLASSES else np.array(self.values)
        rows = np.arange(max(len(values), 4 if width > 1 else 0))[:, None]
        # Columns differ, and two of them show all four pairs of two classes.
        shifts = np.arange(width) * (1 + rows // len(values) if len(values) == 2 else 2)
        return np.asarray(values[(rows + shifts) % len(values)], float)


REAL = Kind("real", "real numbers", (2.0, -1.5, 0.3, 7.0, -0.4, -6.0, 1.2))
POSITIVE = Kind("positive", "positive numbers", (2.0, 0.3, 7.0, 0.8, 20.0))
AT_LEAST_ONE = Kind("from 1", "numbers from 1 up", (2.0, 1.5, 7.0, 3.0, 20.0))
BINARY = Kind("0/1", "0 or 1", (0.0, 1.0))
SIGNS = Kind("±1", "-1 or 1", (-1.0, 1.0))
SHARES = Kind("shares", "numbers between 0 and 1", (0.3, 0.9, 0.1, 0.7, 0.45))
CLASSES = Kind("classes", "class numbers from 0")
ONE_HOT = Kind("one-hot", "classes, one-hot")
UNUSED = Kind("none", "not used", (0.0, 0.0, 0.0))
KINDS = {kind.name: kind for kind in (REAL, POSITIVE, BINARY, SIGNS, SHARES, CLASSES, ONE_HOT)}


def kind_of(label: Array) -> Kind:
    """The narrowest kind that holds these labels."""
    known = label[~np.isnan(label)]
    if np.isin(known, BINARY.values).all():
        return ONE_HOT if label.shape[1] > 1 and (label.sum(axis=1) == 1).all() else BINARY
    if np.isin(known, SIGNS.values).all():
        return SIGNS
    return REAL if (known < 0).any() else POSITIVE if (known > 1).any() else SHARES


def follows(landscape: Landscape, kind: Kind, column: int | None = None) -> bool:
    """Whether the best prediction depends on the label, or on one column of it, as that kind needs."""
    label = landscape.probe.label
    if kind in (CLASSES, ONE_HOT):
        truth = label if kind is ONE_HOT else label[:, :1] == np.arange(landscape.probe.outputs)
        return _prefers(landscape, truth > 0)
    if kind in (BINARY, SIGNS):
        return label.shape[1] in (1, landscape.width) and _prefers(landscape, label > 0)
    if landscape.is_batch_level or (label.shape[1] > 1 and column is None):
        return _is_best_at_label(landscape)
    rows = landscape.take(np.zeros(len(kind.values)))
    varied = rows.probe.label.copy()
    varied[:, column or 0] = sorted(kind.values)
    rows = rows.with_label(varied)
    return any(_has_moving_valley(rows, output) for output in range(min(rows.width, MOST_APART)))


def _prefers(landscape: Landscape, truth: Array) -> bool:
    """Whether the right answers beat the wrong ones, and beat one answer for all."""
    if truth.shape[1] not in (1, landscape.width):
        return False
    signs = np.where(truth, 1.0, -1.0) + np.zeros((1, landscape.width))
    guesses = np.stack([signs, -signs, np.ones_like(signs), -np.ones_like(signs)])
    right, *others = landscape.totals(0.9 * guesses)
    return all(right < other - 1e-9 * abs(right) for other in others)


def _is_best_at_label(landscape: Landscape) -> bool:
    if landscape.probe.label.shape[1] != landscape.width:
        return False
    exact = landscape.scores_for(landscape.probe.label)
    moves = [size * (landscape.start(number) - 0.5) for number in range(3) for size in (-1, -0.1, 0.1, 1)]
    best, *others = landscape.totals(np.stack([exact, *(exact + move for move in moves)]))
    return bool(np.isfinite(best) and min(others) >= best - 1e-9 and max(others) > best + 1e-9)


def _has_moving_valley(landscape: Landscape, output: int) -> bool:
    """Whether each row's loss rises on both sides of a best score, which moves one way as the labels grow."""
    bottoms = []
    for row in range(landscape.height):
        line = Line(landscape, row, output)
        points = np.append(line.anchor, line.points)
        values = np.nan_to_num(line.at(points).value, nan=np.inf, posinf=np.inf)
        low = values <= values.min() + 1e-9 * (1 + abs(values.min()))
        if low[1] or low[-1]:
            return False
        bottoms.append(points[low.argmax()])
    steps = np.diff(bottoms)
    return bool((steps > 0).all() or (steps < 0).all())
