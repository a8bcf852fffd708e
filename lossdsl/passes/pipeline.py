"""The order of the passes: specialise, stabilise, differentiate, stabilise again, lower."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

from lossdsl.errors import FormulaError
from lossdsl.ir import COUNT, ONE, ROWS, SCALAR, ZERO, F, Node, Shape, input_names, variable, walk
from lossdsl.passes.canonical.facts import IS_NAN, hazards
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.derivatives.derivative import pull_back, times
from lossdsl.passes.derivatives.hessian import PROBE, hessian_diagonal
from lossdsl.passes.derivatives.kinks import averaged_at_kinks
from lossdsl.passes.lowering import lower
from lossdsl.passes.specialise import depends_on_batch, row_weight, specialise, weighted
from lossdsl.passes.stability.cancellation import without_cancellation
from lossdsl.passes.stability.softmax import Shift, spell_out_softmax
from lossdsl.passes.stability.stabilise import restabilise, stabilise
from lossdsl.syntax import Formula

# With these two as inputs, one program serves both reductions.
MEAN = "is mean"  # 1 or 0
SHARE = "share of one element"  # 1/(count*width) in a mean, else 1


class Request(NamedTuple):
    """What one kind of call asks for."""

    shapes: tuple[tuple[str, Shape], ...]
    wrt: tuple[str, ...] = ()
    hessian: bool = False
    unreduced: bool = False
    needs_value: bool = True  # else the loss may be any number that is NaN where the loss is


class Result(NamedTuple):
    """An array to fill. `node` may have a smaller shape, and is then repeated."""

    kind: str  # "values", "gradient" or "hessian"
    by: str
    node: Node
    shape: Shape


@dataclass(frozen=True)
class Program:
    """A lowered graph. The loss is `once` plus SHARE times the sum of `per_row` over the rows."""

    inputs: dict[str, Shape]
    per_row: Node
    once: Node
    width: int  # of the unreduced loss
    results: list[Result]
    splittable: bool  # whether runs of rows can be computed apart
    probes: int  # how many runs, with PROBE counting them, add up to the Hessian

    @property
    def rows_are_independent(self) -> bool:
        """Whether runs of rows can also write their results apart."""
        return self.splittable and all(result.shape.rows for result in self.results)


@contextmanager
def bounded_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise FormulaError("The formula's definitions build on one another too deeply") from None


@bounded_depth()
def build_program(formula: Formula, request: Request) -> Program:
    shapes = dict(request.shapes)
    root = specialise(formula, shapes)[formula.root]
    weight, share, splittable = row_weight(shapes), variable(SHARE), not depends_on_batch(root)
    shift = Shift.PINNED if request.hessian else Shift.CONSTANT
    per_row, once, *whole = spell_out_softmax(
        stabilise(*row_and_batch_parts(root, formula), *[root] * request.unreduced), shift
    )
    has_rows = root.shape.rows or splittable
    results = [
        Result("values", "", weighted(x, weight) if has_rows else x, Shape(has_rows, root.shape.width))
        for x in whole
    ]
    total = simplify(share * F.sum(weighted(per_row, weight), value=ROWS) + once)
    for name in request.wrt:
        x = variable(name, shapes.get(name, SCALAR))
        # Where rows are independent, differentiating one row and scaling afterwards gives tidier results.
        by_row = splittable and x.shape.rows
        for kind, node in zip(
            ("gradient", "hessian"),
            derivatives(per_row if by_row else total, x, request.hessian, shift),
            strict=False,
        ):
            results.append(
                Result(kind, name, weighted(times(share, node), weight) if by_row else node, x.shape)
            )
    if not request.needs_value and splittable and not formula.calls("isnan"):
        per_row = _as_quick_a_nan(per_row)
    values = [weighted(per_row, weight), once, *(result.node for result in results)]
    finished = [without_cancellation(simplify(node)) for node in values]
    first_derivative = 2 + request.unreduced
    per_row, once, *nodes = lower(finished[:first_derivative], finished[first_derivative:])
    probed = any(PROBE in input_names(node) for node in nodes)
    return Program(
        inputs=shapes | ({PROBE: SCALAR} if probed else {}),
        per_row=per_row,
        once=once,
        width=root.shape.width,
        results=[result._replace(node=node) for result, node in zip(results, nodes, strict=True)],
        splittable=splittable,
        probes=max(node.shape.width for node in walk(*nodes)) if probed else 1,
    )


def _as_quick_a_nan(loss: Node) -> Node:
    """The sum of the inputs, if the loss is defined wherever they are."""
    if any(kind != IS_NAN or node.op != "input" for kind, node in hazards(loss)):
        return loss
    return reduce(add, [F.sum(node) for node in walk(loss) if node.op == "input"], ZERO)


def derivatives(root: Node, x: Node, hessian: bool, shift: Shift) -> list[Node]:
    found = spell_out_softmax([restabilise(pull_back({root: ONE}, [x])[0])], shift)
    if hessian:
        found += spell_out_softmax([restabilise(hessian_diagonal(found[0], x))], shift)
    return [averaged_at_kinks(node) for node in found]


def row_and_batch_parts(root: Node, formula: Formula) -> tuple[Node, Node]:
    """One row's sum over its outputs, and what counts once for the batch."""

    def counts_once(node: Node) -> bool:
        return depends_on_batch(node) or not input_names(node).isdisjoint(formula.penalties)

    mean, width = F.not_equal(variable(MEAN), 0), root.shape.width
    by_row, penalties, once = [], ZERO, ZERO
    pending = [(ONE, root)]
    while pending:
        scale, node = pending.pop()
        outer = [arg for arg in node.args if not arg.shape.rows and not counts_once(arg)]
        if not counts_once(node):
            by_row.append(scale * node)
        elif not node.shape.rows:
            term = F.sum(scale * node)
            term_width = (scale * node).shape.width
            if depends_on_batch(node):
                once += F.where(mean, 1 / term_width, 1) * term
            else:  # shared among the rows, so that the parts of a batch still add up
                penalties += F.where(mean, width / term_width, 1 / variable(COUNT)) * term
        elif node.op == "add":
            pending += [(scale, arg) for arg in reversed(node.args)]
        elif node.op == "mul" and outer:
            pending.append((scale * outer[0], node.args[node.args[0] is outer[0]]))
        else:
            by_row.append(scale * node)
    return F.sum(F.spread(reduce(add, by_row, ZERO), value=width)) + penalties, once


@bounded_depth()
def lowered_values(
    formula: Formula, nodes: list[Node], shapes: Mapping[str, Shape]
) -> list[tuple[Node, Shape]]:
    """Parts of a formula, each stabilised and lowered, with its shape."""
    typed = specialise(formula, shapes, *nodes)
    stable = spell_out_softmax(stabilise(*(typed[node] for node in nodes)), Shift.CONSTANT)
    lowered = lower([without_cancellation(node) for node in stable])
    return [(new, typed[node].shape) for node, new in zip(nodes, lowered, strict=True)]
