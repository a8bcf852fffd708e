"""What holds for a node whatever the inputs are."""

from functools import reduce
from math import inf
from operator import mul, or_

import numpy as np

from lossdsl.functions import FUNCTIONS
from lossdsl.ir import CONDITIONS, COUNT, WEIGHT, Node, bottom_up
from lossdsl.ir.ranges import NONNEGATIVE, POSITIVE, REAL, Range

IS_NAN = "is NaN"


def constant_exponent(node: Node) -> float | None:
    """The exponent, if `node` is a power and that is a number."""
    return node.args[1].value if node.op == "pow" and node.args[1].op == "const" else None


@bottom_up()
def bounds(node: Node) -> Range:
    args = [bounds(arg) for arg in node.args]
    match node.op:
        case "const":
            return Range(node.value, node.value) if node.value == node.value else REAL
        case "input":
            return {COUNT: POSITIVE, WEIGHT: NONNEGATIVE}.get(node.value, REAL)
        case "list":
            return reduce(or_, (Range(number, number) for number in node.value))
        case "add":
            return args[0] + args[1]
        case "mul":
            return reduce(mul, args)
        case "pow" if (exponent := constant_exponent(node)) is not None:
            return args[0] ** exponent
        case "pow":
            return POSITIVE if args[0].positive else NONNEGATIVE if args[0].low >= 0 else REAL
        case "abs":
            return abs(args[0])
        case "where":
            return args[1] | args[2]
        case "max":
            return _greatest(args)
        case "min":
            return -_greatest([-arg for arg in args])
        case "sum" | "cumsum":
            return args[0] * Range(1.0) if args[0].low >= 0 or args[0].high <= 0 else REAL
        case "largest" | "take" | "slice" | "spread":
            return args[0]
    function = FUNCTIONS[node.op]
    known = function.range
    if function.rising and function.numpy:
        defined = args[0] & function.domain
        with np.errstate(all="ignore"):
            low, high = function.numpy(np.array([defined.low, defined.high]))
        known &= Range(float(low), float(high)) if low <= high else REAL
    if function.keeps_sign:
        known &= Range(0.0 if args[0].low >= 0 else -inf, 0.0 if args[0].high <= 0 else inf, args[0].nonzero)
    return known


def _greatest(ranges: list[Range]) -> Range:
    nonzero = any(each.positive for each in ranges) or all(each.nonzero for each in ranges)
    return Range(max(each.low for each in ranges), max(each.high for each in ranges), nonzero)


def proves(test: Node) -> bool:
    """Whether a comparison is true wherever its two sides are defined."""
    if test.op == "and":
        return all(map(proves, test.args))
    left, right = map(bounds, test.args)
    if test.op == "less_equal":
        return left.high <= right.low
    return test.op == "less" and (left.high < right.low or (left + -right).negative)


@bottom_up()
def hazards(node: Node) -> frozenset[tuple[str, Node]]:
    """The ways in which `node` can be undefined. A rewrite that loses one makes a number out of NaN."""
    if node.op in CONDITIONS:
        return frozenset()
    if (node.op == "input" and node.shape.rows) or (node.op == "const" and node.value != node.value):
        return frozenset([(IS_NAN, node)])
    found = frozenset().union(*map(hazards, node.args))
    if not node.args:
        return found
    argument, domain = bounds(node.args[0]), FUNCTIONS[node.op].domain
    if node.op == "pow":
        exponent = constant_exponent(node)
        domain = REAL if exponent is not None and exponent.is_integer() else NONNEGATIVE
        if exponent is not None and exponent < 0 and not argument.nonzero:
            found |= {("is 0", node.args[0])}
    if argument.low < domain.low or argument.high > domain.high or node.op == "class_index":
        found |= {(f"is outside {domain}", node.args[0])}
    return found


def keeps_hazards(old: Node, new: Node) -> bool:
    return hazards(old) <= hazards(new)
