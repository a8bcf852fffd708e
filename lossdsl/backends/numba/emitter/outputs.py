"""Computes nodes for the rows at hand, with a loop over the outputs for each round of reductions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from math import isqrt

from lossdsl.backends.numba.emitter.code import Code, as_vector, expression, is_operator
from lossdsl.backends.numba.emitter.layouts import Layout
from lossdsl.functions import MIXING
from lossdsl.ir import Node, walk
from lossdsl.passes.derivative import BACKWARDS

BLOCK = 32  # a sum is taken in blocks of this many steps, so that rounding errors don't pile up
_LONGEST_INLINED = 50  # characters
_CHEAP = {
    "abs",
    "where",
    "min",
    "max",
    "sign",
    "side",
    "spread",
    "rounded",
    "input",
    "position",
    "list",
    *MIXING,
}


@dataclass(frozen=True)
class Fold:
    """How a reduction is written."""

    neutral: str
    step: str
    lanes: str

    def joined(self, total: str, value: str, mask: str | None) -> str:
        return self.step.format(total, f"where({mask}, {value}, {self.neutral})" if mask else value)


FOLDS = {"sum": Fold("0.0", "{} + {}", "lane_sum"), "largest": Fold("-inf", "maximum({}, {})", "lane_max")}


@dataclass(frozen=True)
class Goal:
    """`use` gets the node's value at each of `width` outputs, and the mask of the lanes that are outputs."""

    node: Node
    width: int
    use: Callable[[str, str | None], None]


def is_costly(node: Node) -> bool:
    """Whether storing a value and loading it beats computing it again."""
    return node.op in ("div", "reciprocal") or not (node.op in _CHEAP or is_operator(node))


class Scope:
    """`names` are the values in variables, and `buffers` those with one value for each output in memory."""

    def __init__(self, code: Code, layout: Layout, arrays: Mapping[Node, str], uses: Counter[Node]) -> None:
        self.code, self.layout, self.arrays, self.uses = code, layout, arrays, uses
        self.names: dict[Node, str] = {}
        self.buffers: dict[Node, str] = {}

    def inner(self) -> "Scope":
        scope = copy(self)
        scope.names, scope.buffers = dict(self.names), dict(self.buffers)
        return scope

    def has(self, node: Node) -> bool:
        return node in self.names or node in self.buffers or node.op == "const"

    def text(self, node: Node) -> str:
        if node.op == "const":
            return repr(node.value)
        return self.names.get(node) or f"load({self.buffers[node]}, {self.layout.at('k')})"

    def keeping(self, node: Node) -> Goal:
        """The goal of putting `node` into a buffer."""
        buffer = self.layout.buffer("kept", node.shape.width)

        def store(value: str, mask: str | None) -> None:
            self.code.line(f"store({buffer}, {self.layout.at('k')}, {value})")
            self.buffers[node] = buffer

        return Goal(node, node.shape.width, store)

    def reach(self, goals: list[Goal]) -> None:
        nodes = walk(*(goal.node for goal in goals), skip=self.has)
        rounds: dict[Node, int] = defaultdict(int)
        loops: dict[tuple[int, int], list[Node | Goal]] = defaultdict(list)
        for node in nodes:
            rounds[node] = max((rounds[arg] for arg in node.args), default=0)
            if node.op in MIXING and not (node.op in ("take", "slice") and node.args[0] in self.buffers):
                loops[rounds[node], node.args[0].shape.width].append(node)
                rounds[node] += 1
        for goal in (goal for goal in goals if goal.width > 1):
            later = [number for number, width in loops if width == goal.width]
            loops[max(rounds[goal.node], *later, 0), goal.width].append(goal)
        kept = self._worth_keeping([loops[key] for key in sorted(loops)])
        for number in range(max([*rounds.values(), *(number + 1 for number, _ in loops)], default=0) + 1):
            self._emit(
                [
                    node
                    for node in nodes
                    if rounds[node] == number and node.shape.width == 1 and not self.has(node)
                ]
            )
            for key in sorted(key for key in loops if key[0] == number):
                self._loop(key[1], loops[key], kept)
        for goal in (goal for goal in goals if goal.width == 1):
            goal.use(as_vector(goal.node, self.text(goal.node)), None)

    def _needed(
        self, work: Iterable[Node | Goal], skip: Callable[[Node], bool] = lambda node: False
    ) -> list[Node]:
        """The wide nodes that one loop computes."""
        roots = [job.node if isinstance(job, Goal) else job.args[0] for job in work]
        stops = walk(
            *roots,
            skip=lambda node: node.shape.width == 1 or self.has(node) or skip(node) or node.op in MIXING,
        )
        picked = [arg for arg in (*roots, *(arg for node in stops for arg in node.args)) if arg.op == "slice"]
        return [*dict.fromkeys(node for node in picked if not self.has(node)), *stops]

    def _worth_keeping(self, loops: list[list[Node | Goal]]) -> set[Node]:
        earlier: set[Node] = set()
        kept: set[Node] = set()

        def was_costly(node: Node) -> bool:
            if node in earlier and is_costly(node):
                kept.add(node)
            return node in kept

        for work in loops:
            earlier.update(self._needed(work, was_costly))
        return kept

    def _loop(self, width: int, work: list[Node | Goal], kept: set[Node]) -> None:
        code, step = self.code, self.layout.output_step
        nodes = self._needed(work)
        folded = [job for job in work if isinstance(job, Node) and job.op in FOLDS]
        moved = [job for job in work if isinstance(job, Node) and job.op not in FOLDS]
        goals = [job for job in work if isinstance(job, Goal)]
        goals += [self._padding(node) if node.op == "pad" else self._copying(node) for node in moved]
        goals += [self.keeping(node) for node in nodes if node in kept]
        totals = parts = self._start_folds(folded, "total")
        with ExitStack() as blocks:
            span = f"0, {width}"
            if folded and width > 2 * BLOCK * step:
                size = max(BLOCK, isqrt(width // step)) * step
                blocks.enter_context(code.block(f"for start in range(0, {width}, {size})"))
                parts, span = self._start_folds(folded, "part"), f"start, min(start + {size}, {width})"
            with code.block(
                f"for k in range({span}, {step})".replace("(0, ", "(", step == 1).replace(", 1)", ")")
            ):
                mask, body = self.layout.start_outputs(width), self.inner()
                body._emit(nodes)
                for node in folded:
                    value = as_vector(node.args[0], body.text(node.args[0]))
                    code.line(f"{parts[node]} = {FOLDS[node.op].joined(parts[node], value, mask)}")
                for goal in goals:
                    goal.use(as_vector(goal.node, body.text(goal.node)), mask)
            for node in folded if parts is not totals else ():
                code.line(f"{totals[node]} = {FOLDS[node.op].joined(totals[node], parts[node], None)}")
        for node in folded:
            whole = self.layout.across_outputs(FOLDS[node.op].lanes, totals[node])
            self.names[node] = whole if whole.isidentifier() else code.assign("t", whole)
        for node in moved:
            if node.op == "cumsum":
                self._scan(node)

    def _start_folds(self, nodes: list[Node], stem: str) -> dict[Node, str]:
        return {node: self.code.assign(stem, f"splat(FLOAT, {FOLDS[node.op].neutral})") for node in nodes}

    def _copying(self, node: Node) -> Goal:
        """Puts a cumsum's argument into its buffer, and any other argument into its own."""
        goal = self.keeping(node if node.op == "cumsum" else node.args[0])
        return Goal(node.args[0], goal.width, goal.use)

    def _padding(self, node: Node) -> Goal:
        start, width = node.value
        self.buffers[node] = buffer = self.layout.buffer("padded", width)
        with self.code.block(f"for k in range(0, {width}, {self.layout.output_step})"):
            self.code.line(f"store({buffer}, {self.layout.at('k')}, 0.0)")

        def store(value: str, mask: str | None) -> None:
            self.code.line(
                f"store({buffer}, {self.layout.at(f'k + {start}')}, {FOLDS['sum'].joined('0.0', value, mask)})"
            )

        return Goal(node.args[0], node.args[0].shape.width, store)

    def _scan(self, node: Node) -> None:
        buffer, width = self.buffers[node], node.shape.width
        running = self.code.assign("running", "splat(FLOAT, 0.0)")
        with self.code.block(
            f"for k in range({f'{width - 1}, -1, -1' if node.value == BACKWARDS else width})"
        ):
            self.code.line(f"{running} = {running} + {self.layout.get(buffer, 'k')}")
            self.layout.put(buffer, "k", running)

    def _emit(self, nodes: list[Node]) -> None:
        used_here = {arg for node in nodes for arg in node.args}
        inlined: dict[Node, str] = {}
        for node in nodes:
            text = self._source(node, inlined)
            if (
                self.uses[node] == 1
                and node in used_here
                and len(text) < _LONGEST_INLINED
                and node.op != "input"
                and not is_costly(node)
            ):
                inlined[node] = text
            else:
                stem = self.arrays[node].removesuffix("at") if node.op == "input" else "t"
                self.names[node] = self.code.assign(stem, text)

    def _source(self, node: Node, inlined: Mapping[Node, str]) -> str:
        match node.op:
            case "input" | "list":
                return self.layout.read(self.arrays[node], node.shape)
            case "position":
                return self.layout.position() if node.value > 1 else "splat(FLOAT, 0.0)"
            case "take":
                return self.layout.get(self.buffers[node.args[0]], int(node.args[1].value))
            case "slice":
                return f"load({self.buffers[node.args[0]]}, {self.layout.at(f'k + {node.value[0]}')})"
        texts = []
        for arg in node.args:
            needs_brackets = (
                arg in inlined
                and is_operator(node)
                and (is_operator(arg) or arg.op in ("position", "spread"))
            )
            texts.append(f"({inlined[arg]})" if needs_brackets else inlined.get(arg) or self.text(arg))
        return expression(node, texts)
