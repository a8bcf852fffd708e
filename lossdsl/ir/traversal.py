"""Ways to visit a graph. None recurses, so a graph may be of any depth."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import TypeVar

from lossdsl.ir.node import Node

Result = TypeVar("Result")


def walk(*roots: Node, skip: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """Each node once, after its arguments. A skipped node is neither listed nor entered."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, entered = pending.pop()
        if entered:
            order.append(node)
        elif node not in seen and not skip(node):
            seen.add(node)
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return order


def bottom_up(
    through: Callable[[Node], Iterable[Node]] = lambda node: node.args,
) -> Callable[[Callable[[Node], Result]], Callable[[Node], Result]]:
    """Remember a function's result on each node, having first found it for the nodes in `through`."""

    def decorate(function: Callable[[Node], Result]) -> Callable[[Node], Result]:
        @wraps(function)
        def remembered(root: Node) -> Result:
            if function not in root.memo:
                pending = [root]
                while pending:
                    node = pending[-1]
                    if function in node.memo:
                        pending.pop()
                    elif unknown := [arg for arg in through(node) if function not in arg.memo]:
                        pending.extend(unknown)
                    else:
                        node.memo[function] = function(pending.pop())
            result: Result = root.memo[function]
            return result

        return remembered

    return decorate


def rebuilt(roots: Iterable[Node], change: Callable[[Node], Node]) -> dict[Node, Node]:
    """What each node becomes when `change` is applied from the leaves up."""
    new: dict[Node, Node] = {}
    for node in walk(*roots):
        new[node] = change(node.with_args(new[arg] for arg in node.args))
    return new


def rewrite(root: Node, change: Callable[[Node], Node]) -> Node:
    return rebuilt([root], change)[root]


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    new = dict(replacements)
    for node in walk(root, skip=replacements.__contains__):
        new[node] = node.with_args(new[arg] for arg in node.args)
    return new[root]


@bottom_up()
def input_names(node: Node) -> frozenset[str]:
    """The inputs that `node` depends on."""
    return frozenset([node.value]) if node.op == "input" else frozenset().union(*map(input_names, node.args))
