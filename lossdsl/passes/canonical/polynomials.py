"""Small sums multiplied out, to see whether terms cancel. Only then is the user's grouping given up."""

from collections.abc import Callable, Iterable
from functools import reduce

from lossdsl.ir import ZERO, Node, bottom_up, const
from lossdsl.passes.canonical.algebra import (
    add,
    add_numbers,
    base_and_exponent,
    factors,
    is_residual,
    power,
    product,
    terms,
)

Monomial = frozenset[tuple[Node, float]]
Polynomial = dict[Monomial, float]
UNIT: Monomial = frozenset()

_MOST_MONOMIALS = 16
_ROUNDING = 1e-15  # what is left of sqrt(2)*sqrt(0.5) - 1
_ABSORBED = 1 / 16  # a smaller number added to 1 loses digits, as eps would in (1 - p) + eps


def times_monomial(monomial: Monomial, powers: Iterable[tuple[Node, float]]) -> Monomial:
    exponents = dict(monomial)
    for base, exponent in powers:
        exponent += exponents.pop(base, 0.0)
        if base.op == "abs" and exponent % 2 == 0 and base.args[0].op != "mul":
            base = base.args[0]
            exponent += exponents.pop(base, 0.0)
        if exponent:
            exponents[base] = exponent
    return frozenset(exponents.items())


def added(*polynomials: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for polynomial in polynomials:
        for monomial, number in polynomial.items():
            both = add_numbers(total.pop(monomial, 0.0), number)
            if not abs(both) < _ROUNDING * abs(number):
                total[monomial] = both
    return total


def multiplied(left: Polynomial, right: Polynomial) -> Polynomial:
    return added(*({times_monomial(a, b): x * y} for a, x in left.items() for b, y in right.items()))


def as_monomial(node: Node, exponent: float = 1.0) -> Polynomial:
    """A product with its sums left whole."""
    base, inner = base_and_exponent(node)
    if node.op == "const":
        return {UNIT: power(node, exponent).value} if node is not ZERO else {}
    if base.op == "mul" and inner.is_integer() and base.order[1] < 50:
        return reduce(multiplied, (as_monomial(factor, inner * exponent) for factor in factors(base)))
    return {times_monomial(UNIT, [(base, inner * exponent)]): 1.0}


def _expansion(is_whole: Callable[[Node], bool]) -> Callable[[Node], Polynomial]:
    @bottom_up(lambda node: node.args if node.op in ("add", "mul") else ())
    def expand(node: Node) -> Polynomial:
        if node.op == "add" and not is_whole(node):
            left, right = map(expand, node.args)
            small, large = sorted((abs(left.get(UNIT, 0)), abs(right.get(UNIT, 0))))
            result = added(left, right)
            if len(result) <= _MOST_MONOMIALS and not 0 < small < _ABSORBED * large:
                return result
        elif node.op == "mul":
            result = {UNIT: 1.0}
            for factor in node.args:
                result = multiplied(result, expand(factor))
                if len(result) > _MOST_MONOMIALS or any(
                    len(monomial) > _MOST_MONOMIALS for monomial in result
                ):
                    return {frozenset([(node, 1.0)]): 1.0}
            return result
        return as_monomial(node)

    return expand


polynomial = _expansion(is_residual)
full_polynomial = _expansion(lambda node: False)


def in_order(monomial: Monomial) -> list[tuple[Node, float]]:
    return sorted(monomial, key=lambda pair: pair[0].order)


def from_polynomial(polynomial: Polynomial) -> Node:
    """Terms that differ only in plain inputs are gathered, so (1 - label)*x is still 0 where label is 1."""
    gathered: dict[Monomial, list[Node]] = {}
    for monomial, number in polynomial.items():
        inputs = frozenset(pair for pair in monomial if pair[0].op == "input")
        gathered.setdefault(monomial - inputs, []).append(_product(const(number), inputs))
    return reduce(add, (_product(reduce(add, parts), rest) for rest, parts in gathered.items()), ZERO)


def _product(first: Node, monomial: Monomial) -> Node:
    return product([first, *(power(base, exponent) for base, exponent in in_order(monomial))], cancel=True)


def collapsed(node: Node) -> Node:
    """A sum multiplied out, if that leaves fewer terms."""
    written = terms(node)
    return from_polynomial(polynomial(node)) if written and len(polynomial(node)) < len(written) else node


def over_common_denominator(node: Node) -> Node:
    """A sum of powers of one sum as one fraction, if terms then cancel: 1 - x/(1 + x) is 1/(1 + x)."""
    monomials = polynomial(node)
    bases = {
        base: None
        for monomial in monomials
        for base, exponent in in_order(monomial)
        if base.op == "add" and (exponent < 0 or not exponent.is_integer())
    }
    for base in bases:
        exponents = [dict(monomial).get(base, 0.0) for monomial in monomials]
        lowest = min(exponents)
        if lowest == max(exponents) or any(exponent - lowest not in (0, 1, 2) for exponent in exponents):
            continue
        expanded = added(*map(polynomial, base.args))
        parts = [
            reduce(multiplied, [expanded] * int(exponent - lowest), {monomial - {(base, exponent)}: number})
            for (monomial, number), exponent in zip(monomials.items(), exponents, strict=True)
        ]
        numerator = added(*parts)
        cancelled = any(monomial not in numerator for part in parts for monomial in part)
        if cancelled and len(numerator) <= len(monomials):
            return product([from_polynomial(numerator), power(base, lowest)], cancel=True)
    return node
