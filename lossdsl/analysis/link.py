"""Picks the output link from where a formula is defined, how it behaves there, and the labels."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from lossdsl.analysis.probe import Array, Probe
from lossdsl.errors import InputError
from lossdsl.loss import OUTPUTS

_POINTS = np.array([-3, -1.5, -0.5, -0.02, 0.02, 0.04, 0.5, 0.96, 0.98, 1.02, 1.5, 3])
_NEGATIVE, _ABOVE_ONE = _POINTS < 0, _POINTS > 1
_UNIT = ~(_NEGATIVE | _ABOVE_ONE)
# Wide and fine enough to cross the pole of an overlap ratio at any balance of the classes.
_LINE = np.array([-1e4, -300, -30, -8, -3, -1.3, -0.6, -0.2, -0.02, 0.3, 0.7, 1.3, 3, 30])
_DECADES = np.array([1e4, 1e8, 1e12])


class _Range(Enum):
    REAL = "any number"
    POSITIVE = "positive"
    UNIT = "between 0 and 1"
    OTHER = "in a range that no link gives"


@dataclass(frozen=True)
class LinkChoice:
    link: str
    reason: str


def infer_link(probe: Probe, classes: bool) -> LinkChoice:
    """`classes` says that each label is a class, given by name or as an index."""
    ranges = [_usable_range(probe, outputs) for outputs in probe.output_groups]
    if len(set(ranges)) > 1:
        needs = ", ".join(
            f"pred[{index}] must be {r.value}" for index, r in enumerate(ranges) if r != _Range.REAL
        )
        index = next(index for index, usable in enumerate(ranges) if usable != _Range.REAL)
        function = "sigmoid" if ranges[index] == _Range.UNIT else "exp"
        raise _cannot_tell(
            f"{needs}, unlike the other outputs. Apply each link in the formula, as in "
            f"{function}(pred[{index}])"
        )
    if ranges[0] == _Range.OTHER:
        raise _cannot_tell("the formula is undefined for some predictions that each of them can give")
    if ranges[0] == _Range.REAL:
        return _link_for_any_number(probe, classes)
    reason = f"the formula needs pred to be {ranges[0].value}"
    if probe.outputs > 1 and (classes or _needs_normalising(probe, ranges[0])):
        return LinkChoice("softmax", reason)
    if ranges[0] == _Range.UNIT:
        return LinkChoice("sigmoid", reason)
    if falling(probe, "exp", upward_only=True).any() and _labels_within(probe, 0, 1):
        return LinkChoice("sigmoid", f"{reason}, and falls without limit above 1")
    return LinkChoice("sigmoid" if classes else "exp", reason)


def link_range(link: str) -> tuple[float, float]:
    return -np.inf if link == "identity" else 0, 1 if link in ("sigmoid", "softmax") else np.inf


def falling(probe: Probe, link: str, upward_only: bool = False) -> Array:
    """For each row, whether the loss falls without limit toward an end of the link's range."""
    size = 1 + float(np.nanmax(np.abs(probe.columns.get("label", 0.0)), initial=0))
    if link_range(link)[1] == 1:
        ends = [1 - 1 / _DECADES, 1 / _DECADES]
    else:
        ends = [size * _DECADES, -size * _DECADES if link == "identity" else 1 / _DECADES**5]
    falls = np.zeros(probe.height, bool)
    for outputs in probe.output_groups:
        values = probe.along(np.concatenate(ends[:1] if upward_only else ends), outputs)
        near, middle, far = values.reshape(-1, 3, *values.shape[1:]).swapaxes(0, 1)
        with np.errstate(invalid="ignore"):
            steady = (near - middle > 1e-9 * np.abs(near)) & (middle - far > 0.9 * (near - middle))
        falls |= steady.any(axis=(0, 2))
    return falls


def _usable_range(probe: Probe, outputs: int | slice) -> _Range:
    values = probe.along(_POINTS, outputs)
    finite = np.asarray(np.isfinite(values).all(axis=2))
    # A row that no positive prediction suits has a bad label, which is reported elsewhere.
    suited = finite[~_NEGATIVE].any(axis=0)
    if not suited.any():
        return _Range.OTHER if finite.any() else _Range.REAL
    values = values[:, suited]
    defined = np.asarray(~np.isnan(values).any(axis=(1, 2)))
    unit = values[_UNIT]

    def usable(side: Array, nearest: Array) -> bool:
        clipped = (values[side] == values[side][0]).all() and (nearest[0] != nearest[1]).any()
        return bool(defined[side].all() and not clipped)

    if not defined[_UNIT].all():
        return _Range.OTHER
    negative, large = usable(_NEGATIVE, unit[:2]), usable(_ABOVE_ONE, unit[-2:])
    if negative:
        return _Range.REAL if defined[_ABOVE_ONE].all() else _Range.OTHER
    if defined[_NEGATIVE][-1] and not _labels_within(probe.take(np.flatnonzero(suited)), 0, np.inf):
        return _Range.OTHER if not defined.all() else _Range.REAL
    return _Range.POSITIVE if large else _Range.UNIT


def _link_for_any_number(probe: Probe, classes: bool) -> LinkChoice:
    as_written = LinkChoice("identity", "the formula takes any number")
    if "label" not in probe.columns or not _labels_within(probe, 0, np.inf):
        return as_written
    truth = class_indicators(probe, classes)
    if truth is None:
        pole = LinkChoice("exp", "the labels are positive and the formula breaks down at or below 0")
        return pole if _breaks_down_below_zero(probe) else as_written
    one_class_a_row = probe.outputs > 1 and (classes or bool((truth.sum(axis=1) == 1).all()))
    link = "softmax" if one_class_a_row else "sigmoid"
    if not _has_one_valley(probe, truth) or falling(probe, "identity").all():
        return LinkChoice(link, "the formula only makes sense for probabilities")
    if classes and _is_best_at(probe, truth):
        return LinkChoice(link, "pred estimates the probability of a class")
    return as_written


def class_indicators(probe: Probe, classes: bool) -> Array | None:
    """The labels as 0 or 1 for each output, if that is what they are."""
    label = probe.label
    if classes and probe.loss.indexes_by_label:
        indicators: Array = (label == np.arange(probe.outputs)).astype(np.float64)
        return indicators
    is_binary = label.shape[1] == probe.outputs and ((label == 0) | (label == 1) | np.isnan(label)).all()
    return np.nan_to_num(label) if is_binary else None


def _has_one_valley(probe: Probe, truth: Array) -> bool:
    """Whether the loss never rises and then falls, as the true or the false outputs cross the real line."""
    line = _LINE[:, None, None]
    totals = probe.values(np.concatenate([np.where(truth, line, 0.1), np.where(truth, 0.9, line)]))
    for curve in totals.mean(axis=(1, 2)).reshape(2, -1):
        curve = curve[np.isfinite(curve)]
        steps = np.diff(curve)
        moves = np.sign(steps[np.abs(steps) > 1e-9 * (1 + np.abs(curve[1:]))])
        if (np.diff(moves) < 0).any():
            return False
    return True


def _is_best_at(probe: Probe, truth: Array) -> bool:
    at_truth, beyond = probe.values(np.stack([truth, 3 * truth - 1])).mean(axis=(1, 2))
    nearby = probe.values((1.1 * truth - 0.05)[None]).mean()
    return bool(at_truth < beyond and at_truth <= nearby)


def _breaks_down_below_zero(probe: Probe) -> bool:
    """A pole at 0, or an endless fall beyond it, that positive predictions are safe from."""
    if probe.loss.mixes_outputs or probe.loss.is_batch_level or probe.loss.least_outputs > 1:
        return False
    typical = float(np.nanmean(probe.label))
    far = -(1 + typical) * _DECADES
    at_zero, at_typical, *beyond = probe.along([0, typical, *far]).mean(axis=(1, 2))
    falls = beyond[0] > beyond[1] > beyond[2] and beyond[2] < at_typical - abs(at_typical)
    return bool(np.isfinite(at_typical) and (not np.isfinite(at_zero) or (falls and at_zero > at_typical)))


def _needs_normalising(probe: Probe, usable: _Range) -> bool:
    """Whether labels are distributions, and raising every output at once would cheat the formula."""
    label = probe.columns.get("label")
    if label is None or label.shape[1] != probe.outputs or not _labels_within(probe, 0, 1):
        return False
    if not np.allclose(label.sum(axis=1), 1, atol=0.02):
        return False
    honest, cheating = probe.values(np.stack([0.98 * label + 0.01, np.full(label.shape, 0.99)])).mean(
        axis=(1, 2)
    )
    return bool(cheating <= honest or usable == _Range.POSITIVE)


def _labels_within(probe: Probe, low: float, high: float) -> bool:
    label = probe.columns.get("label")
    return label is None or not ((label < low) | (label > high)).any()


def _cannot_tell(why: str) -> InputError:
    return InputError(
        f"Can't tell which output link to use: {why}. Set output to one of {', '.join(OUTPUTS)}."
    )
