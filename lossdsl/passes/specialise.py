"""Gives a formula the shapes of one call, and replaces each function that only means another."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from lossdsl.errors import FormulaError, InputError
from lossdsl.functions import FUNCTIONS, OVER_BATCH
from lossdsl.functions.operators import is_logarithm
from lossdsl.ir import (
    COUNT,
    ONE,
    ROWS,
    SCALAR,
    WEIGHT,
    F,
    Node,
    Shape,
    bottom_up,
    const,
    input_names,
    variable,
    walk,
)
from lossdsl.syntax import Formula
from lossdsl.syntax.formula import NET_WEIGHTS

_SUMMARIES = ("sum", "mean", "min", "max", "logsumexp")
_TYPICAL_OUTPUTS = 3


def output_count(shapes: Mapping[str, Shape]) -> int:
    """That of `pred`; in a formula without it, that of the widest input."""
    return (
        shapes["pred"].width
        if "pred" in shapes
        else max((shape.width for shape in shapes.values()), default=1)
    )


def specialise(formula: Formula, shapes: Mapping[str, Shape], *parts: Node) -> dict[Node, Node]:
    """What each node of the formula becomes, and each node of any further `parts`."""
    typed: dict[Node, Node] = {}
    for node in walk(formula.root, *parts):
        try:
            typed[node] = _typed(node, [typed[arg] for arg in node.args], shapes, formula.picks_outputs)
        except FormulaError as error:
            raise FormulaError(error.reason, formula.spans.get(node), error.suggestion) from None
        except InputError as error:
            span = formula.spans.get(node)
            given = ", ".join(
                f"{name} has {shape.width}" for name, shape in shapes.items() if shape.rows or shape.width > 1
            )
            raise InputError(
                f"{error} (outputs: {given})" + (f"\n{span.underlined()}" if span else "")
            ) from None
    if output_count(shapes) == 1:
        _refuse_mistaken_reductions(formula, typed)
    return typed


def row_weight(shapes: Mapping[str, Shape]) -> Node:
    return variable(WEIGHT, shapes[WEIGHT]) if WEIGHT in shapes else ONE


def weighted(x: Node, weight: Node) -> Node:
    """A row of weight 0 adds nothing, even if it holds NaN."""
    return x if weight is ONE else F.where(F.equal(weight, 0), 0, weight * x)


@bottom_up()
def depends_on_batch(node: Node) -> bool:
    return (node.op == "sum" and node.value == ROWS) or any(map(depends_on_batch, node.args))


def _typed(node: Node, args: list[Node], shapes: Mapping[str, Shape], picks: bool) -> Node:
    outputs = output_count(shapes)
    match node.op:
        case "input":
            return variable(node.value, shapes.get(node.value, SCALAR))
        case "list" if len(node.value) == 1:
            return const(node.value[0])
        case "list" | "stack" if not picks and len(node.value or args) != outputs:
            raise InputError(f"This list has {len(node.value or args)} values, but needs one for each output")
        case "take":
            return F.take(args[0], _index(args[1], args[0].shape.width))
        case "onehot":
            index = _index(args[0], outputs)
            if outputs == 1:
                raise InputError("onehot needs a pred with one output for each class")
            return F.masked(F.equal(F.position(value=outputs), index), 1, F.nan_or_zero(index))
        case "batch_sum" | "batch_mean":
            total = F.sum(weighted(args[0], row_weight(shapes)), value=ROWS)
            return total if node.op == "batch_sum" else total / variable(COUNT)
        case "subscript":
            return _slice(args[0], *node.value)
        case "stack":
            return _stack(args)
        case "sum" | "logsumexp" | "cumsum" if (
            outputs > 1 and not _depends_on_rows(args[0]) and args[0].shape.width == 1
        ):
            args = [F.spread(args[0], value=outputs)]
        case "softmax" | "log_softmax" if args[0].shape.width == 1:
            raise FormulaError(
                f"{node.op} runs across a row's outputs, and here there is only one",
                suggestion="For two classes use sigmoid. Across the batch, write exp(x)/batch_sum(exp(x)).",
            )
        case "times" | "dot" if not any(arg.op == "const" and arg.value for arg in args):
            args = [
                F.yielding(arg) if is_logarithm(raw) else arg
                for raw, arg in zip(node.args, args, strict=True)
            ]
    widths = sorted({arg.shape.width for arg in args} - {1})
    if len(widths) > 1:
        raise InputError(f"Values with {widths[0]} and {widths[1]} outputs can't be combined")
    function = FUNCTIONS[node.op]
    if function.jumps:
        args = [F.as_written(arg) if _divides(raw) else arg for raw, arg in zip(node.args, args, strict=True)]
    return function.means(*args) if function.means else Node(node.op, *args, value=node.value)


def _depends_on_rows(node: Node) -> bool:
    return node.shape.rows or depends_on_batch(node) or any(part.shape != SCALAR for part in walk(node))


def _divides(node: Node, levels: int = 4) -> bool:
    return node.op == "div" or (levels > 0 and any(_divides(arg, levels - 1) for arg in node.args))


def _index(index: Node, width: int) -> Node:
    if index.shape.width > 1:
        raise InputError("A class index must be one number for each row")
    if index.op != "const":
        return F.class_index(index, value=width)
    if not index.value.is_integer() or not -width <= index.value < width:
        raise InputError(f"There is no output {index.value:g} among {width}, which count from 0")
    return const(index.value % width)


def _slice(x: Node, start: int | None, stop: int | None) -> Node:
    width = x.shape.width
    first, last, _ = slice(start, stop).indices(width)
    if first >= last or any(abs(end or 0) > width for end in (start, stop)):
        raise InputError(f"This slice is empty, or reaches past the {width} outputs")
    return F.slice(x, value=(first, last))


def _stack(items: list[Node]) -> Node:
    if any(item.shape.width > 1 for item in items):
        raise InputError("Each item of a list must be one value")
    result = items[-1]
    for place, item in enumerate(items[:-1]):
        result = F.where(F.equal(F.position(value=len(items)), place), item, result)
    return result


def _refuse_mistaken_reductions(formula: Formula, typed: Mapping[Node, Node]) -> None:
    """With one output `sqrt(mean(r^2))` is `abs(r)`, and its author meant `batch_mean`."""
    nonlinear: set[Node] = set()
    varies = {node: typed[node].shape.rows and "pred" in input_names(node) for node in typed}
    for node in reversed(walk(formula.root)):
        if (
            node.op in _SUMMARIES
            and len(node.args) == 1
            and node in nonlinear
            and typed[node.args[0]].shape == (True, 1)
        ):
            raise FormulaError(
                f"{node.op} runs across a row's outputs, and with one output it changes nothing",
                formula.spans.get(node),
                "To reduce across the rows, use batch_mean or batch_sum.",
            )
        for place, arg in enumerate(node.args):
            if node.op in OVER_BATCH:
                continue
            linear = node.op in ("plus", "sub", "neg", "sum", "mean") or (node.op == "where" and place > 0)
            if node.op in ("times", "div"):
                linear = not varies[node.args[1 - place]] and (node.op == "times" or place == 0)
            if node in nonlinear or not linear:
                nonlinear.add(arg)


def typical_shapes(formula: Formula, defaults: Mapping[str, Any]) -> dict[str, Shape]:
    """The shapes of a likely call, for showing a formula's derivatives and kernel before there is one."""
    by_label = formula.indexes_by_label
    per_output = {
        name: Shape(False, np.shape(x)[1])
        for name, x in defaults.items()
        if np.shape(x)[:1] == (1,) and np.ndim(x) == 2
    }
    outputs = max([formula.least_outputs, *(shape.width for shape in per_output.values())])
    if outputs == 1 and (
        by_label or formula.reduces_outputs or ("pred" not in formula.names and formula.across_outputs)
    ):
        outputs = _TYPICAL_OUTPUTS
    picked = [node for node in formula.calls("take", "subscript") if "label" in input_names(node.args[0])]
    label_is_wide = picked or (formula.reduces_outputs and not by_label and formula.least_outputs == 1)
    shapes = dict.fromkeys([*formula.names, *formula.penalties], SCALAR) | per_output
    if "pred" not in formula.names:  # the inputs with no default are what a network gives
        shapes |= {name: Shape(True, outputs) for name in formula.names if name not in defaults}
    shapes |= {"pred": Shape(True, outputs), "label": Shape(True, outputs if label_is_wide else 1)}
    shapes.pop(NET_WEIGHTS, None)
    return {
        name: shape for name, shape in shapes.items() if name in (*formula.names, *formula.penalties, "pred")
    }


def stream_names(formula: Formula, given: Collection[str]) -> tuple[str, ...]:
    """What a model gives: `pred`, or else the inputs with no value that are compared with one another."""
    if "pred" in formula.names:
        return ("pred",)
    free = {name for name in formula.names if name not in (*given, "label", NET_WEIGHTS)}
    products = [node.args[0] for node in formula.calls("sum", "mean") if node.args[0].op == "times"]
    compared: set[str] = set()
    for node in [*formula.calls("sub", "dot"), *products]:
        left, right = (input_names(arg) - set(given) for arg in node.args)
        if len(left) == len(right) == 1 and left != right and left | right <= free:
            compared |= left | right
    return tuple(name for name in formula.names if name in compared)
