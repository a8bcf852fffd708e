"""Finds where a rule applies."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import permutations
from typing import NamedTuple

from lossdsl.functions import FUNCTIONS, MIXING
from lossdsl.ir import Axis, Node, input_names, rewrite
from lossdsl.passes.canonical.facts import keeps_hazards, proves
from lossdsl.syntax.builder import Builder

Normalise = Callable[[Node], Node]
_ARITHMETIC = ("plus", "sub", "times", "div", "neg", "sqrt")


class Rule(NamedTuple):
    pattern: Node
    result: Node
    fact: Node | None
    same_domain: bool


class _Match(NamedTuple):
    values: dict[str, Node]
    axis: Axis = None


def _graph(text: str) -> Node:
    def desugared(node: Node) -> Node:
        means = FUNCTIONS[node.op].means
        return means(*node.args) if means and node.op in _ARITHMETIC else node

    return rewrite(Builder(text, {}, FUNCTIONS).formula().root, desugared)


def parse_rule(line: str) -> Rule:
    pattern, _, rest = line.partition("->")
    result, _, fact = rest.partition(" if ")
    same_domain = pattern.endswith("<")
    return Rule(
        _graph(pattern.removesuffix("<")), _graph(result), _graph(fact) if fact else None, same_domain
    )


@cache
def _rules(table: str, op: str) -> list[Rule]:
    return [rule for rule in _parsed(table) if rule.pattern.op == op]


@cache
def _parsed(table: str) -> list[Rule]:
    return [parse_rule(line) for line in table.strip().splitlines()]


def _filled(template: Node, match: _Match) -> Node:
    if template.op == "input":
        return match.values[template.value]
    args = (_filled(arg, match) for arg in template.args)
    return Node(template.op, *args, value=match.axis if template.op in MIXING else template.value)


def _match(pattern: Node, node: Node, match: _Match, normalise: Normalise) -> _Match | None:
    if pattern.op == "input":
        return (
            _Match({pattern.value: node} | match.values, match.axis)
            if match.values.get(pattern.value, node) is node
            else None
        )
    if pattern.args and input_names(pattern) <= match.values.keys():  # -x and x^2 have many forms
        return match if normalise(_filled(pattern, match)) is node else None
    if pattern.op != node.op or len(pattern.args) != len(node.args) or pattern.op == "const":
        return match if pattern is node else None
    match = _Match(match.values, node.value) if node.op in MIXING else match
    for args in permutations(node.args) if node.op in ("add", "or") else [node.args]:
        if found := _match_each(pattern.args, args, match, normalise):
            return found
    return None


def _match_each(
    patterns: tuple[Node, ...], nodes: tuple[Node, ...], match: _Match, normalise: Normalise
) -> _Match | None:
    for pattern, node in zip(patterns, nodes, strict=True):
        found = _match(pattern, node, match, normalise)
        if found is None:
            return None
        match = found
    return match


def _among_factors(
    patterns: list[Node], factors: list[Node], match: _Match, normalise: Normalise
) -> Iterator[tuple[_Match, list[Node]]]:
    if not patterns:
        yield match, factors
    for place, factor in enumerate(factors if patterns else ()):
        if found := _match(patterns[0], factor, match, normalise):
            yield from _among_factors(patterns[1:], factors[:place] + factors[place + 1 :], found, normalise)


def _matches(pattern: Node, node: Node, normalise: Normalise) -> Iterator[tuple[_Match, list[Node]]]:
    """Each match, with the factors of a product that it leaves over."""
    if node.op != "mul":
        if match := _match(pattern, node, _Match({}), normalise):
            yield match, []
    elif {part.op for part in pattern.args} <= {"input", *(factor.op for factor in node.args)}:
        calls_first = sorted(pattern.args, key=lambda part: part.op == "input")
        yield from _among_factors(calls_first, list(node.args), _Match({}), normalise)


def rewrites(table: str, node: Node, normalise: Normalise) -> Iterator[Node]:
    """What each rule of `table` that applies makes of `node`."""
    for rule in _rules(table, node.op):
        for match, left_over in _matches(rule.pattern, node, normalise):
            if rule.fact is None or proves(_filled(rule.fact, match)):
                result = _filled(rule.result, match)
                result = Node("mul", result, *left_over) if left_over else result
                if rule.same_domain or keeps_hazards(node, result):
                    yield result
