"""A loss with the rows that it is summed over, as a function of their raw scores."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.analysis.probe import Array, Probe, telling_rows
from lossdsl.errors import InputError, NumericError
from lossdsl.ir import WEIGHT
from lossdsl.loss import Loss


def check_boostable(loss: Loss) -> None:
    if loss.uses_net_weights:
        raise InputError("Trees have no net_weights. Regularise them with the booster's own settings.")
    if not loss.uses_pred:
        raise InputError("The formula doesn't use pred, so there is nothing to boost.")


def some_rows(height: int, count: int) -> Array:
    """Random, since a stride could fall in step with the table's order."""
    if height <= count:
        return np.arange(height)
    return np.sort(np.random.default_rng(0).choice(height, count, replace=False))


@dataclass(frozen=True)
class Batch:
    """`columns` holds the label, the weights and per-row inputs as (height, width).

    Scores are always (height, outputs).
    """

    loss: Loss
    outputs: int
    height: int
    columns: Mapping[str, Array]
    constants: Mapping[str, Any]

    @property
    def label(self) -> Array | None:
        return self.columns.get("label")

    @property
    def weights(self) -> Array | None:
        return self.columns[WEIGHT][:, 0] if WEIGHT in self.columns else None

    def all_weights(self, dtype: DTypeLike = np.float64) -> Array:
        """Ones where there are none."""
        return np.ones(self.height, dtype) if self.weights is None else self.weights

    def take(self, rows: Array) -> "Batch":
        return replace(self, height=len(rows), columns={n: c[rows] for n, c in self.columns.items()})

    def astype(self, dtype: DTypeLike) -> "Batch":
        return replace(self, columns={n: np.ascontiguousarray(c, dtype) for n, c in self.columns.items()})

    def sample(self, count: int) -> "Batch":
        """About `count` rows in float64, with each column's extremes, so that a rare class is among them."""
        if self.height <= count:
            return self.astype(np.float64)
        rows = np.union1d(some_rows(self.height, count), telling_rows(self.columns, self.height))
        return self.take(rows).astype(np.float64)

    def probe(self) -> Probe:
        columns = {name: column for name, column in self.columns.items() if name != WEIGHT}
        whole = Probe(self.loss, self.outputs, self.height, columns, self.constants)
        return whole.take(telling_rows(columns, self.height))

    def everywhere(self, point: Array, dtype: DTypeLike = np.float64) -> Array:
        """The scores at which every row predicts `point`."""
        return np.full((self.height, self.outputs), point, dtype)

    def mean_loss(self, scores: Array) -> float:
        return float(self.loss(scores, **self._arguments()))

    def derivatives(self, scores: Array, out: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
        """Of the weighted sum: the gradient and the Hessian's exact diagonal."""
        return self.loss.grad_and_hess(scores, reduction="sum", out=out, **self._arguments())

    def try_gradient(self, scores: Array) -> tuple[float, Array]:
        """The weighted sum and its gradient, with NaN where a search has strayed too far."""
        value, gradient = np.nan, np.full_like(scores, np.nan)
        with suppress(NumericError):
            value, _ = self.loss.value_and_grad(scores, reduction="sum", out=gradient, **self._arguments())
        return value, gradient

    def try_derivatives(self, scores: Array) -> tuple[Array, Array]:
        out = np.full_like(scores, np.nan), np.full_like(scores, np.nan)
        with suppress(NumericError):
            self.derivatives(scores, out)
        return out

    def _arguments(self) -> dict[str, Any]:
        inputs = {**self.constants, **self.columns}
        return {"label": inputs.pop("label", None), WEIGHT: inputs.pop(WEIGHT, None), "inputs": inputs}
