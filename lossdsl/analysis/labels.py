"""Which labels a formula is written for, and whether its prediction estimates them."""

from dataclasses import replace

import numpy as np

from lossdsl.analysis.link import falling, link_range
from lossdsl.analysis.probe import MOST_APART, NEUTRAL, Array, Probe
from lossdsl.errors import LossError

_CELLS_AT_ONCE = 1 << 16
_SCORES = np.array([-8.0, -0.5, 0.5, 8.0])


def wants_signs(probe: Probe) -> bool:
    """Whether the formula is written for labels -1 and 1, so that it ignores rows labelled 0."""
    at_zero = _curve(probe, 0, _SCORES)
    if not (at_zero == at_zero[0]).all() or ignores_shifts(probe):
        return False
    negative, positive = _curve(probe, -1, _SCORES), _curve(probe, 1, _SCORES)
    return bool(negative[1] < negative[2] and positive[2] < positive[1] and negative[0] < negative[3])


def wants_signs_in(probe: Probe, column: int) -> bool:
    """As `wants_signs`, for one target of several, whichever output it goes with."""
    is_this = np.arange(probe.label.shape[1]) == column
    zero, negative, positive = (probe.with_label(np.where(is_this, x, probe.label)) for x in (0, -1, 1))
    for output in range(min(probe.outputs, MOST_APART)):
        ignored = zero.along(_SCORES, output)
        if np.isfinite(ignored).any() and np.allclose(
            ignored, ignored[0], rtol=1e-12, atol=0, equal_nan=True
        ):
            # A 0/1 switch or weight is ignored at 0 too, but only a sign mirrors the loss.
            plus, minus = positive.along(_SCORES, output), negative.along(-_SCORES, output)
            if (plus[2] < plus[1]).any() and np.allclose(plus, minus, rtol=1e-9, atol=0, equal_nan=True):
                return True
    return False


def wants_one_hot(probe: Probe) -> bool:
    """Whether the formula takes its label as one weight for each class's output, as cross-entropy does."""
    probe = replace(probe, outputs=max(2, probe.outputs))
    first, second = np.eye(2, probe.outputs)[:, None].repeat(probe.height, axis=1)
    for_first, for_second = (
        replace(probe, columns={**probe.columns, "label": one}) for one in (first, second)
    )
    likes_first, likes_second = 0.2 + 0.6 * first, 0.2 + 0.6 * second
    shift = np.arange(3, 3 + probe.height)[:, None]
    tries = np.stack([likes_first, likes_second, likes_first + shift, 0 * first + 0.8, -likes_first])
    try:
        right, wrong, shifted, all_high, negative = for_first.values(tries).sum(axis=2)
        normalises = np.allclose(shifted, right, rtol=1e-9, atol=0)
        # Any other loss punishes outputs that are too high; this kind counts on a softmax to prevent them.
        trusts_softmax = (
            np.isnan(negative).any() and (all_high <= right).all() and not (shifted > right).any()
        )
        if not (right.sum() < wrong.sum() and (normalises or trusts_softmax)):
            return False
        second_wrong, second_right = for_second.values(tries[:2]).sum(axis=(1, 2))
    except LossError:
        return False
    return bool(second_right < second_wrong)


def takes_class_scores(probe: Probe, low: float) -> bool:
    """Whether the formula wants pred below 0 for the label `low` and above 0 for the label 1."""
    negative, positive = _curve(probe, low, _SCORES), _curve(probe, 1, _SCORES)
    return bool(all(negative[i] < negative[-1 - i] and positive[i] > positive[-1 - i] for i in (0, 1)))


def ignores_shifts(probe: Probe) -> bool:
    """Whether adding one number to all of a row's outputs changes nothing, as under a softmax."""
    pred = probe.neutral()
    plain, shifted = probe.values(np.concatenate([pred, pred + 3]))
    return bool(np.allclose(plain, shifted, rtol=1e-9, atol=0, equal_nan=True))


def estimating_outputs(probe: Probe) -> list[int | None]:
    """For each label column, the one output that is best when it equals that label, if there is one."""
    columns = probe.label.shape[1]
    if columns == probe.outputs and (probe.loss.least_outputs <= 1 or columns > MOST_APART):
        whole = _is_best_at_label(probe, slice(None), slice(None))
        return [column if whole else None for column in range(columns)]
    if max(columns, probe.outputs) > MOST_APART:
        return [None] * columns
    found = [
        [output for output in range(probe.outputs) if _is_best_at_label(probe, output, column)]
        for column in range(columns)
    ]
    return [outputs[0] if len(outputs) == 1 else None for outputs in found]


def first_undefined_row(probe: Probe, link: str) -> int | None:
    """The first row whose loss is NaN or infinite whatever the link gives. 0 stands for a whole batch."""
    step = probe.height if probe.loss.is_batch_level else max(1, _CELLS_AT_ONCE // probe.outputs)
    for start in range(0, probe.height, step):
        part = probe.take(slice(start, start + step))
        suspects = np.flatnonzero(~np.isfinite(part.values(part.neutral())).all(axis=(0, 2)))
        if not len(suspects):
            continue
        part = part.take(suspects)
        preds = [part.neutral() * factor for factor in (-1e3, -2, 2, 1e3)]
        if "label" in part.columns:
            near = np.nan_to_num(part.label if part.label.shape[1] == part.outputs else part.label[:, :1])
            preds += [(near + part.neutral() * shift) for shift in (-1, 0, 1)]
        low, high = link_range(link)
        reachable = np.clip(np.concatenate(preds), low + 1e-9, high - 1e-9)
        hopeless = ~np.isfinite(part.values(reachable)).all(axis=2).any(axis=0)
        if hopeless.any():
            return start + int(suspects[hopeless.argmax()])
    return None


def first_bottomless_row(probe: Probe, link: str, falls: Array) -> int | None:
    """Among the rows whose loss `falls` without limit, the first whose label is why: 2 in a log-loss.

    A label on the edge of the range passes, since a likelihood may collapse there.
    """
    if not falls.any() or probe.loss.indexes_by_label or not probe.loss.uses_label:
        return None
    suspects = np.flatnonzero(falls)
    probe = probe.take(suspects)
    nudged = probe.with_label(probe.label + 1e-6 * (NEUTRAL - probe.label))
    outside = falling(nudged, link) & ~falling(probe.with_label(NEUTRAL), link)
    return int(suspects[outside.argmax()]) if outside.any() else None


def _curve(probe: Probe, label: float, preds: Array) -> Array:
    curve: Array = probe.with_label(label).along(preds).mean(axis=(1, 2))
    return curve


def _is_best_at_label(probe: Probe, outputs: int | slice, columns: int | slice) -> bool:
    label = probe.label[:, columns]
    known = np.where(np.isfinite(label), label, 0)
    size = float(np.ptp(known)) or 1.0
    tries = [known, known * 1.5, *(known + size * shift for shift in (-1e-3, 1e-3, -2, 2))]
    preds = probe.neutral(len(tries))
    preds[:, :, outputs] = tries
    # A pole or the edge of the domain counts as worse.
    values = probe.values(preds).sum(axis=2)
    negative = (preds < 0).any(axis=2)
    if (known >= 0).all() and np.isnan(values[negative & np.isfinite(values[0])]).any():
        values = np.where(negative, np.nan, values)  # also in a row whose label of 0 hides the log
    values = np.nan_to_num(values, nan=np.inf, posinf=np.inf)
    usable = ~np.isnan(label).reshape(probe.height, -1).all(axis=1) & np.isfinite(values[0])
    best, scaled, *moved = values[:, usable]
    slack = 1e-12 * np.abs(best)
    never_better = all((value >= best - slack).all() for value in (scaled, *moved))
    # Rows that the formula weights by 0 say nothing; a censored row is worse on one side only.
    lower, higher = (value > best + slack for value in moved[2:])
    return bool(never_better and lower.any() and (lower == higher).all() and (scaled > best + slack).any())
