"""Rewrites against cancellation. They come last: their results are no better to differentiate."""

from collections.abc import Iterator
from functools import reduce
from operator import add

from lossdsl.ir import ONE, ZERO, F, Node, bottom_up
from lossdsl.passes.canonical.algebra import base_and_exponent, coefficient, factors, terms
from lossdsl.passes.canonical.facts import bounds
from lossdsl.passes.canonical.polynomials import (
    added,
    as_monomial,
    from_polynomial,
    full_polynomial,
    over_common_denominator,
    polynomial,
)
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.stability.anchors import Anchor, anchors, combined, offset
from lossdsl.passes.stability.complements import Eagerness, complemented


@bottom_up()
def without_cancellation(original: Node) -> Node:
    node = simplify(original.with_args(map(without_cancellation, original.args)))
    number, rest = coefficient(node)
    if original.op == "add" and rest.op == "add":
        if (split := complemented(rest, Eagerness.PROBABILITIES)) is not rest:
            return simplify(number * split)
        return simplify(number * (_shifts_first(rest) or _by_conjugate(rest) or _by_anchors(rest)))
    if node.op == "log":
        return simplify(_log_near_one(node))
    return node


def _log_near_one(node: Node) -> Node:
    x = node.args[0]
    if x.op == "add" and x.args[0] is ONE:
        return F.log1p(x.args[1])
    anchor = offset(x)
    if anchor is None or anchor.base is not ONE:
        return node
    return F.where(anchor.valid & (F.abs(anchor.rest) < 0.5), F.log1p(anchor.rest), node)


def _shifts_first(node: Node) -> Node | None:
    """In (m + log(s)) - (n + log(t)), two large shifts must cancel before the small logs are added."""

    def is_log_of_shifted_sum(term: Node) -> bool:
        term = term.args[2] if term.op == "where" else term
        inside = term.args[0].args[0] if term.op == "log" and term.args[0].op == "sum" else ONE
        return any(factor.op in ("softmax_exp", "mixture_exp") for factor in factors(inside))

    parts = terms(node) or []
    logs = [(number, term) for number, term in parts if is_log_of_shifted_sum(term)]
    shifts = [part for part in parts if part not in logs and part[1] is not ONE]
    if not logs or len(shifts) < 2:
        return None
    small = [part for part in parts if part not in shifts]
    first, second = (reduce(add, (number * term for number, term in group)) for group in (shifts, small))
    return first + second


def _by_conjugate(node: Node) -> Node | None:
    """a + b as (a^2 - b^2)/(a - b), where one holds a square root and their squares nearly cancel."""
    a, b = node.args
    has_root = any(base_and_exponent(factor)[1] % 1 == 0.5 for factor in (*factors(a), *factors(b)))
    if not has_root or (bounds(a) * bounds(b)).low >= 0:
        return None
    squares = added(as_monomial(a, 2.0), {m: -number for m, number in as_monomial(b, 2.0).items()})
    gap = simplify(over_common_denominator(simplify(from_polynomial(squares))))
    opened = full_polynomial(gap)
    if len(opened) == 1:
        gap = from_polynomial(opened) if len(polynomial(gap)) > 1 or gap.op == "add" else gap
    elif len(polynomial(gap)) > 1:
        return None
    return F.where(F.abs(node) < F.abs(a) / 2, gap / (a - b), node)


def _by_anchors(node: Node, rounds: int = 2) -> Node:
    """A sum whose terms' bases cancel, as the sum of their rests. A second round takes out linear terms."""
    parts = [simplify(number * term) for number, term in terms(node) or ()]
    beside = [factor for part in parts for factor in factors(part)]
    ways = [list(anchors(part, beside)) for part in parts] if len(parts) > 1 else []
    for chosen in _selections(ways):
        bases = [full_polynomial(simplify(anchor.base)) for anchor in chosen.values()]
        monomials = {monomial for base in bases for monomial in base}
        plain = [part for place, part in enumerate(parts) if place not in chosen]
        involved = [part for part in plain if not monomials.isdisjoint(full_polynomial(part))]
        left = added(*bases, *map(full_polynomial, involved))
        if not monomials or not monomials.isdisjoint(left):
            continue
        _, rests, valid = combined(list(chosen.values()))
        if len(chosen) > 1:  # far from their anchors, the rests may cancel each other
            sizes = (reduce(add, (F.abs(anchor[i]) for anchor in chosen.values())) for i in (1, 0))
            valid &= F.less(*sizes)
        others = reduce(add, (part for part in plain if part not in involved), ZERO)
        accurate = simplify(rests + from_polynomial(left) + others)
        return F.where(valid, _by_anchors(accurate, rounds - 1) if rounds > 1 else accurate, node)
    return node


def _selections(ways: list[list[Anchor]]) -> Iterator[dict[int, Anchor]]:
    """Each anchor alone, then the first of every term together."""
    for place, each in enumerate(ways):
        for anchor in each:
            yield {place: anchor}
    together = {place: each[0] for place, each in enumerate(ways) if each}
    if len(together) > 1:
        yield together
