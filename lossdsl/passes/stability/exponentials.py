"""Writes any expression as c*exp(a), where c is of moderate size.

Logs, quotients and powers of exponentials then work on the exponent, which can't overflow.
"""

from functools import reduce
from operator import add, mul
from typing import NamedTuple

from lossdsl.functions import FUNCTIONS, applied
from lossdsl.ir import INFINITY, ONE, ROWS, ZERO, F, Node, bottom_up
from lossdsl.passes.canonical.algebra import base_and_exponent, coefficient, factors
from lossdsl.passes.canonical.facts import bounds, constant_exponent, proves
from lossdsl.passes.canonical.polynomials import UNIT, polynomial
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.stability.extents import extent
from lossdsl.passes.stability.identities import difference, shortened

_FADED = 2e-9  # its square is below float64's precision, and its inverse square within float32's range
_PICKS = ("take", "slice", "stop_gradient", "yielding")
_TAKEN_APART = ("add", "mul", "pow", "abs", "where", "min", "max", "largest", "sum", "cumsum", *_PICKS)


class Scaled(NamedTuple):
    coefficient: Node
    exponent: Node

    def joined(self) -> Node:
        exponent = shortened(self.exponent)
        number = polynomial(exponent).get(UNIT, 0.0)
        if 0 < abs(number) < 5 and len(polynomial(exponent)) == 2:  # so that a sigmoid is seen
            return simplify(self.coefficient * F.exp(number) * F.exp(exponent - number))
        return simplify(self.coefficient * F.exp(exponent))


def _scaled(coefficient: Node, exponent: Node) -> Scaled:
    return Scaled(simplify(coefficient), simplify(exponent))


@bottom_up(lambda node: [arg for arg in node.args if extent(arg)] if node.op in _TAKEN_APART else ())
def split(node: Node) -> Scaled:
    function = FUNCTIONS[node.op]
    if function.scaled:
        return _scaled(*applied(function.scaled, node))
    if function.fades and extent(node).fading:
        return _faded(node, *applied(function.fades, node))
    if node.op == "pow" and node.args[0].op == "const" and node.args[0].value > 0:
        return _scaled(ONE, node.args[1] * F.log(node.args[0]))
    if node.op not in _TAKEN_APART:
        return Scaled(node, ZERO)
    parts = [
        split(arg) if extent(arg) or node.op in ("mul", "pow") else Scaled(arg, ZERO) for arg in node.args
    ]
    coefficients, exponents = zip(*parts, strict=True)
    if all(exponent is ZERO for exponent in exponents[: 1 if node.op in ("pow", "take") else None]):
        return Scaled(node, ZERO)
    match node.op:
        case "add":
            return _sum(node, *parts)
        case "mul":
            return _scaled(reduce(mul, coefficients), reduce(add, exponents))
        case "pow":
            return _power(node, parts[0])
        case "abs":
            return _scaled(F.abs(coefficients[0]), exponents[0])
        case "where":
            return _scaled(F.where(node.args[0], *coefficients[1:]), F.where(node.args[0], *exponents[1:]))
        case "sum" | "cumsum":
            return _reduction(node, with_powers_absorbed(parts[0]))
        case "min" | "max" | "largest":
            if all(bounds(c).positive for c in coefficients):
                return _scaled(ONE, node.with_args(F.log(c) + a for c, a in parts))
            if node.op == "largest" and bounds(coefficients[0]).negative:  # the smallest of positive values
                return _scaled(-ONE, -node.with_args([-F.log(-coefficients[0]) - exponents[0]]))
            return Scaled(node, ZERO)
    return _scaled(*(node.with_args([half, *node.args[1:]]) for half in parts[0]))


def _power(node: Node, base: Scaled) -> Scaled:
    (c, a), y = base, node.args[1]
    if c.shape.rows and not (y.op == "const" and y.value.is_integer()):
        # Data may make up for the exponential, as in (t/exp(x))^k. Then c^y alone would overflow.
        return _scaled(_sign_to_the(c, y), y * F.yielding(a + logarithm(simplify(F.abs(c)))))
    # 0^0 is 1, so the exponent of a base that can be 0 yields.
    may_vanish = y.op != "const" and not extent(node.args[0]).huge
    return _scaled(c**y, y * (F.yielding(a) if may_vanish else a))


def _sign_to_the(x: Node, y: Node) -> Node:
    return ONE if bounds(x).low >= 0 else F.where(x < 0, F.pow(-1, y), 1)


def _faded(value: Node, leading: Node, second_order: float) -> Scaled:
    """A value that follows `leading` where it is tiny."""
    coefficient, exponent = split(simplify(leading))
    if exponent is ZERO:
        return _scaled(value, ZERO)
    small = F.abs(value) < _FADED
    return _scaled(F.where(small, coefficient, value), F.where(small, exponent + second_order * value, 0))


def with_powers_absorbed(scaled: Scaled) -> Scaled:
    """Moves each x^y of the coefficient into the exponent, unless y is a number."""
    rest, exponent = ONE, scaled.exponent
    for factor in factors(scaled.coefficient):
        power, times = base_and_exponent(factor)
        if power.op == "pow" and constant_exponent(power) is None:
            x, y = power.args
            exponent += times * y * F.yielding(logarithm(simplify(F.abs(x))))
            factor = _sign_to_the(x, y) ** times
        rest *= factor
    return _scaled(rest, exponent)


def _sum(node: Node, first: Scaled, second: Scaled) -> Scaled:
    if first.exponent is ZERO:
        first, second = second, first
    if second.exponent is ZERO:
        size, other = bounds(second.coefficient), bounds(first.coefficient)
        is_softplus = ONE in node.args and any(term.op == "exp" for term in node.args)
        if (size * other).low >= 0 and abs(size).low > 0 and not (extent(node).huge or is_softplus):
            return Scaled(node, ZERO)  # like 1e-7 + sigmoid(x)
    else:
        second = with_powers_absorbed(second)
    (c1, a1), (c2, a2) = with_powers_absorbed(first), second
    lead = difference(a1, a2)
    if lead.op == "const" and abs(lead.value) < 20:
        return _scaled(c1 * F.exp(lead) + c2, a2)
    if simplify(c1 + c2) is ZERO or c1 is simplify(-c2):
        c, a = _difference_of_exponentials(a1, a2, lead)
        return _scaled(c1 * c, a)
    if c1 is c2:
        return _scaled(c1, F.logaddexp(a1, a2))
    if not (c1.shape.rows or c2.shape.rows):
        ratio = simplify(c1 / c2)
        if bounds(ratio).positive and bounds(c2).nonzero:
            return _scaled(c2, F.logaddexp(a1 + logarithm(ratio), a2))
    # Shift by the larger exponent whose coefficient is not 0. The shift keeps its derivative, so the
    # leading term drops out of the Hessian exactly.
    ahead = (_nonzero(c1) & (a1 >= a2)) | ~_nonzero(c2)
    trailing = F.where(ahead, c2, c1) * F.mixture_exp(F.where(ahead, -lead, lead))
    return _scaled(F.where(ahead, c1, c2) + trailing, F.where(ahead, a1, a2))


def _nonzero(x: Node) -> Node:
    return ONE if bounds(x).nonzero else F.not_equal(x, 0)


def _difference_of_exponentials(a1: Node, a2: Node, lead: Node) -> Scaled:
    """exp(a1) - exp(a2), where `lead` is a1 - a2."""
    ahead = ONE if proves(lead >= 0) else ZERO if proves(lead <= 0) else lead > 0
    gap = simplify(F.where(ahead, -lead, lead))
    can_vanish = coefficient(lead)[1].op != "add" and (extent(lead).tiny or extent(lead).fading)
    c, a = _faded(F.expm1(gap), gap, 0.5) if can_vanish else (F.expm1(gap), ZERO)
    return _scaled(F.where(ahead, -1, 1) * c, F.where(ahead, a1, a2) + a)


def _reduction(node: Node, term: Scaled) -> Scaled:
    axis = ROWS if node.value == ROWS else None

    def varies(x: Node) -> bool:
        return x.shape.rows if axis == ROWS else x.shape.width > 1

    c, a = term
    if not varies(a):
        return _scaled(node.with_args([c]), a)
    if node.op == "sum" and not varies(c):
        return _scaled(c, F.logsumexp(a, value=axis))
    live = F.where(_nonzero(c), a, -INFINITY)
    shift = F.peak(live, value=axis)
    below = F.where(F.is_peak(live, value=axis), 0, F.rounded(a) - shift)
    return _scaled(node.with_args([c * F.mixture_exp(below)]), shift)


def logarithm(x: Node) -> Node:
    """log(x), taken apart."""
    if x.op == "min" and extent(x):
        return simplify(x.with_args(map(logarithm, x.args)))
    c, a = with_powers_absorbed(split(x))
    number, rest = coefficient(c)
    base, exponent = base_and_exponent(rest)
    if exponent != 1 and number > 0:
        log_c = F.log(number) + exponent * logarithm(simplify(F.abs(base)) if exponent % 2 == 0 else base)
    elif rest.op == "where" and not any(branch.shape.rows for branch in rest.args[1:]):
        log_c = F.where(rest.args[0], *(F.log(number * branch) for branch in rest.args[1:]))
    else:
        log_c = F.log(c)
    return shortened(simplify(log_c + a))
