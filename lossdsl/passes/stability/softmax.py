"""Spells out softmax and its relatives, along either axis, with every exponent shifted by the largest."""

from enum import Enum, auto

from lossdsl.ir import INFINITY, ZERO, F, Node, rebuilt
from lossdsl.passes.canonical.simplify import simplify

_SPELLED_OUT = ("peak", "is_peak", "logsumexp", "softmax", "log_softmax", "softmax_rest", "log_softmax_rest")


class Shift(Enum):
    """What is taken from every exponent."""

    NONE = auto()  # for people to read
    CONSTANT = auto()  # the largest, as a constant
    # The largest element itself, derivative included. Its exponent is then exactly 0, so p*(1 - p) in
    # a Hessian doesn't cancel. That costs two more reductions, which a gradient doesn't need.
    PINNED = auto()


def spell_out_softmax(roots: list[Node], shift: Shift) -> list[Node]:
    new = rebuilt(roots, lambda node: _spelled_out(node, shift) if node.op in _SPELLED_OUT else node)
    return [simplify(new[root]) for root in roots]


def _plainly(node: Node) -> Node:
    x, total = node.args[0], F.sum(F.exp(node.args[0]), value=node.value)
    share, rest = F.exp(x) / total, 1 - F.exp(x) / total
    plain = {"logsumexp": F.log(total), "softmax": share, "log_softmax": x - F.log(total)}
    return (plain | {"softmax_rest": rest, "log_softmax_rest": F.log(rest)}).get(node.op, ZERO)


def _spelled_out(node: Node, how: Shift) -> Node:
    if how is Shift.NONE:
        return _plainly(node)
    x, axis, pinned = F.rounded(node.args[0]), node.value, how is Shift.PINNED
    top = F.largest(x, value=axis)
    alone = F.equal(F.sum(F.equal(x, top), value=axis), 1)
    is_top = F.equal(x, top) & alone
    shift = F.stop_gradient(F.where(F.abs(top) < INFINITY, top, 0))
    if pinned:
        shift = F.where(alone, F.sum(F.where(is_top, x, 0), value=axis), shift)
    below = F.where(is_top, 0, x - shift) if pinned else x - shift
    total = F.sum(F.softmax_exp(below), value=axis)
    share = F.softmax_exp(below) / total
    match node.op:
        case "peak":
            return shift
        case "is_peak":
            return is_top if pinned else ZERO
        case "logsumexp":
            is_empty = F.equal(top, -INFINITY)
            return F.where(is_empty, -INFINITY, shift) + F.where(is_empty, 0, F.log(total))
        case "softmax":
            return share
        case "log_softmax":
            return below - F.log(total)
        case "softmax_rest":  # any other share is at most a half
            return F.where(is_top, F.sum(F.where(is_top, 0, share), value=axis), 1 - share)
    others = _spelled_out(F.logsumexp(F.where(is_top, -INFINITY, below), value=axis), how)
    return F.where(is_top, others - F.log(total), F.log(1 - share))
