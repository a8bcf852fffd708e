"""At a kink a derivative is the mean of its two sides.

Each kink's own slope is that mean already. Only a product of two such slopes needs more, as in the
curvature of (q*relu(r) + relu(-r))^2: it is taken on each side, and averaged.
"""

from collections import Counter

from lossdsl.functions import MIXING
from lossdsl.ir import F, Node, substitute, walk
from lossdsl.passes.algebra import coefficient
from lossdsl.passes.facts import constant_exponent
from lossdsl.passes.simplify import simplify


def averaged_at_kinks(derivative: Node) -> Node:
    nodes = walk(derivative, skip=lambda node: node.op in MIXING)
    slopes = {node: coefficient(node.args[0]) for node in nodes if node.op in ("side", "step")}
    kinks: dict[Node, frozenset[Node]] = {}
    repeated: set[Node] = set()
    for node in nodes if slopes else ():
        inner = [kinks[arg] for arg in node.args if kinks.get(arg)]
        kinks[node] = frozenset([slopes[node][1]]) if node in slopes else frozenset().union(*inner)
        if node.op == "mul" and len(inner) > 1:
            repeated.update(kink for kink, n in Counter(k for each in inner for k in each).items() if n > 1)
        elif constant_exponent(node) is not None:
            repeated.update(*inner)
    if not repeated:
        return derivative

    def from_side(above: bool) -> Node:
        one_sided = {}
        for node, (number, kink) in slopes.items():
            if kink in repeated:
                values = (1, -1 if node.op == "side" else 0)
                one_sided[node] = F.where(
                    kink >= 0 if above else kink > 0, *values[:: 1 if number > 0 else -1]
                )
        return substitute(derivative, one_sided)

    return simplify((from_side(True) + from_side(False)) / 2)
