"""Brings a graph to canonical form."""

import numpy as np

from lossdsl.functions import FUNCTIONS, MIXING
from lossdsl.ir import ONE, OUTPUTS, REDUCTIONS, ROWS, ZERO, F, Node, bottom_up, const
from lossdsl.passes.canonical.algebra import add, coefficient, power, product, scale
from lossdsl.passes.canonical.facts import constant_exponent, keeps_hazards
from lossdsl.passes.canonical.matcher import rewrites
from lossdsl.passes.canonical.polynomials import collapsed
from lossdsl.passes.canonical.rules import RULES

_LINEAR = ("sum", "cumsum", "pad", "spread", "yielding")


@bottom_up()
def simplify(node: Node) -> Node:
    new = node.with_args(map(simplify, node.args))
    if new is node:
        new = _normalised(node)
    if new is node:
        new = _rewritten(node)
    return node if new is node else simplify(new)


def _rewritten(node: Node) -> Node:
    if node.op == "add" and (new := collapsed(node)) is not node and keeps_hazards(node, new):
        return new
    return next(rewrites(RULES, node, simplify), node)


def _normalised(node: Node) -> Node:
    if node.op == "add":
        return add(*node.args)
    if node.op == "mul":
        return product(node.args)
    if not node.args:
        return node
    function, first = FUNCTIONS[node.op], node.args[0]
    if (exponent := constant_exponent(node)) is not None:
        if first.op in ("side", "step", "share") and exponent > 1:  # the mean of the power's two sides
            return ONE if first.op == "side" and exponent % 2 == 0 else first
        return power(first, exponent)
    if function.numpy and all(arg.op == "const" for arg in node.args):
        with np.errstate(all="ignore"):
            return const(function.numpy(*(np.float64(arg.value) for arg in node.args)))
    if node.op == "where" and first.op == "const":
        return node.args[1 if first.value else 2]
    if node.op in ("and", "or"):
        for known, other in (node.args, node.args[::-1]):
            if known.op == "const":
                return other if bool(known.value) == (node.op == "and") else known
    number, rest = coefficient(first)
    if function.parity and number < 0:
        return function.parity * node.with_args([scale(-number, rest)])
    if node.op in _LINEAR and number not in (0, 1) and rest is not ONE:
        return number * node.with_args([rest])
    return _across_outputs(node) if node.op in MIXING or node.op == "spread" else node


def _across_outputs(node: Node) -> Node:
    x = node.args[0]
    if node.op in ("take", "slice"):
        return _picked(node)
    if node.op == "spread":
        return x if x.shape.width == node.value else node
    if node.value is OUTPUTS and x.shape.width == 1 and node.op in (*REDUCTIONS, "cumsum"):
        return x
    if node.op == x.op == "sum" and (node.value, x.value) == (
        OUTPUTS,
        ROWS,
    ):  # one number to gather, not many
        return x.with_args([node.with_args(x.args)])
    if node.op == "sum" and node.value is OUTPUTS and x.op == "spread":
        return const(x.value) * x.args[0]
    if node.op == "sum" and node.value is OUTPUTS and x.op == "where" and x.args[2].op == "nan_or_zero":
        index = x.args[2].args[0]
        if x.args[0] is F.equal(F.position(value=x.shape.width), index):  # sum(onehot(i)*x) is x[i]
            return F.take(F.spread(x.args[1], value=x.shape.width), index) + x.args[2] * (
                x.args[1].shape.width == 1
            )
    return ZERO if node.op in _LINEAR and x is ZERO else node


def _picked(node: Node) -> Node:
    """Picks outputs as early as possible: less is computed, and rules see through the index."""
    x, *index = node.args
    if x.shape.width == node.shape.width or x.shape.width == 1:
        return x
    if node.op == "slice" and node.shape.width == 1:
        return F.take(x, node.value[0])
    if x.op == "spread":
        return x.args[0]
    if x.args and x.op not in MIXING:
        return x.with_args(node.with_args([arg, *index]) for arg in x.args)
    if index and index[0].op == "const":
        if x.op == "list":
            return const(x.value[int(index[0].value)])
        if x.op == "slice":
            return F.take(x.args[0], index[0].value + x.value[0])
    return index[0] if index and x.op == "position" else node
