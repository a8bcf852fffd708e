"""The unit of work: train one candidate without one fold, and score it on that fold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lossdsl.data import Table
from lossdsl.data.table import Array
from lossdsl.errors import LossError
from lossdsl.models import MLP, Boosted
from lossdsl.sweeps.candidates import Candidate
from lossdsl.sweeps.dataset import Dataset
from lossdsl.sweeps.yardstick import Yardstick

# A finite score, or why there is none.
Outcome: TypeAlias = float | str


class Fit(NamedTuple):
    trial: int
    fold: int
    candidate: Candidate


@dataclass(frozen=True, eq=False)
class Study:
    """All that the fits have in common, which a worker gets once. `folds` has each row's fold."""

    data: Dataset
    yardstick: Yardstick
    folds: Array
    seed: int

    def run(self, fit: Fit) -> Outcome:
        try:
            score = self._score(fit.candidate, fit.fold)
        except LossError as error:
            return str(error)
        except MemoryError:
            return "There is not enough memory."
        except Exception as error:  # A library's own failure must not end the other trials either.
            return f"{type(error).__name__}: {error}"
        return score if math.isfinite(score) else f"The metric is {score}."

    def trained(
        self,
        candidate: Candidate,
        threads: int | None,
        X: Table,
        y: Any,
        weights: Any,
        inputs: dict[str, Any],
    ) -> MLP | Boosted:
        model = candidate.model(seed=self.seed, positive=self.data.positive, threads=threads)
        model.fit(X, y, weights, inputs=inputs)
        if model.interrupted_:
            raise KeyboardInterrupt
        return model

    def _score(self, candidate: Candidate, fold: int) -> float:
        data, held_out = self.data, self.folds == fold
        # Training leaves out rows of weight 0. So no table is copied, and each fold has all the classes.
        weights = data.weights_without(held_out)
        model = self.trained(candidate, 1, data.rows.table, data.labels, weights, data.inputs_for(candidate))
        rows = self.yardstick.rows
        rows = rows.take(np.flatnonzero(held_out if rows.index is None else held_out[rows.index]))
        pred = model.predict(data.rows.table.take(held_out))
        try:
            return self.yardstick.score(model.task_, pred, rows)
        except LossError as error:
            raise LossError(f"In the metric, on the fold's own rows: {error}") from None


@dataclass(frozen=True)
class Work:
    """`near_the_end` is something useful for the calling thread to do while others finish the last fits."""

    study: Study
    fits: Sequence[Fit]
    record: Callable[[Fit, Outcome], None]
    tell: Callable[[str], None]
    near_the_end: Callable[[], None] | None
