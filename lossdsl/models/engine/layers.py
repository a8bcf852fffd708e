"""Builds the ops that take a chunk of rows through the network and back."""

from math import inf
from typing import Any

from lossdsl.models.engine.activations import ACTIVATIONS, Activate, ActivateKeepingSlopes
from lossdsl.models.engine.layout import Array, Axis, Blocked, aligned_zeros, round_up
from lossdsl.models.engine.network import Layer, Network
from lossdsl.models.engine.ops import Op
from lossdsl.models.engine.products import DotProducts, Product, Transpose
from lossdsl.models.engine.rows import (
    GatherFeatures,
    ReadGradient,
    Stretch,
    StretchGradient,
    WriteScores,
    planar_fields,
)
from lossdsl.models.engine.tiles import Finish

# How a product multiplies by an activation's slope, given the activation's value.
_SLOPES: dict[str, dict[str, Any]] = {
    "relu": {"finish": Finish.WHERE_POSITIVE},
    "tanh": {"finish": Finish.TIMES_QUADRATIC, "constant": 1.0, "square": -1.0},
    "sigmoid": {"finish": Finish.TIMES_QUADRATIC, "linear": 1.0, "square": -1.0},
}
_KEPT_SLOPE: dict[str, Any] = {"finish": Finish.TIMES_QUADRATIC, "linear": 1.0}

_DOT_LINES_PER_VECTOR = 2
"""Dot products pay to add up lanes once for each line; the other way pays a transpose for each vector."""


class Buffer:
    """A blocked matrix with room for whole squares of vectors."""

    def __init__(self, network: Network, lines: int, length: int) -> None:
        self.shape = Blocked(round_up(lines, network.lanes), length, network.lanes)
        self.block = self.shape.block
        self.values = aligned_zeros(self.shape.size, network.dtype)


def _left(values: Array, line: Axis, depth: Axis) -> dict[str, Any]:
    steps = {
        "line_step": line.step,
        "line_jump": line.jump,
        "depth_step": depth.step,
        "depth_jump": depth.jump,
    }
    return {"left": values, **steps}


class Layers:
    """One thread's buffers for one table of features. Each unit has a line, with the rows in the lanes.

    The backward pass overwrites each layer's activations, or its kept slopes, with its gradient.
    """

    def __init__(self, network: Network, features: Array, rows: int, dropout: float = 0.0, stream: int = 0):
        self.network = network
        self.features = features
        self.rows = rows
        self.dropout = dropout
        self.stream = stream
        self.by_row = Buffer(network, rows, network.widths[0] + 1)
        self.activations = [Buffer(network, width + 1, rows) for width in network.widths]
        for width, buffer in zip(network.widths[:-1], self.activations, strict=False):
            buffer.shape.by_line(buffer.values)[width] = 1
        self.outputs = self.activations[-1]
        self._slopes: dict[int, Buffer] = {}

    def forward(self, for_backward: bool) -> list[Op]:
        network, by_row = self.network, self.by_row
        ops = [
            GatherFeatures(
                dtype=network.dtype,
                source=self.features,
                width=network.widths[0],
                target=by_row.values,
                block=by_row.block,
            ),
            self._transpose(network.widths[0], self.activations[0], by_row, to_rows=False),
        ]
        keeps_slopes = self.dropout > 0 or (for_backward and network.activation not in _SLOPES)
        for index, layer in enumerate(network.layers, 1):
            is_hidden = index < len(network.layers)
            is_fused = is_hidden and network.activation == "relu" and not keeps_slopes
            source, target = self.activations[index - 1 : index + 1]
            weights = _left(network.parameters[layer.start :], layer.output_axis, layer.input_axis)
            floor = 0.0 if is_fused else -inf
            ops.append(self._product(weights, layer.outputs, layer.inputs + 1, source, target, floor=floor))
            if is_hidden and not is_fused:
                ops.append(self._activate(index, keeps_slopes))
        return ops

    def write_scores(self, planar: Array, spans_batch: bool) -> list[Op]:
        network, outputs, fields = self.network, self.outputs, planar_fields(planar, spans_batch)
        write = WriteScores(
            outputs=outputs.values,
            block=outputs.block,
            offsets=network.offset,
            scales=network.scale,
            **fields,
        )
        stretches = (
            Stretch(dtype=planar.dtype, scores=planar[k], spans_batch=spans_batch) for k in network.stretched
        )
        return [write, *stretches]

    def read_gradient(
        self, scores: Array, planar: Array, spans_batch: bool, gradient_scale: float
    ) -> list[Op]:
        outputs, fields = self.outputs, planar_fields(planar, spans_batch)
        scales = (self.network.scale.astype(float) * gradient_scale).astype(planar.dtype)
        stretches = (
            StretchGradient(dtype=planar.dtype, scores=scores[k], gradient=planar[k], spans_batch=spans_batch)
            for k in self.network.stretched
        )
        return [
            *stretches,
            ReadGradient(outputs=outputs.values, block=outputs.block, scales=scales, **fields),
        ]

    def backward(self, always_adds: bool) -> list[Op]:
        """Follows `forward(True)` and `read_gradient`."""
        network, gradient = self.network, self.outputs
        scratch = Buffer(network, self.rows, max(layer.matrix.length for layer in network.layers))
        ops = []
        for index, layer in reversed(list(enumerate(network.layers))):
            ops += self._weight_gradient(layer, self.activations[index], gradient, scratch, always_adds)
            if index:
                target = self._slopes.get(index, self.activations[index])
                slope = _KEPT_SLOPE if self._slopes else _SLOPES[network.activation]
                weights = _left(network.parameters[layer.start :], layer.input_axis, layer.output_axis)
                ops.append(self._product(weights, layer.inputs, layer.outputs, gradient, target, **slope))
                gradient = target
        return ops

    def _product(
        self, left: dict[str, Any], lines: int, depth: int, right: Buffer, target: Buffer, **finish: Any
    ) -> Op:
        return Product(
            dtype=self.network.dtype,
            right=right.values,
            right_block=right.block,
            lines=lines,
            depth=depth,
            target=target.values,
            target_block=target.block,
            **left,
            **finish,
        )

    def _activate(self, index: int, keeps_slopes: bool) -> Op:
        network, buffer = self.network, self.activations[index]
        common: dict[str, Any] = {
            "dtype": network.dtype,
            "function": ACTIVATIONS.index(network.activation),
            "values": buffer.values,
            "units": network.widths[index],
            "block": buffer.block,
        }
        if not keeps_slopes:
            return Activate(**common)
        slopes = self._slopes.setdefault(index, Buffer(network, buffer.shape.lines, self.rows))
        stream = self.stream * len(network.layers) + index
        return ActivateKeepingSlopes(slopes=slopes.values, dropout=self.dropout, stream=stream, **common)

    def _transpose(self, units: int, by_unit: Buffer, by_row: Buffer, to_rows: bool) -> Op:
        square = self.network.lanes**2
        sides = [(by_unit.values, by_unit.block, square), (by_row.values, square, by_row.block)]
        source, target = sides if to_rows else sides[::-1]
        return Transpose(
            dtype=self.network.dtype,
            units=units,
            source=source[0],
            source_rows_stride=source[1],
            source_units_stride=source[2],
            target=target[0],
            target_rows_stride=target[1],
            target_units_stride=target[2],
        )

    def _weight_gradient(
        self, layer: Layer, inputs: Buffer, gradient: Buffer, scratch: Buffer, always_adds: bool
    ) -> list[Op]:
        """The padding of `layer.matrix` may get any finite gradient: nothing reads those weights."""
        matrix = layer.matrix
        wide, narrow = (inputs, gradient) if layer.inputs_in_lanes else (gradient, inputs)
        common: dict[str, Any] = {
            "dtype": self.network.dtype,
            "lines": matrix.lines,
            "length": matrix.length,
            "gradient_start": layer.start,
            "always_adds": always_adds,
        }
        if wide is self.activations[0]:
            by_row, ops = self.by_row, []
        elif matrix.lines * matrix.lanes <= _DOT_LINES_PER_VECTOR * self.rows:
            blocks: dict[str, Any] = {"narrow_block": narrow.block, "wide_block": wide.block}
            return [DotProducts(narrow=narrow.values, wide=wide.values, **blocks, **common)]
        else:
            by_row, ops = scratch, [self._transpose(matrix.length, wide, scratch, to_rows=True)]
        left = _left(narrow.values, narrow.shape.across, narrow.shape.along)
        product = Product(
            right=by_row.values, right_block=by_row.block, target_block=matrix.block, **left, **common
        )
        return [*ops, product]
