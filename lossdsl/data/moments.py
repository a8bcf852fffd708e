"""Means and spreads that add up over the parts of a table."""

from dataclasses import dataclass

import numpy as np

from lossdsl.data.table import Array


@dataclass(frozen=True)
class Moments:
    """Each has an entry for each column. `count` is of the known values, and `mass` is their weight."""

    count: Array
    mass: Array
    mean: Array
    # The weighted sum of squared distances from the mean.
    squares: Array

    @property
    def spread(self) -> Array:
        return np.sqrt(self.squares / np.where(self.mass > 0, self.mass, 1))

    def __add__(self, other: "Moments") -> "Moments":
        mass, step = self.mass + other.mass, other.mean - self.mean
        share = other.mass / np.where(mass > 0, mass, 1)
        squares = self.squares + other.squares + self.mass * share * step * step
        return Moments(self.count + other.count, mass, self.mean + share * step, squares)

    def __getitem__(self, columns: list[int]) -> "Moments":
        return Moments(self.count[columns], self.mass[columns], self.mean[columns], self.squares[columns])
