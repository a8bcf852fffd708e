"""A formula's stable form and its derivatives, for people to read."""

from collections.abc import Callable, Mapping
from functools import reduce
from operator import add
from typing import Any

from lossdsl.ir import (
    ONE,
    ROWS,
    SCALAR,
    ZERO,
    F,
    Node,
    Shape,
    const,
    input_names,
    rewrite,
    substitute,
    variable,
    walk,
)
from lossdsl.passes.canonical.algebra import coefficient, factors, product
from lossdsl.passes.canonical.facts import constant_exponent, hazards
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.derivatives.hessian import PROBE
from lossdsl.passes.pipeline import bounded_depth, derivatives
from lossdsl.passes.showing.display import WIDTH, Written, as_written, in_public_functions
from lossdsl.passes.showing.tidy import without_zeros
from lossdsl.passes.specialise import depends_on_batch, output_count, specialise, stream_names, typical_shapes
from lossdsl.passes.stability.cancellation import without_cancellation
from lossdsl.passes.stability.softmax import Shift, spell_out_softmax
from lossdsl.passes.stability.stabilise import stabilise
from lossdsl.syntax import Formula
from lossdsl.syntax.printing import formula_text

STEP = "step(x) = (1 + sign(x))/2"
IN_LOGS = "computed in logs, shifted by the largest term"
_SHORT = 100  # characters; a longer derivative is worth a second attempt
_MOST_LISTED = 12  # outputs

Shapes = Mapping[str, Shape]


def readable_text(formula: Formula, defaults: Mapping[str, Any], wrt: str, order: int) -> str:
    """As `readable`, with a comment if the text holds for the usual number of outputs only."""
    shapes = shapes_to_show(formula, defaults)
    text = written_text(readable(formula, shapes, wrt, order))
    if not order and works_in_logs(*stabilise(specialise(formula, shapes)[formula.root])):
        return f"# with its sums {IN_LOGS}\n{text}"
    outputs = output_count(shapes)
    if outputs > formula.least_outputs and not any(x.width > 1 and not x.rows for x in shapes.values()):
        wider = {name: x._replace(width=x.width + (x.width == outputs)) for name, x in shapes.items()}
        if written_text(readable(formula, wider, wrt, order)) != text:
            return f"# for {outputs} outputs\n{text}"
    return text


def written_text(written: Written) -> str:
    has_step = any(node.op == "step" for node in walk(written.root))
    return f"{STEP}\n" * has_step + formula_text(*written)


def shapes_to_show(formula: Formula, defaults: Mapping[str, Any]) -> dict[str, Shape]:
    """Those of a likely call. An input that is indexed has a value for each output."""
    shapes = typical_shapes(formula, defaults)
    streams, outputs = stream_names(formula, defaults), output_count(shapes)
    indexed = {
        node.args[0].value for node in formula.calls("take", "subscript") if node.args[0].op == "input"
    }
    for name in shapes.keys() - {"pred", "label", *streams, *defaults, *formula.penalties}:
        shapes[name] = Shape(False, outputs) if name in indexed else SCALAR if streams else shapes[name]
    return shapes


@bounded_depth()
def readable(formula: Formula, shapes: Shapes, wrt: str, order: int) -> Written:
    """A derivative of the sum, with the formula's names for its parts. Order 0 is the loss itself."""
    typed, outputs = specialise(formula, shapes), output_count(shapes)
    named = {name: typed[node] for name, node in formula.definitions.items() if node in typed}
    parts = [typed[formula.root], *named.values()]
    # A mean is shown as one, and not as a third of a sum.
    for mean in reversed(formula.calls("mean")):
        if typed[mean.args[0]].shape.width == outputs > formula.least_outputs:
            whole = {typed[mean]: F.sum(typed[mean.args[0]]) / F.positive(variable(WIDTH))}
            parts = [substitute(part, whole) for part in parts]

    def written(prepare: Callable[..., list[Node]]) -> Written:
        root, *prepared = prepare(*parts)
        if order:
            root = _derivative(root, variable(wrt, shapes.get(wrt, SCALAR)), order)
        root, *prepared = map(_in_familiar_terms if order else without_guards, [root, *prepared])
        return as_written(root, dict(zip(prepared, named, strict=True)), outputs, regroup=order > 0)

    if works_in_logs(*stabilise(parts[0])):
        return written(_simplified)
    stable = written(stabilise)
    if not order or len(formula_text(*stable)) <= _SHORT:
        return stable
    # What guards against overflow can swamp a derivative, which is stabilised anew if it is compiled.
    plain = written(_simplified)
    return plain if len(formula_text(*plain)) < 0.7 * len(formula_text(*stable)) else stable


def _simplified(*roots: Node) -> list[Node]:
    return [simplify(root) for root in roots]


def works_in_logs(stable: Node) -> bool:
    """Whether it holds a sum that is shifted by its largest exponent. Spelt out, that is past reading."""
    return any(node.op == "mixture_exp" for node in walk(stable))


def without_guards(stable: Node, always_accurate: bool = False) -> Node:
    """With the rewrites against cancellation, but not the tests that choose where to use them.

    One that is undefined in more places is left out, unless `always_accurate`.
    """
    own = {without_cancellation(node.args[0]) for node in walk(stable) if node.op == "where"}
    guarded = without_cancellation(stable)
    new: dict[Node, Node] = {}
    for node in walk(guarded):
        new[node] = simplify(node.with_args(new[arg] for arg in node.args))
        if node.op == "where" and node.args[0] not in own and _is_guard(node.args[0]):
            accurate, plain = (new[arg] for arg in node.args[1:])
            is_safe = all(
                not x.shape.rows or kind == "is NaN" for kind, x in hazards(accurate) - hazards(plain)
            )
            new[node] = accurate if always_accurate or is_safe else plain
    return new[guarded]


def _is_guard(test: Node) -> bool:
    return (
        all(map(_is_guard, test.args)) if test.op == "and" else test.op in ("less", "less_equal", "not_equal")
    )


def _derivative(root: Node, x: Node, order: int) -> Node:
    [plain] = spell_out_softmax([root], Shift.NONE)
    total = F.sum(F.sum(plain), value=ROWS) if depends_on_batch(plain) and plain.shape.rows else plain
    found = derivatives(simplify(total), x, order == 2, Shift.NONE)[-1]
    if PROBE in input_names(found) and not depends_on_batch(plain):
        # Each output's own slope is differentiated again: far shorter than the sum of the probes.
        entries = []
        for output in range(x.shape.width):
            entry = total
            for _ in range(2):
                entry = _entry(derivatives(simplify(entry), x, False, Shift.NONE)[0], output)
            entries.append(entry if plain is root else stabilise(entry)[0])
        return F.stack(*entries)
    found = rewrite(found if plain is root else stabilise(found)[0], _without_padding)
    if PROBE in input_names(found):
        probes = range(max(node.shape.width for node in walk(found)))
        found = reduce(add, (substitute(found, {variable(PROBE): const(probe)}) for probe in probes))
    picks = any(node.op == "equal" and _is_pick(node) and node.args[1].op == "const" for node in walk(found))
    if picks and 1 < found.shape.width <= _MOST_LISTED:
        return F.stack(*(_entry(found, output) for output in range(found.shape.width)))
    return simplify(found)


def _entry(derivative: Node, output: int) -> Node:
    return without_zeros(simplify(F.take(rewrite(derivative, _without_padding), output)))


def _is_pick(test: Node) -> bool:
    return test.op == "equal" and test.args[0].op == "position"


def _without_padding(node: Node) -> Node:
    if node.op != "pad":
        return node
    [x], (start, width) = node.args, node.value
    position = F.position(value=width)
    return reduce(add, (F.where(F.equal(position, start + i), F.take(x, i), 0) for i in range(x.shape.width)))


def _in_familiar_terms(root: Node) -> Node:
    return rewrite(in_public_functions(root), lambda node: simplify(_familiar(simplify(node))))


def _familiar(node: Node) -> Node:
    """Undoes what only a machine gains from."""
    if node.op == "where" and _is_pick(node.args[0]) and node.args[2] is ZERO:
        return node.args[0] * node.args[1]
    if (exponent := constant_exponent(node)) is not None and node.args[0].op == "exp":
        return _familiar(F.exp(simplify(exponent * node.args[0].args[0])))
    if node.op == "exp":
        parts = factors(node.args[0])
        varying = [part for part in parts if part.shape != SCALAR]
        rest = product(part for part in parts if part not in varying)
        if len(varying) == 1 and varying[0].op == "log_softmax":
            return Node("softmax", *varying[0].args, value=varying[0].value) ** rest
        if len(varying) == 1 and varying[0].op == "softplus":
            return F.sigmoid(-varying[0].args[0]) ** -rest
    if node.op == "step" and (number := coefficient(node.args[0])[0]) not in (0, 1, -1):
        return F.step(node.args[0] / abs(number))
    return _familiar_product(list(node.args)) if node.op == "mul" else node


def _familiar_product(parts: list[Node]) -> Node:
    for part in list(parts):
        x = part.args[0] if part.args else ONE
        if part.op == "step" and (F.max(x, 0) in parts or F.max(0, x) in parts):
            parts.remove(part)
        elif part.op == "sigmoid" and coefficient(x)[0] == 2 and (mirror := simplify(F.sigmoid(-x))) in parts:
            parts = [other for other in parts if other not in (part, mirror)] + [
                F.cosh(x / 2) ** -2,
                const(0.25),
            ]
    return Node("mul", ONE, *parts)
