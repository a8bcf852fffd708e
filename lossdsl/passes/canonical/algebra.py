"""The canonical form of sums, products and powers. Arguments must be canonical already.

A product is flat and sorted, with any number first. A sum has two terms, so the user's grouping stays,
and its leading term is positive: `label - pred` is `-(pred - label)`.
"""

from collections.abc import Iterable
from fractions import Fraction
from math import isfinite

import numpy as np

from lossdsl.ir import ONE, ZERO, F, Node, bottom_up, const
from lossdsl.passes.canonical.facts import bounds, constant_exponent

_MOST_FACTORS = 12  # flattening longer products would take quadratic time
_MOST_TERMS = 12

Term = tuple[float, Node]


def coefficient(node: Node) -> Term:
    """`node` as a number times the rest."""
    if node.op == "const":
        return node.value, ONE
    if node.op == "mul" and node.args[0].op == "const":
        return node.args[0].value, node.args[1] if len(node.args) == 2 else Node("mul", *node.args[1:])
    return 1.0, node


def factors(node: Node) -> tuple[Node, ...]:
    return node.args if node.op == "mul" else (node,)


def base_and_exponent(factor: Node) -> tuple[Node, float]:
    exponent = constant_exponent(factor)
    return (factor, 1.0) if exponent is None else (factor.args[0], exponent)


def is_residual(node: Node) -> bool:
    """Whether this is a sum like `pred - label`, which is exact where it is small and so stays whole."""

    def is_data(term: Node) -> bool:
        return (term.args[0] if term.op in ("take", "slice") else term).op == "input"

    return node.op == "add" and node.shape.rows and all(is_data(coefficient(arg)[1]) for arg in node.args)


@bottom_up(lambda node: ())
def terms(node: Node) -> list[Term] | None:
    """The terms of a nested sum, or None if there are many."""
    found: list[Term] = []
    pending = [(1.0, node)]
    while pending:
        scale, part = pending.pop()
        number, rest = coefficient(part)
        if rest.op == "add" and not is_residual(rest):
            pending += [(scale * number, arg) for arg in reversed(rest.args)]
        else:
            found.append((scale * number, rest))
        if len(found) + len(pending) > _MOST_TERMS:
            return None
    return found


def add_numbers(a: float, b: float) -> float:
    """Numbers mean their decimal text, so 1 - 0.9999999 is 1e-7."""
    total = a + b
    if isfinite(total) and 0 < abs(total) < abs(a) / 2 and not a.is_integer() & b.is_integer():
        return float(Fraction(repr(a)) + Fraction(repr(b)))
    return total


def scale(number: float, node: Node) -> Node:
    return node if number == 1 else product([const(number), node])


def _precedence(term: Node) -> tuple[object, ...]:
    number, rest = coefficient(term)
    return rest is ONE, rest.order, abs(number), number


def add(a: Node, b: Node) -> Node:
    if a.op == b.op == "const":
        return const(add_numbers(a.value, b.value))
    if ZERO in (a, b):
        return a if b is ZERO else b
    other, lead = sorted((b, a), key=_precedence)
    if coefficient(lead)[0] < 0:
        return Node("mul", const(-1), add(scale(-1, lead), scale(-1, other)))
    return Node("add", lead, other)


def _is_short(product: Node) -> bool:
    return len(product.args) <= _MOST_FACTORS


def flattened(node: Node) -> tuple[Node, ...]:
    """The factors that `node` brings to a product. A long product stays whole, and so is shared."""
    return factors(node) if _is_short(node) else (node,)


def _mergeable(base: Node, first: float, second: float) -> bool:
    """Whether base^first * base^second is defined wherever base^(first + second) is."""
    whole = first.is_integer() and second.is_integer()
    known = bounds(base)
    return (first * second > 0 or known.nonzero) and (whole or known.low >= 0)


def product(nodes: Iterable[Node], *, cancel: bool = False) -> Node:
    """With `cancel`, x/x is 1 and 0*x is 0. That suits derivatives, whose value is checked beside them."""
    number = 1.0
    exponents: dict[Node, list[float]] = {}
    for node in nodes:
        own, rest = coefficient(node)
        number *= own
        for factor in () if rest is ONE else flattened(rest):
            base, exponent = base_and_exponent(factor)
            earlier = exponents.setdefault(base, [])
            for place, other in enumerate(earlier):
                if cancel or _mergeable(base, other, exponent):
                    earlier[place] += exponent
                    break
            else:
                earlier.append(exponent)
    if cancel and number == 0:
        return ZERO
    powers = [power(base, exponent) for base, each in exponents.items() for exponent in each if exponent]
    if any(p.op == "const" or (p.op == "mul" and _is_short(p)) for p in powers):
        return product([const(number), *powers], cancel=cancel)
    powers.sort(key=lambda factor: (base_and_exponent(factor)[0].order, factor.order))
    if number != 1 or not powers:
        powers.insert(0, const(number))
    return powers[0] if len(powers) == 1 else Node("mul", *powers)


def power(base: Node, exponent: float) -> Node:
    if exponent == 1:
        return base
    if base.op == "const" or exponent == 0:
        with np.errstate(all="ignore"):
            return const(np.float64(base.value) ** exponent) if exponent else ONE
    whole = exponent.is_integer()
    if base.op == "mul" and whole and _is_short(base):
        number, rest = coefficient(base)
        if exponent < 0:
            return product(power(factor, exponent) for factor in base.args)
        if number < 0:
            return scale(-1 if exponent % 2 else 1, power(scale(-number, rest), exponent))
    if base.op == "abs" and exponent % 2 == 0:
        return power(base.args[0], exponent)
    if (inner := constant_exponent(base)) is not None:
        root, both = base.args[0], inner * exponent
        if inner % 2 == 0 and not whole:
            return power(F.abs(root), both)
        if (
            bounds(root).low >= 0
            or (inner.is_integer() and whole)
            or not (inner.is_integer() or both.is_integer())
        ):
            return power(root, both)
    return Node("pow", base, const(exponent))
