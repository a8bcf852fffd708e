"""Writes a term as its value at a special point plus an accurate rest: exp(x) is 1 + expm1(x)."""

from collections.abc import Iterator
from functools import reduce
from operator import add, mul
from typing import NamedTuple

from lossdsl.functions import FUNCTIONS, applied
from lossdsl.ir import ONE, ZERO, F, Node, substitute, walk
from lossdsl.passes.canonical.algebra import base_and_exponent, factors, terms
from lossdsl.passes.canonical.facts import bounds, constant_exponent
from lossdsl.passes.canonical.polynomials import UNIT, from_polynomial, full_polynomial
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.stability.exponentials import logarithm
from lossdsl.passes.stability.identities import difference

_LEVELS = 4
_MOST_FACTORS = 6  # longer products come from deep chain rules, and have nothing to cancel against


class Anchor(NamedTuple):
    """The term is base + rest, wherever `valid` holds."""

    base: Node
    rest: Node
    valid: Node = ONE

    def times(self, factor: Node) -> "Anchor":
        return Anchor(factor * self.base, factor * self.rest, self.valid)


def anchors(node: Node, beside: list[Node], levels: int = _LEVELS) -> Iterator[Anchor]:
    """The ways to anchor `node`. The other factors in its sum are `beside` it."""
    if levels <= 0 or len(node.args) > _MOST_FACTORS:
        return
    if near_zero := FUNCTIONS[node.op].near_zero:
        yield Anchor(*applied(near_zero, node))
    match node.op:
        case "mul":
            yield from _of_product(node, beside, levels)
        case "yielding":
            yield from (
                Anchor(a.base, F.yielding(a.rest), a.valid) for a in anchors(node.args[0], beside, levels)
            )
        case "pow":
            yield from _of_power(node, levels)
        case "log":
            yield from _of_log(node.args[0], levels)
        case "where" | "min" | "max":
            yield from _of_choice(node, levels)
        case _ if f"{node.op}_difference" in FUNCTIONS:
            x = node.args[0]
            for other in beside:
                if other.op == node.op and other is not node:
                    step = difference(x, other.args[0])
                    if _variable_terms(step) < _variable_terms(x):
                        yield Anchor(other, Node(f"{node.op}_difference", other.args[0], step))


def _variable_terms(node: Node) -> int:
    return len(full_polynomial(node).keys() - {UNIT})


def _for_either_sign(anchor: Anchor) -> Iterator[Anchor]:
    """A base such as sqrt(c^2) is also just c, where that is positive."""
    yield anchor
    base = simplify(anchor.base)
    if sizes := {node: node.args[0] for node in walk(base) if node.op == "abs"}:
        valid = reduce(Node.__and__, (x > 0 for x in sizes.values()), anchor.valid)
        yield Anchor(substitute(base, sizes), anchor.rest, valid)


def offset(node: Node, levels: int = _LEVELS) -> Anchor | None:
    """An anchor whose base is the same in every row."""
    if (offset, levels) not in node.memo:
        node.memo[offset, levels] = _offset(node, levels)
    anchor: Anchor | None = node.memo[offset, levels]
    return anchor


def _offset(node: Node, levels: int) -> Anchor | None:
    parts = []
    for number, term in terms(node) or ():
        if term is ONE or (node.shape.rows and not term.shape.rows):
            parts.append(Anchor(term, ZERO).times(number * ONE))
        else:
            found = (anchor for anchor in anchors(term, [], levels - 1) if not anchor.base.shape.rows)
            parts.append(next(found, Anchor(ZERO, term)).times(number * ONE))
    total = combined(parts) if parts else None
    if total is None or total.rest is ZERO:
        return None
    base = simplify(from_polynomial(full_polynomial(simplify(total.base))))
    return None if base is ZERO else total._replace(base=base)


def combined(parts: list[Anchor]) -> Anchor:
    bases, rests, valid = zip(*parts, strict=True)
    return Anchor(reduce(add, bases), reduce(add, rests), reduce(Node.__and__, valid))


def _of_product(node: Node, beside: list[Node], levels: int) -> Iterator[Anchor]:
    for place, factor in enumerate(node.args):
        others = reduce(mul, node.args[:place] + node.args[place + 1 :])
        yield from (anchor.times(others) for anchor in anchors(factor, beside, levels - 1))
    varying = [factor for factor in node.args if factor.shape.rows]
    found = [offset(factor, levels - 1) for factor in varying] if len(varying) <= 3 else [None]
    if varying and all(found):
        whole, rest, valid = reduce(mul, [f for f in node.args if not f.shape.rows], ONE), ZERO, ONE
        for factor, anchor in zip(varying, filter(None, found), strict=True):
            whole, rest, valid = (
                whole * anchor.base,
                rest * factor + whole * anchor.rest,
                valid & anchor.valid,
            )
        yield Anchor(whole, rest, valid & (F.abs(rest) < F.abs(whole) / 2))


def _of_power(node: Node, levels: int) -> Iterator[Anchor]:
    x, y = node.args
    if x.op == "const" and x.value > 0:
        yield Anchor(ONE, F.expm1(y * F.log(x)))
    elif inner := offset(x, levels):
        base, rest, valid = inner
        near = valid & (F.abs(rest) < F.abs(base) / 2)
        if (n := constant_exponent(node)) in (2, 3, 4):
            yield Anchor(
                base**y, rest * reduce(add, (x**i * base ** (n - 1 - i) for i in range(int(n)))), valid
            )
        else:
            yield from _for_either_sign(Anchor(base**y, base**y * F.expm1(y * F.log1p(rest / base)), near))
    elif y.op != "const" and bounds(x).low >= 0:
        yield Anchor(ONE, F.expm1(y * F.yielding(F.log(x))))


def _of_log(x: Node, levels: int) -> Iterator[Anchor]:
    if inner := offset(x, levels):
        base, rest, valid = inner
        yield from _for_either_sign(
            Anchor(logarithm(base), F.log1p(rest / base), valid & (F.abs(rest) < base / 2))
        )
    # Near a ratio of 1, as in a deviance.
    below = reduce(mul, (f**-1 for f in factors(x) if base_and_exponent(f)[1] == -1), ONE)
    above = reduce(mul, (f for f in factors(x) if base_and_exponent(f)[1] != -1), ONE)
    for sign, top, bottom in ((1, above, below), (-1, below, above)):
        excess = (top - bottom) / bottom
        yield Anchor(sign * excess, sign * F.log1p_minus_x(excess), F.abs(excess) < 0.5)


def _of_choice(node: Node, levels: int) -> Iterator[Anchor]:
    test = node.args[: node.op == "where"]
    branches = node.args[len(test) :]
    for branch in branches:
        if anchor := offset(branch, levels):
            rests = (anchor.rest if other is branch else other - anchor.base for other in branches)
            yield anchor._replace(rest=Node(node.op, *test, *rests))
