"""The faults for which training refuses a loss. A sound loss pays for one small evaluation, or none."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lossdsl.analysis.checking import check
from lossdsl.analysis.checking.descent import Fall, distant_falls, fall_finding, proved_lower_bound
from lossdsl.analysis.checking.report import Finding
from lossdsl.analysis.landscape import Landscape
from lossdsl.analysis.probe import NEUTRAL
from lossdsl.errors import InputError, LossError
from lossdsl.ir import Shape
from lossdsl.syntax import Formula
from lossdsl.syntax.formula import LABEL

_MOST_CELLS = 1 << 12
_MOST_REMEMBERED = 64
_PASSED: set[tuple[object, ...]] = set()  # so that a repeated fit pays nothing


class Obstacle(NamedTuple):
    """`in_formula` is false if the loss is sound for the labels that it is meant for."""

    finding: Finding
    in_formula: bool


def refusal(fault: Finding) -> InputError:
    return InputError(f"This loss can't be trained ({fault.code}). {fault.message}")


@np.errstate(all="ignore")
def obstacle(landscape: Landscape) -> Obstacle | None:
    """Why the loss can't be trained on these few telling rows: it has no gradient, or falls without limit."""
    if landscape.height * landscape.width > _MOST_CELLS:
        landscape = landscape.take(np.arange(min(landscape.height, max(2, _MOST_CELLS // landscape.width))))
    values = (*landscape.probe.columns.values(), *landscape.probe.constants.values())
    key = (landscape.formula, tuple(landscape.shapes.items()), *(np.asarray(x).tobytes() for x in values))
    if key in _PASSED:
        return None
    found = _obstacle(landscape)
    if found is None:
        if len(_PASSED) >= _MOST_REMEMBERED:
            _PASSED.clear()
        _PASSED.add(key)
    return found


def _obstacle(landscape: Landscape) -> Obstacle | None:
    if silence := _silence(landscape):
        return Obstacle(silence, True)
    is_bounded = _is_bounded(landscape.formula, tuple(landscape.shapes.items()))
    # A penalty on the weights can hold back a loss that would fall.
    return None if is_bounded or landscape.probe.loss.uses_net_weights else _fall(landscape)


@lru_cache(maxsize=256)
def _is_bounded(formula: Formula, shapes: tuple[tuple[str, Shape], ...]) -> bool:
    return proved_lower_bound(formula, dict(shapes)) is not None


def _reported(landscape: Landscape, code: str) -> Finding | None:
    """What `check` says of the same loss. It is slower, so it is asked only about a suspect."""
    probe = landscape.probe
    inputs = {name: x for name, x in {**probe.constants, **probe.columns}.items() if name != "label"}
    if probe.height == 1:  # one row would pass for one value per output
        inputs |= {name: np.tile(inputs[name], (2, 1)) for name in probe.columns if name != "label"}
    output = landscape.link if landscape.streams == ("pred",) else None
    try:
        report = check(probe.loss, output, None, probe.outputs, inputs)
    except LossError:
        return None
    return next((finding for finding in report.faults if finding.code == code), None)


def _silence(landscape: Landscape) -> Finding | None:
    """A loss is refused only if it has no gradient for other labels either: these may all be of one class."""
    scores = np.stack([landscape.start(), -3 * landscape.start(1)])
    label = landscape.probe.columns.get("label")
    if label is not None and label.shape[1] in (1, landscape.width):  # a robust loss feels only near misses
        scores[1] = np.nan_to_num(landscape.scores_for(label), posinf=0, neginf=0) + 0.1 * scores[0]
    if not (np.abs(landscape.at(scores, 1).gradient) < 1e-13).all() or landscape.probe.loss.learned:
        return None
    return _reported(landscape, "no-gradient")


def _fall(landscape: Landscape) -> Obstacle | None:
    fall = next((fall for fall in distant_falls(landscape) if _is_robust(landscape, fall)), None)
    if fall is None and not _has_pole_at_label(landscape):
        return None
    if general := _reported(landscape, "unbounded-below"):
        return Obstacle(general, True)
    # A few rows are no fair sample of a batch, so there the formula itself must be at fault.
    if fall is None or landscape.is_batch_level:
        return None
    fix = "Check that the labels, the inputs and the output are those that the formula is meant for."
    return Obstacle(replace(fall_finding(landscape, fall), fix=fix), False)


def _is_robust(landscape: Landscape, fall: Fall) -> bool:
    """Whether the row falls from another start too, and not only for a label on the edge of its range."""
    if not landscape.is_batch_level:
        loss = landscape.probe.loss
        tests = loss.parsed.calls("equal", "not_equal")
        is_class = loss.indexes_by_label or any(LABEL in test.args for test in tests)
        landscape = landscape.take([fall.row])
        if loss.uses_label and not is_class:
            own = landscape.probe.label
            landscape = landscape.with_label(own + 1e-6 * (NEUTRAL - own))
    return next(distant_falls(landscape, 1), None) is not None


def _has_pole_at_label(landscape: Landscape) -> bool:
    label = landscape.probe.columns.get("label")
    if label is None or label.shape[1] != 1 or landscape.width > 1 or landscape.is_batch_level:
        return False
    return landscape.link == "identity" and bool((landscape.at(label[None]).value == -np.inf).all())
