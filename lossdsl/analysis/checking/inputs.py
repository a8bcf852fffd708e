"""What each name in a formula stands for, and values for those that were given none."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossdsl.analysis.landscape import Landscape
from lossdsl.analysis.probe import Array, Probe, telling_rows
from lossdsl.errors import InputError
from lossdsl.ir import Node, input_names, variable
from lossdsl.loss import Loss, compile
from lossdsl.passes.specialise import stream_names, typical_shapes

_CLASSES = 3
# For inputs with no value: the first one's, and the step to the next. A fault must show with each.
TRIALS = ((0.6, 0.05), (0.8, -0.05), (1.5, 0.25))


@dataclass(frozen=True)
class Subject:
    """A loss with all that it reads but the labels. `link` is None unless the user chose one."""

    loss: Loss
    link: str | None
    streams: tuple[str, ...]
    outputs: int
    label_width: int
    columns: Mapping[str, Array]
    constants: Mapping[str, Any]
    assumed: Mapping[str, Any]

    def landscape(self, label: Array, link: str = "identity") -> Landscape:
        """On rows with these labels; the other columns repeat to fill them."""
        height = max([len(label), *map(len, self.columns.values())])
        columns = {"label": label} if self.loss.uses_label else {}
        columns = {name: x[np.arange(height) % len(x)] for name, x in {**columns, **self.columns}.items()}
        return Landscape(Probe(self.loss, self.outputs, height, columns, self.constants), link, self.streams)

    def with_classes(self) -> "Subject":
        """With an output and a label column for each class."""
        outputs = self.outputs if self.outputs > 1 else _CLASSES
        return replace(self, outputs=outputs, label_width=outputs)


def subject_of(loss: Loss, outputs: int | None = None, trial: int = 0) -> Subject:
    formula = loss.parsed
    given = {name: np.array([x] if isinstance(x, list) else x, float) for name, x in loss.defaults.items()}
    given = {name: x for name, x in given.items() if name in formula.names and name not in ("pred", "label")}
    constants: dict[str, Any] = {
        name: x for name, x in given.items() if not x.ndim or (x.ndim > 1 and len(x) == 1)
    }
    constants = {name: x.item() if x.size == 1 else x.reshape(1, -1) for name, x in constants.items()}
    columns = _telling({name: x.reshape(len(x), -1) for name, x in given.items() if name not in constants})
    streams = stream_names(formula, given) or ("pred",)
    shapes = typical_shapes(formula, constants)
    width = max([shapes["pred"].width, *(column.shape[1] for column in columns.values())])
    if outputs is not None and outputs < formula.least_outputs:
        raise InputError(f"outputs is {outputs}, but must be at least {formula.least_outputs}.")
    width = outputs or width
    missing = [name for name in loss.inputs if name in formula.names and name not in (*given, *streams)]
    first, step = TRIALS[trial]
    assumed: dict[str, Any] = {}
    for place, name in enumerate(missing):
        value = round(first + step * (place % 7), 2)
        if cases := _cases(loss, variable(name)):
            assumed[name], columns[name] = cases, np.array(cases)[:, None]
        elif any(node.args[0] is variable(name) for node in formula.calls("take", "subscript")):
            assumed[name], constants[name] = value, np.full((1, width), value)
        else:
            assumed[name] = constants[name] = value
    label_is_wide = "label" in shapes and shapes["label"].width > 1
    label_width = label_columns(loss) or (width if label_is_wide else 1)
    return Subject(
        compile(loss.formula), loss.output, streams, width, label_width, columns, constants, assumed
    )


def label_columns(loss: Loss) -> int:
    """How many columns the formula picks from the label by number, as in label[1]; 0 if it doesn't."""
    picks = [node for node in loss.parsed.calls("take", "subscript") if node.args[0] is variable("label")]
    if not picks or any(node.op != "take" or not _is_position(node.args[1]) for node in picks):
        return 0
    return 1 + int(max(node.args[1].value for node in picks))


def _is_position(index: Node) -> bool:
    return index.op == "const" and 0 <= index.value < 1000


def _cases(loss: Loss, name: Node) -> list[float]:
    """The values of an input that is a flag or an index, each of which some row should have."""
    tests = [node.args for node in loss.parsed.calls("equal", "not_equal") if name in node.args]
    compared = [arg.value for args in tests for arg in args if arg.op == "const"]
    is_index = any(node.args[-1] is name for node in loss.parsed.calls("take", "onehot"))
    is_test = any(node.args[0] is name for node in loss.parsed.calls("where", "not"))
    if not (compared or is_index or is_test):
        return []
    signs = [-1.0] if any(input_names(node) == {name.value} for node in loss.parsed.calls("sign")) else []
    return list(dict.fromkeys([0.0, 1.0, *signs, *compared]))


def _telling(columns: dict[str, Array]) -> dict[str, Array]:
    return {name: x[telling_rows({name: x}, len(x))] for name, x in columns.items()}
