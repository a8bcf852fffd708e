"""From canonical form to the two-operand operations that a back end runs."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from math import isfinite, sqrt
from operator import and_, or_

from lossdsl.functions import FUNCTIONS, applied
from lossdsl.ir import ONE, SCALAR, ZERO, F, Node, Shape, bottom_up, const, walk
from lossdsl.passes.canonical.algebra import (
    add_numbers,
    base_and_exponent,
    coefficient,
    factors,
    power,
    terms,
)
from lossdsl.passes.canonical.facts import bounds, constant_exponent
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.stability.extents import extent

_MOST_UNROLLED = 16
_YIELDING = ("yielding", "mixture_exp")
_CARRIERS = ("add", "mul", "where", "sum", "cumsum", "take", "slice", "pad", "spread")
_COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_EXACTLY = ("add", "mul", "pow", "abs", "min", "max")


def lower(values: Sequence[Node], derivatives: Sequence[Node] = ()) -> list[Node]:
    """Both lists, lowered. Only in a derivative does a zero factor win over the pole of a power."""
    lowering = _Lowering()
    lowered = lowering.all(values)
    lowering.in_derivative = True
    return lowered + lowering.all(derivatives)


@bottom_up()
def _has_pole(node: Node) -> bool:
    if node.op == "pow":
        base, exponent = node.args[0], constant_exponent(node)
        if exponent is not None and exponent > 0:
            return _has_pole(base)
        scalar_divisor = (
            exponent is not None
            and exponent.is_integer()
            and base.op in ("input", "positive")
            and not base.shape.rows
        )
        return not (bounds(base).nonzero or scalar_divisor)
    return node.op in _YIELDING or (node.op in _CARRIERS and any(map(_has_pole, node.args)))


def _negated(x: Node) -> Node:
    return x.args[0] if x.op == "neg" else F.neg(x)


def _added(a: Node, b: Node) -> Node:
    if b.op == "neg":
        return F.sub(a, *b.args)
    return F.sub(b, *a.args) if a.op == "neg" else F.add(a, b)


def _by_squaring(x: Node, n: int) -> Node:
    if n == 1:
        return x
    half = _by_squaring(x, n // 2)
    return half * half * x if n % 2 else half * half


def _square_root_of(term: Node) -> Node | None:
    number, rest = coefficient(term)
    powers = [base_and_exponent(factor) for factor in factors(rest) if factor is not ONE]
    if number > 0 and all(abs(exponent) == 2 for _, exponent in powers):
        return simplify(
            Node("mul", const(sqrt(number)), *(power(base, exponent / 2) for base, exponent in powers))
        )
    return None


def _power_of_sigmoid(node: Node) -> tuple[Node, Node] | None:
    """exp(-k*softplus(x)) as (sigmoid(-x), k), for a scalar k. Its usual value, 2, needs no exponential."""
    varying = [factor for factor in factors(node.args[0]) if factor.shape != SCALAR]
    log = (
        varying[0].args[0] if len(varying) == 1 and varying[0].op == "yielding" else next(iter(varying), node)
    )
    if len(varying) != 1 or log.op != "softplus":
        return None
    return F.sigmoid(-log.args[0]), Node(
        "mul", -ONE, *(f for f in factors(node.args[0]) if f.shape == SCALAR)
    )


class _Lowering:
    def __init__(self) -> None:
        self.lowered: dict[Node, Node] = {}
        self.in_derivative = False

    def all(self, roots: Iterable[Node]) -> list[Node]:
        return [self.one(root) for root in roots]

    def one(self, root: Node) -> Node:
        for node in walk(root, skip=self.lowered.__contains__):
            self.lowered[node] = self.step(node)
        return self.lowered[root]

    def step(self, node: Node) -> Node:
        args = [self.lowered[arg] for arg in node.args]
        if node.op == "add":
            return _added(*args)
        if node.op == "mul" or constant_exponent(node) is not None:
            return self.guarded_product(node)
        if node.op in _COMPARISONS and ZERO in args and any(arg.op == "neg" for arg in args):
            # 0 < -x is x < 0, which the other side of a kink tests too.
            return node.with_args([arg if arg is ZERO else _negated(arg) for arg in reversed(args)])
        if node.op == "as_written":
            return self.exactly(node.args[0])
        if node.op == "take" and node.args[1].op != "const":
            chosen = F.equal(F.position(value=args[0].shape.width), args[1])
            return F.add(F.sum(F.where(chosen, args[0], 0)), F.nan_or_zero(args[1]))
        if node.op == "log" and (excess := self.excess_over_one(node.args[0])):
            return F.log1p(excess)
        if excess := self.excess_over_one(node):
            return F.add(ONE, excess)
        if node.op in ("min", "max"):
            return reduce(lambda a, b: Node(node.op, a, b), args)
        if node.op == "exp" and (found := _power_of_sigmoid(node)):
            is_square, square = self.all(map(simplify, (F.equal(found[1], 2), found[0] ** 2)))
            general = node.with_args(args)
            return {ONE: square, ZERO: general}.get(is_square) or F.where(is_square, square, general)
        computed = FUNCTIONS[node.op].computed
        return self.one(simplify(applied(computed, node))) if computed else node.with_args(args)

    def excess_over_one(self, node: Node) -> Node | None:
        """A softmax's denominator less its largest term, 1, beside which the others' digits would be lost."""
        if node.op != "sum" or node.args[0].op != "softmax_exp":
            return None
        term = self.lowered[node.args[0]]
        is_one = F.equal(term.args[0], 0)
        return F.add(node.with_args([F.where(is_one, 0, term)]), F.sub(node.with_args([is_one]), 1))

    def guarded_product(self, node: Node) -> Node:
        parts = list(factors(node))
        if not self.in_derivative:
            yielding = next((part for part in reversed(parts) if part.op in _YIELDING), None)
            others = simplify(Node("mul", ONE, *(part for part in parts if part is not yielding)))
            if yielding is None or (others.op == "const" and others.value):
                return self.product(parts)
            # The logs are tested one by one, since the difference of two infinite ones is NaN too.
            logs = self.all(term for _, term in terms(yielding.args[0]) or () if term is not ONE)
            tested = logs if logs and yielding.op == "yielding" else [self.lowered[yielding]]
            tests = [F.equal(x, x) for x in sorted(tested, key=lambda x: x.shape)]
            zero = self.one(others)
            return F.where(reduce(and_, tests) & F.equal(zero, 0), 0, F.mul(zero, self.lowered[yielding]))
        poles = [part for part in parts if _has_pole(part)]
        if poles:
            winners = [part for part in parts if poles != [part] and base_and_exponent(part)[1] > 0]
        else:  # the slope of the side that a max didn't choose
            winners = [
                p for p in parts if p.op in ("step", "share") and any(extent(other).huge for other in parts)
            ]
        bases = (base_and_exponent(part)[0] for part in winners if part.op != "const")
        tests = [F.equal(self.lowered[base], 0) for base in bases if abs(bounds(base)).low == 0]
        return F.where(reduce(or_, tests), 0, self.product(parts)) if tests else self.product(parts)

    def product(self, parts: Sequence[Node]) -> Node:
        """Factors of one shape go together, so what is the same in every row is multiplied once."""
        number = parts[0].value if parts[0].op == "const" else 1.0
        groups: dict[Shape, list[Node]] = {SCALAR: []}
        for part in parts:
            if part.op != "const":
                groups.setdefault(part.shape, []).append(part)
        result = ONE if abs(number) in (0, 1) else const(number)
        for shape in sorted(groups):
            result = self.quotient(result, groups[shape])
        return _negated(result) if number == -1 else F.mul(0, result) if number == 0 else result

    def quotient(self, start: Node, parts: list[Node]) -> Node:
        """Multiplying and dividing in turn keeps each step in range, as in x*x/d/d/d."""
        powers = [each for part in parts for each in self.whole_powers(*base_and_exponent(part))]
        above = [x for x, n in powers for _ in range(n)]
        below = [x for x, n in powers for _ in range(-n)]
        if not below:
            for x, n in powers:  # exp(x)^2 may overflow where a*exp(x)*exp(x) doesn't
                start = reduce(Node.__mul__, [x] * n, start) if x.op == "exp" else start * _by_squaring(x, n)
            return start
        if len(below) == 1:
            return reduce(Node.__mul__, above[1:], F.div(start * above[0] if above else start, below[0]))
        steps = [((i + 0.4) / len(above), x) for i, x in enumerate(above)]
        steps += [((i + 0.6) / len(below), F.reciprocal(x)) for i, x in enumerate(below)]
        return reduce(Node.__mul__, (x for _, x in sorted(steps, key=lambda step: step[0])), start)

    def whole_powers(self, base: Node, exponent: float) -> list[tuple[Node, int]]:
        x = self.lowered[base]
        if not abs(exponent) <= _MOST_UNROLLED:
            return [(F.pow(x, exponent), 1)]
        if exponent % 0.5:  # the error of a general power grows with its exponent
            whole = int(exponent)
            return [(F.pow(x, add_numbers(exponent, -float(whole))), 1), *[(x, whole)] * (whole != 0)]
        if exponent.is_integer():
            return [(x, int(exponent))]
        roots = [_square_root_of(term) for term in base.args] if base.op == "add" else [None]
        root = F.hypot(*self.all(filter(None, roots))) if all(roots) else F.sqrt(x)
        return [(root, int(2 * exponent))]

    def exactly(self, node: Node, levels: int = 6) -> Node:
        """With true divisions: 49/49 is 1, but 49*(1/49) is not."""
        if not levels or node.op not in _EXACTLY or (node.op == "pow" and constant_exponent(node) != -1):
            return self.lowered[node]
        if node.op not in ("mul", "pow"):
            args = [self.exactly(arg, levels - 1) for arg in node.args]
            return node.with_args(args) if len(args) == 1 else reduce(lambda a, b: Node(node.op, a, b), args)
        number, rest = coefficient(node)
        fraction = Fraction(number).limit_denominator(10**6) if isfinite(number) else Fraction(0)
        is_ratio = abs(float(fraction) - number) < 4e-16 * abs(number)
        above, below = (
            (const(fraction.numerator), const(fraction.denominator)) if is_ratio else (const(number), ONE)
        )
        for factor in factors(rest):
            if constant_exponent(factor) == -1:
                below *= self.exactly(factor.args[0], levels - 1)
            else:
                above *= self.exactly(factor, levels - 1)
        return above if below is ONE else F.div(above, below)
