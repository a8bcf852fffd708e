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


@dataclass(frozen=True)
class Slope:
    """The loss where all rows share one point: the raw scores, and then any learned scalars.

    `spread` sums the rows' absolute gradients as `gradient` sums the signed ones. It is 0 for a scalar.
    """

    value: float
    gradient: Array
    spread: Array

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
    is_defined: bool


def best_constant(
    slope_at: SlopeAt, guesses: Sequence[Guess], free: Array, *, apart: bool, measure_scale: bool
) -> Constant:
    """Moves the coordinates marked `free`. If `apart`, each may take its start from a different guess."""
    guess, slope = _best_guess(slope_at, guesses, apart)
    if not slope.is_finite:
        return Constant(guess.point, guess.step, 1.0, is_defined=False)
    finest = np.min([other.step for other in guesses], axis=0)
    point, at_point, settled = _descend(slope_at, guess, slope, free, finest)
    if (free & ~settled).any():
        point, at_point, _ = _descend(slope_at, guess, slope, free & settled, finest)
    scale = guess.step.copy()
    outputs = np.flatnonzero(at_point.spread > 0)
    if measure_scale:
        for group in outputs[:, None] if apart and len(outputs) <= MOST_APART else [outputs]:
            scale[group] = _output_scale(slope_at, point, at_point, group, guess.step[group])
    loss_scale = float(scale @ at_point.spread) / max(1, len(outputs)) or 1.0
    for index in np.flatnonzero(free & settled & (at_point.spread == 0)) if measure_scale else ():
        scale[index] = _scalar_scale(slope_at, point, at_point.value, index, guess.step[index], loss_scale)
    return Constant(point, scale, loss_scale, is_defined=True)


def label_spread(label: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Each column's median, mean, and a positive spread that ignores outliers. NaN is skipped."""
    known = ~np.isnan(label)
    mass = known * (1.0 if weights is None else weights[:, None])
    total = np.maximum(mass.sum(axis=0), 1e-300)
    order = np.argsort(label, axis=0)
    ranked = np.nan_to_num(np.take_along_axis(label, order, axis=0))
    share = np.cumsum(np.take_along_axis(mass, order, axis=0), axis=0) / total
    columns = np.arange(label.shape[1])
    low, median, high = (ranked[(share >= q - 1e-12).argmax(axis=0), columns] for q in (0.25, 0.5, 0.75))
    filled = np.where(known, label, median)
    mean_distance = (np.abs(filled - median) * mass).sum(axis=0) / total
    spread = np.where(high > low, (high - low) / 1.35, mean_distance)
    spread = np.where(spread > 0, spread, np.where(median != 0, np.abs(median), 1.0))
    return median, (filled * mass).sum(axis=0) / total, spread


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
        share = np.clip(mean, 1e-6, 1 - 1e-6)
        pairs = [(np.log(share / (1 - share) if link == "sigmoid" else share), ones)]
    return [Guess(*pair) for pair in [*pairs, (0 * ones, ones)]]


def _best_guess(slope_at: SlopeAt, guesses: Sequence[Guess], apart: bool) -> tuple[Guess, Slope]:
    def best_of(candidates: Sequence[Guess]) -> tuple[Guess, Slope]:
        tried = [(guess, slope_at(guess.point)) for guess in candidates]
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
            best, slope = best_of(mixed)
    return best, slope


def _descend(
    slope_at: SlopeAt, guess: Guess, slope: Slope, free: Array, finest: Array
) -> tuple[Array, Slope, Array]:
    """Each coordinate doubles its stride until its slope turns, and then closes in on the turn."""
    point, stride = guess.point, guess.step / 4
    turned = np.zeros(len(point), bool)
    since_turn = np.zeros(len(point), int)
    for _ in range(_MOST_STEPS):
        level = np.abs(slope.gradient) < _TOLERANCE * slope.spread
        close = stride < _TOLERANCE * finest + 1e-7 * np.abs(point)
        moving = free & ~level & (slope.gradient != 0)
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
    level = np.abs(slope.gradient) < _TOLERANCE * slope.spread
    return point, slope, level | (turned & (since_turn < 8)) | (point == guess.point)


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
        return np.sqrt(np.nan_to_num([max(change, 0) / loss_scale], nan=np.inf, posinf=np.inf))

    return float(_distance_to_one(rise, np.array([guess]))[0])


def _distance_to_one(effect: Callable[[Array], Array], guess: Array) -> Array:
    """The distance at which an effect that grows with it is about 1, or else the guess."""
    distance, found = guess, np.full(len(guess), np.nan)
    with np.errstate(all="ignore"):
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
