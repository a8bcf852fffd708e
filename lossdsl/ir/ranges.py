"""Interval arithmetic over the real numbers."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, isnan

import numpy as np


@dataclass(frozen=True)
class Range:
    """Where a value lies, if it is defined. `open` says that it is not 0, though a bound may be."""

    low: float = -inf
    high: float = inf
    open: bool = False

    @property
    def nonzero(self) -> bool:
        return self.open or self.low > 0 or self.high < 0

    @property
    def positive(self) -> bool:
        return self.low >= 0 and self.nonzero

    @property
    def negative(self) -> bool:
        return self.high <= 0 and self.nonzero

    def __neg__(self) -> Range:
        return Range(-self.high, -self.low, self.open)

    def __abs__(self) -> Range:
        return Range(max(0.0, self.low, -self.high), max(0.0, -self.low, self.high), self.nonzero)

    def __add__(self, other: Range) -> Range:
        low, high = self.low + other.low, self.high + other.high
        one_sided = min(self.low, other.low) >= 0 or max(self.high, other.high) <= 0
        nonzero = one_sided and (self.nonzero or other.nonzero)
        return Range(-inf if isnan(low) else low, inf if isnan(high) else high, nonzero)

    def __mul__(self, other: Range) -> Range:
        corners = [a * b if a and b else 0.0 for a in (self.low, self.high) for b in (other.low, other.high)]
        return Range(min(corners), max(corners), self.nonzero and other.nonzero)

    def __pow__(self, exponent: float) -> Range:
        with np.errstate(all="ignore"):
            size = abs(self)
            low, high = sorted(float(np.float64(end) ** exponent) for end in (size.low, size.high))
        sizes = Range(low, high, self.nonzero or exponent < 0)
        if exponent % 2 != 1 or self.low >= 0:
            return sizes
        return -sizes if self.high <= 0 else sizes | -sizes

    def __or__(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high), self.nonzero and other.nonzero)

    def __and__(self, other: Range) -> Range:
        return Range(max(self.low, other.low), min(self.high, other.high), self.nonzero or other.nonzero)


REAL = Range()
NONNEGATIVE = Range(0.0)
POSITIVE = Range(0.0, open=True)
UNIT = Range(0.0, 1.0)
PROBABILITY = Range(0.0, 1.0, open=True)
SIGNED_UNIT = Range(-1.0, 1.0)
