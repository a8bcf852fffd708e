"""Builds the stages that give one batch's loss and gradient."""

from dataclasses import replace
from typing import Any

import numpy as np

from lossdsl.models.engine.layers import Layers
from lossdsl.models.engine.layout import CACHE_LINE, Array, aligned_zeros, round_up
from lossdsl.models.engine.losses import AddGradient, Loss, Penalty, Slots, SumParts, TotalWeight
from lossdsl.models.engine.network import Network
from lossdsl.models.engine.ops import Op
from lossdsl.models.engine.problem import Problem
from lossdsl.models.engine.rows import GatherInput, ReadGradient, WriteScores
from lossdsl.models.engine.stages import Stages
from lossdsl.models.engine.team import Cut, Team, forward_work
from lossdsl.objective import StepKernel

_LONGEST_UNCUT_BATCH = 1024


def feature_table(network: Network, features: Array) -> Array:
    if np.ndim(features) != 2 or features.shape[1] != network.widths[0]:
        raise ValueError(
            f"the network takes {network.widths[0]} features, not the shape {np.shape(features)}"
        )
    return np.require(features, network.dtype, ["C", "A"])


def write_scores(layers: Layers, planar: Array, spans_batch: bool) -> Op:
    network = layers.network
    fields = _score_fields(layers, planar, spans_batch)
    return WriteScores(offsets=network.offset, scales=network.scale, **fields)


def _score_fields(layers: Layers, planar: Array, spans_batch: bool) -> dict[str, Any]:
    outputs = {"outputs": layers.outputs.values, "block": layers.outputs.block}
    return outputs | _planar_fields(planar, spans_batch)


def _planar_fields(planar: Array, spans_batch: bool) -> dict[str, Any]:
    width, stride = planar.shape
    return {
        "dtype": planar.dtype,
        "planar": planar,
        "width": width,
        "stride": stride,
        "spans_batch": spans_batch,
    }


def padded_lines(lines: int, length: int, dtype: np.dtype[Any]) -> Array:
    """Zeros whose lines are an odd number of cache lines long, so that they spread over the cache's sets."""
    per_line = CACHE_LINE // dtype.itemsize
    stride = (round_up(length, per_line) // per_line | 1) * per_line
    return aligned_zeros(lines * stride, dtype).reshape(lines, stride)


class Plan:
    """How batches of up to `rows` rows of a problem are computed. `gradient_scale=None` is forward only."""

    def __init__(
        self,
        network: Network,
        problem: Problem,
        rows: int,
        gradient_scale: float | None,
        dropout: float = 0.0,
    ) -> None:
        self.network = network
        self.objective = problem.objective
        self.rows = rows
        self.has_gradient = gradient_scale is not None
        self.gradient_scale = gradient_scale or 0.0
        self.dropout = dropout
        self._read(problem)

        self.work = forward_work(network, rows) * len(self.features) * (3 if self.has_gradient else 1)
        self.cut = Cut.of_rows(network, rows, self.work)
        is_splittable = self.objective.loss.splittable
        if not is_splittable and self.cut.parts == 1 and rows <= _LONGEST_UNCUT_BATCH:
            self.cut = replace(self.cut, chunk_size=self.cut.part_size)
        self.spans_batch = not is_splittable and self.cut.chunk_size < rows
        self.gradients = padded_lines(self.cut.parts, network.size * self.has_gradient, network.dtype)
        self._penalty_gradients: dict[str, Array] = {}

    def _read(self, problem: Problem) -> None:
        network, dtype = self.network, self.network.dtype
        used = self.objective.loss.inputs
        self.features = {name: feature_table(network, x) for name, x in problem.features.items()}
        tables = {name: x for name, x in problem.row_inputs.items() if name in {*used, "sample_weight"}}
        lengths = {len(x) for x in (*problem.features.values(), *tables.values())}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError(
                f"a problem's arrays need the same, positive number of rows, not {sorted(lengths)}"
            )
        self.row_inputs = {
            name: np.require(x, dtype, ["C", "A"]).reshape(len(x), -1) for name, x in tables.items()
        }
        self.constants = {name: np.array(x, dtype).reshape(-1) for name, x in problem.constants.items()}
        self.constants |= {name: aligned_zeros(1, dtype) for name in self.objective.penalties}
        self.constants |= self._learned(network.parameters)

    def _learned(self, flat: Array, start: int = 0) -> dict[str, Array]:
        return {name: flat[index - start :][:1] for name, index in self.network.learned_at.items()}

    def build(self, team: Team, checks: bool = False) -> Op:
        """An op that returns the batch's loss and leaves its gradient in `gradients[0]`.

        With `checks`, the loss is NaN if the gradient isn't fit for an optimiser.
        """
        network, dtype = self.network, self.network.dtype
        penalties = [self._penalty(name, kernel) for name, kernel in self.objective.penalties.items()]
        stages = [*penalties, *(self._around_loss(team) if self.spans_batch else [self._in_one_pass(team)])]
        if self.has_gradient:
            total = SumParts(
                dtype=dtype,
                gradients=self.gradients,
                stride=self.gradients.shape[1],
                part_rows=self.cut.part_size,
                checks=checks,
            )
            stages.append(team.stage(self.cut.of_parameters(network), [[total]]))
        weights = self.row_inputs.get("sample_weight")
        return Stages(
            dtype=dtype,
            stages=stages,
            stage_count=len(stages),
            is_weighted=weights is not None,
            total_weight=None if weights is None else TotalWeight(dtype=dtype, weights=weights),
        )

    def _in_one_pass(self, team: Team) -> Op:
        programs = []
        for _ in range(team.workers_for(self.cut)):
            layers, loss = self._layers(), self._loss(self.cut.chunk_size)
            program = [*self._forward(layers, loss, self.has_gradient), loss]
            if self.has_gradient:
                program += self._backward(layers, loss) + self._scalar_gradients(loss)
            programs.append(program)
        return team.stage(self.cut, programs, self.gradients)

    def _around_loss(self, team: Team) -> list[Op]:
        """A batch-level loss needs all scores at once. A second forward pass spares keeping activations."""
        loss = self._loss(self.rows)
        workers = [self._layers() for _ in range(team.workers_for(self.cut))]
        whole = Cut.whole(self.rows)
        stages = [
            team.stage(self.cut, [self._forward(layers, loss, False) for layers in workers]),
            team.stage(whole, [[loss]]),
        ]
        if self.has_gradient:
            programs = [
                [
                    *(op for each in layers.values() for op in each.forward(True)),
                    *self._backward(layers, loss),
                ]
                for layers in workers
            ]
            stages.append(team.stage(self.cut, programs, self.gradients))
            if scalars := self._scalar_gradients(loss):
                stages.append(team.stage(whole, [scalars], self.gradients))
        return stages

    def _layers(self) -> dict[str, Layers]:
        return {
            name: Layers(self.network, features, self.cut.chunk_size, self.dropout, stream)
            for stream, (name, features) in enumerate(self.features.items())
        }

    def _loss(self, rows: int) -> Loss:
        network, kernel = self.network, self.objective.loss
        widths = dict.fromkeys(self.features, network.widths[-1])
        widths |= {name: source.shape[1] for name, source in self.row_inputs.items()}
        planar = {name: padded_lines(width, rows, network.dtype) for name, width in widths.items()}
        by_learned = aligned_zeros(network.size - network.learned_start, network.dtype)
        slots = Slots(kernel, self.constants | planar, self._learned(by_learned, network.learned_start))
        stride = next(iter(planar.values())).shape[1]
        return Loss(dtype=network.dtype, step_kernel=kernel.address, slots=slots, stride=stride)

    def _forward(self, layers: dict[str, Layers], loss: Loss, for_backward: bool) -> list[Op]:
        ops: list[Op] = [
            GatherInput(source=source, **_planar_fields(loss.slots.inputs[name], self.spans_batch))
            for name, source in self.row_inputs.items()
        ]
        for name, each in layers.items():
            ops += [
                *each.forward(for_backward),
                write_scores(each, loss.slots.inputs[name], self.spans_batch),
            ]
        return ops

    def _backward(self, layers: dict[str, Layers], loss: Loss) -> list[Op]:
        scales = (self.network.scale.astype(np.float64) * self.gradient_scale).astype(self.network.dtype)
        ops: list[Op] = []
        for name, each in layers.items():
            fields = _score_fields(each, loss.slots.gradients[name], self.spans_batch)
            ops += [ReadGradient(scales=scales, **fields), *each.backward(always_adds=bool(ops))]
        return ops

    def _scalar_gradients(self, loss: Loss) -> list[Op]:
        """Adds the gradients that don't go through the layers: by learned scalars, and of penalties."""
        network = self.network
        common: dict[str, Any] = {"dtype": network.dtype, "scale": self.gradient_scale, "stop": network.size}
        ops: list[Op] = []
        if network.learned_at:
            one, start = np.ones(1, network.dtype), network.learned_start
            source = loss.slots.gradients[next(iter(network.learned_at))]
            ops.append(AddGradient(source=source, factor=one, start=start, always_adds=False, **common))
        for name, source in self._penalty_gradients.items():
            if name in loss.slots.gradients:
                factor = loss.slots.gradients[name]
                ops.append(AddGradient(source=source, factor=factor, start=0, always_adds=True, **common))
        return ops

    def _penalty(self, name: str, kernel: StepKernel) -> Op:
        network = self.network
        is_weight = network.pack([(1.0, 0.0)] * len(network.layers), {})[: network.learned_start]
        weights_in_vector = np.count_nonzero(is_weight.reshape(-1, network.lanes), axis=1).astype(np.int64)
        packed, packed_gradient = padded_lines(2, network.learned_start, network.dtype)
        gradient = self._penalty_gradients[name] = network.zeros()
        inputs = self.constants | {"net_weights": packed}
        slots = Slots(kernel, inputs, self._learned(gradient) | {"net_weights": packed_gradient})
        return Penalty(
            dtype=network.dtype,
            step_kernel=kernel.address,
            slots=slots,
            parameters=network.parameters,
            vectors=len(weights_in_vector),
            weights_in_vector=weights_in_vector,
            packed_weights=packed,
            packed_gradient=packed_gradient,
            value=self.constants[name],
            gradient=gradient,
        )
