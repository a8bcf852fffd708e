"""Keeps `1 - p` accurate where p is near 1, for any p that has an accurate complement.

With down + up = 1, a sum A + B*up + C*down is also (A + B)*up + (A + C)*down. There, what cancels is
among the coefficients, where it cancels exactly.
"""

from enum import Enum
from typing import NamedTuple

from lossdsl.functions import FUNCTIONS, applied
from lossdsl.ir import (
    COUNT,
    ONE,
    OUTPUTS,
    PER_ROW,
    ROWS,
    WEIGHT,
    ZERO,
    F,
    Node,
    bottom_up,
    const,
    input_names,
    substitute,
    variable,
)
from lossdsl.passes.canonical.algebra import base_and_exponent, coefficient, factors, power, product, terms
from lossdsl.passes.canonical.facts import bounds, keeps_hazards
from lossdsl.passes.canonical.polynomials import collapsed, polynomial
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.specialise import weighted

_LEVELS = 4  # of sums and products to look through
_MOST_CANDIDATES = 4
_CHOICES = ("where", "min", "max", "abs")


class Eagerness(Enum):
    """Which sums are also split where terms only may cancel, at run time, as in label - p.

    The derivative of such a split cancels where the label is large, so most wait until the end.
    """

    NONE = ()
    PROBABILITIES = (0,)  # by their low ends. Near 0, tanh and erf are more accurate whole
    ALL = (0, -1)


class _Ends(NamedTuple):
    low: float
    high: float | Node
    down: Node
    up: Node


@bottom_up(lambda node: ())
def _ends(node: Node) -> _Ends | None:
    if field := FUNCTIONS[node.op].ends:
        low, high, down, up = applied(field, node)
        return _Ends(low, high, simplify(down), simplify(up))
    if node.op in ("take", "slice") and (inner := _ends(node.args[0])):
        return _Ends(inner.low, inner.high, *(node.with_args([x, *node.args[1:]]) for x in inner[2:]))
    if node.op == "largest" and (inner := _ends(node.args[0])) and inner.up is node.args[0]:
        return inner._replace(down=simplify(-node.with_args([-inner.down])), up=node)
    if node.op == "sum" and (mean := _ends_of_mean(node)):
        return mean
    if node.op == "sum" and node.value is OUTPUTS:  # as in sum(label*p), the true class's probability
        for factor in factors(node.args[0]):
            if factor.op == "softmax" and (inner := _ends(factor)):
                weight = simplify(node.args[0] / factor)
                return _Ends(
                    0,
                    1,
                    simplify(
                        1 - F.sum(F.spread(weight, value=factor.shape.width)) + F.sum(weight * inner.down)
                    ),
                    node,
                )
    return None


def _ends_of_mean(total: Node) -> _Ends | None:
    """The mean of probabilities has the mean of their complements."""
    term, weight = total.args[0], variable(WEIGHT, PER_ROW)
    p = simplify(product([term.args[2], power(weight, -1.0)], cancel=True)) if term.op == "where" else term
    inner = _ends(p)
    if not inner or inner.up is not p or p.op == "softmax" or term not in (p, simplify(weighted(p, weight))):
        return None
    count = variable(COUNT) if total.value == ROWS else const(term.shape.width)
    return _Ends(0, count, simplify(substitute(total, {p: inner.down}) / count), simplify(total / count))


def _peeled(node: Node) -> tuple[Node, ...]:
    """The factors of a product, with x^2 as x*x."""
    base, exponent = base_and_exponent(node)
    return (
        (base, simplify(base ** (exponent - 1)))
        if exponent in (2, 3) and base.op not in ("add", "mul")
        else factors(node)
    )


def _candidates(node: Node, levels: int = _LEVELS) -> list[Node]:
    """What `node` is linear in, among the functions with a complement and the choices."""
    if node.op in _CHOICES or _ends(node):
        return [node]
    parts = node.args if node.op == "add" else _peeled(node)
    if not levels or len(parts) == 1:
        return []
    return list(dict.fromkeys(found for part in parts for found in _candidates(part, levels - 1)))


def _linear_parts(node: Node, pivot: Node, levels: int = _LEVELS) -> tuple[Node, Node, Node]:
    """(A, B, C). For a choice, B is its coefficient; else B and C are those of its `up` and `down`."""
    own, pair = _ends(node), _ends(pivot)
    if pair is None and node is pivot:
        return ZERO, ONE, ZERO
    if own and pair and own.up in (pair.up, pair.down):
        high, low = ONE * own.high, ONE * own.low
        return (ZERO, high, low) if own.up is pair.up else (ZERO, low, high)
    if levels and node.op == "add":
        (a1, b1, c1), (a2, b2, c2) = (_linear_parts(arg, pivot, levels - 1) for arg in node.args)
        if any(part is not ZERO for part in (b1, c1, b2, c2)):
            return a1 + a2, b1 + b2, c1 + c2
    elif levels and len(parts := _peeled(node)) > 1:
        for place, factor in enumerate(parts):
            a, b, c = _linear_parts(factor, pivot, levels - 1)
            if b is not ZERO or c is not ZERO:
                others = Node("mul", ONE, *parts[:place], *parts[place + 1 :])
                return others * a, others * b, others * c
    return node, ZERO, ZERO


def _sum(a: Node, b: Node, depth: int, eagerness: Eagerness = Eagerness.NONE) -> tuple[Node, bool]:
    """a + b, and whether something in it cancelled."""
    if b is ZERO:
        return a, False
    plain = simplify(a + b)
    left = polynomial(plain)
    cancels = any(abs(left.get(monomial, 0)) < abs(number) / 16 for monomial, number in polynomial(a).items())
    cancels = cancels and all(plain is not base for monomial in left for base, _ in monomial)
    total = simplify(collapsed(plain))
    better = complemented(total, eagerness, depth - 1) if depth else total
    return better, cancels or better is not total


def complemented(node: Node, eagerness: Eagerness = Eagerness.NONE, depth: int = 2) -> Node:
    number, rest = coefficient(node)
    can_cancel = rest.op == "add" and (bounds(rest.args[0]) * bounds(rest.args[1])).low < 0
    candidates = _candidates(rest) if can_cancel else []
    for pivot in candidates if len(candidates) <= _MOST_CANDIDATES else ():
        a, b, c = map(simplify, _linear_parts(rest, pivot))
        if a is ZERO or min((bounds(a) * bounds(x)).low for x in (b, c)) >= 0:
            continue
        if pair := _ends(pivot):
            (at_up, up_cancels), (at_down, down_cancels) = _sum(a, b, depth), _sum(a, c, depth)
            may_cancel = pair.low in eagerness.value and pivot.op != "sum" and _may_cancel(pivot, a, b, c)
            new = at_up * pair.up + at_down * pair.down if up_cancels or down_cancels or may_cancel else None
        else:
            new = _into_branches(pivot, a, b, depth, eagerness)
        if new is not None and keeps_hazards(node, result := simplify(number * new)):
            return result
    return node


def _may_cancel(pivot: Node, a: Node, b: Node, c: Node) -> bool:
    """Whether the coefficients are data that may well cancel at run time, as in label - p."""
    data = input_names(a) | input_names(b) | input_names(c)
    is_plain_sum = all(x.op == "const" and x.value * coefficient(a)[0] >= 0 for x in (b, c)) and a.op != "add"
    return bool(data) and data.isdisjoint(input_names(pivot)) and not is_plain_sum


def _into_branches(choice: Node, a: Node, b: Node, depth: int, eagerness: Eagerness) -> Node | None:
    """a + b*choice as a choice between sums, if a complement turns up in one of them."""
    if choice.op == "abs":
        choice = F.max(choice.args[0], simplify(-choice.args[0]))
    branches = choice.args[choice.op == "where" :]
    is_plain = a.op in ("const", "input") and (choice.op == "where" or b.op == "const")
    if not is_plain or not any(map(_holds_complement, branches)):
        return None
    sums, cancels = zip(
        *(_sum(a, simplify(b * branch), depth, eagerness) for branch in branches), strict=True
    )
    if not any(cancel and branch.op != "const" for cancel, branch in zip(cancels, branches, strict=True)):
        return None
    if choice.op == "where":
        return F.where(choice.args[0], *sums)
    return Node(choice.op if b.value > 0 else {"min": "max", "max": "min"}[choice.op], *sums)


def _holds_complement(node: Node, levels: int = 2) -> bool:
    """Whether this is, or chooses, a probability or one minus something."""
    if node.op in _CHOICES:
        return levels > 0 and any(_holds_complement(arg, levels - 1) for arg in node.args)
    has_one = node.op != "const" and any(rest is ONE for _, rest in terms(node) or ())
    return has_one or any(map(_ends, _candidates(node)))
