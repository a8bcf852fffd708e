"""The loss when every row has the same scores, for finding where training should start."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lossdsl.models.engine.formula import Formula
from lossdsl.models.engine.layout import Array
from lossdsl.models.engine.network import Network
from lossdsl.models.engine.ops import Batch, Chunk
from lossdsl.models.engine.problem import Problem


class ScoreLoss:
    """Calls a problem's training kernel on the rows in `sample`, or on all. Penalties count as 0."""

    def __init__(self, problem: Problem, dtype: DTypeLike, outputs: int, sample: Array | None = None) -> None:
        rows = problem.rows if sample is None else len(sample)
        problem = replace(
            problem,
            features=dict.fromkeys(problem.features, np.empty((rows, 0))),
            row_inputs={name: x if sample is None else x[sample] for name, x in problem.row_inputs.items()},
        )
        given = {*problem.features, *problem.row_inputs, *problem.constants, *problem.objective.penalties}
        kernel = problem.objective.loss
        learned = {name: 0.0 for name in kernel.inputs if name not in given}
        self._network = Network((0, outputs), "relu", dtype, learned=learned)
        formula = Formula(self._network, problem)
        self._loss = formula.loss(rows)
        slots = self._loss.slots
        for name, table in formula.row_inputs.items():
            slots.inputs[name][:, :rows] = table.T
        self._scores = [slots.inputs[name][:, :rows] for name in problem.features]
        self._gradients = [slots.gradients[name][:, :rows] for name in problem.features]
        weights = formula.row_inputs.get("sample_weight")
        count = rows if weights is None else weights.sum(dtype=np.float64)
        self._chunk = Chunk(batch=Batch(count=count), worker=0, size=rows)

    def __call__(
        self, scores: ArrayLike, learned: Mapping[str, float]
    ) -> tuple[float, Array, Array, dict[str, float]]:
        """The loss, the rows' gradients summed as they are and by size, and each scalar's gradient."""
        used = self._network.learned_at
        with np.errstate(over="ignore", invalid="ignore"):
            self._network.learned = {name: learned[name] for name in used}
            for planar in self._scores:
                planar[...] = np.reshape(scores, (-1, 1))
            value = self._loss.launch(self._chunk)
            by_row = np.concatenate(self._gradients, axis=1, dtype=np.float64)
            signed, absolute = by_row.sum(axis=1), np.abs(by_row).sum(axis=1)
        by_scalar = {name: float(self._loss.slots.gradients[name][0]) for name in used}
        return value, signed, absolute, dict.fromkeys(learned, 0.0) | by_scalar
