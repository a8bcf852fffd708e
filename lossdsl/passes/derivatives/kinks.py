"""At a kink a derivative is the mean of its two sides.

Each kink's own slope is that mean already. Only a product of two such slopes needs more, as in the
curvature of (q*relu(r) + relu(-r))^2: it is taken on each side, and averaged.
"""

from collections import Counter

from lossdsl.functions import FUNCTIONS, MIXING
from lossdsl.ir import ONE, F, Node, substitute, walk
from lossdsl.passes.canonical.algebra import factors
from lossdsl.passes.canonical.facts import constant_exponent
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.stability.cancellation import without_cancellation


def _scale_and_kink(x: Node) -> tuple[Node, Node]:
    """Two factors with the sign of x between them. So r/c, tanh(r) and -r all have the kink r."""
    scale, x = ONE, without_cancellation(x)
    while True:
        varying = [factor for factor in factors(x) if factor.shape.rows]
        if x.op == "mul" and len(varying) == 1:
            scale, x = Node("mul", scale, *(f for f in x.args if not f.shape.rows)), varying[0]
        elif FUNCTIONS[x.op].keeps_sign:
            x = x.args[0]
        else:
            return scale, x


def averaged_at_kinks(derivative: Node) -> Node:
    nodes = walk(derivative, skip=lambda node: node.op in MIXING)
    slopes = {node: _scale_and_kink(node.args[0]) for node in nodes if node.op in ("side", "step")}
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
        for node, (scale, kink) in slopes.items():
            if kink in repeated:
                sides = (F.sign(scale), -F.sign(scale))
                values = sides if node.op == "side" else ((1 + side) / 2 for side in sides)
                one_sided[node] = F.where(kink >= 0 if above else kink > 0, *values)
        return substitute(derivative, one_sided)

    return simplify((from_side(True) + from_side(False)) / 2)
