"""The values of a formula's parts, computed in NumPy."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from lossdsl.backends.arrays import evaluate
from lossdsl.calls.arguments import Arguments, Array, Value, checked_arguments
from lossdsl.ir import COUNT, WEIGHT, Node, Shape, input_names
from lossdsl.passes.pipeline import lowered_values
from lossdsl.syntax import Formula


class Trace(dict[str, Array]):
    """Each definition's values by its name, and last the unreduced "loss". It prints as a table."""

    def __repr__(self) -> str:
        names = max(map(len, self))
        shapes = max(len(str(array.shape)) for array in self.values())
        lines = []
        for name, array in self.items():
            start = f"{name:{names}}  {array.shape!s:{shapes}}  "
            lines.append(start + np.array2string(array, precision=6, threshold=24, prefix=start))
        return "\n".join(lines)


@lru_cache(maxsize=128)
def _lowered(
    formula: Formula, nodes: tuple[Node, ...], shapes: tuple[tuple[str, Shape], ...]
) -> list[tuple[Node, Shape]]:
    return lowered_values(formula, list(nodes), dict(shapes))


def part_values(
    formula: Formula, nodes: Sequence[Node], arguments: Arguments, inputs: Mapping[str, Array], rows: int
) -> list[tuple[Array, Shape]]:
    """Each node's values, with two axes, and its shape."""
    lowered, shapes = zip(*_lowered(formula, tuple(nodes), tuple(arguments.shapes.items())), strict=True)
    count = inputs[WEIGHT].sum(dtype=float) if WEIGHT in inputs else rows
    arrays = evaluate(lowered, {**inputs, COUNT: count}, rows, arguments.dtype)
    return [
        (np.broadcast_to(x, (rows if shape.rows else 1, shape.width)), shape)
        for x, shape in zip(arrays, shapes, strict=True)
    ]


def trace(formula: Formula, values: Mapping[str, Value]) -> Trace:
    parts = {name: node for name, node in formula.definitions.items() if input_names(node) <= values.keys()}
    parts.pop("loss", None)
    parts["loss"] = formula.root
    arguments = checked_arguments(
        formula, values, sorted(frozenset().union(*map(input_names, parts.values())))
    )
    found = part_values(formula, list(parts.values()), arguments, arguments.matrices(values), arguments.rows)
    return Trace(
        {
            name: x.reshape(arguments.array_shape(shape)).copy()
            for name, (x, shape) in zip(parts, found, strict=True)
        }
    )
