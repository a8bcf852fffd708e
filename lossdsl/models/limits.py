"""Keeps a wild feature value, such as a slipped decimal point, from causing a wild prediction."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from lossdsl.data import FeatureEncoder
from lossdsl.data.notes import CountedNote
from lossdsl.data.table import Array, quoted

_STANDARD_DEVIATIONS = 5.0
_LONG_ROW = 2048


@dataclass(frozen=True)
class Limits:
    """For each standardised input, its range in training, widened to five standard deviations."""

    low: Array
    high: Array

    @classmethod
    def of(cls, matrices: Iterable[Array], width: int) -> "Limits":
        low, high = np.full(width, -_STANDARD_DEVIATIONS), np.full(width, _STANDARD_DEVIATIONS)
        for matrix in filter(_has_far_values, matrices):
            low, high = (
                np.minimum(low, _along_rows(np.min, matrix)),
                np.maximum(high, _along_rows(np.max, matrix)),
            )
        return cls(low, high)

    def with_inputs(self, origins: Array) -> "Limits":
        """As `Network.with_inputs`."""
        return Limits(
            np.append(self.low, -_STANDARD_DEVIATIONS)[origins],
            np.append(self.high, _STANDARD_DEVIATIONS)[origins],
        )

    def __add__(self, other: "Limits") -> "Limits":
        return Limits(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def apply(
        self,
        matrix: Array,
        encoder: FeatureEncoder,
        place: Callable[[int], str],
        tell: Callable[[str], None],
        start: int = 0,
    ) -> None:
        """Clips `matrix` in place. Its first row is the one that `place` knows as `start`."""
        if not _has_far_values(matrix):
            return
        low, high = self.low.astype(matrix.dtype), self.high.astype(matrix.dtype)
        beyond = (matrix < low) | (matrix > high)
        if beyond.any():
            row, column = divmod(int(beyond.argmax()), matrix.shape[1])
            first = f"first: {place(start + row)}, column {quoted(encoder.input_names[column])}"
            why = f"far outside the range seen in training ({first})."
            tell(CountedNote("clipped", "Clipped", int(beyond.sum()), "feature value", why))
            np.clip(matrix, low, high, out=matrix)


def _along_rows(extreme: Callable[..., Array], matrix: Array) -> Array:
    """NumPy is slow to reduce short rows, so many are taken as one."""
    height, width = matrix.shape
    together = max(1, min(height, _LONG_ROW // width))
    rest = height % together
    folded = extreme(matrix[rest:].reshape(-1, together * width), axis=0).reshape(together, width)
    return extreme(np.vstack([folded, matrix[:rest]]), axis=0)


def _has_far_values(matrix: Array) -> bool:
    return bool(max(matrix.max(initial=0), -matrix.min(initial=0)) > _STANDARD_DEVIATIONS)
