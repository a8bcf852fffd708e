"""Expressions of numbers alone, such as a parameter's default."""

from typing import Any

import numpy as np

from lossdsl.functions import FUNCTIONS, MIXING
from lossdsl.ir import Node, const, input_names, walk
from lossdsl.syntax.formula import Default


def default_node(value: Default) -> Node:
    return Node("list", value=tuple(value)) if isinstance(value, list) else const(value)


def constant_value(root: Node) -> Default | None:
    """The value of an expression of numbers alone, else None."""
    if input_names(root):
        return None
    values: dict[Node, Any] = {}
    for node in walk(root):
        function = FUNCTIONS[{"plus": "add", "times": "mul"}.get(node.op, node.op)]
        if not node.args:
            values[node] = np.asarray(node.value)
        elif function.numpy is None:
            numbers = [values[arg].tolist() for arg in node.args]
            if function.means is None or node.op in MIXING:
                return None
            values[node] = np.asarray(constant_value(function.means(*map(default_node, numbers))), float)
        else:
            try:
                with np.errstate(all="ignore"):
                    values[node] = np.asarray(function.numpy(*map(values.get, node.args)), float)
            except ValueError:  # lists of two lengths
                return None
    value: Default = values[root].tolist()
    return value
