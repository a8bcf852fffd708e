"""Symbolic differentiation: vector-Jacobian and Jacobian-vector products."""

from collections.abc import Collection, Iterator, Mapping

from lossdsl.functions import FUNCTIONS, applied
from lossdsl.ir import ONE, ROWS, ZERO, F, Node, bottom_up, input_names, walk
from lossdsl.passes.canonical.algebra import coefficient, flattened, product
from lossdsl.passes.canonical.polynomials import collapsed, over_common_denominator
from lossdsl.passes.canonical.simplify import simplify

_LINEAR = ("sum", "cumsum", "take", "slice", "pad")
BACKWARDS = "backwards"  # the `value` of a cumsum that starts at the last output


@bottom_up(lambda node: node.args if node.op in ("add", "mul", "where", "sum") else ())
def _support(node: Node) -> Node:
    """A test that fails only where a `where` has made `node` 0."""
    if node is ZERO:
        return ZERO
    match node.op:
        case "add":
            return simplify(_support(node.args[0]) | _support(node.args[1]))
        case "mul":
            return _support(rest) if (rest := coefficient(node)[1]).op != "mul" else ONE
        case "where":
            test, (if_true, if_false) = node.args[0], map(_support, node.args[1:])
            return if_true if if_true is if_false else simplify((test & if_true) | (~test & if_false))
        case "sum" if (inside := _support(node.args[0])) is not ONE:
            return simplify(node.with_args([inside]) > 0)
    return ONE


def times(a: Node, b: Node) -> Node:
    """A product in the chain rule. What a `where` left out stays 0, whatever it is multiplied by."""
    if ZERO in (a, b):
        return ZERO
    tests = []
    parts = [*flattened(a), *flattened(b)]
    # Beside the slope of abs(x), a user's sign(x) is part of the same kink.
    parts = [
        F.side(*part.args) if part.op == "sign" and F.side(*part.args) in parts else part for part in parts
    ]
    for place in range(len(parts)):
        while (part := parts[place]).op == "where" and ZERO in part.args[1:]:
            chosen = 1 if part.args[2] is ZERO else 2
            tests.append(part.args[0] if chosen == 1 else ~part.args[0])
            parts[place] = part.args[chosen]
    if sum(part.op != "const" for part in parts) > 1:
        tests += [_support(part) for part in parts]
    result = simplify(product(parts, cancel=True))
    for test in reversed(dict.fromkeys(map(simplify, tests))):
        result = simplify(F.where(test, result, 0))
    return result


def plus(a: Node, b: Node) -> Node:
    """A sum in the chain rule, with all that cancels taken out."""
    if ZERO in (a, b):
        return a if b is ZERO else b
    (first_number, first), (second_number, second) = coefficient(a), coefficient(b)
    if first.op == second.op == "where" and first.args[0] is second.args[0]:
        pairs = zip(first.args[1:], second.args[1:], strict=True)
        branches = [plus(simplify(first_number * x), simplify(second_number * y)) for x, y in pairs]
        return simplify(F.where(first.args[0], *branches))
    return simplify(over_common_denominator(simplify(collapsed(simplify(a + b)))))


def _slopes(node: Node) -> Iterator[tuple[Node, Node]]:
    """Each argument of an elementwise node, with the slope by it."""
    if field := FUNCTIONS[node.op].slopes:
        slopes = applied(field, node)
        yield from zip(node.args, slopes if isinstance(slopes, tuple) else (slopes,), strict=True)


def _winners_share(largest: Node) -> Node:
    winners = F.equal(largest.args[0], largest)
    return simplify(F.share(winners / F.sum(winners, value=largest.value)))


def _transposed(node: Node, adjoint: Node) -> Node:
    """What a linear operation passes back to its argument."""
    x = node.args[0]
    spread = F.spread(adjoint, value=node.shape.width)
    match node.op:
        case "take":
            return F.where(F.equal(F.position(value=x.shape.width), node.args[1]), adjoint, 0)
        case "slice":
            return F.pad(spread, value=(node.value[0], x.shape.width))
        case "pad":
            return F.slice(spread, value=(node.value[0], node.value[0] + x.shape.width))
        case "cumsum":
            return F.cumsum(spread, value=None if node.value == BACKWARDS else BACKWARDS)
    return F.sum(adjoint, value=ROWS) if node.value == ROWS and not x.shape.rows else adjoint


def _summed_to(adjoint: Node, source: Node, target: Node) -> Node:
    """Undoes the broadcast of `target` to the shape of `source`."""
    if source.shape.width > target.shape.width and source.op != "pad":
        adjoint = F.sum(F.spread(adjoint, value=source.shape.width))
    if source.shape.rows and not target.shape.rows:
        adjoint = F.sum(adjoint, value=ROWS)
    return simplify(adjoint)


def pull_back(
    seeds: Mapping[Node, Node], targets: Collection[Node], held: Collection[Node] = ()
) -> list[Node]:
    """The gradient of the sum of seed*node by each input in `targets`, with the `held` nodes constant.

    A result may have a smaller shape than its input. It is then the same all along the missing axis.
    """
    names = {target.value for target in targets}

    def is_constant(node: Node) -> bool:
        return names.isdisjoint(input_names(node)) or (node in held and node not in seeds)

    adjoints = dict(seeds)
    for node in reversed(walk(*seeds, skip=is_constant)):
        if (adjoint := adjoints.get(node, ZERO)) is ZERO:
            continue
        if node.op in _LINEAR:
            passed = [(node.args[0], _transposed(node, adjoint))]
        elif node.op == "largest":
            passed = [(node.args[0], times(adjoint, _winners_share(node)))]
        else:
            passed = [
                (arg, times(adjoint, simplify(slope))) for arg, slope in _slopes(node) if not is_constant(arg)
            ]
        for arg, part in passed:
            adjoints[arg] = plus(adjoints.get(arg, ZERO), _summed_to(part, node, arg))
    return [adjoints.get(target, ZERO) for target in targets]


def push_forward(root: Node, source: Node, seed: Node, held: Collection[Node] = ()) -> Node:
    """How `root` changes as `source` changes by `seed`, with the `held` nodes constant."""
    tangents = {source: seed}
    for node in walk(root, skip=lambda node: node is source or node in held):
        if not any(arg in tangents for arg in node.args):
            continue
        tangent = ZERO
        if node.op in _LINEAR:
            tangent = simplify(node.with_args([tangents.get(node.args[0], ZERO), *node.args[1:]]))
        elif node.op == "largest":
            tangent = simplify(F.sum(times(tangents[node.args[0]], _winners_share(node)), value=node.value))
        else:
            for arg, slope in _slopes(node):
                if arg in tangents:
                    tangent = plus(tangent, times(tangents[arg], simplify(slope)))
        if tangent is not ZERO:
            tangents[node] = tangent
    return tangents.get(root, ZERO)
