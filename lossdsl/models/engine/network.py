"""A network's shape and parameters."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lossdsl.backends.numba.vector import lanes
from lossdsl.models.engine.activations import ACTIVATIONS
from lossdsl.models.engine.layout import Array, Axis, Blocked, aligned_zeros, round_up

Weights = list[tuple[Array, Array]]

TRANSPOSE_COST = 4
"""Transposing a vector takes about as long as this many multiply-adds."""


@dataclass(frozen=True)
class Layer:
    """Where a layer's weights lie among the parameters. The bias is the weight of an extra input, 1."""

    inputs: int
    outputs: int
    start: int
    matrix: Blocked
    inputs_in_lanes: bool

    @classmethod
    def least_padded(cls, inputs: int, outputs: int, start: int, lanes: int) -> "Layer":
        """Only the weight gradient works on whole vectors of weights, so lay them out to suit it."""
        by_inputs, by_outputs = Blocked(outputs, inputs + 1, lanes), Blocked(inputs + 1, outputs, lanes)

        def cost(matrix: Blocked, is_transposed: bool) -> int:
            return round_up(matrix.length, lanes) * (matrix.lines + TRANSPOSE_COST * is_transposed)

        # The first layer's inputs come from the table with a line for each row already.
        inputs_in_lanes = cost(by_inputs, start > 0) < cost(by_outputs, True)
        return cls(inputs, outputs, start, by_inputs if inputs_in_lanes else by_outputs, inputs_in_lanes)

    @property
    def input_axis(self) -> Axis:
        return self.matrix.along if self.inputs_in_lanes else self.matrix.across

    @property
    def output_axis(self) -> Axis:
        return self.matrix.across if self.inputs_in_lanes else self.matrix.along

    def read(self, flat: Array) -> tuple[Array, Array]:
        stored = self.matrix.read(flat[self.start :])
        both = stored.T if self.inputs_in_lanes else stored
        return both[:-1].copy(), both[-1].copy()

    def write(self, flat: Array, weights: ArrayLike, bias: ArrayLike) -> None:
        both = np.empty((self.inputs + 1, self.outputs), flat.dtype)
        both[:-1], both[-1] = weights, bias
        self.matrix.write(flat[self.start :], both.T if self.inputs_in_lanes else both)


class Network:
    """Dense layers of `widths` (features, hidden..., outputs), whose weights start at 0. It pickles.

    A score is `offset + scale * output`, each a scalar or one per output, and is not trained.
    The outputs listed in `stretched` give the sinh of that, so that they move in proportion to their size.
    `learned` gives the starting values of the formula's `learn` scalars, and `learned_scale` the unit that
    an optimiser measures each in.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        dtype: DTypeLike,
        *,
        offset: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        stretched: Sequence[int] = (),
        learned: Mapping[str, float] | None = None,
        learned_scale: Mapping[str, float] | None = None,
    ) -> None:
        self.widths = tuple(map(int, widths))
        self.activation = activation
        self.dtype = np.dtype(dtype)
        if activation not in ACTIVATIONS or self.dtype not in (np.float32, np.float64):
            raise ValueError(f"there is no {activation} network in {self.dtype}")
        if len(self.widths) < 2 or self.widths[0] < 0 or min(self.widths[1:]) < 1:
            raise ValueError(f"a network can't have the widths {self.widths}")
        self.offset = np.full(self.widths[-1], offset, self.dtype)
        self.scale = np.full(self.widths[-1], scale, self.dtype)
        self.stretched = sorted({range(self.widths[-1])[output] for output in stretched})
        self.lanes = lanes(self.dtype)

        self.layers: list[Layer] = []
        self.learned_start = 0
        for inputs, outputs in pairwise(self.widths):
            self.layers.append(Layer.least_padded(inputs, outputs, self.learned_start, self.lanes))
            self.learned_start += self.layers[-1].matrix.size
        self.learned_at = {name: self.learned_start + index for index, name in enumerate(learned or {})}
        self.size = self.learned_start + round_up(len(self.learned_at), self.lanes)
        self.parameters = self.pack([], learned or {})
        self.learned_scale = dict.fromkeys(self.learned_at, 1.0) | dict(learned_scale or {})

    def __reduce__(self) -> tuple[Any, ...]:
        # The layout depends on the CPU, so it doesn't travel.
        return _restore, (self.widths, self.activation, self.dtype, self._options(), self.weights)

    def with_inputs(self, origins: Array) -> "Network":
        """A copy whose input i is this one's `origins[i]`. For -1 it is a new one, with no weight yet."""
        widths, weights = (len(origins), *self.widths[1:]), for_inputs(self.weights, origins)
        return _restore(widths, self.activation, self.dtype, self._options(), weights)

    def _options(self) -> dict[str, Any]:
        scores = {"offset": self.offset, "scale": self.scale, "stretched": self.stretched}
        return scores | {"learned": self.learned, "learned_scale": self.learned_scale}

    @contextmanager
    def trying(self, parameters: Array) -> Iterator[None]:
        """Within this block it has these parameters."""
        own = self.parameters.copy()
        try:
            self.parameters[:] = parameters
            yield
        finally:
            self.parameters[:] = own

    def zeros(self) -> Array:
        """An array that is laid out as the parameters are."""
        return aligned_zeros(self.size, self.dtype)

    def pack(self, weights: Sequence[tuple[ArrayLike, ArrayLike]], learned: Mapping[str, float]) -> Array:
        flat = self.zeros()
        for layer, (matrix, bias) in zip(self.layers, weights, strict=False):
            layer.write(flat, matrix, bias)
        for name, value in learned.items():
            flat[self.learned_at[name]] = value
        return flat

    def unpack(self, flat: Array) -> tuple[Weights, dict[str, float]]:
        learned = {name: float(flat[index]) for name, index in self.learned_at.items()}
        return [layer.read(flat) for layer in self.layers], learned

    @property
    def weights(self) -> Weights:
        """A copy of each layer's (W of shape (in, out), b). Assignable."""
        return self.unpack(self.parameters)[0]

    @weights.setter
    def weights(self, weights: Sequence[tuple[ArrayLike, ArrayLike]]) -> None:
        shapes = [(np.shape(matrix), np.shape(bias)) for matrix, bias in weights]
        expected = [((layer.inputs, layer.outputs), (layer.outputs,)) for layer in self.layers]
        if shapes != expected:
            raise ValueError(f"the weights have the shapes {shapes}, not {expected}")
        self.parameters[: self.learned_start] = self.pack(weights, {})[: self.learned_start]

    @property
    def learned(self) -> dict[str, float]:
        """The current values of the `learn` scalars. Assignable."""
        return self.unpack(self.parameters)[1]

    @learned.setter
    def learned(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.parameters[self.learned_at[name]] = value


def for_inputs(weights: Weights, origins: Array) -> Weights:
    (matrix, bias), *others = weights
    return [(np.pad(matrix, ((0, 1), (0, 0)))[origins], bias), *others]


def _restore(
    widths: Sequence[int], activation: str, dtype: DTypeLike, options: Mapping[str, Any], weights: Weights
) -> Network:
    network = Network(widths, activation, dtype, **options)
    network.weights = weights
    return network
