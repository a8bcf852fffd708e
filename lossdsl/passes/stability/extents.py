"""Where a value is exponentially huge or tiny, and so may overflow or underflow."""

from functools import reduce
from math import inf, log
from typing import NamedTuple

from lossdsl.functions import FUNCTIONS, applied
from lossdsl.ir import Node, bottom_up
from lossdsl.passes.canonical.algebra import coefficient, factors
from lossdsl.passes.canonical.facts import bounds, constant_exponent
from lossdsl.passes.canonical.simplify import simplify

# As this node goes to plus (True) or minus (False) infinity.
Direction = tuple[Node, bool]
_NOWHERE: frozenset[Direction] = frozenset()


class Extent(NamedTuple):
    huge: frozenset[Direction] = _NOWHERE
    tiny: frozenset[Direction] = _NOWHERE
    fading: bool = False  # tiny as softplus is, which matters only below a log or a fraction's line

    def __bool__(self) -> bool:
        return any(self)


def _towards(exponent: Node, sign: int) -> frozenset[Direction]:
    """Where sign*exponent grows without bound."""
    if (bounds(exponent).high if sign > 0 else -bounds(exponent).low) < inf:
        return _NOWHERE
    number, rest = coefficient(exponent)
    return frozenset([(rest, number * sign > 0)])


def _joined(node: Node, parts: list[Extent], *, keeps_directions: bool = True) -> Extent:
    huge, tiny = (
        reduce(frozenset.union, each) for each in ([p.huge for p in parts], [p.tiny for p in parts])
    )
    if not keeps_directions or len(huge) + len(tiny) > 4:
        huge, tiny = huge and frozenset([(node, True)]), tiny and frozenset([(node, False)])
    return Extent(huge, tiny, any(part.fading for part in parts))


@bottom_up()
def extent(node: Node) -> Extent:
    parts = [extent(arg) for arg in node.args]
    match node.op:
        case "exp":
            # p^gamma is exp(gamma*yielding(log(p))). Were it huge, the loss itself would be.
            is_power = any(factor.op == "yielding" for factor in factors(node.args[0]))
            return Extent(_NOWHERE if is_power else _towards(node.args[0], 1), _towards(node.args[0], -1))
        case "sigmoid" | "normal_cdf":
            return Extent(tiny=_towards(node.args[0], -1))
        case "softmax" | "softmax_rest":
            return Extent(tiny=frozenset([(node, False)]))
        case "cosh" | "sinh":
            return Extent(huge=_towards(node.args[0], 1) | _towards(node.args[0], -1))
        case "pow" if node.args[0].op == "const" and node.args[0].value > 0:
            exponent = simplify(log(node.args[0].value) * node.args[1])
            return Extent(_towards(exponent, 1), _towards(exponent, -1))
        case "pow" if (constant_exponent(node) or 1) < 0:
            faded = frozenset([(node, True)]) if parts[0].fading else _NOWHERE
            return Extent(parts[0].tiny | faded, parts[0].huge)
        case "pow" | "abs" | "stop_gradient" | "yielding":
            return parts[0]
        case "add" | "max":
            both = _joined(node, parts)
            return both if all(part.tiny or part.fading for part in parts) else Extent(both.huge)
        case "mul" | "min":
            return _joined(node, parts)
        case "where":
            return _joined(node, parts[1:])
        case "sum" | "largest" | "cumsum" | "take" | "slice":
            return _joined(node, parts[:1], keeps_directions=False)
    fades = FUNCTIONS[node.op].fades
    return Extent(fading=bool(fades and extent(simplify(applied(fades, node)[0])).tiny))


def factors_to_merge(product: Node) -> list[Node]:
    """A product's exponential factors, if one can overflow while another makes up for it."""
    divides = any(extent(factor).huge and (constant_exponent(factor) or 1) < 0 for factor in product.args)
    extents = {factor: extent(factor) for factor in product.args}
    parts = {factor: part for factor, part in extents.items() if part.huge or part.tiny or (divides and part)}
    clashes = (
        other.fading or any(down != (up, not rises) for down in other.tiny)
        for factor, part in parts.items()
        for up, rises in part.huge
        for other_factor, other in parts.items()
        if other_factor is not factor
    )
    return list(parts) if any(clashes) else []


@bottom_up(lambda node: [arg for arg in node.args if extent(arg)])
def is_plain_sum(node: Node) -> bool:
    """Whether a sum's terms are products of exponentials, and not such things as (exp(x) - y)^2."""
    if (
        node.op in ("pow", "abs")
        and coefficient(node.args[0])[1].op == "add"
        and (constant_exponent(node) or 1) > 0
    ):
        return False
    return all(is_plain_sum(arg) for arg in node.args if extent(arg))
