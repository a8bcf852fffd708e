"""Computes nodes for the rows at hand, with a loop over the outputs for each round of reductions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass

from lossdsl.backends.numba.emitter.code import Code, as_vector, expression, is_operator
from lossdsl.backends.numba.emitter.folds import BLOCK, FOLDS
from lossdsl.backends.numba.emitter.layouts import Layout
from lossdsl.backends.numba.emitter.usage import Usage
from lossdsl.functions import MIXING
from lossdsl.ir import CONDITIONS, Node, walk
from lossdsl.passes.derivatives.derivative import BACKWARDS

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

    def __init__(self, code: Code, layout: Layout, arrays: Mapping[Node, str], usage: Usage) -> None:
        self.code, self.layout, self.arrays, self.usage = code, layout, arrays, usage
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

    def vector(self, node: Node) -> str:
        return as_vector(node, self.text(node))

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
            goal.use(self.vector(goal.node), None)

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
        code, layout = self.code, self.layout
        nodes = self._needed(work)
        folds = {job: FOLDS[job.op] for job in work if isinstance(job, Node) and job.op in FOLDS}
        moved = [job for job in work if isinstance(job, Node) and job not in folds]
        goals = [job for job in work if isinstance(job, Goal)]
        goals += [self._padding(node) if node.op == "pad" else self._copying(node) for node in moved]
        goals += [self.keeping(node) for node in nodes if node in kept]
        parts = {node: code.assign("part", fold.empty) for node, fold in folds.items()}
        before = self.inner()

        def body(mask: str | None) -> None:
            scope = before.inner()
            scope._emit(nodes)
            for node, part in parts.items():
                code.line(f"{part} = {folds[node].joined(part, scope.vector(node.args[0]), mask)}")
            for goal in goals:
                goal.use(scope.vector(goal.node), mask)

        whole, block = width - width % layout.output_step, 2 * BLOCK * layout.output_step
        totals = {node: layout.start_total(fold) for node, fold in folds.items() if whole > block}
        if totals:
            with code.block(f"for start in range(0, {whole}, {block})"):
                code.line(f"stop = start + {block} if start + {block} < {whole} else {whole}")
                layout.for_outputs("start, stop", body)
                for node, total in totals.items():
                    layout.add_block(folds[node], total, parts[node])
                    code.line(f"{parts[node]} = {folds[node].empty}")
        else:
            layout.for_outputs(f"0, {whole}", body)
        layout.last_outputs(whole, width, body)
        for node, part in parts.items():
            self.names[node] = layout.across_outputs(folds[node], part, totals.get(node))
        for node in moved:
            if node.op == "cumsum":
                self._scan(node)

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
            value = f"where({mask}, {value}, 0.0)" if mask else value
            self.code.line(f"store({buffer}, {self.layout.at(f'k + {start}')}, {value})")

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
            is_small = len(text) < _LONGEST_INLINED and node.op != "input" and not is_costly(node)
            if is_small and self.usage.counts[node] == 1 and node in used_here:
                inlined[node] = text
            else:
                stem = self.arrays[node].removesuffix("at") if node.op == "input" else "t"
                self.names[node] = self.code.assign(stem, self._skipped_where_unused(node, text))

    def _skipped_where_unused(self, node: Node, text: str) -> str:
        branches = self.usage.only_if[node] if node.shape.rows and is_costly(node) else ()
        tests = [
            f"{'' if outcome else 'not '}any_lane({self.names[test]})"
            for test, outcome in branches
            if test in self.names and test.op in CONDITIONS
        ]
        return f"{text} if {' and '.join(tests)} else splat(FLOAT, 0.0)" if tests else text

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
