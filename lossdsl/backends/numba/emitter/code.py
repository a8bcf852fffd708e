"""Lines of source, and the expression for one operation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lossdsl.functions import FUNCTIONS
from lossdsl.ir import CONDITIONS, Node

_MOST_STACK_BYTES = 1 << 16  # for one buffer


class Code:
    def __init__(self, lanes: int, item_bytes: int) -> None:
        self.lanes, self.item_bytes = lanes, item_bytes
        self.lines: list[str] = []
        self.buffers: list[str] = []
        self.heap_arrays: list[str] = []
        self._indent = 0
        self._counts: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self.lines.append("    " * self._indent + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._indent += 1
        yield
        self._indent -= 1

    def fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def assign(self, stem: str, text: str) -> str:
        self.line(f"{(name := self.fresh(stem))} = {text}")
        return name

    def buffer(self, stem: str, size: int, dtype: str = "FLOAT") -> str:
        """Room for `size` elements, set aside at the top of the function."""
        name = self.fresh(stem)
        if size * self.item_bytes <= _MOST_STACK_BYTES:
            self.buffers.append(f"{name} = stack({dtype}, {size})")
        else:
            self.heap_arrays.append(f"{name}_array")
            self.buffers += [f"{name}_array = np.empty({size}, {dtype})", f"{name} = pointer({name}_array)"]
        return name


def as_number(node: Node, text: str) -> str:
    return f"where({text}, 1.0, 0.0)" if node.op in CONDITIONS else text


def as_vector(node: Node, text: str) -> str:
    return f"splat(FLOAT, {text})" if node.op == "const" else as_number(node, text)


def _as_mask(node: Node, text: str) -> str:
    return text if node.op in CONDITIONS else f"({as_vector(node, text)} != 0.0)"


def is_operator(node: Node) -> bool:
    template = FUNCTIONS[node.op].kernel
    return bool(template) and not template.endswith(")")


def _is_fraction(x: Node) -> bool:
    """Whether this is exp(-|y|)."""
    return x.op == "exp" and x.args[0].op == "neg" and x.args[0].args[0].op == "abs"


def expression(node: Node, texts: Sequence[str]) -> str:
    """The source for an elementwise node, given that of its arguments."""
    pairs = list(zip(node.args, texts, strict=True))
    masks = {"where": 1, "not": 1, "and": 2, "or": 2}.get(node.op, 0)
    operands = [_as_mask(*pair) if place < masks else as_number(*pair) for place, pair in enumerate(pairs)]
    if not masks and all(arg.op == "const" for arg in node.args):
        operands[0] = as_vector(*pairs[0])
    if node.op == "log1p" and _is_fraction(node.args[0]):
        return f"log1p_of_fraction({operands[0]})"
    if node.op == "spread":
        return operands[0]
    template = FUNCTIONS[node.op].kernel
    return template.format(*operands) if template else f"{node.op}({', '.join(operands)})"
