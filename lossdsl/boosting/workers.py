"""What the workers of a distributed booster tell each other, so that all of them scale their rows alike.

Every worker must make the same calls in the same order. Only numbers and text are exchanged.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from lossdsl.analysis.probe import Array, telling_rows
from lossdsl.boosting.batch import some_rows
from lossdsl.errors import InputError, LossError

_POOLED_ROWS = 8192
_LEAST_SHARED_ROWS = 256


@dataclass(frozen=True)
class Workers:
    count: int
    # Takes a float64 vector of one length from each worker, and gives them all as a matrix's rows.
    exchange: Callable[[Array], Array]

    def gather(self, matrix: Array) -> list[Array]:
        """Each worker's matrix, whatever its shape, in the same order on all of them."""
        shapes = self.exchange(np.array(matrix.shape, np.float64)).astype(int)
        padded = np.zeros(max(shapes.prod(axis=1).max(), 1))
        padded[: matrix.size] = matrix.ravel()
        flats = self.exchange(padded)
        return [flat[: shape.prod()].reshape(shape) for flat, shape in zip(flats, shapes, strict=True)]

    def pool(self, scores: Array, label: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Rows that stand for all the workers' rows, by their weights. They are the same in every round."""
        height = len(scores)
        rows = some_rows(height, max(_POOLED_ROWS // self.count, _LEAST_SHARED_ROWS))
        if len(rows) < height:
            rows = np.union1d(rows, telling_rows({"label": label}, height))
        own = np.column_stack([scores[rows], label[rows], weights[rows]]).astype(np.float64)
        counts = self.exchange(np.array([len(rows), *scores.shape], np.float64))
        # A worker without rows doesn't know the number of outputs.
        (shared, total), outputs = counts[:, :2].sum(axis=0), int(counts[:, 2].max())
        own[:, -1] *= height * shared / (max(len(rows), 1) * total)
        pooled = np.concatenate([part for part in self.gather(own) if len(part)])
        return pooled[:, :outputs], pooled[:, outputs:-1], pooled[:, -1]

    def mean(self, value: float, weight: float) -> float:
        weighted, total = self.exchange(np.array([value * weight, weight])).sum(axis=0)
        return float(weighted / total)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """One worker's bad rows stop them all. The others would else wait for it until they time out."""
        try:
            yield
        except LossError as error:
            self._messages(str(error))
            raise
        for message in filter(None, self._messages("")):
            raise InputError(f"On another worker: {message}")

    def _messages(self, own: str) -> list[str]:
        codes = self.gather(np.array([list(own.encode())]))
        return [row.astype(np.uint8).tobytes().decode() for row in codes]
