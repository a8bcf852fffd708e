"""How each node of a program is used."""

from collections import Counter
from collections.abc import Sequence

from lossdsl.ir import SCALAR, Node, walk

Branch = tuple[Node, bool]  # a test that is the same in every row, and its outcome


class Usage:
    """`counts` has each node's number of uses; `only_if`, the branches outside which it has none."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.counts = Counter(roots)
        self.only_if: dict[Node, tuple[Branch, ...]] = dict.fromkeys(roots, ())
        for node in reversed(walk(*roots)):
            self.counts.update(node.args)
            for place, arg in enumerate(node.args):
                branches = self.only_if[node]
                if node.op == "where" and place > 0 and node.args[0].shape == SCALAR:
                    branches = (*branches[-7:], (node.args[0], place == 1))
                self.only_if[arg] = tuple(b for b in self.only_if.get(arg, branches) if b in branches)
