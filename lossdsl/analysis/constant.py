"""The best constant prediction under a loss, and the units in which a model should move away from it.

The search uses only signs and ratios of slopes, so it works alike for labels of any size, and at kinks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lossdsl.analysis.probe import MOST_APART, Array

_MOST_STEPS = 120
_MOST_DOUBLINGS = 40
_TOLERANCE = 1e-4
_ROWS_FOR_QUANTILES = 1024


@dataclass(frozen=True)
class Slope:
    """The loss where all rows share one point: the raw scores, and then any learned scalars.

    `spread` sums the rows' absolute gradients as `gradient` sums the signed ones. It is 0 for a scalar.
    """

    value: float
    gradient: Array
    spread: Array

    @property
    def level(self) -> Array:
        """The coordinates in which the rows' gradients cancel."""
        level: Array = np.abs(self.gradient) < _TOLERANCE * self.spread
        return level

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value + self.gradient.sum() + self.spread.sum()))


@dataclass(frozen=True)
class Guess:
    """A point to start from, with the size of a sensible step in each coordinate."""

    point: Array
    step: Array


SlopeAt = Callable[[Array], Slope]


@dataclass(frozen=True)
class Constant:
    """`scale` is how far each coordinate must move to matter; `loss_scale` is how much that matters.

    A coordinate that has no finite best value, such as any under Dice, stays at its guess.
    """

    point: Array
    scale: Array
    loss_scale: float
    # NaN if the loss has no value at a constant, as a correlation has none; infinite if it overflows.
    value: float


@np.errstate(all="ignore")
def best_constant(
    slope_at: SlopeAt,
    guesses: Sequence[Guess],
    outputs: int,
    *,
    apart: bool,
    fit_scalars: bool,
    measure_scale: bool,
) -> Constant:
    """The first `outputs` coordinates are scores. `apart` says that they have different roles."""
    guess, slope = _best_guess(slope_at, guesses, apart)
    if not slope.is_finite:
        overflows = np.isinf(slope.value) or np.isinf(slope.spread).any()
        return Constant(guess.point, guess.step, 1.0, np.inf if overflows else np.nan)
    is_output = np.arange(len(guess.point)) < outputs
    finest = np.min([other.step for other in guesses], axis=0)
    point, slope = _settle(slope_at, guess, slope, is_output, finest)
    if apart and len(np.unique(point[is_output])) < outputs:
        # Outputs with the same role, as in a mixture, would stay equal on a saddle.
        step = _output_scales(slope_at, point, slope, guess.step, apart)
        parted = Guess(point + is_output * step * np.cos(2.4 * np.arange(len(point))) / 2, step)
        other_point, other = _settle(slope_at, parted, slope_at(parted.point), is_output, finest)
        if other.is_finite and other.value < slope.value - _noticeable(parted, slope):
            point, slope = other_point, other
    moved = np.zeros(len(point), bool)
    if fit_scalars:
        point, slope, moved = _fit_scalars(slope_at, Guess(point, guess.step), slope, is_output, finest)
    scale = _output_scales(slope_at, point, slope, guess.step, apart) if measure_scale else guess.step.copy()
    loss_scale = float(scale @ slope.spread) / max(1, int(np.count_nonzero(slope.spread))) or 1.0
    for index in np.flatnonzero(moved).tolist():
        scale[index] = _scalar_scale(slope_at, point, slope.value, index, guess.step[index], loss_scale)
    return Constant(point, scale, loss_scale, slope.value)


@np.errstate(all="ignore")
def has_cliff_at_zero(slope_at: SlopeAt, constant: Constant, output: int) -> bool:
    """Whether a large score must not fall just below 0, where it is defined: a spread in a softplus.

    Steps that suit its size would now and then go over that edge.
    """
    if constant.point[output] < 5 or constant.scale[output] < 2:
        return False
    is_this = np.arange(len(constant.point)) == output
    at_edge, beyond = (
        slope_at(np.where(is_this, x, constant.point)).value - constant.value for x in (-0.5, -20)
    )
    return bool(at_edge > 0 and not beyond < 2 * at_edge)


def label_spread(label: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Each column's median, mean, and a positive spread that ignores outliers. NaN is skipped."""
    mass = ~np.isnan(label) * (1.0 if weights is None else weights[:, None])
    filled = np.where(mass > 0, label, 0)

    def mean(values: Array) -> Array:
        return np.asarray((values * mass).sum(axis=0) / np.maximum(mass.sum(axis=0), 1e-300))

    some = slice(None, None, 1 + len(label) // _ROWS_FOR_QUANTILES)
    order = np.argsort(label[some], axis=0)
    ranked = np.take_along_axis(filled[some], order, axis=0)
    share = np.cumsum(np.take_along_axis(mass[some], order, axis=0), axis=0)
    share /= np.maximum(share[-1], 1e-300)
    columns = np.arange(label.shape[1])
    low, median, high = (ranked[(share >= q - 1e-12).argmax(axis=0), columns] for q in (0.25, 0.5, 0.75))
    spread = (high - low) / 1.35
    if not spread.all():
        for fallback in (mean(np.abs(filled - median)), np.abs(median), 1.0):
            spread = np.where(spread > 0, spread, fallback)
    return median, mean(filled), spread


def guesses_from_labels(link: str, median: Array, mean: Array, spread: Array) -> list[Guess]:
    """Raw scores at which pred is the label's centre, its spread, their logarithms, or 0."""
    ones = np.ones(len(mean))
    size = np.where(mean != 0, np.abs(mean), spread)
    if link == "identity":
        pairs = [
            (mean, spread),
            (median, spread),
            (spread, spread),
            (np.log(size), ones),
            (np.log(spread), ones),
        ]
    elif link == "exp":
        pairs = [(np.log(size), ones)]
    elif link == "softplus":
        pairs = [(size + np.log(-np.expm1(-size)), np.where(size > 1, spread, 1))]
    else:
        share = np.clip(mean, 1e-3, 1 - 1e-3)
        pairs = [(np.log(share / (1 - share) if link == "sigmoid" else share), ones)]
    return [Guess(*pair) for pair in [*pairs, (0 * ones, ones)]]


def _best_guess(slope_at: SlopeAt, guesses: Sequence[Guess], apart: bool) -> tuple[Guess, Slope]:
    def best_of(candidates: Sequence[Guess]) -> tuple[Guess, Slope]:
        tried = []
        for guess in candidates:
            tried.append((guess, slope_at(guess.point)))
            if tried[-1][1].level.all():
                break
        return min(tried, key=lambda pair: pair[1].value if pair[1].is_finite else np.inf)

    best, slope = best_of(guesses)
    varying = np.flatnonzero(np.ptp([guess.point for guess in guesses], axis=0)) if apart else np.empty(0)
    if len(varying) <= MOST_APART:
        for index in [*varying, *varying]:
            this = np.arange(len(best.point)) == index
            mixed = [
                Guess(np.where(this, other.point, best.point), np.where(this, other.step, best.step))
                for other in guesses
            ]
            other, at_other = best_of(mixed)
            if at_other.is_finite and not at_other.value > slope.value - 1e-5 * abs(slope.value):
                best, slope = other, at_other
    return best, slope


def _noticeable(guess: Guess, slope: Slope) -> float:
    """A change in the loss that is more than rounding or drift."""
    return 1e-3 * float(guess.step @ slope.spread)


def _settle(slope_at: SlopeAt, guess: Guess, slope: Slope, free: Array, finest: Array) -> tuple[Array, Slope]:
    """Descends in those of the `free` coordinates that come to rest."""
    if not slope.is_finite:
        return guess.point, slope
    point, at_point, settled = _descend(slope_at, guess, slope, free, finest)
    if (free & ~settled).any():
        point, at_point, _ = _descend(slope_at, guess, slope, free & settled, finest)
    return point, at_point


def _fit_scalars(
    slope_at: SlopeAt, guess: Guess, slope: Slope, is_output: Array, finest: Array
) -> tuple[Array, Slope, Array]:
    """Also gives the scalars that moved. Each must lie in a real valley, and not just have drifted."""
    free = np.ones(len(is_output), bool)
    while (free & ~is_output).any():
        point, at_point = _settle(slope_at, guess, slope, free, finest)
        if not at_point.value < slope.value - _noticeable(guess, at_point):
            break
        moved = ~is_output & (point != guess.point)
        beyond = [point + (point - guess.point) * (np.arange(len(point)) == i) for i in np.flatnonzero(moved)]
        rises = np.array([slope_at(further).value - at_point.value for further in beyond])
        flat = np.flatnonzero(moved)[rises < _noticeable(guess, at_point)]
        if not len(flat):
            return point, at_point, moved
        free[flat] = False
    return guess.point, slope, np.zeros(len(free), bool)


def _descend(
    slope_at: SlopeAt, guess: Guess, slope: Slope, free: Array, finest: Array
) -> tuple[Array, Slope, Array]:
    """Each coordinate doubles its stride until its slope turns, and then closes in on the turn."""
    point, stride = guess.point, guess.step / 4
    turned = np.zeros(len(point), bool)
    since_turn = np.zeros(len(point), int)
    for _ in range(_MOST_STEPS):
        close = stride < _TOLERANCE * finest + 1e-7 * np.abs(point)
        moving = free & ~slope.level & (slope.gradient != 0)
        if not (moving & ~close).any():
            break
        trial = point - np.where(moving, np.sign(slope.gradient) * stride, 0)
        next_slope = slope_at(trial)
        if not next_slope.is_finite:
            stride = np.where(moving, stride / 8, stride)
            continue
        turns = moving & (next_slope.gradient * np.sign(slope.gradient) < 0)
        turned |= turns
        since_turn = np.where(turns, 0, since_turn + moving)
        before, after = np.abs(slope.gradient), np.abs(next_slope.gradient)
        secant = np.clip(after / np.maximum(before + after, 1e-300), 0.05, 0.9)
        onward = np.where(turned & (since_turn < 3), 0.7, 2.0)
        stride = stride * np.where(turns, secant, np.where(moving, onward, 1))
        point, slope = trial, next_slope
    return point, slope, slope.level | (turned & (since_turn < 8)) | (point == guess.point)


def _output_scales(slope_at: SlopeAt, point: Array, slope: Slope, guess: Array, apart: bool) -> Array:
    scale, sloped = guess.copy(), np.flatnonzero(slope.spread > 0)
    for group in sloped[:, None] if apart and len(sloped) <= MOST_APART else [sloped]:
        scale[group] = _output_scale(slope_at, point, slope, group, guess[group])
    return scale


def _output_scale(slope_at: SlopeAt, point: Array, slope: Slope, group: Array, guess: Array) -> Array:
    """The rows' mean absolute gradient over the curvature, taken across about that distance."""

    def turn(distance: Array) -> Array:
        move = np.zeros(len(point))
        move[group] = distance / 2
        change = slope_at(point + move).gradient[group] - slope_at(point - move).gradient[group]
        ratio: Array = np.nan_to_num(change / slope.spread[group], nan=np.inf, posinf=np.inf)
        return ratio

    return _distance_to_one(turn, guess)


def _scalar_scale(
    slope_at: SlopeAt, point: Array, value: float, index: int, guess: float, loss_scale: float
) -> float:
    def rise(distance: Array) -> Array:
        move = np.where(np.arange(len(point)) == index, distance, 0)
        change = slope_at(point + move).value + slope_at(point - move).value - 2 * value
        return np.array([np.inf if np.isnan(change) else max(change / loss_scale, 0) ** 0.5])

    return float(_distance_to_one(rise, np.array([guess]))[0])


def _distance_to_one(effect: Callable[[Array], Array], guess: Array) -> Array:
    """The distance at which an effect that grows with it is about 1, or else the guess."""
    distance, found = guess, np.full(len(guess), np.nan)
    size = effect(distance)
    too_far = size > 1
    for _ in range(_MOST_DOUBLINGS):
        near = (size > 0.7) & (size < 1.4)
        arrived = np.isnan(found) & (near | ((size > 1) != too_far))
        found[arrived] = (distance / np.clip(size, 0.5, 2))[arrived]
        if not np.isnan(found).any():
            break
        distance = np.where(np.isnan(found), distance * np.where(too_far, 0.5, 2), distance)
        size = effect(distance)
    return np.where(np.isnan(found), guess, found)
