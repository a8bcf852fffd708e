"""From canonical form back to what a person would write."""

from collections.abc import Mapping
from fractions import Fraction
from functools import reduce
from math import isfinite, log, pi, sqrt
from typing import NamedTuple

from lossdsl.functions import FUNCTIONS, applied
from lossdsl.ir import (
    CONDITIONS,
    COUNT,
    ONE,
    OUTPUTS,
    ROWS,
    ZERO,
    F,
    Node,
    const,
    input_names,
    rewrite,
    substitute,
    variable,
    walk,
)
from lossdsl.passes.canonical.algebra import base_and_exponent, coefficient, factors, is_residual, product
from lossdsl.passes.canonical.facts import bounds, constant_exponent
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.derivatives.derivative import BACKWARDS
from lossdsl.passes.showing.tidy import tidied

WIDTH = "output count"  # an input that stands for the number of outputs

_PI = const(pi)
_CONSTANTS = {
    pi: _PI,
    log(2): F.log(2),
    log(10): F.log(10),
    sqrt(2): F.sqrt(2),
    sqrt(pi): F.sqrt(_PI),
    sqrt(2 * pi): F.sqrt(F.times(2, _PI)),
    log(pi): F.log(_PI),
    log(2 * pi): F.log(F.times(2, _PI)),
}
_MOST_TERMS = 40  # that are written as one flat sum


class Written(NamedTuple):
    """A graph in the language's own operations and `step`, with names for some of its parts."""

    root: Node
    names: dict[Node, str]


class _Signed(NamedTuple):
    negative: bool
    size: Node


def as_written(root: Node, names: Mapping[Node, str], outputs: int, regroup: bool = True) -> Written:
    """`names` are those of parts that `root` may hold. `regroup` allows shorter algebra."""
    public = {node: in_public_functions(node) for node in (root, *names)}
    # Each named part becomes an input, so that tidying leaves it whole.
    parts: dict[Node, tuple[float, str]] = {}
    for part, name in names.items():
        number, rest = coefficient(public[part])
        number, rest = (number, rest) if number == -1 else (1.0, public[part])
        if rest.args and rest is not public[root] and name not in input_names(root):
            parts.setdefault(rest, (number, name))
    writer, stand_ins = _Writer(outputs, regroup), dict[Node, Node]()
    for part in walk(public[root]):
        if part in parts:
            number, name = parts[part]
            stand_in = variable(f"part {name}", part.shape)
            writer.define(stand_in, name, simplify(number * substitute(part, stand_ins)))
            stand_ins[part] = number * stand_in
            if regroup and part.op == "sigmoid" and number == 1:
                stand_ins.setdefault(simplify(F.sigmoid(-part.args[0])), 1 - stand_in)
    written = writer.whole(simplify(substitute(public[root], stand_ins)))
    taken = {*input_names(root), *names.values()}
    counts = {F.batch_sum(1): ("n", "rows"), F.sum(1): ("k", "outputs")}
    free = {count: [name for name in choices if name not in taken] for count, choices in counts.items()}
    return Written(written, writer.names | {count: choices[0] for count, choices in free.items() if choices})


def in_public_functions(root: Node) -> Node:
    return simplify(rewrite(root, _public))


def _cancelled(node: Node) -> Node:
    return product(node.args, cancel=True) if node.op == "mul" and ZERO not in node.args else node


def _public(node: Node) -> Node:
    if node.op in ("peak", "is_peak"):  # any shift cancels
        return F.largest(*node.args) if (node.op, node.value) == ("peak", OUTPUTS) else ZERO
    shown = FUNCTIONS[node.op].shown
    return applied(shown, node) if shown and node.op != "step" else node


def _number(size: float) -> tuple[list[Node], list[Node]]:
    """A positive number as factors above and below a line: log(2)/2, not 0.34657359027997264."""
    if not isfinite(size):
        return [const(size)], []
    if 0 < size < 1 and (1 / size).is_integer() and 1 / size < 100:
        return [], [const(1 / size)]
    if len(f"{size:.15g}") < 12:
        return [const(float(f"{size:.15g}"))] * (f"{size:.15g}" != "1"), []
    for value, constant in {1.0: ONE, **_CONSTANTS}.items():
        for exponent in (1, -1):
            ratio = Fraction(size / value**exponent).limit_denominator(24)
            if 0 < ratio < 100 and abs(ratio * value**exponent - size) < 1e-15 * size:
                above = [const(ratio.numerator), *[constant] * (exponent > 0)]
                below = [const(ratio.denominator), *[constant] * (exponent < 0)]
                return [x for x in above if x is not ONE], [x for x in below if x is not ONE]
    return [const(size)], []


def _power(base: Node, exponent: float) -> Node:
    if (
        base.op == "sum"
        and base.args[0].op == "pow"
        and base.args[0].args[1] is const(2)
        and exponent % 1 == 0.5
    ):
        return _power(F.norm(base.args[0].args[0]), 2 * exponent)
    return base if exponent == 1 else F.sqrt(base) if exponent == 0.5 else F.pow(base, exponent)


def _is_large(term: Node) -> bool:
    """Whether a person would take 1 from this, and not this from 1."""
    return term.op != "const" and (term.op == "exp" or bounds(term).low >= 1)


class _Writer:
    """Writes each node with its sign apart, so that a minus can go where it reads best."""

    def __init__(self, outputs: int, regroup: bool) -> None:
        self.outputs, self.regroup = outputs, regroup
        self.names: dict[Node, str] = {}
        self.signed: dict[Node, _Signed] = {}

    def define(self, stand_in: Node, name: str, definition: Node) -> None:
        written = self.whole(definition)
        self.signed[stand_in] = _Signed(False, written)
        self.names.setdefault(written, name)

    def whole(self, root: Node) -> Node:
        root = tidied(root) if self.regroup else rewrite(root, _cancelled)
        for node in walk(root, skip=self.signed.__contains__):
            self.signed[node] = self._signed(node)
        return self._plain(root)

    def _plain(self, node: Node) -> Node:
        negative, size = self.signed[node]
        return self._negated(size) if negative else size

    def _negated(self, x: Node) -> Node:
        """-x, with the sign inside a difference or on a leading factor where there is one."""
        if x in self.names:
            return F.neg(x)
        if x.op in ("plus", "sub"):
            return self._joined([_Signed(not negative, size) for negative, size in self._terms(x)])
        return self._flipped(x) or self._leading_minus(x)

    def _leading_minus(self, x: Node) -> Node:
        if x.op in ("times", "div") and x not in self.names:
            return x.with_args([self._leading_minus(x.args[0]), x.args[1]])
        return const(-x.value) if x.op == "const" else F.neg(x)

    def _flipped(self, x: Node) -> Node | None:
        """-x, by turning round a difference among its factors. 1 - p reads better as it is."""
        if x in self.names:
            return None
        if x.op == "sub" and x.args[0] is not ONE:
            return self._negated(x)
        for place in range({"times": 2, "div": 1}.get(x.op, 0)):
            if flipped := self._flipped(x.args[place]):
                return x.with_args(flipped if i == place else arg for i, arg in enumerate(x.args))
        return None

    def _terms(self, x: Node) -> list[_Signed]:
        """Those of a sum that is written already."""
        found: list[_Signed] = []
        while x.op in ("plus", "sub") and x not in self.names and len(found) < _MOST_TERMS:
            found.append(_Signed(x.op == "sub", x.args[1]))
            x = x.args[0]
        return [_Signed(False, x), *reversed(found)]

    def _signed(self, node: Node) -> _Signed:
        if node.op == "add":
            return self._sum(node)
        if node.op in ("mul", "const") or constant_exponent(node) is not None:
            return self._product(node)
        return _Signed(False, self._call(node, [self._plain(arg) for arg in node.args]))

    def _sum(self, node: Node) -> _Signed:
        found: list[_Signed] = []
        for arg in node.args:
            negative, size = self.signed[arg]
            inner = [_Signed(False, size)] if is_residual(coefficient(arg)[1]) else self._terms(size)
            found += [_Signed(negative != term.negative, term.size) for term in inner]
        is_complement = len(found) == 2 and (True, ONE) in found and not any(map(_is_large, node.args))
        flip = is_complement or all(term.negative for term in found)
        return _Signed(flip, self._joined([_Signed(negative != flip, size) for negative, size in found]))

    def _joined(self, found: list[_Signed]) -> Node:
        """A sum that starts with a positive term, if it has one, and has its number last unless that is 1."""
        found = sorted(found, key=lambda term: not input_names(term.size) and term != (False, ONE))
        first = next((term for term in found if not term.negative), found[0])
        found.remove(first)
        total = self._leading_minus(first.size) if first.negative else first.size
        for term in found:
            total = Node("sub" if term.negative else "plus", total, term.size)
        return total

    def _product(self, node: Node) -> _Signed:
        number, rest = coefficient(node)
        if number == 0.5 and rest is ONE:
            return _Signed(False, node)
        if number != number or number == 0:
            return _Signed(False, reduce(F.times, [const(number), *(self._plain(x) for x in node.args[1:])]))
        negative, powers = number < 0, []
        for base, exponent in (base_and_exponent(factor) for factor in factors(rest) if factor is not ONE):
            is_whole = exponent.is_integer()
            negative ^= is_whole and exponent % 2 == 1 and self.signed[base].negative
            size = self.signed[base].size if is_whole else self._plain(base)
            powers.append((size, 1.0 if base.op in CONDITIONS and exponent > 0 else exponent))
        powers = sorted(_with_means(powers), key=lambda pair: self._rank(pair[0]))
        above, below = _number(abs(number))
        above += [_power(base, exponent) for base, exponent in powers if exponent > 0]
        below += [_power(base, -exponent) for base, exponent in powers if exponent < 0]
        size = reduce(F.times, [part for x in above for part in self._factors(x)]) if above else ONE
        return _Signed(negative, F.div(size, reduce(F.times, below)) if below else size)

    def _factors(self, x: Node) -> list[Node]:
        return [*self._factors(x.args[0]), x.args[1]] if x.op == "times" and x not in self.names else [x]

    def _rank(self, factor: Node) -> tuple[bool, bool, bool]:
        """Parameters come first, then the label, and last what holds pred, with 1 - p after p."""
        names = input_names(factor)
        is_call = factor not in self.names and factor.op not in ("input", "plus", "sub", "take")
        is_complement = factor.op == "sub" and factor.args[0] is ONE and bool(factor.args[1].args)
        return "pred" in names or is_call, "label" in names and "pred" not in names, is_complement

    def _call(self, node: Node, args: list[Node]) -> Node:
        if node.value == ROWS:
            return _across_rows(node.op, args[0])
        match node.op:
            case "input":
                return {COUNT: F.batch_sum(1), WIDTH: F.sum(1)}.get(node.value) or variable(node.value)
            case "equal" if node.args[0] is F.position(value=self.outputs):
                return F.onehot(args[1])
            case "position":
                return Node("list", value=tuple(map(float, range(node.value))))
            case "largest":
                return F.max(*args)
            case "slice":
                return F.subscript(*args, value=node.value)
            case "spread":
                return args[0]
            case "cumsum" if node.value == BACKWARDS:
                return F.plus(F.sub(F.sum(*args), F.cumsum(*args)), *args)
        return Node(node.op, *args, value=node.value)


def _with_means(powers: list[tuple[Node, float]]) -> list[tuple[Node, float]]:
    """With a sum over the number of its terms as a mean."""
    for total, mean in (("batch_sum", "batch_mean"), ("sum", "mean")):
        count = Node(total, ONE)
        left = sum(exponent for base, exponent in powers if base is count)
        if left:
            changed = []
            for base, exponent in (pair for pair in powers if pair[0] is not count):
                fits = base.op == total and exponent * left < 0 and abs(exponent) <= abs(left)
                changed.append((Node(mean, *base.args) if fits else base, exponent))
                left += exponent * fits
            powers = [(count, left)] * bool(left) + changed
    return powers


def _across_rows(op: str, x: Node) -> Node:
    total = F.batch_sum(F.exp(x))
    forms = {"sum": F.batch_sum(x), "logsumexp": F.log(total), "softmax": F.div(F.exp(x), total)}
    return (forms | {"log_softmax": F.sub(x, F.log(total))})[op]
