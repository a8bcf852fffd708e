"""From canonical form back to what a person would write."""

from collections.abc import Mapping
from functools import reduce

from lossdsl.functions import FUNCTIONS, applied
from lossdsl.ir import COUNT, ONE, ROWS, F, Node, const, rebuilt, walk
from lossdsl.passes.algebra import base_and_exponent, coefficient, factors
from lossdsl.passes.derivative import BACKWARDS
from lossdsl.passes.facts import constant_exponent
from lossdsl.passes.simplify import simplify


def as_written(root: Node, names: Mapping[Node, str]) -> tuple[Node, dict[Node, str]]:
    """`root` in the language's own operations, and `names` for the same parts of it."""
    public = {old: simplify(new) for old, new in rebuilt([root, *names], _in_public_functions).items()}
    written: dict[Node, Node] = {}
    for node in walk(public[root], *(public[part] for part in names)):
        written[node] = _written(node, written)
    return written[public[root]], {written[public[part]]: name for part, name in names.items()}


def _in_public_functions(node: Node) -> Node:
    shown = FUNCTIONS[node.op].shown
    return applied(shown, node) if shown else node


def _negated(x: Node) -> Node:
    """-x, with the sign inside a difference or on a leading factor where there is one."""
    match x.op:
        case "const":
            return const(-x.value)
        case "neg":
            return x.args[0]
        case "sub":
            return F.sub(*x.args[::-1])
        case "times" | "div":
            left, right = x.args
            if right.op == "sub" and not _is_negative(left):
                return x.with_args([left, _negated(right)])
            return x.with_args([_negated(left), right])
    return F.neg(x)


def _is_negative(x: Node) -> bool:
    while x.op in ("times", "div"):
        x = x.args[0]
    return x.op == "neg" or (x.op == "const" and x.value < 0)


def _power(base: Node, exponent: float) -> Node:
    return base if exponent == 1 else F.sqrt(base) if exponent == 0.5 else F.pow(base, exponent)


def _product(node: Node, written: Mapping[Node, Node]) -> Node:
    number, rest = coefficient(node)
    powers = [base_and_exponent(factor) for factor in factors(rest)]
    above = [_power(written[base], exponent) for base, exponent in powers if exponent > 0]
    below = [_power(written[base], -exponent) for base, exponent in powers if exponent < 0]
    size = abs(number)
    if 0 < size < 1 and (1 / size).is_integer() and 1 / size < 100:
        below.insert(0, const(1 / size))
    elif size != 1 or not above:
        above.insert(0, const(size))
    result = reduce(F.times, above) if above else ONE
    result = F.div(result, reduce(F.times, below)) if below else result
    return _negated(result) if number < 0 else result


def _written(node: Node, written: Mapping[Node, Node]) -> Node:
    args = [written[arg] for arg in node.args]
    if node.op == "mul" or constant_exponent(node) is not None:
        return _product(node, written)
    if node.value == ROWS:
        return _across_rows(node.op, args[0])
    match node.op:
        case "add":
            a, b = args
            if _is_negative(b):
                return F.sub(a, _negated(b))
            return F.sub(b, _negated(a)) if _is_negative(a) else F.plus(a, b)
        case "input" if node.value == COUNT:
            return F.batch_sum(1)
        case "input":
            return Node("input", value=node.value)
        case "equal" if node.args[0].op == "position":
            return F.onehot(args[1])
        case "largest":
            return F.max(*args)
        case "slice":
            return F.subscript(*args, value=node.value)
        case "pad":
            return F.placed_at(*args, node.value[0])
        case "cumsum" if node.value == BACKWARDS:
            return F.plus(F.sub(F.sum(*args), F.cumsum(*args)), *args)
    return Node(node.op, *args, value=node.value)


def _across_rows(op: str, x: Node) -> Node:
    total = F.batch_sum(F.exp(x))
    forms = {"sum": F.batch_sum(x), "logsumexp": F.log(total), "softmax": F.div(F.exp(x), total)}
    return (forms | {"log_softmax": F.sub(x, F.log(total))}).get(op) or Node(f"batch_{op}", x)
