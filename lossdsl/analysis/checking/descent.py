"""Whether a loss can fall for ever."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from lossdsl.analysis.checking.report import Finding
from lossdsl.analysis.landscape import Landscape, Line, numbers
from lossdsl.analysis.probe import MOST_APART, Array, Probe
from lossdsl.ir import F, Node, Shape, const, substitute, variable
from lossdsl.passes.canonical.facts import bounds
from lossdsl.passes.specialise import specialise
from lossdsl.passes.stability.stabilise import stabilise
from lossdsl.syntax import Formula

_RUNGS = np.linspace(0, 1, 36)
_STEADY_RUNGS = 12
_REACH = 1e15  # times the size of the data, so that a distant valley isn't taken for a fall
_MOST_DIRECTIONS_CELLS = 1 << 14


class Fall(NamedTuple):
    """A row whose loss falls without limit as its scores follow `path` (steps, width)."""

    row: int
    path: Array
    values: Array
    way: str


def proved_lower_bound(
    formula: Formula, shapes: Mapping[str, Shape], probe: Probe | None = None
) -> float | None:
    """From the ranges of the formula's parts and, with a `probe`, from its constants and labels."""
    root = specialise(formula, shapes)[formula.root]
    cases: list[dict[Node, Node]] = [{}]
    if probe:
        fixed = {n: x for n, x in probe.constants.items() if not np.ndim(x) and n not in formula.learned}
        cases = [{variable(name): const(value) for name, value in fixed.items()}]
        if "label" in probe.columns and probe.label.shape[1] == 1 and not probe.loss.indexes_by_label:
            label = variable("label", shapes["label"])
            if np.isin(probe.label, (-1, 0, 1)).all() and not formula.is_batch_level:
                cases = [cases[0] | {label: const(value)} for value in np.unique(probe.label)]
            elif (probe.label > 0).all():
                cases[0][label] = F.positive(label)
    lowest = min(bounds(stabilise(substitute(root, case))[0]).low for case in cases)
    return lowest if lowest > -inf else None


def keeps_falling(values: Array) -> bool:
    """Whether values at ever longer steps fall by no less each time, to the end or until they overflow."""
    finite = np.isfinite(values)
    last = len(values) - int(finite[::-1].argmax()) if finite.any() else 0
    if last < len(values):
        overflows = values[last] == -inf or (last > 0 and values[last - 1] < -1e30)
        if not overflows or (values[last:] == inf).any():
            return False
    tail = values[:last][-(_STEADY_RUNGS if last == len(values) else 3) :]
    drops = -np.diff(tail)
    return bool(
        len(drops) > 0 and (drops > 1e-11 * np.abs(tail[1:])).all() and (drops[1:] >= 0.99 * drops[:-1]).all()
    )


def distant_falls(landscape: Landscape, start: int = 0) -> Iterator[Fall]:
    """Falls along straight lines from a start in no special place.

    A likelihood that collapses onto one row needs its location exactly on the label, so it passes.
    """
    origin = landscape.start(start)
    data = [*landscape.probe.columns.values(), *landscape.probe.constants.values()]
    size = max([1.0, *(float(np.max(np.abs(x), initial=0, where=np.isfinite(x))) for x in data)])
    ladder = (_REACH * min(size, 1e15)) ** _RUNGS
    ways, directions, closing = zip(*_directions(landscape, origin), strict=True)

    def path(index: int, steps: Array) -> Array:
        steps, direction = steps[:, None, None], directions[index]
        return np.where(direction, origin / steps, origin) if closing[index] else origin + steps * direction

    ends = landscape.at(np.concatenate([path(index, ladder[-2:]) for index in range(len(ways))])).value
    near, far = ends[::2], ends[1::2]
    for index in np.flatnonzero(~((far >= near) & (far > -inf)).all(axis=1)).tolist():
        scores = path(index, ladder)
        values = landscape.at(scores).value
        suspects = np.flatnonzero(np.fmin.reduce(values[3:]) < np.fmin.reduce(values[:2]))
        for row in suspects[: 1 if landscape.is_batch_level else None]:
            if keeps_falling(values[:, row]):
                yield Fall(int(row), scores[:, row], values[:, row], ways[index])


def _directions(landscape: Landscape, origin: Array) -> Iterator[tuple[str, Array, bool]]:
    """Each in words, as a step for every score, and whether it closes in on 0 and doesn't run away."""
    width = landscape.width
    affordable = max(1, _MOST_DIRECTIONS_CELLS // origin.size)
    for column in range(min(width, MOST_APART, affordable)):
        name = landscape.output_name(column)
        alone = np.zeros(origin.shape) + (np.arange(width) == column)
        down = "falls" if landscape.link == "identity" else "nears 0"
        up = "nears 1" if landscape.link in ("sigmoid", "softmax") else "grows"
        yield f"{name} {down}", -alone, False
        yield f"{name} {up}", alone, False
        if landscape.link == "identity" and not landscape.is_batch_level:
            yield f"{name} nears 0", alone, True
    if width == 1 and not landscape.is_batch_level:
        return
    mixed = [np.ones(origin.shape), origin - 0.5, landscape.start(1)[::-1, ::-1] - 0.5]
    label = landscape.probe.columns.get("label")
    if label is not None and label.shape[1] in (1, width):
        centred = label - label.mean(axis=0 if landscape.is_batch_level else 1, keepdims=True)
        mixed.append(np.nan_to_num(centred) + np.zeros(origin.shape))
    for direction in mixed:
        for sign in (1, -1):
            yield "the outputs move on in one direction", sign * direction, False


def _pole(line: Line) -> Fall | None:
    """A fall towards one finite prediction, as log(abs(pred - label)) has."""
    points = line.points
    for _ in range(13):
        best = int(np.nan_to_num(line.at(points).value, nan=inf).argmin())
        centre = points[best]
        points = np.linspace(points[max(best - 1, 0)], points[min(best + 1, len(points) - 1)], 33)
    for side in (1, -1):
        path = centre + side * max(1, abs(centre)) * np.geomspace(0.1, 1e-12, _STEADY_RUNGS)
        values = line.at(path).value
        if np.isfinite(values).all() and keeps_falling(values):
            target = line.landscape.prediction(np.round([centre], 9)).removeprefix("pred = ")
            return Fall(line.row, path[:, None], values, f"pred nears {target}")
    return None


def first_fall(landscape: Landscape) -> Fall | None:
    """A fall that shows from two starts, or at a pole of a loss with one output."""
    falls = list(distant_falls(landscape))
    again = {(fall.row, fall.way) for fall in distant_falls(landscape, 1)} if falls else set()
    fall = next((fall for fall in falls if (fall.row, fall.way) in again), None)
    if fall or landscape.width > 1 or landscape.is_batch_level:
        return fall
    return next(filter(None, (_pole(Line(landscape, row, 0)) for row in range(landscape.height))), None)


def fall_finding(landscape: Landscape, fall: Fall) -> Finding:
    usable = np.flatnonzero(np.isfinite(fall.values))
    # The first steps from which it only falls have the numbers that are easiest to read.
    rises = np.flatnonzero(np.diff(fall.values[usable]) >= 0)
    shown = usable[rises[-1] + 1 if len(rises) else 0 :][:4][[0, -1]]
    figures = [numbers(fall.values[step]) for step in shown]
    if landscape.is_batch_level:
        given = f"in a batch of {landscape.height} rows whose first has {landscape.given(0) or 'no label'}"
    else:
        given = landscape.given(fall.row) and f"with {landscape.given(fall.row)}"
    near, far = (landscape.prediction(fall.path[step]) for step in shown)
    return Finding(
        "unbounded-below",
        f"The loss falls without limit as {fall.way}, so training would chase that and not the labels: "
        f"{given and given + ', '}it is {figures[0]} at {near} and {figures[1]} at {far}.",
        example=landscape.inputs_at(fall.row, fall.path[shown[1]]),
    )


def shared_fall(landscape: Landscape) -> Finding | None:
    """A fall through what all rows share: a learned scalar, or the size of the network's weights."""
    probe, ladder = landscape.probe, _REACH**_RUNGS
    scores = landscape.start()[None]
    for name in probe.loss.learned:
        for way, steps in (("falls", -ladder), ("grows", ladder)):
            tried = (replace(probe, constants={**probe.constants, name: step}) for step in steps)
            values = np.array([replace(landscape, probe=each).at(scores).value.mean() for each in tried])
            if keeps_falling(values):
                return _shared_finding(f"the learned {name} {way}", name, steps, values)
    if probe.loss.uses_net_weights and landscape.streams == ("pred",):
        inputs = {**probe.constants, **probe.columns}
        traces = (
            probe.loss.trace(scores[0], inputs=inputs, net_weights=[np.full((1, 1), x)]) for x in ladder
        )
        values = np.array([trace["loss"].mean() for trace in traces])
        if keeps_falling(values):
            return _shared_finding("the network's weights grow", "net_weights", ladder, values)
    return None


def _shared_finding(way: str, name: str, steps: Array, values: Array) -> Finding:
    return Finding(
        "unbounded-below",
        f"The loss falls without limit as {way}, whatever is predicted: it is {numbers(values[1])} at "
        f"{name} = {numbers(steps[1])} and {numbers(values[4])} at {name} = {numbers(steps[4])}.",
        f"Check the sign of each term that holds {name}.",
        {name: float(steps[4])},
    )
