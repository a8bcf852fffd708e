"""The shapes that a standalone module is written for: as wide as can be, since no call is known."""

from collections.abc import Callable, Iterable, Mapping
from math import isclose
from typing import Any

from lossdsl.backends.arrays.emitter import literal
from lossdsl.errors import LossError
from lossdsl.ir import PER_ROW, SCALAR, WEIGHT, Node, Shape, walk
from lossdsl.passes.specialise import specialise, typical_shapes
from lossdsl.syntax import Formula

# Code for any number of outputs is compiled for the first of these. The second shows which numbers follow it.
ANY_WIDTH, OTHER_WIDTH = 100_003, 100_019


def network_outputs(formula: Formula, defaults: Mapping[str, Any]) -> list[str]:
    return ["pred"] if "pred" in formula.names else [name for name in formula.names if name not in defaults]


def meaning(formula: Formula, shapes: Mapping[str, Shape]) -> list[Shape] | None:
    """What must not change when an input is repeated: the shapes of the result and of all that is reduced."""
    try:
        typed = specialise(formula, shapes)
    except LossError:
        return None
    reduced = [node.args[0] for node in formula.across_outputs if node.args]
    return [typed[node].shape for node in [formula.root, *reduced]]


def likely_shapes(formula: Formula, defaults: Mapping[str, Any], outputs: int) -> dict[str, Shape]:
    """The network's outputs come first, and the weights last."""
    typical, leading = typical_shapes(formula, defaults), network_outputs(formula, defaults)
    shapes = dict.fromkeys(leading, Shape(True, outputs))
    for name in formula.names:
        shape = typical[name] if name in defaults or name == "label" else PER_ROW
        shapes.setdefault(name, Shape(True, outputs) if shape.rows and shape.width > 1 else shape)
    return shapes | {WEIGHT: PER_ROW}


def widened(formula: Formula, shapes: dict[str, Shape]) -> dict[str, Shape]:
    """An input with one value for each row gets one for each element, where repeating it changes nothing."""
    meant = meaning(formula, shapes)
    widths = sorted({node.shape.width for node in specialise(formula, shapes).values()}, reverse=True)
    for name in [name for name, shape in shapes.items() if shape == PER_ROW and name != WEIGHT]:
        wider = (shapes | {name: Shape(True, width)} for width in widths)
        shapes = next((each for each in wider if meaning(formula, each) == meant), shapes)
    return shapes


def stand_ins(formula: Formula, shapes: dict[str, Shape], name: str) -> str:
    """Whether an input may have "any" shape, a "narrower" one, or only its own."""
    if not formula.across_outputs and not formula.is_batch_level and name != WEIGHT:
        return "any"
    narrower = shapes | {name: PER_ROW if shapes[name].rows else SCALAR}
    return "narrower" if meaning(formula, narrower) == meaning(formula, shapes) else ""


def width_speller(nodes: Iterable[Node], other_nodes: Iterable[Node]) -> Callable[[float], str] | None:
    """Writes a number that follows the width in terms of `outputs`. None if that can't be done."""
    ours, others = (
        {abs(x.value) for x in walk(*roots) if x.op == "const" and x.value == x.value}
        for roots in (nodes, other_nodes)
    )
    texts = {number: _in_outputs(number, others - ours) for number in ours - others}
    if None in texts.values():
        return None

    def spell(number: float) -> str:
        if isinstance(number, int):
            return _offset(number - ANY_WIDTH) if number > ANY_WIDTH // 2 else literal(number)
        text = texts.get(abs(number))
        return literal(number) if text is None else text if number > 0 else f"-({text})"

    return spell


def _offset(by: float) -> str:
    return "outputs" if by == 0 else f"outputs {'+' if by > 0 else '-'} {literal(abs(by))}"


def _in_outputs(number: float, others: set[float]) -> str | None:
    if number.is_integer() and number - ANY_WIDTH + OTHER_WIDTH in others:
        return _offset(number - ANY_WIDTH)
    for power in (sign * halves / 2 for halves in range(1, 9) for sign in (1, -1)):
        factor = number / ANY_WIDTH**power
        if any(isclose(factor * OTHER_WIDTH**power, other, rel_tol=1e-14) for other in others):
            short = float(f"{factor:.12g}")
            size = "outputs" if abs(power) == 1 else f"outputs**{abs(power):g}"
            start = literal(short if isclose(short, factor, rel_tol=1e-15) else factor)
            return f"{start} {'*' if power > 0 else '/'} {size}"
    return None
