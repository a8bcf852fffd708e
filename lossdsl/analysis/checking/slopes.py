"""Findings about the gradient and the curvature, from lines through the landscape."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lossdsl.analysis.checking.fixes import clamps, gradient_fix
from lossdsl.analysis.checking.report import Finding
from lossdsl.analysis.landscape import Landscape, Line, Sample, numbers
from lossdsl.analysis.probe import Array
from lossdsl.functions.piecewise import PIECEWISE
from lossdsl.ir import CONDITIONS, ONE, ZERO, variable
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.derivatives.derivative import pull_back
from lossdsl.passes.specialise import specialise
from lossdsl.passes.stability.softmax import Shift, spell_out_softmax
from lossdsl.passes.stability.stabilise import stabilise

_ROUNDING = 1e-14
_UNDERFLOW = 1e-100
_MOST_ROWS, _MOST_OUTPUTS, _MOST_LINES = 7, 9, 16
_MAY_BREAK = (*(function.name for function in PIECEWISE), *CONDITIONS, "sqrt", "pow", "hypot", "norm")
_MOST_EDGES = 4  # of flat stretches, on one line
_ORDINARY = 1e3  # how far from 0 or the label a note's example may be
_UNSATURATED = 25.0  # the same for a score that goes through a link


def is_still(points: Array, sample: Sample) -> Array:
    """Where the gradient is 0, or too small to change the loss."""
    reach = np.abs(sample.gradient) * (1e-3 + np.abs(points))
    return np.asarray((reach <= _ROUNDING * np.abs(sample.value)) & np.isfinite(sample.value))


@dataclass(frozen=True)
class Profile:
    """The loss and its derivatives all along a line."""

    line: Line

    @cached_property
    def sample(self) -> Sample:
        return self.line.at(self.line.points, 2)

    @cached_property
    def still(self) -> Array:
        return is_still(self.line.points, self.sample)

    @cached_property
    def distance(self) -> Array:
        """Of each point from 0 or the label, whichever is nearer."""
        return np.asarray(np.minimum(np.abs(self.line.points), np.abs(self.line.points - self.line.anchor)))

    @property
    def reach(self) -> float:
        return _ORDINARY if self.line.landscape.link == "identity" else _UNSATURATED

    @cached_property
    def ordinary(self) -> Array:
        return np.asarray((self.distance < self.reach) & np.isfinite(self.sample.value))

    def nearest(self, chosen: Array) -> int | None:
        """Of the chosen points, one that is easy to read: about 1 from the label."""
        away = np.abs(np.log(np.abs(self.line.points[: len(chosen)] - self.line.anchor)))
        return int(np.where(chosen, away, np.inf).argmin()) if chosen.any() else None

    def finding(self, code: str, problem: str, point: float, fix: str = "") -> Finding:
        landscape, row = self.line.landscape, self.line.row
        by = f" by {landscape.output_name(self.line.column)}" if landscape.width > 1 else ""
        text = problem.replace("{place}", self.line.place(round(point, 9))).replace("{by}", by)
        return Finding(code, text, fix, landscape.inputs_at(row, self.line.scores(point)))


def profiles(landscape: Landscape) -> list[Profile]:
    rows, outputs = (2, 3) if landscape.is_batch_level else (_MOST_ROWS, _MOST_OUTPUTS)
    rows = min(rows, max(2, _MOST_LINES // min(outputs, landscape.width)))
    spread = np.unique(np.linspace(0, landscape.height - 1, rows).round().astype(int))
    return [
        Profile(Line(landscape, int(row), column))
        for row in (range(min(rows, landscape.height)) if landscape.is_batch_level else spread)
        for column in range(min(outputs, landscape.width))
    ]


def has_no_gradient_by_rule(landscape: Landscape) -> bool:
    """Whether differentiating the formula gives 0."""
    typed = specialise(landscape.formula, landscape.shapes)[landscape.formula.root]
    [root] = spell_out_softmax(stabilise(typed), Shift.CONSTANT)
    targets = [variable(name, landscape.shapes[name]) for name in landscape.streams]
    return all(simplify(gradient) is ZERO for gradient in pull_back({root: ONE}, targets))


def _shows_no_gradient(landscape: Landscape, found: list[Profile]) -> bool:
    """Whether every gradient tried is 0, or no more than rounding leaves of terms that cancel."""
    scattered = np.stack([size * (landscape.start(n) - 0.3) for n in range(4) for size in (0.1, 1, 10)])
    value, gradient, _ = landscape.at(scattered, 1)
    samples = [(np.abs(scattered), value[..., None], gradient)]
    samples += [(profile.distance, *profile.sample[:2]) for profile in found]
    noise = 1e-13 if (np.abs(value) > 1e-6).any() else 0
    return bool(np.isfinite(value).any()) and not any(
        ((np.abs(slope) * distance > 1e-12 * np.abs(x)) & (np.abs(slope) > noise)).any()
        for distance, x, slope in samples
    )


def no_gradient(landscape: Landscape, found: list[Profile]) -> Finding | None:
    proved = has_no_gradient_by_rule(landscape)
    if not proved and not _shows_no_gradient(landscape, found):
        return None
    scores = landscape.start()[0].round(1)
    where = "for every prediction" if proved else "at every prediction tried"
    cause, fix = gradient_fix(landscape.probe.loss.parsed, landscape.streams)
    return Finding(
        "no-gradient",
        f"{cause}The gradient is 0 {where}, as at {landscape.place(0, scores)}, "
        "so training can't move the model.",
        fix,
        landscape.inputs_at(0, scores),
        proved,
    )


def _narrowed(low: float, high: float, pick: Callable[[Array], int]) -> float:
    """The point that is left when `pick` keeps choosing one step of an ever finer grid."""
    for _ in range(20):
        if abs(high - low) < 1e-13 * max(1, abs(low)):
            break
        points = np.linspace(low, high, 9)
        low, high = points[pick(points) :][:2]
    return (low + high) / 2


def _edges(profile: Profile) -> Iterator[tuple[float, int]]:
    """Where the loss rises and then stops changing, and on which side (-1 or 1) it has stopped."""
    line, still, gradient = profile.line, profile.still, profile.sample.gradient
    for side in (-1, 1):
        points, flat, slope = line.points[::side], still[::side], side * gradient[::side]
        starts = np.flatnonzero(~flat[:-2] & flat[1:-1] & flat[2:] & (slope[:-2] > 0))
        for index in sorted(starts, key=lambda index: abs(points[index] - line.anchor))[:_MOST_EDGES]:

            def last_moving(grid: Array) -> int:
                return int(np.append(is_still(grid, line.at(grid, 1))[1:-1], True).argmax())

            yield _narrowed(points[index], points[index + 1], last_moving), side


def _jump_at(line: Line, edge: float, side: int) -> float | None:
    """The gradient that is lost at an edge, unless it fades or another output takes it over."""
    points = edge + side * max(1, abs(edge)) * np.array([-1e-11, -3e-11, 1e-11])
    value, gradient, _ = line.all_outputs(points, 1)
    inside, deeper, outside = gradient[:, line.column]
    fades = abs(inside) < 0.8 * abs(deeper) or abs(inside) < 1e3 * abs(outside)
    faint = abs(inside) * (1e-3 + abs(edge)) <= max(1e3 * _ROUNDING * abs(value[0]), _UNDERFLOW)
    taken_over = (np.abs(gradient[2]) - np.abs(gradient[0]) > 0.01 * abs(inside)).any()
    return None if fades or faint or taken_over or not side * inside > 0 else float(inside)


def dead_zone(profile: Profile) -> Finding | None:
    line = profile.line
    parts = clamps(line.landscape.probe.loss.parsed, line.landscape.streams)
    for edge, side in _edges(profile):
        # A relative error stops growing where pred has the wrong sign. Nothing is cut off there.
        if (lost := _jump_at(line, edge, side)) is None or (not parts and abs(edge) < 1e-9):
            continue
        culprit = f"`{parts[0]}`" if parts else "what cuts the loss off"
        if line.landscape.formula.calls("log", "ln", "log1p", "xlogy"):
            fix = f"Remove {culprit}. With an output link, logs are computed stably and need no clipping."
        else:
            fix = f"Remove {culprit}. To limit pred, set output. To cap the loss, do it smoothly, like tukey."
        example = profile.finding(
            "dead-zone",
            f"The gradient{{by}} jumps from {numbers(lost)} to 0 at {{place}}, and stays 0 as the prediction "
            "gets worse, so a row that is so wrong is never corrected.",
            edge,
            fix,
        )
        beyond = line.landscape.inputs_at(line.row, line.scores(edge + side * 1e-3 * max(1, abs(edge))))
        return Finding(example.code, example.problem, example.fix, beyond)
    return None


def non_convex(profile: Profile) -> Finding | None:
    points, (value, gradient, curvature) = profile.line.points, profile.sample
    noise = 1e-7 * (np.abs(gradient) / (1e-3 + np.abs(points - profile.line.anchor)) + 1e-3 * np.abs(value))
    # The gradient must fall too, which rounding in the curvature alone can't bring about.
    negative = ((curvature < -noise) & profile.ordinary & ~profile.still)[:-1] & (np.diff(gradient) < 0)
    if (index := profile.nearest(negative)) is None:
        return None
    return profile.finding(
        "non-convex",
        f"The curvature{{by}} is negative in places: {numbers(curvature[index])} at {{place}}. "
        "Where training ends may depend on where it starts.",
        points[index],
    )


def _break_in(profile: Profile, order: int) -> tuple[float, float, float] | None:
    """Where the value (order 0) or the gradient (1) changes abruptly, with what it is on each side."""
    line = profile.line

    def unexplained(points: Array, sample: Sample) -> Array:
        steepest = np.maximum(np.abs(sample[order + 1][:-1]), np.abs(sample[order + 1][1:]))
        change, size = np.abs(np.diff(sample[order])), np.abs(sample[order])
        excess: Array = (change - 1.2 * steepest * np.diff(points)) / (size[:-1] + size[1:])
        return np.nan_to_num(excess, nan=-1)

    def most_abrupt(points: Array) -> int:
        return int(unexplained(points, line.at(points, 2)).argmax())

    suspicion = np.where(profile.ordinary[1:] & ~(profile.still[1:] & profile.still[:-1] & bool(order)), 1, 0)
    suspicion = suspicion * unexplained(line.points, profile.sample)
    for index in np.argsort(-suspicion)[:2]:
        if suspicion[index] > 1e-6:
            point = _narrowed(line.points[index], line.points[index + 1], most_abrupt)
            steps = max(1, abs(point)) * np.array([-1e-11, 1e-11, -1e-9, 1e-9])
            left, right, far_left, far_right = line.at(point + steps, 2)[order]
            # A smooth change is a hundredth as large over a hundredth of the distance.
            if abs(right - left) > max((0.05 if order else 0.9) * abs(far_right - far_left), 1e-9):
                return point, left, right
    return None


def kink(profile: Profile) -> Finding | None:
    if not profile.line.landscape.formula.calls(*_MAY_BREAK):
        return None
    for order, what in enumerate(("loss itself", "gradient{by}")):
        if found := _break_in(profile, order):
            point, left, right = found
            sides = [numbers(round(x, 7)) for x in (left, right)]
            change = (
                f"jumps from {sides[0]} to {sides[1]}"
                if 1e-3 < abs(right - left) < 1e8
                else "changes abruptly"
            )
            problem = f"The {what} {change} at {{place}}, so the curvature is undefined there."
            return profile.finding("kink", problem, point, "" if order else "Make the pieces meet.")
    return None


def stalled(profile: Profile) -> Finding | None:
    """A loss that levels off as the prediction gets worse."""
    edge, side = next(_edges(profile), (np.inf, 0))
    if abs(edge - profile.line.anchor) > profile.reach:
        return None
    way = "above" if side > 0 else "below"
    problem = (
        f"The loss levels off: {way} {{place}} the gradient{{by}} is as good as 0, so such rows are ignored."
    )
    return profile.finding("flat", problem, edge)


def flat(profile: Profile) -> Finding | None:
    _, gradient, curvature = profile.sample
    level = (curvature == 0) & profile.ordinary
    underflows = (np.abs(curvature) < 1e-30) & ~level & profile.ordinary
    if underflows.any() or (index := profile.nearest(level[:-2] & level[1:-1] & level[2:])) is None:
        return None
    if gradient[index + 1] == 0:
        problem = "The gradient and the curvature{by} are 0 around {place}, so such a row teaches nothing."
    else:
        problem = "The curvature{by} is 0 around {place}, which gives second-order methods no step size."
    return profile.finding("flat", problem, profile.line.points[index + 1])
