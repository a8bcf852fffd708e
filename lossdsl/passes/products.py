"""A loss and its vector-Jacobian and Jacobian-vector products, for frameworks that differentiate.

Each step takes a function of arrays to another, so a Hessian-vector product is two steps.
"""

from functools import lru_cache, reduce
from typing import NamedTuple

from lossdsl.functions import MIXING
from lossdsl.ir import (
    COUNT,
    ONE,
    ROWS,
    WEIGHT,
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
from lossdsl.passes.canonical.algebra import factors
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.derivatives.derivative import plus, pull_back, push_forward, times
from lossdsl.passes.derivatives.kinks import averaged_at_kinks
from lossdsl.passes.lowering import lower
from lossdsl.passes.pipeline import MEAN, bounded_depth, row_and_batch_parts
from lossdsl.passes.specialise import depends_on_batch, row_weight, specialise, weighted
from lossdsl.passes.stability.cancellation import without_cancellation
from lossdsl.passes.stability.softmax import Shift, spell_out_softmax
from lossdsl.passes.stability.stabilise import restabilise, stabilise
from lossdsl.syntax import Formula

COTANGENT, TANGENT = "cotangent ", "tangent "  # no formula can spell a name with a space


class Call(NamedTuple):
    """One kind of call. The first input has rows; the `constants` are compiled in."""

    formula: Formula
    shapes: tuple[tuple[str, Shape], ...]
    reduction: str
    constants: tuple[tuple[str, float], ...] = ()


class Step(NamedTuple):
    """One differentiation, by the inputs at `places`."""

    backwards: bool
    places: tuple[int, ...]


class Product(NamedTuple):
    """A function of arrays. A result's node may have a smaller shape, and is then repeated."""

    inputs: dict[str, Shape]
    results: list[tuple[Node, Shape]]


@bounded_depth()
def build_product(call: Call, steps: tuple[Step, ...]) -> Product:
    """The loss after `steps`, lowered."""
    shift = Shift.PINNED if len(steps) > 1 else Shift.CONSTANT
    names = [name for name, _ in call.shapes]
    by_weight = any(place < len(names) and names[place] == WEIGHT for step in steps for place in step.places)
    [(loss, _)] = _differentiated(call, (), shift, by_weight).results
    inputs, results = _differentiated(call, steps, shift, by_weight)
    derivatives = [without_cancellation(simplify(averaged_at_kinks(node))) for node, _ in results if steps]
    lowered = lower([without_cancellation(loss)], derivatives)[bool(steps) :]
    counted = [_with_count(node, inputs) for node in lowered]
    return Product(inputs, [(node, shape) for node, (_, shape) in zip(counted, results, strict=True)])


def _with_count(node: Node, shapes: dict[str, Shape]) -> Node:
    return substitute(node, {variable(COUNT): F.sum(row_weight(shapes), value=ROWS)})


@lru_cache(maxsize=256)
def _differentiated(call: Call, steps: tuple[Step, ...], shift: Shift, by_weight: bool) -> Product:
    if not steps:
        inputs, [(loss, shape)] = _loss(call, shift)
        return Product(inputs, [(_sloped_in_weights(loss, inputs) if by_weight else loss, shape)])
    inputs, results = _differentiated(call, steps[:-1], shift, by_weight)
    variables = [variable(*item) for item in inputs.items()]
    by = [variables[place] for place in steps[-1].places]
    if steps[-1].backwards:
        seeds = _seeds(COTANGENT, len(steps), [shape for _, shape in results])
        pairs = list(zip(results, seeds, strict=True))
        found = [(reduce(plus, [_pulled(y, seed, x, shift) for (y, _), seed in pairs]), x.shape) for x in by]
    else:
        seeds = _seeds(TANGENT, len(steps), [x.shape for x in by])
        moves = list(zip(by, seeds, strict=True))
        found = [
            (reduce(plus, [_pushed(y, shape, *move, shift) for move in moves]), shape) for y, shape in results
        ]
    return Product(inputs | {seed.value: seed.shape for seed in seeds}, found)


def _seeds(kind: str, order: int, shapes: list[Shape]) -> list[Node]:
    return [variable(f"{kind}{order}" + f" {n}" * (n > 0), shape) for n, shape in enumerate(shapes)]


def _loss(call: Call, shift: Shift) -> Product:
    shapes = dict(call.shapes)
    typed = specialise(call.formula, shapes)[call.formula.root]
    root = substitute(typed, {variable(name): const(number) for name, number in call.constants})
    weight, width = row_weight(shapes), typed.shape.width
    if call.reduction == "none":
        [values] = spell_out_softmax(stabilise(root), shift)
        has_rows = typed.shape.rows or not depends_on_batch(typed)
        return Product(
            shapes, [(simplify(weighted(values, weight)) if has_rows else values, Shape(has_rows, width))]
        )
    is_mean = call.reduction == "mean"
    parts = [substitute(x, {variable(MEAN): const(is_mean)}) for x in row_and_batch_parts(root, call.formula)]
    per_row, once = spell_out_softmax(stabilise(*parts), shift)
    total = F.sum(weighted(per_row, weight), value=ROWS) if per_row is not ZERO else ZERO
    share = 1 / width / variable(COUNT) if is_mean else ONE
    return Product(shapes, [(simplify(share * total + once), Shape(False, 1))])


def _sloped_in_weights(loss: Node, shapes: dict[str, Shape]) -> Node:
    """A row of weight 0 is skipped only if it is NaN, or the slope by its weight would be lost."""
    is_zero = simplify(F.equal(row_weight(shapes), 0))

    def changed(node: Node) -> Node:
        is_guard = node.op == "where" and node.args[0] is is_zero
        return F.where(is_zero & F.isnan(node.args[2]), *node.args[1:]) if is_guard else node

    return simplify(rewrite(_with_count(loss, shapes), changed))


def _mixes(y: Node, x: Node, shape: Shape) -> bool:
    """Whether `y` at one place along the axes of `shape` depends on `x` at another."""
    if (shape.rows and not x.shape.rows) or shape.width not in (1, x.shape.width):
        return True
    mixers = (node for node in walk(y) if node.op in MIXING and x.value in input_names(node))
    return any(shape.rows if node.value == ROWS else shape.width > 1 for node in mixers)


def _pulled(y: Node, seed: Node, x: Node, shift: Shift) -> Node:
    if not _mixes(y, x, seed.shape):
        return times(seed, _slope(y, x, shift))
    return _stable(pull_back({y: _summed(seed, seed.shape, y.shape)}, [x])[0], shift)


def _pushed(y: Node, shape: Shape, x: Node, seed: Node, shift: Shift) -> Node:
    if not _mixes(y, x, shape):
        return _summed(times(seed, _slope(y, x, shift)), x.shape, shape)
    return _stable(push_forward(y, x, seed), shift)


def _summed(node: Node, source: Shape, target: Shape) -> Node:
    if source.width > target.width:
        node = F.sum(F.spread(node, value=source.width))
    return simplify(F.sum(node, value=ROWS) if source.rows and not target.rows else node)


def _slope(y: Node, x: Node, shift: Shift) -> Node:
    """The gradient of the sum of `y`.

    Seeds, weights and counts stay outside, so that the passes meet just what they meet for a kernel.
    """

    def is_ours(node: Node) -> bool:
        names = input_names(node)
        is_supplied = all(name in (WEIGHT, COUNT) or name.startswith((COTANGENT, TANGENT)) for name in names)
        return is_supplied and x.value not in names and not _mixes(y, x, node.shape)

    if y.op == "mul" and any(is_ours(part) and part.op != "const" for part in factors(y)):
        outer = [part for part in factors(y) if is_ours(part)]
        inner = simplify(Node("mul", ONE, *(part for part in factors(y) if part not in outer)))
        return times(simplify(Node("mul", ONE, *outer)), _slope(inner, x, shift))
    if y.op == "where" and y.args[1] is ZERO and is_ours(y.args[0]):
        return simplify(F.where(y.args[0], 0, _slope(y.args[2], x, shift)))
    if y.op == "sum" and y.value == ROWS and not _mixes(y.args[0], x, Shape(True, 1)):
        return _slope(y.args[0], x, shift)
    return _stable(pull_back({y: ONE}, [x])[0], shift)


def _stable(derivative: Node, shift: Shift) -> Node:
    return spell_out_softmax([restabilise(derivative)], shift)[0]
