"""A formula on a few real rows, evaluated in NumPy at predictions of our choosing. Nothing is compiled."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lossdsl.loss import Loss

Array: TypeAlias = NDArray[Any]

# Inside every link's range, and unlikely to be a label or a kink.
NEUTRAL = 0.4371
_SAMPLE_ROWS = 16
# Past this many outputs or columns, they are varied together and not one by one.
MOST_APART = 16


def telling_rows(columns: Mapping[str, Array], height: int) -> Array:
    """Evenly spaced rows, and those where a column is lowest, highest or missing."""
    rows = [np.arange(0, height, max(1, height // _SAMPLE_ROWS))]
    for column in columns.values():
        for values in column[:, :MOST_APART].T:
            rows.append(np.array([values.argmin(), values.argmax()]))
            if np.isnan(values[rows[-1][0]]) and not np.isnan(values).all():
                rows.append(np.array([np.nanargmin(values), np.nanargmax(values)]))
    return np.array(sorted(set(np.concatenate(rows).tolist())))


@dataclass(frozen=True)
class Probe:
    """`loss` has no output link. Each of `columns` is (height, width), the label among them."""

    loss: Loss
    outputs: int
    height: int
    columns: Mapping[str, Array]
    constants: Mapping[str, Any]
    # The name that the formula reads our predictions by.
    varied: str = "pred"

    @property
    def label(self) -> Array:
        return self.columns["label"]

    @property
    def output_groups(self) -> list[int | slice]:
        """Outputs to vary in turn: each apart if the formula gives them different roles."""
        apart = 1 < self.outputs <= MOST_APART and self.loss.least_outputs > 1
        return list(range(self.outputs)) if apart else [slice(None)]

    def take(self, rows: Array | slice) -> "Probe":
        columns = {name: column[rows].astype(np.float64) for name, column in self.columns.items()}
        height = len(range(self.height)[rows] if isinstance(rows, slice) else rows)
        return replace(self, height=height, columns=columns)

    def varying(self, name: str, streams: Iterable[str]) -> "Probe":
        """Of the names that a shared network's outputs go by, `name` is varied and the others stay put."""
        shape, steps = (self.height, self.outputs), np.arange(1, 1 + self.outputs)
        fixed = {
            other: np.broadcast_to(NEUTRAL + 0.01 * np.cos(position * steps), shape)
            for position, other in enumerate(streams, 1)
            if other != name
        }
        return replace(self, columns={**self.columns, **fixed}, varied=name)

    def with_label(self, label: Array | float) -> "Probe":
        return replace(self, columns={**self.columns, "label": np.zeros(self.label.shape) + label})

    def neutral(self, count: int = 1) -> Array:
        """`count` predictions (height, outputs) that vary a little, as a correlation needs."""
        varied = NEUTRAL + 0.001 * np.sin(np.arange(self.height * self.outputs))
        return np.tile(varied.reshape(self.height, self.outputs), (count, 1, 1))

    def along(self, points: ArrayLike, outputs: int | slice = slice(None)) -> Array:
        """`values` with the chosen outputs at each of `points` in turn, and the others neutral."""
        preds = self.neutral(np.size(points))
        chosen = preds[:, :, outputs]
        factors = chosen / NEUTRAL if self.loss.is_batch_level or self.loss.mixes_outputs else 1
        chosen[...] = np.reshape(points, (-1,) + (1,) * (chosen.ndim - 1)) * factors
        return self.values(preds)

    def values(self, preds: Array) -> Array:
        """The unreduced loss (len(preds), height, 1 or more). A batch's one value stands in each row."""
        if self.loss.is_batch_level:
            return np.stack([self._trace(pred, self.columns) for pred in preds])
        repeated = {name: np.tile(column, (len(preds), 1)) for name, column in self.columns.items()}
        return self._trace(preds.reshape(-1, self.outputs), repeated).reshape(len(preds), self.height, -1)

    def _trace(self, pred: Array, columns: Mapping[str, Array]) -> Array:
        inputs = {**self.constants, **columns, self.varied: pred}
        penalised: dict[str, Any] = {"net_weights": [np.ones((1, 1))]} if self.loss.uses_net_weights else {}
        with np.errstate(all="ignore"):
            value = np.asarray(self.loss.trace(inputs=inputs, **penalised)["loss"], np.float64)
            value = value.mean().reshape(1, 1) if self.loss.is_batch_level else value.reshape(len(pred), -1)
        return np.broadcast_to(value, (len(pred), value.shape[1]))
