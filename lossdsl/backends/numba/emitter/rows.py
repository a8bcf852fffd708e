"""Runs over the rows: one pass for each round of reductions across the batch."""

from collections.abc import Mapping

from lossdsl.backends.numba.emitter.folds import FOLDS
from lossdsl.backends.numba.emitter.outputs import Goal, Scope, is_costly
from lossdsl.ir import ROWS, ZERO, F, Node, Shape, walk
from lossdsl.passes.pipeline import Program, Result


def emit_program(program: Program, scope: Scope, arrays: Mapping[Result, str]) -> str:
    """Fills the `arrays`, and returns the source of the loss. `broken` marks any NaN that was stored."""
    loss_sum = F.sum(program.per_row, value=ROWS)
    roots = [
        program.once,
        *(result.node for result in program.results),
        *[loss_sum] * (program.per_row is not ZERO),
    ]
    ready_after: dict[Node, int] = {}
    for node in walk(*roots):
        ready_after[node] = max((ready_after[arg] for arg in node.args), default=0) + (node.value == ROWS)
    by_row = [result for result in program.results if result.shape.rows]
    last = max((ready_after[result.node] for result in by_row), default=0)
    totals: dict[Node, str] = {}
    for number in range(max(*ready_after.values(), last + bool(by_row))):
        reductions = [
            node for node, after in ready_after.items() if node.value == ROWS and after == number + 1
        ]
        totals |= _pass(scope, reductions, {result: arrays[result] for result in by_row if number == last})
    loss = [f"share * {totals[loss_sum]}"] if loss_sum in totals else []
    goals = [_storing(scope, result, arrays[result]) for result in program.results if not result.shape.rows]
    if program.once is not ZERO:
        goals.append(Goal(program.once, 1, lambda value, mask: loss.append(f"lane_max({value})")))
    scope.reach(goals)
    return " + ".join(loss) or "0.0"


def _storing(scope: Scope, result: Result, array: str, buffer: str | None = None) -> Goal:
    code, layout = scope.code, scope.layout

    def store(value: str, mask: str | None) -> None:
        value = value if value.isidentifier() else code.assign("t", value)
        masks = ["live"] * (result.shape.rows and layout.row_step > 1) + ([mask] if mask else [])
        code.line(" & ".join([f"broken |= ({value} != {value})", *masks]))
        if buffer:
            layout.put(buffer, "k", value)
        elif result.shape == Shape(False, 1):
            code.line(f"{array}[0] = lane_max({value})")
        else:
            layout.write(array, result.shape, value)

    return Goal(result.node, result.shape.width, store)


class _BatchReduction:
    """Gathers a block of rows in the kernel's precision, and the blocks in float64."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.node, self.fold, self.width = scope, node, FOLDS[node.op], node.shape.width
        code = scope.code
        if self.width == 1:
            self.total, self.part = code.assign("batch_total", self.fold.neutral), code.fresh("batch_part")
        else:
            self.total = code.buffer("batch_totals", self.width, "np.float64")
            self.part = scope.layout.buffer("batch_parts", self.width)
            with code.block(f"for k in range({self.width})"):
                code.line(f"{self.total}[k] = {self.fold.neutral}")

    def start_block(self) -> None:
        code, layout = self.scope.code, self.scope.layout
        if self.width == 1:
            code.line(f"{self.part} = {self.fold.empty}")
        else:
            with code.block(f"for k in range(0, {self.width}, {layout.output_step})"):
                code.line(f"store({self.part}, {layout.at('k')}, {self.fold.neutral})")

    def gather(self, value: str, mask: str | None) -> None:
        code, layout = self.scope.code, self.scope.layout
        if self.width == 1:
            code.line(f"{self.part} = {self.fold.joined(self.part, value, 'live')}")
        else:
            live = "live" if layout.row_step > 1 else None
            joined = self.fold.joined(f"load({self.part}, {layout.at('k')})", value, live)
            code.line(f"store({self.part}, {layout.at('k')}, {joined})")

    def end_block(self) -> None:
        code = self.scope.code
        if self.width == 1:
            code.line(f"{self.total} = {self.fold.joined_in_float64(self.total, self.part)}")
        else:
            with code.block(f"for k in range({self.width})"):
                total, part = f"{self.total}[k]", self.scope.layout.across_rows(self.fold, self.part)
                code.line(f"{total} = {self.fold.scalar_step.format(total, part)}")

    def finish(self) -> None:
        scope = self.scope
        if self.width == 1:
            scope.names[self.node] = f"splat(FLOAT, {self.total})"
        else:
            with scope.code.block(f"for k in range({self.width})"):
                scope.layout.put(self.part, "k", f"splat(FLOAT, {self.total}[k])")
            scope.buffers[self.node] = self.part


def _hoist(scope: Scope, nodes: list[Node]) -> None:
    """Computes, before the rows' loop, what is the same in every row."""
    shared = [node for node in nodes if not node.shape.rows]
    needed = {arg for node in nodes if node.shape.rows or node.shape.width > 1 for arg in node.args} | {
        nodes[-1]
    }
    goals = [
        Goal(node, 1, lambda value, mask: None) for node in shared if node.shape.width == 1 and node in needed
    ]
    goals += [
        scope.keeping(node)
        for node in shared
        if node.shape.width > 1 and (is_costly(node) or node.op == "cumsum")
    ]
    scope.usage.counts.update(goal.node for goal in goals)
    scope.reach(goals)


def _pass(outer: Scope, reductions: list[Node], results: Mapping[Result, str]) -> dict[Node, str]:
    code, layout = outer.code, outer.layout
    roots = [*(node.args[0] for node in reductions), *(result.node for result in results)]
    if nodes := walk(*roots, skip=outer.has):
        _hoist(outer, nodes)
    sums = [_BatchReduction(outer, node) for node in reductions]
    with layout.block_of_rows():
        for each in sums:
            each.start_block()
        with layout.rows_of_block():
            scope = outer.inner()
            for node in nodes:
                if node.op == "input" and (buffer := layout.transposed(node.shape)):
                    width = node.shape.width
                    code.line(f"split_columns({outer.arrays[node]}, i * {width}, {width}, n, {buffer})")
                    scope.buffers[node] = buffer
            buffers = {result: layout.transposed(result.shape) for result in results}
            goals = [Goal(each.node.args[0], each.width, each.gather) for each in sums]
            scope.reach(
                goals + [_storing(scope, result, array, buffers[result]) for result, array in results.items()]
            )
            for result, array in results.items():
                if buffers[result]:
                    width = result.shape.width
                    code.line(f"join_columns({buffers[result]}, {width}, n, {array}, i * {width})")
        for each in sums:
            each.end_block()
    for each in sums:
        each.finish()
    return {each.node: each.total for each in sums}
