"""Rows as the engine takes them, with the one compiled kernel that serves training and scoring."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lossdsl.data.table import Array
from lossdsl.errors import NumericError
from lossdsl.ir import Shape
from lossdsl.models import engine
from lossdsl.models.faults import explain_not_finite
from lossdsl.models.limits import Limits
from lossdsl.models.recipe import Recipe
from lossdsl.models.rows import WEIGHT, Rows
from lossdsl.objective import compile_objective


@dataclass(frozen=True)
class Bound:
    recipe: Recipe
    rows: Rows
    problem: engine.Problem
    dtype: np.dtype[Any]

    @classmethod
    def of(
        cls, recipe: Recipe, rows: Rows, dtype: np.dtype[Any], reduction: str, tell: Callable[[str], None]
    ) -> "Bound":
        features = {
            name: recipe.encoder.transform(t, rows.index, dtype, tell) for name, t in rows.tables.items()
        }
        return cls.encoded(recipe, rows, features, dtype, reduction)

    @classmethod
    def encoded(
        cls, recipe: Recipe, rows: Rows, features: Mapping[str, Array], dtype: np.dtype[Any], reduction: str
    ) -> "Bound":
        loss = recipe.loss
        columns, constants = rows.inputs_for(loss)
        if WEIGHT in rows.columns:
            columns[WEIGHT] = rows.columns[WEIGHT]
        shapes = {name: Shape(True, recipe.task.outputs) for name in features}
        shapes |= {name: Shape(True, column.shape[1]) for name, column in columns.items()}
        shapes |= {name: Shape(False, np.size(value)) for name, value in constants.items()}
        objective = compile_objective(
            loss, dtype=dtype, shapes=shapes, wrt=(*features, *loss.learned), reduction=reduction, planar=True
        )
        fixed = {name: value for name, value in constants.items() if name not in loss.learned}
        return cls(recipe, rows, engine.Problem(objective, features, columns, fixed), dtype)

    def clip(self, limits: Limits | None, tell: Callable[[str], None]) -> None:
        if limits is not None:
            for matrix in self.problem.features.values():
                limits.apply(matrix, self.recipe.encoder, self.rows.place, tell)

    def explain(self, when: str, network: engine.Network, rows: Array | None = None) -> NumericError:
        """Why the loss of these rows (default: all) isn't finite with the network as it stands."""
        scores = {
            name: engine.predict(network, matrix if rows is None else matrix[rows])
            for name, matrix in self.problem.features.items()
        }
        suspects = self.rows if rows is None else self.rows.take(rows)
        matrices = [matrix for matrix, _ in network.weights]
        return explain_not_finite(when, self.recipe.loss, scores, suspects, network.learned, matrices)
