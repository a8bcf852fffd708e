"""The parts of a formula that the compiler computes in another way, and what would go wrong without that.

Each part is compared before and after the passes, and both forms are run in float32 to find an input that
tells them apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from lossdsl.analysis.landscape import numbers
from lossdsl.analysis.probe import Array
from lossdsl.backends.arrays import evaluate
from lossdsl.ir import COUNT, Node, Shape, input_names, substitute, walk
from lossdsl.loss import Loss
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.lowering import lower
from lossdsl.passes.pipeline import bounded_depth
from lossdsl.passes.showing.display import Written, as_written
from lossdsl.passes.showing.readable import shapes_to_show, without_guards, works_in_logs
from lossdsl.passes.specialise import output_count, specialise, stream_names
from lossdsl.passes.stability.cancellation import without_cancellation
from lossdsl.passes.stability.softmax import Shift, spell_out_softmax
from lossdsl.passes.stability.stabilise import stabilise

_SIZES = (1e-2, 1e-4, 1e-9, 5, 10, 20, 50, 100, 200, 1e3, 1e5, 1e10, 1e20, 1e-20)
_LABELS = (0.0, 1.0, 3.0)
_ASSUMED = 0.75  # for an input with no value
_WRONG = 1e-3  # as a share of the right value
_MOST_NODES = 500  # in a formula whose parts are each compared
_TINY, _HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Rewrite:
    before: Written
    after: Written | None  # None where it is computed in logs
    prevents: str


@bounded_depth()
@np.errstate(all="ignore")
def rewrites(loss: Loss) -> list[Rewrite]:
    formula, defaults = loss.parsed, loss.bound_defaults
    shapes = shapes_to_show(formula, defaults)
    typed, nodes = specialise(formula, shapes), walk(formula.root)[:_MOST_NODES]
    stable = {node: stabilise(typed[node])[0] for node in nodes}
    names = {node: name for name, node in formula.definitions.items() if node in stable}
    trials = _Trials(loss, shapes)
    found = []
    for node in (node for node in nodes if node.args):
        # The part as written, on arguments that are stable already.
        accurate = {typed[arg]: without_cancellation(stable[arg]) for arg in node.args}
        naive = simplify(substitute(typed[node], accurate))
        if naive is (computed := without_cancellation(stable[node])):
            continue
        if works_in_logs(stable[node]):
            if prevents := trials.failure(naive, computed):
                found.append(Rewrite(Written(node, names), None, prevents))
            continue
        inner = {without_guards(stable[x]): names[x] for x in walk(node)[:-1] if x in names}
        after = as_written(without_guards(stable[node], True), inner, output_count(shapes), regroup=False)
        is_own_doing = after.root.op == node.op in ("log1p", "expm1")
        if not is_own_doing and after.root is not node and (prevents := trials.failure(naive, computed)):
            found.append(Rewrite(Written(node, names), after, prevents))
    return found


def _cause(result: float, has_overflowed: bool) -> str:
    if has_overflowed:
        return "overflow"
    return "cancellation" if np.isfinite(result) else "rounding to 0"


class _Trials:
    """Rows with extreme predictions, and predictions close to their labels, mildest first."""

    def __init__(self, loss: Loss, shapes: Mapping[str, Shape]) -> None:
        self.shapes, self.stream = shapes, (*stream_names(loss.parsed, loss.defaults), "pred")[0]
        rows = [(y + sign * size, y) for size, y, sign in product(_SIZES, _LABELS, (1, -1))]
        rows += [(sign * size, y) for size, y, sign in product(_SIZES, _LABELS[1:], (1, -1))]
        self.pred, self.label = np.array(rows, np.float32).astype(float).T
        self.inputs: dict[str, Any] = {COUNT: len(rows)}
        for name, shape in shapes.items():
            first = np.eye(1, shape.width)
            if name in (self.stream, "label"):
                self.inputs[name] = (self.pred if name == self.stream else self.label)[:, None] * first
            else:
                value = loss.bound_defaults.get(name, _ASSUMED)
                self.inputs[name] = value if np.size(value) in (1, shape.width) else _ASSUMED

    def failure(self, naive: Node, computed: Node) -> str | None:
        """What goes wrong in `naive` and not in `computed`, with an example."""
        plain, careful = lower(spell_out_softmax([naive, computed], Shift.CONSTANT))
        [right] = self._values([careful], np.float64)
        [ours] = self._values([careful], np.float32)
        *steps, wrong = self._values(walk(plain), np.float32)
        right, ours, wrong = np.broadcast_arrays(right, ours, wrong)
        margin = _WRONG * np.abs(right) + _TINY
        fair = (np.abs(right) < _HUGE) & (np.abs(ours - right) <= margin)
        overflows = np.zeros((len(right), 1), bool)
        for step in steps:
            overflows = overflows | np.isinf(step).any(axis=1, keepdims=True)
        failed = fair & ~(np.abs(wrong - right) <= margin)
        # The most glaring failure is the one to show.
        for shown in (failed & ~np.isfinite(wrong), failed & (wrong == 0), failed):
            for row, column in np.argwhere(shown):
                got = wrong[row, column]
                figures = f"{numbers(got)} for {numbers(right[row, column])}"
                return f"{_cause(got, overflows[row, 0])}: float32 would give {figures}{self._at(row, naive)}"
        for row, _ in np.argwhere(fair & overflows):
            return f"overflow on the way{self._at(row, naive)}, which can make the gradient NaN"
        return None

    def _values(self, nodes: list[Node], dtype: type[np.floating[Any]]) -> list[Array]:
        return [x.astype(float) for x in evaluate(nodes, self.inputs, len(self.pred), dtype)]

    def _at(self, row: int, node: Node) -> str:
        if not node.shape.rows:
            return ""
        first = "[0]" * (self.shapes[self.stream].width > 1)
        values = {
            self.stream: f"{self.stream}{first} = {self.pred[row]:.6g}",
            "label": f"label = {self.label[row]:g}",
        }
        shown = [text for name, text in values.items() if name in input_names(node)]
        return f" at {', '.join(shown)}" * bool(shown)
