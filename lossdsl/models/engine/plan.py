"""Builds the stages that give one batch's loss and gradient."""

from dataclasses import replace

from lossdsl.models.engine.formula import Formula
from lossdsl.models.engine.layers import Layers
from lossdsl.models.engine.layout import padded_lines
from lossdsl.models.engine.losses import CheckGradient, Loss, TotalWeight
from lossdsl.models.engine.network import Network
from lossdsl.models.engine.ops import Op
from lossdsl.models.engine.problem import Problem
from lossdsl.models.engine.rows import GatherInput, planar_fields
from lossdsl.models.engine.stages import Stages
from lossdsl.models.engine.team import Cut, Team, forward_work

_LONGEST_UNCUT_BATCH = 1024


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
        self.formula = Formula(network, problem)
        self.rows = rows
        self.has_gradient = gradient_scale is not None
        self.gradient_scale = gradient_scale or 0.0
        self.dropout = dropout
        self.work = forward_work(network, rows) * len(problem.features) * (3 if self.has_gradient else 1)
        self.cut = Cut.of_rows(network, rows, self.work)
        is_splittable = problem.objective.loss.splittable
        if not is_splittable and self.cut.parts == 1 and rows <= _LONGEST_UNCUT_BATCH:
            self.cut = replace(self.cut, chunk_size=self.cut.part_size)
        self.spans_batch = not is_splittable and self.cut.chunk_size < rows
        self.gradients = padded_lines(self.cut.parts, network.size * self.has_gradient, network.dtype)

    def build(self, team: Team, checks: bool = False) -> Op:
        """An op that returns the batch's loss and leaves each part's gradient in `gradients`.

        With `checks`, the loss is NaN if the gradient isn't fit for an optimiser.
        """
        dtype, stages = self.network.dtype, self.formula.penalties()
        last: list[Op] = []
        if checks:
            last.append(CheckGradient(dtype=dtype, size=self.network.size, parts=self.cut.parts))
        stages += self._around_loss(team, last) if self.spans_batch else [self._in_one_pass(team, last)]
        weights = self.formula.row_inputs.get("sample_weight")
        return Stages(
            dtype=dtype,
            stages=stages,
            stage_count=len(stages),
            is_weighted=weights is not None,
            total_weight=None if weights is None else TotalWeight(dtype=dtype, weights=weights),
        )

    def _in_one_pass(self, team: Team, last: list[Op]) -> Op:
        programs = []
        for _ in range(team.workers_for(self.cut)):
            streams, loss = self._streams(), self.formula.loss(self.cut.chunk_size)
            program = [*self._forward(streams, loss, self.has_gradient), loss]
            if self.has_gradient:
                program += self._backward(streams, loss)
                program += self.formula.scalar_gradients(loss, self.gradient_scale)
            programs.append(program + last)
        return team.stage(self.cut, programs, self.gradients)

    def _around_loss(self, team: Team, last: list[Op]) -> list[Op]:
        """A batch-level loss needs all scores at once. A second forward pass spares keeping activations."""
        loss, whole = self.formula.loss(self.rows), Cut.whole(self.rows)
        workers = [self._streams() for _ in range(team.workers_for(self.cut))]
        forward = team.stage(self.cut, [self._forward(streams, loss, False) for streams in workers])
        stages = [forward, team.stage(whole, [[loss]])]
        if self.has_gradient:
            programs = []
            for streams in workers:
                again = [op for layers in streams.values() for op in layers.forward(True)]
                programs.append(again + self._backward(streams, loss) + last)
            stages.append(team.stage(self.cut, programs, self.gradients))
            if scalars := self.formula.scalar_gradients(loss, self.gradient_scale):
                stages.append(team.stage(whole, [scalars + last], self.gradients))
        return stages

    def _streams(self) -> dict[str, Layers]:
        """The network's buffers for each table of features."""
        return {
            name: Layers(self.network, features, self.cut.chunk_size, self.dropout, stream)
            for stream, (name, features) in enumerate(self.formula.features.items())
        }

    def _forward(self, streams: dict[str, Layers], loss: Loss, for_backward: bool) -> list[Op]:
        planar = loss.slots.inputs
        ops: list[Op] = [
            GatherInput(source=source, **planar_fields(planar[name], self.spans_batch))
            for name, source in self.formula.row_inputs.items()
        ]
        for name, layers in streams.items():
            ops += [*layers.forward(for_backward), *layers.write_scores(planar[name], self.spans_batch)]
        return ops

    def _backward(self, streams: dict[str, Layers], loss: Loss) -> list[Op]:
        ops: list[Op] = []
        for name, layers in streams.items():
            scores, gradient = loss.slots.inputs[name], loss.slots.gradients[name]
            read = layers.read_gradient(scores, gradient, self.spans_batch, self.gradient_scale)
            ops += [*read, *layers.backward(always_adds=bool(ops))]
        return ops
