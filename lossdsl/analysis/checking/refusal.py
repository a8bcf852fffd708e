"""The faults for which training refuses a loss. A sound loss pays for one small evaluation, or none."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from lossdsl.analysis.checking import check, kinds
from lossdsl.analysis.checking.descent import Fall, distant_falls, fall_finding, proved_lower_bound
from lossdsl.analysis.checking.report import Finding
from lossdsl.analysis.landscape import Landscape
from lossdsl.analysis.probe import NEUTRAL, Array
from lossdsl.errors import InputError, LossError
from lossdsl.ir import Shape
from lossdsl.syntax import Formula

_MOST_CELLS = 1 << 12


@np.errstate(all="ignore")
def refuse_untrainable(landscape: Landscape) -> None:
    """Raises if the loss has no gradient, or falls without limit on these few telling rows."""
    if landscape.height * landscape.width > _MOST_CELLS:
        landscape = landscape.take(np.arange(min(landscape.height, max(2, _MOST_CELLS // landscape.width))))
    # A penalty on the weights can hold back a loss that would fall.
    may_fall = not landscape.probe.loss.uses_net_weights and not _is_bounded(
        landscape.formula, tuple(landscape.shapes.items())
    )
    fault = _silence(landscape) or (_fall(landscape) if may_fall else None)
    if fault:
        raise refusal(fault)


def refusal(fault: Finding) -> InputError:
    return InputError(f"This loss can't be trained ({fault.code}). {fault.message}")


@lru_cache(maxsize=256)
def _is_bounded(formula: Formula, shapes: tuple[tuple[str, Shape], ...]) -> bool:
    return proved_lower_bound(formula, dict(shapes)) is not None


def _reported(landscape: Landscape, code: str, labels: Array | None = None) -> Finding | None:
    """What `check` says of the same loss. It is slower, so it is asked only about a suspect."""
    probe = landscape.probe
    inputs = {name: x for name, x in {**probe.constants, **probe.columns}.items() if name != "label"}
    if probe.height == 1:  # one row would pass for one value per output
        inputs |= {name: np.tile(inputs[name], (2, 1)) for name in probe.columns if name != "label"}
    output = landscape.link if landscape.streams == ("pred",) else None
    try:
        report = check(probe.loss, output, labels, probe.outputs, inputs)
    except LossError:
        return None
    return next((finding for finding in report.faults if finding.code == code), None)


def _silence(landscape: Landscape) -> Finding | None:
    """A loss is refused only if it has no gradient for other labels either: these may all be of one class."""
    scores = np.stack([landscape.start(), -3 * landscape.start(1)])
    if not (np.abs(landscape.at(scores, 1).gradient) < 1e-13).all() or landscape.probe.loss.learned:
        return None
    return _reported(landscape, "no-gradient", None)


def _fall(landscape: Landscape) -> Finding | None:
    fall = next((fall for fall in distant_falls(landscape) if _is_robust(landscape, fall)), None)
    if fall is None and not _has_pole_at_label(landscape):
        return None
    general = _reported(landscape, "unbounded-below")
    if general and (fall is None or _fits(general, landscape)):
        return general
    # A few rows are no fair sample of a batch, so there the formula itself must be at fault.
    if fall is None or (landscape.is_batch_level and not general):
        return None
    own = fall_finding(landscape, fall)
    return replace(own, fix=general.fix if general else "Check that the labels and inputs are in its range.")


def _fits(finding: Finding, landscape: Landscape) -> bool:
    """Whether a finding's example could be one of these rows."""
    label = landscape.probe.columns.get("label")
    if label is None or "label" not in finding.example or landscape.probe.loss.indexes_by_label:
        return True
    kind = kinds.kind_of(label)
    return kind not in (kinds.BINARY, kinds.SIGNS) or bool(np.isin(finding.example["label"], label).all())


def _is_robust(landscape: Landscape, fall: Fall) -> bool:
    """Whether the row falls from another start too, and not only for a label on the edge of its range."""
    if not landscape.is_batch_level:
        label = landscape.probe.columns.get("label")
        is_class = landscape.probe.loss.indexes_by_label or label is None or np.isin(label, (-1, 0, 1)).all()
        landscape = landscape.take([fall.row])
        if not is_class:
            own = landscape.probe.label
            landscape = landscape.with_label(own + 1e-6 * (NEUTRAL - own))
    return next(distant_falls(landscape, 1), None) is not None


def _has_pole_at_label(landscape: Landscape) -> bool:
    label = landscape.probe.columns.get("label")
    if label is None or label.shape[1] != 1 or landscape.width > 1 or landscape.is_batch_level:
        return False
    return landscape.link == "identity" and bool((landscape.at(label[None]).value == -np.inf).all())
