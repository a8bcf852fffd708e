"""Shorter ways to write a canonical graph, for people to read. No kernel is built from them."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from math import prod

from lossdsl.functions import MIXING
from lossdsl.ir import CONDITIONS, ONE, ZERO, F, Node, bottom_up, const, rewrite, substitute, walk
from lossdsl.passes.canonical.algebra import (
    add,
    base_and_exponent,
    coefficient,
    factors,
    is_residual,
    power,
    product,
)
from lossdsl.passes.canonical.facts import constant_exponent
from lossdsl.passes.canonical.polynomials import (
    Monomial,
    Polynomial,
    added,
    as_monomial,
    full_polynomial,
    in_order,
    multiplied,
    polynomial,
    times_monomial,
)
from lossdsl.passes.canonical.simplify import simplify

_MOST_NODES = 600  # in a graph that is searched for shorter forms
_MOST_TESTS = 4
_MOST_TERMS = 10
_MOST_EFFORT = 1500  # the squared numbers of terms of the sums that are factored
_COMPLEMENTS = ("sigmoid", "step")  # f(-x) = 1 - f(x)
_LOGIC = ("and", "or", "not")


def _is_complement(node: Node) -> bool:
    """Whether this is like 1 - label, which reads as one thing."""
    return node.op == "add" and node.args[0].op == "input" and node.args[1] is -ONE


@bottom_up()
def length(node: Node) -> float:
    """About how much there is to read."""
    inner = sum(map(length, node.args))
    if node.op == "const":
        return 0.1 if node.value == -1 else 0.7
    if _is_complement(node):
        return 2.2
    return inner + {"add": 1, "mul": 0.5 * (len(node.args) - 1), "pow": 0.4, "input": 1.5}.get(node.op, 2)


def tidied(root: Node) -> Node:
    return _by_cases(root, _MOST_TESTS, _Search()) if len(walk(root)) <= _MOST_NODES else root


def _by_cases(root: Node, tests_left: int, search: "_Search") -> Node:
    """With a test that is asked more than once asked once, at the top, if that is shorter."""
    whole = search.shortest(root)
    # A reduction sees other elements, for which the test may have another answer.
    nodes = walk(root, skip=lambda node: node.op in MIXING)
    asked = Counter(
        test
        for node in nodes
        if node.op == "where"
        for test in walk(node.args[0], skip=lambda part: part.op not in CONDITIONS)
        if test.op not in _LOGIC
    )
    repeated = [test for test, count in asked.items() if count > 1]
    if not repeated or not tests_left or search.effort > _MOST_EFFORT:
        return whole
    outermost = next(test for test in _from_the_top(root) if test in repeated)
    kept = {node: node for node in walk(root) if node.op in MIXING}
    cases = (simplify(substitute(root, kept | {outermost: answer})) for answer in (ONE, ZERO))
    split = F.where(outermost, *(_by_cases(without_zeros(case), tests_left - 1, search) for case in cases))
    return min(whole, split, key=length)


def _from_the_top(root: Node) -> Iterator[Node]:
    queue, seen = [root], {root}
    for node in queue:
        yield node
        queue += [arg for arg in dict.fromkeys(node.args) if arg not in seen]
        seen.update(node.args)


def without_zeros(root: Node) -> Node:
    """What a `where` left out is 0, whatever it is multiplied by."""
    return rewrite(root, lambda node: ZERO if node.op == "mul" and ZERO in node.args else simplify(node))


class _Search:
    """Tries other forms of each sum, from the inside out, until its effort is spent."""

    def __init__(self) -> None:
        self.effort = 0
        self.found: dict[Node, Node] = {}

    def shortest(self, root: Node) -> Node:
        for node in walk(root, skip=self.found.__contains__):
            self.found[node] = self._best(node, [self.found[arg] for arg in node.args])
        return self.found[root]

    def _best(self, original: Node, args: list[Node]) -> Node:
        if original.op not in ("add", "mul"):
            exponent = constant_exponent(original)
            return original.with_args(args) if exponent is None else power(args[0], exponent)
        node = add(*args) if original.op == "add" else product(args)
        if self.effort > _MOST_EFFORT or all(factor.op != "add" for factor in factors(node)):
            return node
        expansions: list[Polynomial] = []
        for form in (node, *_with_complements(node)):
            for each in (_opened(form, 1), _opened(form, 3), polynomial(form), full_polynomial(form)):
                if len(each) <= _MOST_TERMS and each not in expansions:
                    expansions.append(each)
        self.effort += sum(len(each) ** 2 for each in expansions)
        ways = [node, *(way for each in expansions for way in (_factored(each), *_as_one_fraction(each)))]
        # A small gain isn't worth the formula's own grouping.
        return min(ways, key=lambda way: length(way) * (0.92 if way is node else 1))


def _opened(node: Node, levels: int) -> Polynomial:
    """With sums multiplied out to this depth, but for residuals and complements."""
    if node.op == "add" and levels and not is_residual(node) and not _is_complement(node):
        return added(*(_opened(arg, levels - (coefficient(arg)[1].op != "add")) for arg in node.args))
    if node.op != "mul":
        return as_monomial(node)
    parts = [_opened(factor, levels) for factor in node.args]
    return reduce(multiplied, parts) if prod(map(len, parts)) <= _MOST_TERMS else as_monomial(node)


def _with_complements(node: Node) -> Iterator[Node]:
    """With 1 - f(x) for f(-x), where both occur."""
    parts = {factor for monomial in polynomial(node) for factor, _ in monomial}
    for part in sorted(parts, key=lambda part: part.order):
        if part.op in _COMPLEMENTS and (mirror := part.with_args([simplify(-part.args[0])])) in parts:
            yield substitute(
                node, {other: other for other in parts} | {part: add(ONE, product([-ONE, mirror]))}
            )


def _scaled(sum_of: Polynomial, number: float, powers: Monomial = frozenset()) -> Polynomial:
    return added(*({times_monomial(monomial, powers): number * n} for monomial, n in sum_of.items()))


def _term(number: float, monomial: Monomial) -> Node:
    return product([const(number), *(power(base, exponent) for base, exponent in in_order(monomial))])


def _inverse(monomial: Monomial) -> Monomial:
    return frozenset((base, -exponent) for base, exponent in monomial)


def _exponents(sum_of: Polynomial) -> dict[Node, list[float]]:
    bases = dict.fromkeys(base for monomial in sum_of for base, _ in in_order(monomial))
    return {base: [dict(monomial).get(base, 0.0) for monomial in sum_of] for base in bases}


def _factored(sum_of: Polynomial, branches: int = 2) -> Node:
    """With what all terms share taken out, and then what most of them share."""
    plain = reduce(add, (_term(number, monomial) for monomial, number in sum_of.items()), ZERO)
    if len(sum_of) < 2:
        return plain
    exponents = _exponents(sum_of)
    shared = frozenset(
        (base, min(each, key=abs)) for base, each in exponents.items() if min(each) > 0 or max(each) < 0
    )
    unit = min(map(abs, sum_of.values()))
    unit = unit if all((number / unit).is_integer() for number in sum_of.values()) else 1.0
    if shared:
        rest = _factored(_scaled(sum_of, 1, _inverse(shared)), branches)
        return min(plain, product([_term(1, shared), rest]), key=length)
    ways = [plain]
    if unit != 1:
        reduced = {monomial: number / unit for monomial, number in sum_of.items()}
        ways.append(product([const(unit), _factored(reduced, branches)]))
    savings = {base: (sum(map(bool, each)) - 1) * length(base) for base, each in exponents.items()}
    for base in sorted(savings, key=lambda base: -savings[base])[:branches]:
        for sign in (1, -1):
            group = {m: number for m, number in sum_of.items() if sign * dict(m).get(base, 0) > 0}
            if len(group) > 1:
                others = {m: number for m, number in sum_of.items() if m not in group}
                ways.append(add(*(_factored(part, 2 if len(sum_of) < 5 else 1) for part in (group, others))))
    return min(ways, key=length)


def _as_one_fraction(sum_of: Polynomial) -> Iterator[Node]:
    exponents = _exponents(sum_of)
    below = frozenset((base, min(each)) for base, each in exponents.items() if min(each) < 0)
    if not below or len(sum_of) < 2:
        return
    parts = [_term(number, monomial) for monomial, number in _scaled(sum_of, 1, _inverse(below)).items()]
    for expand in (polynomial, full_polynomial):
        numerator = added(*(expand(_with_squares_as_products(part)) for part in parts))
        if len(numerator) <= len(sum_of) + 1:
            yield product([_factored(numerator), _term(1, below)], cancel=True)


def _with_squares_as_products(term: Node) -> Node:
    """So that a squared sum is multiplied out too."""
    number, rest = coefficient(term)
    powers = [(factor, *base_and_exponent(factor)) for factor in factors(rest)]
    parts = ([base] * 2 if base.op == "add" and n == 2 else [factor] for factor, base, n in powers)
    return Node("mul", const(number), *(factor for part in parts for factor in part))
