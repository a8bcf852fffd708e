"""Writes a lowered graph as a Python function of arrays."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple
from unicodedata import normalize

from lossdsl.backends.arrays.composites import composite
from lossdsl.backends.arrays.libraries import LIBRARIES, Library
from lossdsl.functions import FUNCTIONS
from lossdsl.ir import CONDITIONS, ONE, REDUCTIONS, ROWS, Node, Shape, walk
from lossdsl.passes.derivatives.derivative import BACKWARDS
from lossdsl.passes.products import COTANGENT

_ATOM, _POWER, _NEGATION, _PRODUCT, _SUM, _LOGIC = range(6)  # from the tightest binding to the loosest
_OPERATORS = {"add": ("+", _SUM), "plus": ("+", _SUM), "sub": ("-", _SUM), "div": ("/", _PRODUCT)}
_OPERATORS |= {"mul": ("*", _PRODUCT), "times": ("*", _PRODUCT), "and": ("&", _LOGIC), "or": ("|", _LOGIC)}
_OPERATORS |= {"less": ("<", _LOGIC), "less_equal": ("<=", _LOGIC)}
_OPERATORS |= {"equal": ("==", _LOGIC), "not_equal": ("!=", _LOGIC)}
_LONGEST_INLINED = 44
_LARGEST_FLOAT32 = 3.4e38
_RESERVED = {
    "one",
    "rows",
    "outputs",
    "inf",
    "nan",
    "jax",
    "hypot_with_moderate",
    "late_one",
    *FUNCTIONS,
    *dir(builtins),
}
_RESERVED |= {library.module for library in LIBRARIES.values()}


class _Text(NamedTuple):
    source: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.source if self.binding <= binding else f"({self.source})"


def literal(number: float) -> str:
    return repr(number if isinstance(number, int) else float(number))


def identifiers(names: Iterable[str], reserved: Collection[str] = _RESERVED) -> dict[str, str]:
    """A safe name in the source for each input. Nothing else of a formula's text gets there."""
    found: dict[str, str] = {}
    for name in names:
        safe = normalize("NFKC", name.replace(" ", "_"))  # as Python itself will
        if not safe.isidentifier() or safe.startswith("_"):
            safe = "x"
        while (
            keyword.iskeyword(safe)
            or safe in reserved
            or safe in found.values()
            or re.fullmatch(r"v\d+", safe)
        ):
            safe += "_"
        found[name] = safe
    return found


class Emitter:
    """Gathers the source of functions for one library, and of the composites that they call.

    `spell` writes each number and size, so that a caller can put a variable in its place.
    """

    def __init__(self, library: Library, spell: Callable[[float], str] = literal) -> None:
        self.library, self.spell = library, spell
        self.functions: dict[str, str] = {}

    def add(
        self,
        name: str,
        inputs: Sequence[str],
        results: Sequence[tuple[Node, Shape | None]],
        about: str = "",
    ) -> None:
        """The first input has the batch's rows. A result with a shape is a new array of just that shape."""
        body = _Body(self, identifiers(inputs), [node for node, _ in results])
        returned = ", ".join(body.result(node, shape) for node, shape in results)
        self.functions[name] = body.definition(name, f"[{returned}]", about)

    def composite_call(self, op: str) -> str:
        parameters = (FUNCTIONS[op].parameters if op in FUNCTIONS else "a, b").split(", ")
        if op not in self.functions:
            root, names = composite(op)
            body = _Body(self, {name: name for name in parameters}, [root], names)
            self.functions[op] = body.definition(op, body.array(root).source)
        return f"{op}({', '.join(f'{{{place}}}' for place in range(len(parameters)))})"

    @property
    def source(self) -> str:
        return "\n\n\n".join(self.functions.values())

    def load(self, name: str, **names: Any) -> Callable[..., list[Any]]:
        source = f"from math import inf, nan\n{self.library.imports}\n{self.source}"
        exec(compile(source, f"<lossdsl {self.library.name}>", "exec"), names)
        function: Callable[..., list[Any]] = names[name]
        return function


class _Body:
    def __init__(
        self,
        emitter: Emitter,
        parameters: Mapping[str, str],
        roots: Sequence[Node],
        names: Mapping[Node, str] = {},
    ) -> None:
        self.emitter, self.calls, self.parameters = emitter, emitter.library.calls, parameters
        self.lines: list[str] = []
        self.texts: dict[Node, _Text] = {}
        self.returned: set[Node] = set()
        nodes = walk(*roots)
        self.late_tests: set[Node] = set()
        if emitter.library.late_one and [*parameters][-1].startswith(COTANGENT):
            # A reduction that the forward pass has made already is worth keeping.
            reduced = walk(*(node for node in nodes if node.op in REDUCTIONS))
            self.late_tests = {node for node in nodes if node.op in CONDITIONS} - set(reduced)
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        for node in nodes:
            text = self.expression(node)
            is_worth_a_name = uses[node] > 1 or len(text.source) > _LONGEST_INLINED or node in names
            if is_worth_a_name and node.op != "const" and not text.source.isidentifier():
                name = names.get(node, f"v{len(self.lines) + 1}")
                self.lines.append(f"{name} = {text.source}")
                text = _Text(name)
            self.texts[node] = text

    def definition(self, name: str, returned: str, about: str = "") -> str:
        lines, first = [*self.lines, f"return {returned}"], next(iter(self.parameters.values()))
        words = set(re.findall(r"\w+", " ".join(lines)))
        lines[:0] = [
            f"{word} = {self.calls[word].format(first)}" for word in ("one", "rows") if word in words
        ]
        last = [*self.parameters.values()][-1]
        lines[:0] = [f"late_one = {self.emitter.library.late_one.format(last)}"] * ("late_one" in words)
        lines[:0] = [f"outputs = {first}.shape[1]"] * ("outputs" in words)
        lines[:0] = [f'"""{about}"""'] * bool(about)
        return "\n    ".join([f"def {name}({', '.join(self.parameters.values())}):", *lines])

    def result(self, node: Node, shape: Shape | None) -> str:
        text = self.array(node)
        # The frameworks' differentiation treats a view, or an array that is returned twice, in its own way.
        is_new = node.op not in ("input", "take", "slice", "spread", "rounded") and node not in self.returned
        self.returned.add(node)
        if shape is None or (shape == node.shape and is_new):
            return text.source
        return f"one * {self.broadcast(text.source, shape)}"

    def number(self, node: Node) -> _Text:
        """An array, or a Python number."""
        if node.op in CONDITIONS:
            zero = "0.0" if self.emitter.library.where_takes_numbers else "0.0 * one"
            return _Text(self.calls["where"].format(self.texts[node].source, "one", zero))
        return self.texts[node]

    def array(self, node: Node) -> _Text:
        if node.op != "const":
            return self.number(node)
        return (
            _Text("one") if node.value == 1 else _Text(f"{self.texts[node].within(_PRODUCT)} * one", _PRODUCT)
        )

    def mask(self, node: Node) -> _Text:
        return self.texts[node] if node.op in CONDITIONS else _Text(f"{self.array(node).source} != 0", _LOGIC)

    def broadcast(self, source: str, shape: Shape) -> str:
        return self.calls["broadcast"].format(
            source, "rows" if shape.rows else 1, self.emitter.spell(shape.width)
        )

    def expression(self, node: Node) -> _Text:
        match node.op:
            case "input":
                return _Text(self.parameters[node.value])
            case "const":
                source = self.emitter.spell(node.value)
                return _Text(source, _SUM if " " in source else _NEGATION if source[0] == "-" else _ATOM)
            case "list":
                return _Text(self.calls["list"].format(f"[{', '.join(map(literal, node.value))}]"))
            case "position":
                return _Text(self.calls["position"].format(self.emitter.spell(node.value)))
            case "sum" | "largest" | "spread" | "take" | "slice" | "pad" | "cumsum":
                return _Text(self.along_an_axis(node))
            case "where":
                return _Text(self.choice(node))
            case "rounded" if node.args[0].op == "input":
                return self.texts[node.args[0]]
        return self.operator(node) or self.call(node)

    def along_an_axis(self, node: Node) -> str:
        x, size = node.args[0], self.emitter.spell
        text = self.array(x)
        match node.op:
            case "spread":
                return self.broadcast(text.source, node.shape)
            case "take":
                index = int(node.args[1].value)
                return f"{text.within(_ATOM)}[:, {size(index)}:{size(index + 1)}]"
            case "slice":
                return f"{text.within(_ATOM)}[:, {size(node.value[0])}:{size(node.value[1])}]"
            case "pad":
                start, width = node.value
                return self.calls["pad"].format(text.source, size(start), size(width - start - x.shape.width))
            case "cumsum":
                order = self.calls["flip"] if node.value == BACKWARDS else "{0}"
                return order.format(self.calls["cumsum"].format(order.format(text.source)))
        if node.value != ROWS:
            return self.calls[node.op].format(text.source, 1)
        if node.op == "sum" and x is ONE:
            return self.calls["count"]
        if node.op == "sum" and self.emitter.library.splits_summands:
            text = _Text(self.emitter.composite_call("rounded").format(text.source))
        whole = text.source if x.shape.rows else self.broadcast(text.source, Shape(True, x.shape.width))
        return self.calls[node.op].format(whole, 0)

    def choice(self, node: Node) -> str:
        test, if_true, if_false = node.args

        def may_stay_a_number(x: Node) -> bool:
            is_in_range = x.op == "const" and (abs(x.value) < _LARGEST_FLOAT32 or not isfinite(x.value))
            return is_in_range and self.emitter.library.where_takes_numbers

        first = self.number if may_stay_a_number(if_true) and if_false.op != "const" else self.array
        second = self.number if may_stay_a_number(if_false) else self.array
        return self.calls["where"].format(
            self.mask(test).source, first(if_true).source, second(if_false).source
        )

    def operator(self, node: Node) -> _Text | None:
        first = node.args[0]
        match node.op:
            case "not":
                return _Text(f"~{self.mask(first).within(_ATOM)}", _NEGATION)
            case "neg":
                return _Text(f"-{self.array(first).within(_POWER)}", _NEGATION)
            case "reciprocal":
                return _Text(f"1.0 / {self.array(first).within(_NEGATION)}", _PRODUCT)
            case "nan_or_zero":
                return _Text(" - ".join([self.array(first).within(_PRODUCT)] * 2), _SUM)
            case "pow" if node.args[1].op == "const":
                return _Text(
                    f"{self.array(first).within(_ATOM)} ** {self.texts[node.args[1]].within(_NEGATION)}",
                    _POWER,
                )
        if node.op not in _OPERATORS:
            return None
        symbol, binding = _OPERATORS[node.op]
        texts = [self.mask(arg) if node.op in ("and", "or") else self.number(arg) for arg in node.args]
        if node in self.late_tests:
            late = (_Text(f"{text.within(_PRODUCT)} * late_one", _PRODUCT) for text in texts)
            texts = [
                new if x.op == "const" else old for x, old, new in zip(node.args, texts, late, strict=True)
            ]
        # torch divides a number by a tensor as a product with the reciprocal, which rounds twice.
        if first.op == "const" and (node.args[1].op == "const" or (node.op == "div" and first.value != 1)):
            texts[0] = self.array(first)
        operands = [texts[0].within(min(binding, _SUM)), *(text.within(binding - 1) for text in texts[1:])]
        return _Text(f" {symbol} ".join(operands), binding)

    def call(self, node: Node) -> _Text:
        first = node.args[0]
        is_moderate = node.op == "hypot" and first.op == "const" and 1e-9 < first.value < 1e9
        op = "hypot_with_moderate" if is_moderate else node.op
        template = self.calls.get(op) or self.emitter.composite_call(op)
        arrays = [self.array(arg).source for arg in node.args]
        return _Text(template.format(*arrays, all=", ".join(arrays)))
