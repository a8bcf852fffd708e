"""A formula as its author wrote it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from lossdsl.errors import Span
from lossdsl.functions import MIXING, OVER_BATCH
from lossdsl.ir import Node, input_names, rebuilt, variable, walk

Default = float | list[float]
NET_WEIGHTS = "net_weights"
PRED, LABEL = variable("pred"), variable("label")


@dataclass(frozen=True, eq=False)
class Formula:
    """The graph has no shapes yet: every input stands as a scalar.

    A `sum` or `mean` over `net_weights` stands in it as an input. `penalties` maps that input's name
    to the reduction and what is reduced.
    """

    root: Node
    definitions: dict[str, Node] = field(default_factory=dict)
    spans: dict[Node, Span] = field(default_factory=dict)
    defaults: dict[str, Default] = field(default_factory=dict)
    learned: tuple[str, ...] = ()
    penalties: dict[str, Node] = field(default_factory=dict)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The inputs that the result depends on, in order of appearance."""
        nodes = walk(self.root, *self.penalties.values())
        return tuple(node.value for node in nodes if node.op == "input" and node.value not in self.penalties)

    @cached_property
    def is_batch_level(self) -> bool:
        return bool(self.calls(*OVER_BATCH))

    @cached_property
    def across_outputs(self) -> list[Node]:
        """The parts whose value at one output depends on other outputs, or on which output it is."""
        nodes = self.calls("list", "min", "max", *MIXING.difference(OVER_BATCH))
        return [node for node in nodes if node.op not in ("min", "max") or len(node.args) == 1]

    @cached_property
    def indexes_by_label(self) -> bool:
        return bool(self.calls("take", "onehot", of="label"))

    @cached_property
    def picks_outputs(self) -> bool:
        """Such a formula may hold values of any width: it says how they fit together."""
        return bool(self.calls("take", "subscript"))

    @cached_property
    def reduces_outputs(self) -> bool:
        """Whether the formula sums, or the like, across the outputs of `pred`."""
        reductions = (
            node for node in self.across_outputs if node.op not in ("take", "subscript", "stack", "onehot")
        )
        return any("pred" in input_names(node) for node in reductions)

    @cached_property
    def least_outputs(self) -> int:
        """The fewest outputs that the formula's indices, slices and lists need."""
        needs = [1]
        for node in self.across_outputs:
            if node.op in ("list", "stack"):
                needs.append(len(node.value or node.args))
            elif node.op == "take" and node.args[1].op == "const" and "pred" in input_names(node):
                needs.append(_reach(node.args[1].value + (node.args[1].value >= 0)))
            elif node.op == "subscript" and "pred" in input_names(node):
                start, stop = (end or 0 for end in node.value)
                needs.append(max(abs(start) + (start >= 0) + max(-stop, 0) * (start >= 0), stop))
        return max(needs)

    def penalty(self, name: str) -> tuple[Formula, str]:
        """A penalty as an elementwise loss of `net_weights`, and its reduction."""
        return self._penalty_formulas[name], self.penalties[name].op

    @cached_property
    def _penalty_formulas(self) -> dict[str, Formula]:
        return {name: Formula(node.args[0], spans=self.spans) for name, node in self.penalties.items()}

    def with_link(self, link: str) -> Formula:
        """The formula with `link(pred)` in place of `pred`."""
        linked = Node(link, PRED)
        new = rebuilt([self.root, *self.definitions.values()], lambda node: linked if node is PRED else node)
        return replace(
            self,
            root=new[self.root],
            definitions={name: new[node] for name, node in self.definitions.items()},
            spans={new.get(node, node): span for node, span in self.spans.items()},
        )

    def calls(self, *ops: str, of: str | None = None) -> list[Node]:
        """The calls of these functions; with `of`, those whose last argument depends on that input."""
        nodes = [node for node in walk(self.root) if node.op in ops]
        return [node for node in nodes if of is None or of in input_names(node.args[-1])]


def _reach(index: float) -> int:
    return int(abs(index)) if abs(index) < 2**31 else 1  # no call could satisfy it, and each will say so
