"""`lossdsl.check`: what a loss does, and whether it can be trained."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lossdsl.analysis.checking import kinds, slopes
from lossdsl.analysis.checking.descent import fall_finding, proved_lower_bound, shared_fall
from lossdsl.analysis.checking.estimates import estimates
from lossdsl.analysis.checking.fixes import fall_fix
from lossdsl.analysis.checking.inputs import TRIALS, subject_of
from lossdsl.analysis.checking.reading import Reading, reading_for
from lossdsl.analysis.checking.report import NONE_OF_THESE, Finding, Report
from lossdsl.analysis.landscape import numbers
from lossdsl.calls.caller import Inputs
from lossdsl.loss import Loss, compile

__all__ = ["Finding", "Report", "check"]

_SLOPE_NOTES = ((slopes.non_convex,), (slopes.kink,), (slopes.stalled, slopes.flat))


@np.errstate(all="ignore")
def check(
    formula: str | Loss,
    /,
    output: str | None = None,
    labels: str | ArrayLike | None = None,
    outputs: int | None = None,
    inputs: Inputs = None,
    **values: Any,
) -> Report:
    """Look for faults in a loss, and find what a model trained with it predicts.

    `labels` is "real", "positive", "0/1", "±1", "shares", "classes" or "one-hot", or the labels themselves.
    It and `output` are worked out from the formula unless given. Other keywords are the formula's inputs.
    """
    loss = compile(formula, None if output == "auto" else output, inputs, **values)
    tried = []
    for trial in range(len(TRIALS)):
        reading = reading_for(subject_of(loss, outputs, trial), labels)
        lines = slopes.profiles(reading.landscape)
        tried.append((reading, lines, _faults(reading, lines)))
        if not reading.subject.assumed or (reading.is_defined and not tried[-1][2]):
            break
    reading, lines, faults = min(tried, key=lambda each: (not each[0].is_defined, len(each[2])))
    landscape = reading.landscape
    is_dead = any(fault.code == "no-gradient" for fault in faults)
    is_hopeless = is_dead or any(fault.code == "unbounded-below" for fault in faults)
    notes = [] if is_dead else list(_notes(reading, [] if faults else lines))
    return Report(
        [_with_fix(fault, reading, labels is not None) for fault in faults] + notes,
        NONE_OF_THESE if is_hopeless or not reading.is_defined else estimates(reading),
        reading.name,
        reading.link,
        dict(reading.subject.assumed),
        None if is_hopeless else proved_lower_bound(landscape.formula, landscape.shapes, landscape.probe),
        _setting(reading, labels),
    )


def _first(lines: list[slopes.Profile], *tests: Callable[[slopes.Profile], Finding | None]) -> Finding | None:
    return next(filter(None, (test(line) for test in tests for line in lines)), None)


def _faults(reading: Reading, lines: list[slopes.Profile]) -> list[Finding]:
    landscape = reading.landscape
    if silent := slopes.no_gradient(landscape, lines):
        return [silent]
    fall = fall_finding(landscape, reading.fall) if reading.fall else shared_fall(landscape)
    # A formula that takes any number may well be run with no link, even if one would suit it.
    if not reading.subject.link and not reading.undefined and reading.link != "identity":
        lines = [*slopes.profiles(reading.plain), *lines]
    return [fault for fault in (fall, _first(lines, slopes.dead_zone)) if fault]


def _with_fix(fault: Finding, reading: Reading, labels_given: bool) -> Finding:
    if fault.fix:
        return fault
    if labels_given and (meant := reading_for(reading.subject, None)).makes_sense:
        return replace(fault, fix=f"The formula is meant for labels that are {meant.words}.")

    def is_sound(edited: Loss) -> bool:
        other = replace(reading, subject=replace(reading.subject, loss=edited))
        return other.makes_sense if edited.uses_label and edited.uses_pred else not other.fall

    subject = reading.subject
    fix = fall_fix(subject.loss, subject.streams, is_sound)
    link = "softmax" if reading.kind in (kinds.CLASSES, kinds.ONE_HOT) else "sigmoid"
    is_classifier = link == "softmax" or reading.kind is kinds.BINARY
    may_link = (
        is_classifier and reading.link != link and subject.streams == ("pred",) and subject.loss.uses_pred
    )
    if may_link and replace(reading, subject=replace(subject, link=link)).makes_sense:
        fix = f"If pred is a probability, use {_option(link)}. {fix}".strip()
    return replace(fault, fix=fix or "Look for a wrong sign, or a missing square or abs.")


def _option(link: str) -> str:
    return f'output="{link}" (--output {link})'


def _notes(reading: Reading, lines: list[slopes.Profile]) -> Iterator[Finding]:
    if domain := _domain(reading):
        yield domain
    for tests in _SLOPE_NOTES:
        if note := _first(lines, *tests):
            yield note


def _domain(reading: Reading) -> Finding | None:
    landscape = replace(reading.plain, link=reading.subject.link or "identity")
    is_picked = reading.link != landscape.link
    fix = f"Use {_option(reading.link)}, as training does by itself." * is_picked
    if not reading.is_defined:
        start = landscape.start()
        row = int(np.isfinite(landscape.at(start[None]).value[0]).argmin())
        given = landscape.given(row) and f" with {landscape.given(row)}"
        problem = f"The loss is undefined or infinite{given}, whatever is predicted."
        return Finding(
            "domain", problem, "Check the labels and inputs.", landscape.inputs_at(row, start[row])
        )
    if reading.undefined:
        row, scores = reading.undefined[0]
        scores = scores.round(2)
        problem = f"The loss is undefined for some predictions, as at {landscape.place(row, scores)}."
        return Finding("domain", problem, fix or _other_link(reading), landscape.inputs_at(row, scores))
    if is_picked:
        problem = f"The loss isn't meant for every prediction, such as pred = -1: {reading.link_reason}."
        return Finding("domain", problem, fix, landscape.inputs_at(0, np.full(landscape.width, -1.0)))
    return None


def _other_link(reading: Reading) -> str:
    """What to do where the link that was given, or any one link, leaves the formula undefined."""
    free = replace(reading, subject=replace(reading.subject, link=None))
    if free.link not in ("identity", reading.link):
        return f"Use {_option(free.link)}."
    return "Keep each output in range inside the formula, as in exp(pred[1]) or sigmoid(pred)."


def _setting(reading: Reading, labels: str | ArrayLike | None) -> dict[str, str]:
    subject = reading.subject
    source = (
        "from the formula" if labels is None else "as given" if isinstance(labels, str) else "from the data"
    )
    setting = {"Labels": reading.words + f" ({source})" * subject.loss.uses_label}
    count = f", with {subject.outputs} outputs" * (subject.outputs > 1)
    setting["Output"] = f"{reading.link}{count} ({'as given' if subject.link else 'from the formula'})"
    assumed = [f"{name} = {numbers(x)}{' by row' * bool(np.ndim(x))}" for name, x in subject.assumed.items()]
    if subject.streams != ("pred",):
        assumed.append(f"the network gives {', '.join(subject.streams)}")
    return setting | ({"Assumed": "; ".join(assumed)} if assumed else {})
