"""Traces a NaN to its row and to the first part of the formula that went wrong."""

from collections.abc import Callable, Mapping

import numpy as np

from lossdsl.calls.arguments import Arguments, Array, Value, checked_arguments
from lossdsl.calls.trace import part_values
from lossdsl.errors import InputError, LossError, NumericError
from lossdsl.functions import MIXING, OVER_BATCH
from lossdsl.ir import WEIGHT, Node, walk
from lossdsl.passes.pipeline import Result
from lossdsl.passes.specialise import output_count
from lossdsl.syntax import Formula
from lossdsl.syntax.printing import expression_text


def explain_nan(
    formula: Formula,
    arguments: Arguments,
    values: Mapping[str, Value],
    rows: slice,
    results: list[tuple[Result, Array]],
) -> LossError | None:
    """The error for a call that gave NaN in `rows`, unless only the sum of its values is NaN."""
    search = _Search(formula, arguments, arguments.matrices(values, rows), rows)
    if found := search.origin(np.isnan, search.counted):
        return search.bad_index(*found) or search.error("The loss is NaN", *found)
    for result, array in results:
        broken = (
            np.isnan(array[rows].reshape(search.height, -1)).any(axis=1, keepdims=True)
            if result.shape.rows
            else np.isnan(array).any()
        )
        if broken.any():
            where = search.counted & broken
            node, bad = search.origin(np.isinf, where) or search.first_overflow(where)
            return search.error(f"The {result.kind} by {result.by} is NaN", node, bad)
    return None


def explain_opposite_infinities(
    formula: Formula, arguments: Arguments, values: Mapping[str, Value], rows: slice
) -> NumericError:
    search = _Search(formula, arguments, arguments.matrices(values, rows), rows)
    node, bad = search.origin(np.isinf, search.counted) or (formula.root, search.counted)
    return search.error("The loss is NaN, as it adds up infinities of both signs. One is", node, bad)


def first_infinite(formula: Formula, values: Mapping[str, Value]) -> str | None:
    """The innermost part of the formula that is infinite for these inputs, if any is."""
    arguments = checked_arguments(formula, values)
    search = _Search(formula, arguments, arguments.matrices(values), slice(0, arguments.rows))
    node, bad = search.origin(np.isinf, search.counted) or search.first_overflow(search.counted)
    return search.text(node) if (~np.isfinite(search.values[node]) & bad).any() else None


class _Search:
    def __init__(self, formula: Formula, arguments: Arguments, inputs: dict[str, Array], rows: slice) -> None:
        self.formula, self.arguments, self.inputs = formula, arguments, inputs
        self.first_row, self.height = rows.start, rows.stop - rows.start
        nodes = walk(formula.root)
        found = part_values(formula, nodes, arguments, inputs, self.height)
        self.values = {node: array for node, (array, _) in zip(nodes, found, strict=True)}
        self.has_rows = {node: shape.rows for node, (_, shape) in zip(nodes, found, strict=True)}
        self.counted: Array = inputs[WEIGHT] != 0 if WEIGHT in inputs else np.ones((self.height, 1), bool)

    def origin(self, is_bad: Callable[[Array], Array], among: Array) -> tuple[Node, Array] | None:
        """The innermost part whose bad values reach the result, and where they are."""
        node = self.formula.root
        bad = is_bad(self.values[node]) & among
        while bad.any():
            reaching = (
                (arg, is_bad(self.values[arg]) & self._reaches(node, place, bad))
                for place, arg in enumerate(node.args)
            )
            inner = next((pair for pair in reaching if pair[1].any()), None)
            if inner is None:
                return node, bad
            node, bad = inner
        return None

    def _reaches(self, node: Node, place: int, bad: Array) -> Array:
        """The elements of an argument that the first bad row of `node` is computed from."""
        if node.op in OVER_BATCH:
            return self.counted
        bad = bad & (np.arange(len(bad)) == bad.any(axis=1).argmax())[:, None]
        if node.op == "where":
            return np.asarray(bad & ((self.values[node.args[0]] != 0) == (place == 1)) & (place > 0))
        if node.op in MIXING or bad.shape[1] != self.values[node.args[place]].shape[1]:
            bad = bad.any(axis=1, keepdims=True)
        return np.asarray(bad)

    def first_overflow(self, among: Array) -> tuple[Node, Array]:
        parts = (
            (node, ~np.isfinite(array) & among) for node, array in self.values.items() if node.op != "const"
        )
        return next((pair for pair in parts if pair[1].any()), (self.formula.root, among))

    def bad_index(self, node: Node, bad: Array) -> InputError | None:
        if node.op not in ("take", "onehot") or np.isnan(self.values[node.args[-1]]).all():
            return None
        width = (
            self.values[node.args[0]].shape[1] if node.op == "take" else output_count(self.arguments.shapes)
        )
        row = int(bad.any(axis=1).argmax())
        index = self._at(node.args[-1], row)[0]
        return InputError(
            f"The class index {self.text(node.args[-1])} is {index:g} at row {self.first_row + row}; "
            f"with {width} outputs it must be a whole number from 0 to {width - 1}"
        )

    def error(self, what: str, node: Node, bad: Array) -> NumericError:
        row, text = int(bad.any(axis=1).argmax()), self.text(node)
        cause = f"{text} is {_shown(self._at(node, row))}"
        if given := [
            f"{self.text(arg)} = {_shown(self._at(arg, row))}"
            for arg in dict.fromkeys(node.args)
            if arg.op != "const"
        ]:
            cause += f", with {' and '.join(given)}"
        span = self.formula.spans.get(node)
        pointer = f"\n{span.underlined()}" if span else ""
        if not self.has_rows[node] and Formula(node).is_batch_level:
            return NumericError(f"{what} for the whole batch: {cause}{pointer}", None, text)
        inputs = ", ".join(
            f"{name} = {_shown(array[min(row, len(array) - 1)])}" for name, array in self.inputs.items()
        )
        return NumericError(
            f"{what} at row {self.first_row + row} ({inputs}): {cause}{pointer}", self.first_row + row, text
        )

    def _at(self, node: Node, row: int) -> Array:
        return np.asarray(self.values[node][row if self.has_rows[node] else 0])

    def text(self, node: Node) -> str:
        """As the user typed it, unless that is a name or a call that hides it."""
        span = self.formula.spans.get(node)
        is_own = span and all(self.formula.spans.get(arg) != span for arg in node.args) and node.args
        text = " ".join(span.text.split()) if span and is_own else expression_text(node)
        return text if len(text) <= 200 else text[:200] + "…"


def _shown(values: Array) -> str:
    texts = [f"{float(value):.6g}".replace("nan", "NaN") for value in values[:8]]
    return texts[0] if len(values) == 1 else f"[{', '.join(texts)}{', …' * (len(values) > 8)}]"
