"""Rewrites against overflow and underflow. They come before differentiation, which so inherits them."""

from functools import reduce
from operator import and_, mul

from lossdsl.ir import ONE, SCALAR, F, Node, bottom_up, rebuilt, walk
from lossdsl.passes.canonical.algebra import coefficient
from lossdsl.passes.canonical.facts import bounds, constant_exponent, keeps_hazards
from lossdsl.passes.canonical.polynomials import over_common_denominator
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.stability.complements import Eagerness, complemented
from lossdsl.passes.stability.exponentials import logarithm, split
from lossdsl.passes.stability.extents import extent, factors_to_merge, is_plain_sum
from lossdsl.passes.stability.identities import shortened

_SUMS = ("add", "sum", "cumsum")


def stabilise(*roots: Node) -> list[Node]:
    """Where a sum's form depends on the signs of scalars, as in k + exp(x), the usual signs get a branch."""
    general = [_stable(simplify(root)) for root in roots]
    scalars = _scalars_in_mixtures(general)
    if scalars:
        assumed = rebuilt(roots, lambda node: F.positive(node) if node in scalars else node)
        usual = [_stable(simplify(assumed[root])) for root in roots]
        if not _mixtures(usual):
            all_positive = reduce(and_, [scalar > 0 for scalar in scalars])
            return [simplify(F.where(all_positive, *pair)) for pair in zip(usual, general, strict=True)]
    return general


def _mixtures(roots: list[Node]) -> list[Node]:
    return [node for node in walk(*roots) if any(factor.op == "mixture_exp" for factor in node.args)]


def _scalars_in_mixtures(roots: list[Node]) -> list[Node]:
    choices = [factor for product in _mixtures(roots) for factor in product.args if factor.op == "where"]
    coefficients = walk(*(branch for choice in choices for branch in choice.args[1:]))
    return [node for node in coefficients if node.op == "input" and node.shape == SCALAR]


def _stable(root: Node) -> Node:
    return merge_exponentials(_logs_and_complements(root))


@bottom_up()
def _logs_and_complements(original: Node) -> Node:
    node = simplify(original.with_args(map(_logs_and_complements, original.args)))
    if original.op == "log" and node.op == "log":
        return logarithm(_eagerly_complemented(node.args[0]))
    if node.op == "lgamma" and bounds(x := node.args[0]).positive and (extent(x).tiny or extent(x).fading):
        return simplify(F.lgamma(1 + x) - logarithm(x))  # its pole at 0 is that of a log
    number, rest = coefficient(node)
    if original.op == "add" and rest.op == "add":
        fraction = simplify(over_common_denominator(rest))
        return simplify(number * complemented(shortened(fraction if keeps_hazards(rest, fraction) else rest)))
    if node.op == "pow" and constant_exponent(node) not in (2, 3, 4):
        node = simplify(_eagerly_complemented(node.args[0]) ** node.args[1])
    # Only sigmoids and softmaxes: other quotients wait, in case a complement or a log takes them whole.
    new = _on_exponents(node)
    return node if _mixtures_on_top(new) else new


def _mixtures_on_top(node: Node, levels: int = 6) -> bool:
    return node.op == "mixture_exp" or (
        levels > 0 and any(_mixtures_on_top(arg, levels - 1) for arg in node.args)
    )


def _eagerly_complemented(x: Node) -> Node:
    """For the argument of a log or a power, where a small result must not be rounded to 0."""
    if x.op in ("mul", "abs"):
        return simplify(x.with_args(map(_eagerly_complemented, x.args)))
    return complemented(x, Eagerness.ALL)


@bottom_up()
def merge_exponentials(original: Node) -> Node:
    node = simplify(original.with_args(map(merge_exponentials, original.args)))
    return _on_exponents(node) if original.op in ("mul", "pow") else node


def _on_exponents(node: Node) -> Node:
    """A power or a product of exponentials, done on their exponents where it could overflow."""
    if node.op == "mul" and (exponentials := factors_to_merge(node)):
        others = [factor for factor in node.args if factor not in exponentials]
        return simplify(reduce(mul, others, ONE) * split(Node("mul", ONE, *exponentials)).joined())
    if node.op == "pow" and extent(base := node.args[0]):
        exponent = constant_exponent(node)
        whole = exponent is not None and exponent.is_integer()
        is_sum = coefficient(base)[1].op in _SUMS
        beyond_range = extent(base).huge or extent(base).tiny
        if (not whole or (is_sum and (exponent or 0) < 0 and beyond_range)) and is_plain_sum(base):
            return split(node).joined()
    return node


@bottom_up()
def restabilise(original: Node) -> Node:
    """For a derivative. Its logs and denominators are those of the value, and are stable already."""
    node = simplify(original.with_args(map(restabilise, original.args)))
    if original.op == "add":
        return complemented(node)
    if node.op != "mul":
        return node
    # Taking apart a sum that the chain rule gathered would cost much, and could meet a pole inside it.
    sums = [factor for factor in node.args if factor.op in (*_SUMS, "where")]
    others = simplify(Node("mul", ONE, *(factor for factor in node.args if factor not in sums)))
    return simplify(reduce(mul, sums, _on_exponents(others) if others.op == "mul" else others))
