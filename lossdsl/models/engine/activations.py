"""Hidden activations other than relu, which a product applies by itself, and dropout."""

from math import pi, sqrt

from lossdsl.backends.numba.maths import exp, normal_cdf, tanh
from lossdsl.backends.numba.vector import load, offset, splat, store, where
from lossdsl.backends.numba.vector.binding import lanewise
from lossdsl.backends.numba.vector.values import Lanes, multiply_add
from lossdsl.models.engine.ops import Chunk, Op
from lossdsl.models.engine.randomness import derive_key, uniform
from lossdsl.models.engine.records import Floats

ACTIVATIONS = ("tanh", "relu", "sigmoid", "gelu")
_TANH, _RELU, _SIGMOID, _GELU = range(len(ACTIVATIONS))

_NORMAL_PEAK = 1 / sqrt(2 * pi)


@lanewise
def _sigmoid(x: Lanes) -> Lanes:
    """This form saturates at exactly 0, where the one with exp would go through slow denormals."""
    return multiply_add(tanh(x * 0.5), 0.5, 0.5)


class Activate(Op):
    """Applies `ACTIVATIONS[function]` in place."""

    function: int
    values: Floats
    units: int
    block: int

    def run(self, chunk: Chunk) -> float:
        values = self.values
        for _ in range(0, chunk.size, self.lanes):
            for index in range(0, self.units * self.lanes, self.lanes):
                x = load(values, index)
                if self.function == _TANH:
                    x = tanh(x)
                elif self.function == _SIGMOID:
                    x = _sigmoid(x)
                else:
                    x = x * normal_cdf(x)
                store(values, index, x)
            values = offset(values, self.block)
        return 0.0


class ActivateKeepingSlopes(Op):
    """For gelu and dropout, whose slopes the backward pass can't work out from the activations."""

    function: int
    values: Floats
    slopes: Floats
    units: int
    block: int
    dropout: float
    stream: int
    """Tells this layer's random numbers from the others'."""

    def run(self, chunk: Chunk) -> float:
        values, slopes = self.values, self.slopes
        key, boost = derive_key(chunk.batch.random_key, self.stream), 1 / (1 - self.dropout)
        for row in range(chunk.start, chunk.start + chunk.size, self.lanes):
            for unit in range(self.units):
                x = load(values, unit * self.lanes)
                if self.function == _TANH:
                    y = tanh(x)
                    slope = 1 - y * y
                elif self.function == _RELU:
                    y = where(x < 0, 0, x)
                    slope = where(x > 0, splat(self.dtype, 1), 0)
                elif self.function == _SIGMOID:
                    y = _sigmoid(x)
                    slope = y - y * y
                else:
                    below = normal_cdf(x)
                    y = x * below
                    slope = below + x * exp(x * x * -0.5) * _NORMAL_PEAK
                if self.dropout > 0:
                    factor = where(uniform(self.dtype, key, unit, row) < self.dropout, 0, boost)
                    y, slope = y * factor, slope * factor
                store(values, unit * self.lanes, y)
                store(slopes, unit * self.lanes, slope)
            values, slopes = offset(values, self.block), offset(slopes, self.block)
        return 0.0
