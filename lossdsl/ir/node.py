"""The one node type. Nodes are immutable and interned, so equal expressions are the same object."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary
from zlib import crc32

# The `value` of a reduction says which axis it runs along.
OUTPUTS = None
ROWS = "across rows"
Axis = str | None

REDUCTIONS = frozenset({"sum", "largest", "logsumexp", "peak"})
# These count their argument's outputs, even after it has become the same for all of them.
_COUNTING = REDUCTIONS | {
    "is_peak",
    "cumsum",
    "pad",
    "softmax",
    "log_softmax",
    "softmax_rest",
    "log_softmax_rest",
}
CONDITIONS = frozenset({"less", "less_equal", "equal", "not_equal", "and", "or", "not", "isnan", "is_peak"})


class Shape(NamedTuple):
    """Whether a value differs by row, and how many outputs it has."""

    rows: bool
    width: int


SCALAR = Shape(False, 1)
PER_ROW = Shape(True, 1)


class Node:
    """`op` applied to `args`. `value` holds what is no expression: a number, a name, an axis, a range."""

    __slots__ = ("__weakref__", "args", "memo", "op", "order", "shape", "value")
    op: str
    args: tuple[Node, ...]
    value: Any
    shape: Shape
    order: tuple[bool, int, str, int]  # sorts alike in every process
    memo: dict[object, Any]  # what the passes have found out, which so lives as long as the node

    def __new__(cls, op: str, *args: Node, value: Any = None, shape: Shape | None = None) -> Node:
        label = f"{op} {value}"
        key = (label, shape, *map(id, args))
        node = _INTERNED.get(key)
        if node is not None:
            return node
        node = super().__new__(cls)
        node.op, node.args, node.value, node.memo = op, args, value, {}
        node.shape = shape or _shape(op, args, value)
        depth, digest = 0, crc32(label.encode())
        for arg in args:
            depth = max(depth, arg.order[1] + 1)
            digest = (digest * 0x9E3779B97F4A7C15 + arg.order[3]) ** 2 % (2**61 - 1)
        node.order = (node.shape.rows, depth, label, digest)
        with _INTERNING:
            return _INTERNED.setdefault(key, node)

    def with_args(self, args: Iterable[Node]) -> Node:
        args = tuple(args)
        if args == self.args:
            return self
        if self.op in _COUNTING and self.value != ROWS and args[0].shape.width < self.args[0].shape.width:
            args = (Node("spread", args[0], value=self.args[0].shape.width),)
        return Node(self.op, *args, value=self.value)

    def __repr__(self) -> str:
        if not self.args:
            return str(self.value)
        return f"{self.op}({', '.join(map(repr, self.args))})" if self.order[1] < 9 else f"{self.op}(…)"

    # The operators are for passes, whose zeros are structural. A user's `0*x` is built with `Node`.
    def __add__(self, other: Operand) -> Node:
        other = as_node(other)
        return other if self is ZERO else self if other is ZERO else Node("add", self, other)

    def __mul__(self, other: Operand) -> Node:
        other = as_node(other)
        if self is ZERO or other is ZERO:
            return ZERO
        return other if self is ONE else self if other is ONE else Node("mul", self, other)

    def __neg__(self) -> Node:
        return const(-self.value) if self.op == "const" else Node("mul", const(-1), self)

    def __sub__(self, other: Operand) -> Node:
        return self + -as_node(other)

    def __truediv__(self, other: Operand) -> Node:
        return self * as_node(other) ** -1

    def __pow__(self, other: Operand) -> Node:
        other = as_node(other)
        return self if other is ONE or self is ONE else Node("pow", self, other)

    def __radd__(self, other: float) -> Node:
        return const(other) + self

    def __rsub__(self, other: float) -> Node:
        return const(other) - self

    def __rmul__(self, other: float) -> Node:
        return const(other) * self

    def __rtruediv__(self, other: float) -> Node:
        return const(other) / self

    def __lt__(self, other: Operand) -> Node:
        return Node("less", self, as_node(other))

    def __gt__(self, other: Operand) -> Node:
        return Node("less", as_node(other), self)

    def __le__(self, other: Operand) -> Node:
        return Node("less_equal", self, as_node(other))

    def __ge__(self, other: Operand) -> Node:
        return Node("less_equal", as_node(other), self)

    def __and__(self, other: Node) -> Node:
        return Node("and", self, other)

    def __or__(self, other: Node) -> Node:
        return Node("or", self, other)

    def __invert__(self) -> Node:
        return Node("not", self)


Operand = Node | float
_INTERNED: WeakValueDictionary[tuple[object, ...], Node] = WeakValueDictionary()
_INTERNING = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_INTERNING.acquire, after_in_parent=_INTERNING.release, after_in_child=_INTERNING.release
    )


def _shape(op: str, args: tuple[Node, ...], value: Any) -> Shape:
    rows, width = False, 1
    for arg in args:
        rows, width = rows or arg.shape.rows, max(width, arg.shape.width)
    if op in REDUCTIONS:
        return Shape(False, width) if value == ROWS else Shape(rows, 1)
    match op:
        case "take":
            width = 1
        case "slice":
            width = value[1] - value[0]
        case "pad":
            width = value[1]
        case "spread" | "position":
            width = value
        case "list":
            width = len(value)
    return Shape(rows, width)


def const(number: float) -> Node:
    return Node("const", value=float(number) + 0.0)


def variable(name: str, shape: Shape = SCALAR) -> Node:
    return Node("input", value=name, shape=shape)


def as_node(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else const(operand)


class _Calls:
    """`F.exp(x)` builds the node for `exp(x)`."""

    def __getattr__(self, op: str) -> Callable[..., Node]:
        return lambda *args, value=None: Node(op, *map(as_node, args), value=value)


F = _Calls()
ZERO, ONE = const(0), const(1)
INFINITY, NAN = const(float("inf")), const(float("nan"))

# Inputs that the compiler supplies. No formula can spell the names with a space.
WEIGHT = "sample_weight"
COUNT = "row count"  # of the batch: its number of rows, or their total weight
