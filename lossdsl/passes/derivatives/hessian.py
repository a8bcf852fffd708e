"""The Hessian's diagonal, in time linear in the rows.

An element of the gradient depends on its own element of x directly, and through each reduction s.
So the diagonal is the direct part plus, for each s, (d gradient/d s)*(d s/d x): elementwise products.
That holds for the batch's sums, and again, with those held, for the sums within a row.
"""

from collections.abc import Collection

from lossdsl.functions import MIXING
from lossdsl.ir import ONE, ROWS, ZERO, F, Node, input_names, variable, walk
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.derivatives.derivative import plus, pull_back, push_forward, times

# What has no such form is found one output at a time: the results for each value of this input add up.
PROBE = "probed output"


def hessian_diagonal(gradient: Node, x: Node) -> Node:
    if not x.shape.rows:
        seed = ONE if x.shape.width == 1 else _probe(x)
        return times(seed, push_forward(gradient, x, seed))
    nodes = [node for node in walk(gradient) if node.op in MIXING and x.value in input_names(node)]
    across_rows = dict.fromkeys(node for node in nodes if node.value == ROWS)
    within_rows = dict.fromkeys(node for node in _mixers(gradient, x, across_rows))
    direct = probed = ZERO
    if all(node.shape.width == 1 for node in within_rows):
        direct = push_forward(gradient, x, ONE, within_rows | across_rows)
        for node in within_rows:
            direct = plus(direct, _through(node, gradient, x, ONE, within_rows | across_rows, across_rows))
    else:
        probed = times(_probe(x), push_forward(gradient, x, _probe(x), across_rows))
    for node in across_rows:
        if node.shape.width == 1 or not (_mixers(node, x, ()) or _mixers(gradient, node, across_rows)):
            direct = plus(direct, _through(node, gradient, x, ONE, across_rows, ()))
        else:
            probed = plus(probed, _through(node, gradient, x, _probe(node), across_rows, ()))
    return direct if probed is ZERO else simplify(F.where(F.equal(variable(PROBE), 0), direct, 0) + probed)


def _probe(like: Node) -> Node:
    return F.where(F.equal(F.position(value=like.shape.width), variable(PROBE)), 1, 0)


def _through(
    reduction: Node, gradient: Node, x: Node, seed: Node, others: Collection[Node], held: Collection[Node]
) -> Node:
    effect = push_forward(gradient, reduction, seed, others)
    return effect if effect is ZERO else times(effect, pull_back({reduction: seed}, [x], held)[0])


def _mixers(root: Node, source: Node, held: Collection[Node]) -> list[Node]:
    """The operations across outputs on the way from `source` to `root`."""
    reached = {source}
    for node in walk(root, skip=lambda node: node in held):
        if not reached.isdisjoint(node.args):
            reached.add(node)
    on_the_way = walk(root, skip=lambda node: node not in reached or node is source)
    return [node for node in on_the_way if node.op in MIXING and node.value != ROWS]
