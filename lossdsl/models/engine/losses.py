"""Calls the formula's kernels, and adds up gradients."""

from collections.abc import Mapping

import numpy as np

from lossdsl.backends.numba.system import call_kernel
from lossdsl.backends.numba.vector import lane_sum, load, splat, store
from lossdsl.backends.numba.vector.binding import lanewise
from lossdsl.backends.numba.vector.values import Lanes
from lossdsl.models.engine.layout import Array, address, aligned_zeros
from lossdsl.models.engine.ops import Chunk, Op
from lossdsl.models.engine.records import Floats, Record, Words
from lossdsl.objective import StepKernel


@lanewise
def _larger_size(size: Lanes, x: Lanes) -> Lanes:
    """max(size, abs(x)). As integers, floats keep their order and NaN is the largest."""
    return size.to_bits().intrinsic("smax", abs(x).to_bits()).from_bits()


class Slots(Record):
    """The arrays that a `StepKernel` reads and writes."""

    addresses: Words

    def __init__(
        self, kernel: StepKernel, inputs: Mapping[str, Array], gradients: Mapping[str, Array]
    ) -> None:
        """Gradients with no place in `gradients` get a new one."""
        self.inputs = inputs
        self.gradients = dict(gradients)
        for name in set(kernel.gradients) - set(gradients):
            like = inputs[name]
            self.gradients[name] = aligned_zeros(like.size, like.dtype).reshape(like.shape)
        arrays = [inputs[name] for name in kernel.inputs] + [
            self.gradients[name] for name in kernel.gradients
        ]
        super().__init__(addresses=np.array([address(array) for array in arrays], np.int64))


class TotalWeight(Op):
    """Returns the total of the batch's sample weights."""

    weights: Floats

    def run(self, chunk: Chunk) -> float:
        batch, total = chunk.batch, 0.0
        for position in range(batch.start, batch.start + batch.rows):
            total += self.weights[batch.order[position] if batch.is_shuffled else position]
        return total


class Loss(Op):
    """Calls a `StepKernel` on the chunk."""

    step_kernel: int
    slots: Slots
    stride: int

    def run(self, chunk: Chunk) -> float:
        value: float = call_kernel(
            self.step_kernel, self.slots.addresses, chunk.size, self.stride, chunk.batch.count
        )
        return value


class Penalty(Op):
    """Calls a `StepKernel` on the weights, packed without biases or padding, and unpacks its gradient."""

    step_kernel: int
    slots: Slots
    parameters: Floats
    vectors: int
    weights_in_vector: Words
    packed_weights: Floats
    packed_gradient: Floats
    value: Floats
    gradient: Floats

    def run(self, chunk: Chunk) -> float:
        count = 0
        for vector in range(self.vectors):
            store(self.packed_weights, count, load(self.parameters, vector * self.lanes))
            count += self.weights_in_vector[vector]
        self.value[0] = call_kernel(self.step_kernel, self.slots.addresses, count, count, count)
        count = 0
        for vector in range(self.vectors):
            weights = self.weights_in_vector[vector]
            store(self.gradient, vector * self.lanes, load(self.packed_gradient, count, weights))
            count += weights
        return 0.0


class AddGradient(Op):
    """Adds `scale * factor[0] * source` to the chunk's gradient, from `start` to `stop`."""

    source: Floats
    factor: Floats
    scale: float
    start: int
    stop: int
    always_adds: int

    def run(self, chunk: Chunk) -> float:
        gradient, adds = chunk.gradient, self.always_adds >= chunk.is_first
        factor = splat(self.dtype, self.scale * self.factor[0])
        for index in range(self.start, self.stop, self.lanes):
            term = factor * load(self.source, index - self.start)
            store(gradient, index, term + load(gradient, index) if adds else term)
        return 0.0


class CheckGradient(Op):
    """After a part's last chunk, returns NaN if its gradient is NaN or too large to add up and square."""

    size: int
    parts: int

    def run(self, chunk: Chunk) -> float:
        if not chunk.is_last:
            return 0.0
        gradient, largest = chunk.gradient, splat(self.dtype, 0)
        for index in range(0, self.size, self.lanes):
            largest = _larger_size(largest, load(gradient, index))
        largest *= self.parts
        zero_or_nan: float = lane_sum(largest * largest * 0)
        return zero_or_nan
