"""Keeps a wild feature value, such as a slipped decimal point, from causing a wild prediction."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from lossdsl.data import FeatureEncoder
from lossdsl.data.table import Array, counted, quoted

_STANDARD_DEVIATIONS = 5.0


@dataclass(frozen=True)
class Limits:
    """For each standardised input, its range in training, widened to five standard deviations."""

    low: Array
    high: Array

    @classmethod
    def of(cls, matrices: Iterable[Array], width: int) -> "Limits":
        low, high = np.full(width, -_STANDARD_DEVIATIONS), np.full(width, _STANDARD_DEVIATIONS)
        for matrix in filter(_has_far_values, matrices):
            low, high = np.minimum(low, matrix.min(axis=0)), np.maximum(high, matrix.max(axis=0))
        return cls(low, high)

    def apply(
        self, matrix: Array, encoder: FeatureEncoder, place: Callable[[int], str], tell: Callable[[str], None]
    ) -> None:
        """Clips `matrix` in place."""
        if not _has_far_values(matrix):
            return
        low, high = self.low.astype(matrix.dtype), self.high.astype(matrix.dtype)
        beyond = (matrix < low) | (matrix > high)
        if beyond.any():
            row, column = divmod(int(beyond.argmax()), matrix.shape[1])
            tell(
                f"Clipped {counted(int(beyond.sum()), 'feature value')} far outside the range seen in "
                f"training (first: {place(row)}, column {quoted(encoder.input_names[column])})."
            )
            np.clip(matrix, low, high, out=matrix)


def _has_far_values(matrix: Array) -> bool:
    return bool(max(matrix.max(initial=0), -matrix.min(initial=0)) > _STANDARD_DEVIATIONS)
