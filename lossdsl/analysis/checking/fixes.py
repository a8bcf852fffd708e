"""What to change in a faulty formula."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice

from lossdsl.errors import LossError
from lossdsl.functions import FUNCTIONS
from lossdsl.ir import ONE, F, Node, input_names, substitute, walk
from lossdsl.loss import Loss, compile
from lossdsl.syntax import Formula
from lossdsl.syntax.printing import expression_text, formula_text

_CLAMPS = ("clip", "min", "max", "minimum", "maximum", "relu", "where", "less", "less_equal")
_MOST_EDITS = 16
_MOST_NODES = 200  # in a formula for which edits are tried
_LONGEST_QUOTE = 70


def quoted(formula: Formula, node: Node) -> str:
    """A part as its author wrote it, if that is short."""
    span = formula.spans.get(node)
    text = " ".join((span.text if span else expression_text(node)).split())
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"


def _parts_of(formula: Formula, streams: Collection[str]) -> list[Node]:
    return [node for node in walk(formula.root) if not input_names(node).isdisjoint(streams)]


def clamps(formula: Formula, streams: Collection[str]) -> list[str]:
    """The parts that can cut a prediction's effect off, likeliest first."""

    def switches(node: Node) -> bool:
        return (
            len(node.args) > 1
            if node.op in ("min", "max")
            else node.op != "where" or node.args[0].op != "equal"
        )

    parts = [node for node in _parts_of(formula, streams) if node.op in _CLAMPS and switches(node)]
    return [quoted(formula, node) for node in sorted(parts, key=lambda node: _CLAMPS.index(node.op))]


def gradient_fix(formula: Formula, streams: Collection[str]) -> tuple[str, str]:
    """Why there is no gradient, if a part is to blame, and what to do."""
    parts = _parts_of(formula, streams)
    if not parts:
        free = [name for name in formula.names if name != "label" and name not in formula.defaults]
        hint = f", perhaps in place of {free[0]}" if free else ""
        return "The formula doesn't use pred. ", f"Write pred where the model's prediction belongs{hint}."
    for node in parts:
        if node.op == "stop_gradient":
            return f"`{quoted(formula, node)}` passes no gradient on. ", "Use pred outside stop_gradient too."
        if FUNCTIONS[node.op].jumps:
            smooth = {"sign": "tanh(x) for sign(x)", "round": "x for round(x)", "floor": "x for floor(x)"}
            return (
                f"`{quoted(formula, node)}` only changes in steps. ",
                f"Train with a smooth stand-in, such as {smooth.get(node.op, 'sigmoid(a - b) for a > b')}, "
                "and keep this formula as a metric.",
            )
    return "", "Look for terms in pred that cancel, a factor of 0, or a min or max that never picks pred."


def _edits(formula: Formula, streams: Collection[str]) -> Iterator[tuple[Node, Node]]:
    """The usual slips, undone: each is a part and what it would become."""
    root, parts = formula.root, _parts_of(formula, streams)
    for node in parts:
        if node.op == "sub" and node.args[0] is ONE and node.args[1].op in ("log", "ln"):
            yield node, F.log(F.sub(1, *node.args[1].args))
    yield root, root.args[0] if root.op == "neg" else F.neg(root)
    if root.op == "sub" and root.args[0] is ONE:
        yield root, F.max(0, root)
    for node in reversed(parts):
        if node.op == "neg":
            yield node, node.args[0]
        elif node.op in ("plus", "sub"):
            yield node, Node("sub" if node.op == "plus" else "plus", *node.args)
        if node.op == "log":
            yield node, F.log(F.plus(1, *node.args))
    for node in parts:
        if node.op == "pow" and node.args[1].op == "const":
            yield node, F.pow(F.abs(node.args[0]), node.args[1])
    for node in parts:
        if node.op == "sub" and "label" in input_names(node):
            yield node, F.pow(node, 2)


def fall_fix(loss: Loss, streams: Collection[str], is_sound: Callable[[Loss], bool]) -> str:
    """The first small edit that `is_sound` accepts, or "" if there is none."""
    formula = loss.parsed
    names = {node: name for name, node in formula.definitions.items()}
    editable = not formula.penalties and len(walk(formula.root)) <= _MOST_NODES
    for old, new in islice(_edits(formula, streams), _MOST_EDITS if editable else 0):
        try:
            if not is_sound(compile(formula_text(substitute(formula.root, {old: new})))):
                continue
        except LossError:
            continue
        if old is formula.root and (new.args == (old,) or old.args == (new,)):
            return "Change the sign of the whole formula: a loss is minimised, not maximised."
        text = formula_text(new, names).splitlines()
        own = [line for line in text if line.partition(" = ")[0] not in formula.definitions]
        return f"Did you mean `{'; '.join(own)}` in place of `{quoted(formula, old)}`? That has a minimum."
    return ""
