"""The sums that named metrics are made of. They add up over the parts of a table, in bounded memory."""

from dataclasses import dataclass

import numpy as np

from lossdsl.data.moments import Moments
from lossdsl.data.table import Array

_MOST_LEVELS = 1 << 16


def share(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


def _dot(a: Array, b: Array) -> float:
    """Not by BLAS, whose sum depends on its threads, and whose threads spin on cores that we need."""
    return float(np.einsum("i,i", a, b))


@dataclass(frozen=True)
class Errors:
    """Weighted sums over the rows whose label is known."""

    absolute: float
    squared: float
    truth: Moments

    @classmethod
    def of(cls, predicted: Array, true: Array, weights: Array) -> "Errors":
        error, mass = predicted - true, weights.sum()
        mean = _dot(true, weights) / (mass or 1)
        truth = Moments(*map(np.asarray, (len(true), mass, mean, _dot((true - mean) ** 2, weights))))
        return cls(_dot(np.abs(error), weights), _dot(error**2, weights), truth)

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(self.absolute + other.absolute, self.squared + other.squared, self.truth + other.truth)

    @property
    def weight(self) -> float:
        return float(self.truth.mass)

    @property
    def r2(self) -> float:
        if not self.truth.squares and self.weight:
            return float(self.squared == 0)
        return 1 - share(self.squared, float(self.truth.squares))


@dataclass(frozen=True)
class Ranks:
    """The weight of the positive and the negative rows at each score, in rising order.

    One part is exact. A sum drops the scores' last bits until few levels are left, which makes some ties.
    """

    levels: Array
    positive: Array
    negative: Array
    dropped_bits: int = 0

    @classmethod
    def of(cls, ranking: Array, is_positive: Array, weights: Array) -> "Ranks":
        bits = np.abs(ranking).view(np.int64)
        levels = np.where(ranking < 0, -bits, bits)
        return cls._grouped(levels, weights * is_positive, weights * ~is_positive, 0)

    @classmethod
    def _grouped(cls, levels: Array, positive: Array, negative: Array, dropped_bits: int) -> "Ranks":
        distinct, level = np.unique(levels, return_inverse=True)
        return cls(distinct, np.bincount(level, positive), np.bincount(level, negative), dropped_bits)

    def __add__(self, other: "Ranks") -> "Ranks":
        dropped = max(self.dropped_bits, other.dropped_bits)
        levels = np.concatenate([part.levels >> dropped - part.dropped_bits for part in (self, other)])
        ordered, more = np.sort(levels), 0
        while np.count_nonzero(np.diff(ordered >> more)) >= _MOST_LEVELS:
            more += 1
        positive, negative = (
            np.append(self.positive, other.positive),
            np.append(self.negative, other.negative),
        )
        return self._grouped(levels >> more, positive, negative, dropped + more)

    @property
    def area(self) -> float:
        below = np.cumsum(self.negative) - self.negative / 2
        return share(_dot(self.positive, below), self.positive.sum() * self.negative.sum())


@dataclass(frozen=True)
class Hits:
    """The weight of the rows that are of each class, that are taken for it, and both."""

    true: Array
    predicted: Array
    both: Array
    surprise: float
    # For class 1 of two, else for each class. Empty unless an area is wanted.
    ranks: list[Ranks]

    @classmethod
    def of(cls, predicted: Array, true: Array, weights: Array, shares: Array, ranks: list[Ranks]) -> "Hits":
        classes = shares.shape[1]
        given = np.maximum(shares[np.arange(len(true)), true], np.finfo(np.float64).eps)
        return cls(
            np.bincount(true, weights, classes),
            np.bincount(predicted, weights, classes),
            np.bincount(true, weights * (true == predicted), classes),
            -_dot(np.log(given), weights),
            ranks,
        )

    def __add__(self, other: "Hits") -> "Hits":
        return Hits(
            self.true + other.true,
            self.predicted + other.predicted,
            self.both + other.both,
            self.surprise + other.surprise,
            [own + others for own, others in zip(self.ranks, other.ranks, strict=True)],
        )

    def per_class(self, against: Array) -> float:
        """Hits over `against`: for class 1 of two, else the mean over the classes that occur."""
        rates = self.both / np.where(against > 0, against, 1)
        return float(rates[1] if len(rates) == 2 else rates[self.true + self.predicted > 0].mean())

    @property
    def auc(self) -> float:
        """For more than two classes, the mean of each against the rest."""
        if len(self.ranks) == 1:
            return self.ranks[0].area
        return float(np.mean([self.ranks[k].area for k in np.flatnonzero(self.true)]))
