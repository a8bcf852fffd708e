"""Runs a lowered graph in NumPy, one operation at a time. Nothing is compiled, so it suits inspection."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lossdsl.functions import FUNCTIONS
from lossdsl.ir import ROWS, Node, walk
from lossdsl.passes.derivative import BACKWARDS

Array = NDArray[Any]


def evaluate(roots: Sequence[Node], inputs: Mapping[str, Any], rows: int, dtype: DTypeLike) -> list[Array]:
    """Inputs and results have two axes, rows and outputs. An axis of size 1 is the same all along."""
    values: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in walk(*roots):
            args = [values[arg] for arg in node.args]
            value = inputs[node.value] if node.op == "input" else _applied(node, args, rows)
            values[node] = np.array(value, dtype, ndmin=2, copy=None)
    return [values[root] for root in roots]


def _applied(node: Node, args: list[Array], rows: int) -> Any:
    match node.op:
        case "const" | "list":
            return node.value
        case "position":
            return np.arange(node.value)
        case "sum" | "largest":
            reduction = np.add if node.op == "sum" else np.maximum
            x = np.broadcast_to(args[0], (rows, args[0].shape[1])) if node.value == ROWS else args[0]
            return reduction.reduce(x, axis=0 if node.value == ROWS else 1, keepdims=True, dtype=np.float64)
        case "spread":
            return np.broadcast_to(args[0], (len(args[0]), node.value))
        case "take":
            return args[0][:, [int(node.args[1].value)]]
        case "slice":
            return args[0][:, slice(*node.value)]
        case "pad":
            start, width = node.value
            return np.pad(args[0], [(0, 0), (start, width - start - args[0].shape[1])])
        case "cumsum":
            order = slice(None, None, -1 if node.value == BACKWARDS else 1)
            return np.cumsum(args[0][:, order], axis=1)[:, order]
    function = FUNCTIONS[node.op].numpy
    assert function, f"{node.op} is not lowered"
    return function(*args)
