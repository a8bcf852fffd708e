"""Connects a problem's kernels to its arrays and to a network's parameters."""

from typing import Any

import numpy as np

from lossdsl.models.engine.layout import Array, aligned_zeros, padded_lines
from lossdsl.models.engine.losses import AddGradient, Loss, Penalty, Slots
from lossdsl.models.engine.network import Network
from lossdsl.models.engine.ops import Op
from lossdsl.models.engine.problem import Problem


def feature_table(network: Network, features: Array) -> Array:
    """Compiled code checks no bounds, so every table passes through here."""
    if np.shape(features)[1:] != network.widths[:1]:
        raise ValueError(f"{network.widths[0]} features don't fit the shape {np.shape(features)}")
    return np.require(features, network.dtype, ["C", "A"])


class Formula:
    def __init__(self, network: Network, problem: Problem) -> None:
        self.network = network
        self.objective = problem.objective
        self.features = {name: feature_table(network, table) for name, table in problem.features.items()}
        used = {*self.objective.loss.inputs, "sample_weight"}
        tables = {name: table for name, table in problem.row_inputs.items() if name in used}
        lengths = sorted({len(table) for table in (*self.features.values(), *tables.values())})
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError(f"a problem's arrays need one positive number of rows, not {lengths}")
        self.row_inputs = {
            name: np.require(table, network.dtype, ["C", "A"]).reshape(len(table), -1)
            for name, table in tables.items()
        }
        self._constants = {name: np.array(x, network.dtype).ravel() for name, x in problem.constants.items()}
        self._constants |= {name: aligned_zeros(1, network.dtype) for name in self.objective.penalties}
        self._constants |= self._learned(network.parameters)
        self._penalty_gradients = {name: network.zeros() for name in self.objective.penalties}

    def _learned(self, flat: Array, start: int = 0) -> dict[str, Array]:
        return {name: flat[index - start :][:1] for name, index in self.network.learned_at.items()}

    def loss(self, rows: int) -> Loss:
        """The loss kernel on new buffers for so many rows."""
        network, kernel = self.network, self.objective.loss
        scores = {name: padded_lines(network.widths[-1], rows, network.dtype) for name in self.features}
        others = {name: padded_lines(x.shape[1], rows, network.dtype) for name, x in self.row_inputs.items()}
        by_learned = aligned_zeros(network.size - network.learned_start, network.dtype)
        gradients = {name: padded_lines(len(planar), rows, network.dtype) for name, planar in scores.items()}
        gradients |= self._learned(by_learned, network.learned_start)
        slots = Slots(kernel, self._constants | scores | others, gradients)
        stride = next(iter(scores.values())).shape[1]
        return Loss(dtype=network.dtype, step_kernel=kernel.address, slots=slots, stride=stride)

    def penalties(self) -> list[Op]:
        """Ops that work out each penalty, for `loss` and `scalar_gradients` to use."""
        return [self._penalty(name) for name in self.objective.penalties]

    def _penalty(self, name: str) -> Op:
        network, kernel, gradient = (
            self.network,
            self.objective.penalties[name],
            self._penalty_gradients[name],
        )
        is_weight = network.pack([(1.0, 0.0)] * len(network.layers), {})[: network.learned_start]
        weights_in_vector = np.count_nonzero(is_weight.reshape(-1, network.lanes), axis=1).astype(np.int64)
        packed, packed_gradient = padded_lines(2, network.learned_start, network.dtype)
        inputs = self._constants | {"net_weights": packed}
        return Penalty(
            dtype=network.dtype,
            step_kernel=kernel.address,
            slots=Slots(kernel, inputs, self._learned(gradient) | {"net_weights": packed_gradient}),
            parameters=network.parameters,
            vectors=len(weights_in_vector),
            weights_in_vector=weights_in_vector,
            packed_weights=packed,
            packed_gradient=packed_gradient,
            value=self._constants[name],
            gradient=gradient,
        )

    def scalar_gradients(self, loss: Loss, scale: float) -> list[Op]:
        """Ops that add the gradients that bypass the layers: by learned scalars, and of penalties."""
        network, gradients = self.network, loss.slots.gradients
        common: dict[str, Any] = {"dtype": network.dtype, "scale": scale, "stop": network.size}
        ops: list[Op] = []
        if network.learned_at:
            # The first learned scalar's gradient is followed by the others'.
            source, one = gradients[next(iter(network.learned_at))], np.ones(1, network.dtype)
            start = network.learned_start
            ops.append(AddGradient(source=source, factor=one, start=start, always_adds=False, **common))
        for name, source in self._penalty_gradients.items():
            if name in gradients:
                factor = gradients[name]
                ops.append(AddGradient(source=source, factor=factor, start=0, always_adds=True, **common))
        return ops
