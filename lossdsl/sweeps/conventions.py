"""Which form of `pred` and `label` a metric of classes is written for, found by evaluating it."""

from dataclasses import replace

import numpy as np

from lossdsl.analysis import labels
from lossdsl.analysis.probe import Probe
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.ir import input_names
from lossdsl.loss import Loss
from lossdsl.models.rows import Rows
from lossdsl.sweeps.views import Classes

# The middle point is past a step at 0, and short of any clip that guards a logarithm.
_SCORES = np.array([-16, -8, -1, -0.5, 1e-300, 0.5, 1, 8, 16])
_MIDDLE = len(_SCORES) // 2


def suit_formula(
    view: Classes, metric: Loss, sign: int, rows: Rows, all_by_class: bool
) -> tuple[Classes, Array, str]:
    """The view and the label for this metric, and the label's form in words.

    `rows.label` holds class numbers. `sign` is -1 if higher is better, and `all_by_class` says that each
    model has an output for each class.
    """
    label, sample = rows.label, rows.telling()
    if view.kind == "multiclass" or (view.kind == "binary" and _is_by_class(metric, sample, all_by_class)):
        form = "the class number"
        if not _takes_class_numbers(metric):
            label = np.where(np.isnan(label), np.float32(np.nan), label == np.arange(view.count))
            form = "one-hot"
        probe = rows.with_label(label).telling().probe(metric, view.count)
        wants_scores = labels.ignores_shifts(probe)
        if not wants_scores and not metric.parsed.across_outputs and _takes_scores(probe, sign, 0):
            raise InputError(
                f"The metric takes one logit or margin, but there are {view.count} classes. Use a metric "
                "such as cross_entropy or accuracy."
            )
        return replace(view, by_class=True, wants_scores=wants_scores), label, form
    low, wants_scores = 0, False
    if metric.uses_label:
        probe = sample.probe(metric, label.shape[1])
        lows = [-1, 0] if view.low == -1 else [-1] if _ignores_zeros(probe) and sign > 0 else [0]
        for_scores = [low for low in lows if _takes_scores(probe, sign, low)]
        wants_scores = bool(for_scores)
        low = for_scores[0] if for_scores else -1 if view.low == -1 and _ignores_zeros(probe) else 0
    return replace(view, wants_scores=wants_scores), np.where(label == 0, low, label), f"{low} or 1"


def _is_by_class(metric: Loss, sample: Rows, all_by_class: bool) -> bool:
    if metric.indexes_by_label or metric.least_outputs > 1:
        return True
    if all_by_class and metric.parsed.picks_outputs:
        return True
    return metric.uses_label and labels.wants_one_hot(sample.probe(metric, 1))


def _takes_class_numbers(metric: Loss) -> bool:
    """As in `pred[label]` and `(label == 2)*pred[0]`."""
    if metric.indexes_by_label:
        return True
    picks_labels = any(
        "label" in input_names(node.args[0]) for node in metric.parsed.calls("take", "subscript")
    )
    return metric.parsed.picks_outputs and not picks_labels and not metric.mixes_outputs


def _curve(probe: Probe, label: int) -> Array:
    curve: Array = probe.with_label(label).along(_SCORES).mean(axis=(1, 2))
    return curve


def _ignores_zeros(probe: Probe) -> bool:
    """Whether it heeds pred at the label -1, but not at 0."""
    at_zero, at_minus_one = (_curve(probe, label)[_MIDDLE : _MIDDLE + 3] for label in (0, -1))
    return bool(np.ptp(at_zero) == 0 and np.ptp(at_minus_one) > 0)


@np.errstate(all="ignore")
def _takes_scores(probe: Probe, sign: int, low: int) -> bool:
    """Whether it tells negative predictions apart, as a probability's cost has no reason to."""
    negative, positive = sign * _curve(probe, low), sign * _curve(probe, 1)
    if not np.isfinite([negative, positive]).all():
        return False
    heeded = [(curve, way) for curve, way in ((negative, 1), (positive, -1)) if np.ptp(curve)]
    return bool(heeded) and all(
        np.ptp(c[: _MIDDLE + 1]) > 0 and _rises_from_a_floor(c[::way]) for c, way in heeded
    )


def _rises_from_a_floor(costs: Array) -> bool:
    """`costs` go from a confidently right score to a confidently wrong one."""
    steps = np.diff(costs)
    is_bottomless = steps[0] > steps[1] / 2 > 0
    return bool((steps[2:-2] >= 0).all() and costs[0] < costs[-1] and not is_bottomless)
