"""Graph to text. What is printed parses back to the same graph."""

from collections import Counter
from collections.abc import Mapping
from itertools import count
from math import pi
from typing import NamedTuple

from lossdsl.ir import Node, input_names, walk

OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGNED, POWER, ATOM = range(9)
INFIX = {
    "or": (" or ", OR),
    "and": (" and ", AND),
    "less": (" < ", COMPARISON),
    "less_equal": (" <= ", COMPARISON),
    "equal": (" == ", COMPARISON),
    "not_equal": (" != ", COMPARISON),
    "plus": (" + ", SUM),
    "sub": (" - ", SUM),
    "times": ("*", PRODUCT),
    "div": ("/", PRODUCT),
}
_WORTH_A_NAME = 5  # nodes saved
_MOST_LEVELS = 50  # in one line, far below the parser's limit


class Printed(NamedTuple):
    text: str
    binding: int


class Printer:
    """Plain text. A subclass changes how single nodes look."""

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def name(self, name: str) -> str:
        return name

    def number(self, number: float) -> Printed:
        if number != number:
            return Printed(self.bracketed("inf - inf"), ATOM)
        if number == pi:
            return Printed(self.name("pi"), ATOM)
        return Printed(repr(number).removesuffix(".0"), SIGNED if number < 0 else ATOM)

    def operand(self, printed: Printed, binding: int) -> str:
        return printed.text if printed.binding >= binding else self.bracketed(printed.text)

    def infix(self, symbol: str, binding: int, left: Printed, right: Printed) -> Printed:
        tighter = binding + 1
        left_text = self.operand(left, tighter if binding == COMPARISON else binding)
        right_text = self.operand(right, POWER if right.binding == SIGNED and binding >= SUM else tighter)
        return Printed(left_text + symbol + right_text, binding)

    def power(self, base: Printed, exponent: Printed) -> Printed:
        return Printed(f"{self.operand(base, ATOM)}^{self.operand(exponent, SIGNED)}", POWER)

    def call(self, function: str, args: list[Printed]) -> Printed:
        return Printed(function + self.bracketed(", ".join(arg.text for arg in args)), ATOM)

    def node(self, node: Node, args: list[Printed]) -> Printed:
        if node.op in INFIX:
            symbol, binding = INFIX[node.op]
            if "<" in symbol and _variety(node.args[0]) < _variety(node.args[1]):
                symbol, args = symbol.replace("<", ">"), args[::-1]
            return self.infix(symbol, binding, *args)
        match node.op:
            case "const":
                return self.number(node.value)
            case "input":
                return Printed(self.name(node.value), ATOM)
            case "neg":
                return Printed("-" + self.operand(args[0], POWER), SIGNED)
            case "not":
                return Printed(f"{self.name('not')} {self.operand(args[0], NOT)}", NOT)
            case "pow":
                return self.power(*args)
            case "take":
                return Printed(f"{self.operand(args[0], ATOM)}[{args[1].text}]", ATOM)
            case "subscript":
                ends = ":".join("" if end is None else str(end) for end in node.value)
                return Printed(f"{self.operand(args[0], ATOM)}[{ends}]", ATOM)
            case "list" | "stack":
                return Printed(
                    f"[{', '.join(item.text for item in args or map(self.number, node.value))}]", ATOM
                )
        return self.call(node.op, args)

    def lines(self, root: Node, names: Mapping[Node, str]) -> list[str]:
        """A definition for each part in `names`, then the expression."""
        lines, printed = [], dict[Node, Printed]()
        for node in walk(root):
            printed[node] = self.node(node, [printed[arg] for arg in node.args])
            if node in names and node is not root:
                lines.append(f"{self.name(names[node])} = {printed[node].text}")
                printed[node] = Printed(self.name(names[node]), ATOM)
        return [*lines, printed[root].text]


def _variety(side: Node) -> tuple[bool, bool]:
    """The side of a comparison that varies more is written first."""
    names = input_names(side)
    return bool(names & {"pred", "label"}), bool(names)


def part_names(root: Node, known: Mapping[Node, str]) -> dict[Node, str]:
    """Names for the parts that are `known`, repeated or deep, so that the text is as long as the graph."""
    nodes = walk(root)
    uses = Counter(arg for node in nodes for arg in node.args)
    taken = input_names(root) | set(known.values())
    fresh = (name for n in count(1) if (name := f"t{n}") not in taken)
    names: dict[Node, str] = {}
    size, levels = dict[Node, int](), dict[Node, int]()
    for node in nodes:
        size[node] = 1 + sum(size[arg] for arg in node.args)
        levels[node] = max((levels[arg] + 1 for arg in node.args), default=0)
        if node.args and known.get(node, "pred") not in ("pred", "label", *input_names(root)):
            names[node] = known[node]
        elif (size[node] > 3 and (uses[node] - 1) * size[node] >= _WORTH_A_NAME) or levels[
            node
        ] > _MOST_LEVELS:
            names[node] = next(fresh)
        if node in names:
            size[node], levels[node] = 1, 0
    return names


def formula_text(root: Node, known: Mapping[Node, str] | None = None) -> str:
    """A formula for `root`, with a definition for each part that is `known` by name or is repeated."""
    return "\n".join(Printer().lines(root, part_names(root, known or {})))


def expression_text(root: Node) -> str:
    """The same on one line."""
    return formula_text(root).replace("\n", "; ")
