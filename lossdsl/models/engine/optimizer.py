"""Update rules and their state."""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from lossdsl.backends.numba import maths
from lossdsl.backends.numba.vector import load, splat, store
from lossdsl.backends.numba.vector.binding import lanewise
from lossdsl.backends.numba.vector.values import Lanes, multiply_add, select
from lossdsl.models.engine.layout import Array
from lossdsl.models.engine.network import Network, for_inputs
from lossdsl.models.engine.ops import Chunk, Op, call
from lossdsl.models.engine.records import Floats, Record

OPTIMIZERS = ("sgd", "rmsprop", "adam", "adamw")
_SGD, _RMSPROP, _ADAM, _ADAMW = range(len(OPTIMIZERS))

_BETA_1, _BETA_2, _RMSPROP_ALPHA, _EPSILON = 0.9, 0.999, 0.99, 1e-8


# A dead unit's moments and decayed weights shrink for ever, and many CPUs are very slow on denormals.
# These two stop them on the way, where they are still far too small to change a result.
@lanewise
def _flushed(x: Lanes) -> Lanes:
    return select(abs(x) < sqrt(x.limits.tiny), 0, x)


@lanewise
def _decayed(x: Lanes, factor: Lanes) -> Lanes:
    return multiply_add(x, factor, float(x.limits.tiny))


class Clock(Record):
    steps: int = 0
    learning_rate: float = 0.0
    first_weight: float = 0.0
    """1 - beta_1^steps"""
    second_weight: float = 0.0


class Tick(Op):
    """Counts a step, then runs `update`."""

    clock: Clock
    update: Op

    def run(self, chunk: Chunk) -> float:
        clock = self.clock
        clock.steps += 1
        clock.first_weight = _BETA_1 * clock.first_weight + (1 - _BETA_1)
        clock.second_weight = _BETA_2 * clock.second_weight + (1 - _BETA_2)
        call(self.update, chunk)
        return 0.0


class Update(Op):
    """Applies `OPTIMIZERS[rule]` to the chunk's parameters that lie from `start` to `stop`."""

    rule: int
    clock: Clock
    parameters: Floats
    gradients: Floats
    """One for each `part_rows` rows of the batch, added in order."""
    gradient_stride: int
    part_rows: int
    first_moment: Floats
    second_moment: Floats
    momentum: float
    weight_decay: float
    start: int
    stop: int
    is_learned: int
    """Learned scalars don't decay, and are measured in `scales`."""
    scales: Floats

    def run(self, chunk: Chunk) -> float:
        rate = self.clock.learning_rate
        step, epsilon, memory, momentum, intake = rate, _EPSILON, _RMSPROP_ALPHA, self.momentum, 1.0
        if self.rule >= _ADAM:
            # Both bias corrections move out of the loop, into the step and epsilon.
            correction = sqrt(self.clock.second_weight)
            step, epsilon = rate * correction / self.clock.first_weight, _EPSILON * correction
            memory, momentum, intake = _BETA_2, _BETA_1, 1 - _BETA_1
        start = chunk.start if chunk.start > self.start else self.start
        stop = chunk.start + chunk.size if chunk.start + chunk.size < self.stop else self.stop
        parts = (chunk.batch.rows + self.part_rows - 1) // self.part_rows
        decays = self.weight_decay > 0 and not self.is_learned
        for index in range(start, stop, self.lanes):
            weight, gradient = load(self.parameters, index), load(self.gradients, index)
            for part in range(1, parts):
                gradient += load(self.gradients, part * self.gradient_stride + index)
            unit = splat(self.dtype, 1)
            if self.is_learned:
                unit = load(self.scales, index - self.start)
                gradient *= unit
            if decays:
                if self.rule == _ADAMW:
                    weight *= 1 - rate * self.weight_decay
                else:
                    gradient += weight * self.weight_decay
            size = splat(self.dtype, 1)
            if self.rule != _SGD:
                square = _decayed(load(self.second_moment, index), splat(self.dtype, memory))
                square += gradient * (1 - memory) * gradient
                store(self.second_moment, index, square)
                size = maths.sqrt(square) + epsilon
            if self.rule == _RMSPROP:
                gradient /= size
            if momentum > 0:
                gradient = _flushed(load(self.first_moment, index) * momentum + gradient * intake)
                store(self.first_moment, index, gradient)
            if self.rule >= _ADAM:
                gradient /= size
            weight -= gradient * (unit * step)
            store(self.parameters, index, _flushed(weight) if decays else weight)
        return 0.0


class Optimizer:
    """PyTorch's rule of that name. It keeps its moments from one `Trainer` to the next, and pickles.

    `momentum` applies to sgd and rmsprop. Weight decay spares the learned scalars.
    The rule sees the gradient of `gradient_scale * loss`, which can bring a loss in any units to order 1.
    """

    def __init__(
        self,
        network: Network,
        name: str,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        gradient_scale: float = 1.0,
    ) -> None:
        self.network = network
        self.rule = OPTIMIZERS.index(name)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.gradient_scale = gradient_scale
        self.clock = Clock()
        self.moments = [network.zeros(), network.zeros()]

    def __getstate__(self) -> dict[str, Any]:
        clock = {name: getattr(self.clock, name) for name in Clock.fields}
        return vars(self) | {"clock": clock, "moments": [self.network.unpack(flat) for flat in self.moments]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.clock = Clock(**state["clock"])
        self.moments = [self.network.pack(*unpacked) for unpacked in state["moments"]]

    def moved_to(self, network: Network, origins: Array) -> "Optimizer":
        """A copy, for `self.network.with_inputs(origins)`."""
        state, moved = self.__getstate__(), Optimizer.__new__(Optimizer)
        moments = [(for_inputs(weights, origins), learned) for weights, learned in state["moments"]]
        moved.__setstate__(state | {"network": network, "moments": moments})
        return moved

    def take_mean_of(self, copies: Sequence["Optimizer"], weights: Sequence[float]) -> None:
        """Their parameters and moments, and the clock of the one that went furthest."""
        states = [[copy.network.parameters, *copy.moments] for copy in copies]
        means = np.average(states, axis=0, weights=np.array(weights, np.float64))
        self.clock = max((copy.clock for copy in copies), key=lambda clock: clock.steps)
        self.network.parameters[:], self.moments[0][:], self.moments[1][:] = means

    def updates(self, gradients: Array, part_rows: int) -> list[Op]:
        network = self.network
        scales = network.pack([], network.learned_scale)[network.learned_start :].copy()
        ranges = [(0, network.learned_start, False), (network.learned_start, network.size, True)]
        return [
            Update(
                dtype=network.dtype,
                rule=self.rule,
                clock=self.clock,
                parameters=network.parameters,
                gradients=gradients,
                gradient_stride=gradients.shape[1],
                part_rows=part_rows,
                first_moment=self.moments[0],
                second_moment=self.moments[1],
                momentum=self.momentum,
                weight_decay=self.weight_decay,
                is_learned=is_learned,
                scales=scales,
                start=start,
                stop=stop,
            )
            for start, stop, is_learned in ranges
            if start < stop
        ]
