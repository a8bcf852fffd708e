"""Tree to graph: names are resolved, and the user's and the library's functions are expanded."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

from lark import Token, Tree

from lossdsl.errors import FormulaError, Span, did_you_mean
from lossdsl.functions import MIXING, PUBLIC
from lossdsl.functions.record import Function
from lossdsl.ir import F, Node, const, input_names, rebuilt, variable, walk
from lossdsl.syntax.constants import constant_value, default_node
from lossdsl.syntax.formula import LABEL, NET_WEIGHTS, PRED, Default, Formula
from lossdsl.syntax.parser import MOST_LEVELS, TOO_DEEP, parse_tree, token_span
from lossdsl.syntax.printing import expression_text

MOST_OPERATIONS = 20_000
RESERVED = "reduction sample_weight out wrt output group inputs validation_data initial_weights".split()  # noqa: SIM905

_BUILT_IN = {"pred": PRED, "y_pred": PRED, "label": LABEL, "y_true": LABEL, "inf": const(math.inf)}
_BUILT_IN |= dict.fromkeys(["pi", "π"], const(math.pi))
_BINARY = {"PLUS": "plus", "MINUS": "sub", "TIMES": "times", "OVER": "div", "AND": "and", "OR": "or"}
_COMPARISONS = {
    "<": "less",
    "<=": "less_equal",
    "≤": "less_equal",
    "==": "equal",
    "!=": "not_equal",
    "≠": "not_equal",
}
_REVERSED = {">": "<", ">=": "<=", "≥": "<="}
_OTHER_NAMES = {"arctan": "atan", "arctanh": "atanh", "arcsinh": "asinh", "power": "pow", "clamp": "clip"}
_OTHER_NAMES |= {"expit": "sigmoid", "gammaln": "lgamma", "if": "where", "Phi": "normal_cdf", "avg": "mean"}


@dataclass(frozen=True)
class _Scope:
    values: Mapping[str, Node]
    calling: tuple[str, ...] = ()
    level: int = 0

    def deeper(self) -> _Scope:
        return _Scope(self.values, self.calling, self.level + 1)


# A step yields each subtree that it needs and is sent its node, so deep nesting needs no recursion.
Steps = Generator[tuple[Any, _Scope], Node, Node]


def _name(token: Token) -> str:
    return normalize("NFKC", str(token))  # as Python does with keyword arguments


class Builder:
    """Builds one formula. `library` gives each standard loss when it is first called."""

    def __init__(
        self,
        text: str,
        library: Mapping[str, Callable[[], Formula]],
        functions: Mapping[str, Function] = PUBLIC,
    ) -> None:
        self.text, self.library, self.built_in = text, library, functions
        self.definitions: dict[str, Node] = {}
        self.declared: dict[str, Node] = {}
        self.functions: dict[str, tuple[list[str], Tree[Token]]] = {}
        self.spans: dict[Node, Span] = {}
        self.defaults: dict[str, Default] = {}
        self.learned: list[str] = []
        self.penalties: dict[str, Node] = {}
        self.free: dict[str, Span] = {}
        self.operations = 0
        self.globals = _Scope(ChainMap(self.definitions, self.declared, _BUILT_IN))

    def formula(self) -> Formula:
        statements: list[Any] = parse_tree(self.text).children
        if not statements:
            raise FormulaError("The formula is empty", suggestion="Try (pred - label)^2.")
        for statement in statements:
            if statement.data == "declaration":
                self.declare(*statement.children)
                root = None
            elif statement.data == "definition":
                root = self.define(*statement.children)
            elif statement is statements[-1]:
                root = self.build(statement)
            else:
                hint = "Name it, as in r = pred - label. To continue a line, end it with the operator."
                raise FormulaError(
                    "Only the last line is the loss, so this is unused", self.span(statement), hint
                )
        if root is None:
            raise FormulaError("The last line must be the loss", self.span(statements[-1]))
        if NET_WEIGHTS in (used := input_names(root)):
            hint = "Write it like lam*sum(abs(net_weights))."
            raise FormulaError("net_weights must be inside sum or mean", self.free[NET_WEIGHTS], hint)
        penalties = {name: node for name, node in self.penalties.items() if name in used}
        return Formula(root, self.definitions, self.spans, self.defaults, tuple(self.learned), penalties)

    def span(self, part: Tree[Token] | Token) -> Span:
        if isinstance(part, Token):
            return token_span(self.text, part)
        return Span(self.text, part.meta.start_pos, part.meta.end_pos)

    def unreserved(self, token: Token) -> str:
        if (name := _name(token)) in RESERVED:
            raise FormulaError(
                f"'{name}' is reserved", self.span(token), f"Use another name, such as {name}_."
            )
        return name

    def declare(self, keyword: Token, token: Token, tree: Tree[Token]) -> None:
        if keyword not in ("param", "learn"):
            hint = did_you_mean(keyword, ["param", "learn"]) or "A declaration starts with param or learn."
            raise FormulaError(f"Unexpected '{keyword}'", self.span(keyword), hint)
        name = self.unreserved(token)
        if (
            name in self.declared
            or name in self.definitions
            or name in ("pred", "label", "y_pred", "y_true", NET_WEIGHTS)
        ):
            raise FormulaError(f"'{name}' already has a meaning", self.span(token), "Use another name.")
        self.defaults[name] = self.constant(self.build(tree), tree)
        self.declared[name] = variable(name)
        if keyword == "learn":
            if isinstance(self.defaults[name], list):
                raise FormulaError("A learned value is one number", self.span(tree))
            self.learned.append(name)

    def define(self, target: Any, tree: Tree[Token]) -> Node | None:
        if target.data == "name":
            name = self.unreserved(target.children[0])
            if name in self.free:
                hint = "Move its definition up."
                raise FormulaError(f"'{name}' is used before it is defined", self.free[name], hint)
            self.definitions[name] = self.build(tree)
            self.free.pop(name, None)  # x = 2*x reads the input x
            return self.definitions[name]
        if target.data != "call" or any(child.data != "name" for child in target.children[1:]):
            hint = "Write == to compare."
            raise FormulaError(
                "Only a name, or a function such as f(x), can be defined", self.span(target), hint
            )
        parameters = [_name(child.children[0]) for child in target.children[1:]]
        if len(set(parameters)) < len(parameters):
            raise FormulaError("Two parameters have the same name", self.span(target))
        self.functions[_name(target.children[0])] = (parameters, tree)
        return None

    def constant(self, node: Node, tree: Tree[Token]) -> Default:
        value = constant_value(node)
        if value is None:
            raise FormulaError("This must be a number, or a list of numbers", self.span(tree))
        return value

    def build(self, root: Tree[Token]) -> Node:
        pending = [(root, self.steps(root, self.globals))]
        node: Any = None
        while pending:
            tree, steps = pending[-1]
            try:
                child, scope = steps.send(node)
            except StopIteration as finished:
                node = finished.value
                if node not in self.spans:
                    self.spans[node] = self.span(tree)
                pending.pop()
            else:
                pending.append((child, self.steps(child, scope)))
                node = None
        built: Node = node
        return built

    def count(self, operations: int, tree: Tree[Token]) -> None:
        self.operations += operations
        if self.operations > MOST_OPERATIONS:
            reason = (
                f"With its functions expanded, the formula passes the limit of {MOST_OPERATIONS:,} operations"
            )
            raise FormulaError(reason, self.span(tree))

    def steps(self, tree: Tree[Token], scope: _Scope) -> Steps:
        parts: list[Any] = tree.children
        if scope.level > MOST_LEVELS:
            raise FormulaError(TOO_DEEP, self.span(tree))
        if tree.data == "number":
            return const(float(parts[0].replace("−", "-")))
        if tree.data == "name":
            return self.lookup(parts[0], scope)
        self.count(max(1, len(parts) // 2), tree)
        match tree.data:
            case "prefix":
                operand = yield parts[1], scope.deeper() if parts[1].data == "prefix" else scope
                if parts[0].type == "MINUS":
                    return -operand if operand.op == "const" else F.neg(operand)
                return operand if parts[0].type == "PLUS" else ~operand
            case "power":
                base = yield parts[0], scope
                return Node(
                    "pow", base, (yield parts[1], scope.deeper() if parts[1].data == "power" else scope)
                )
            case "superscript":
                return F.pow((yield parts[0], scope), int(_name(parts[1])))
            case "comparison":
                return (yield from self.comparison(parts, scope))
            case "index":
                return F.take((yield parts[0], scope), (yield parts[1], scope))
            case "slice":
                return (yield from self.slice(parts, scope))
            case "list":
                return (yield from self.list(parts, scope))
            case "call":
                return (yield from self.call(tree, scope.deeper()))
        result = yield parts[0], scope
        for operator, operand in zip(parts[1::2], parts[2::2], strict=True):
            result = Node(_BINARY[operator.type], result, (yield operand, scope))
            self.spans.setdefault(
                result, Span(self.text, tree.meta.start_pos, operand.meta.container_end_pos)
            )
        return result

    def lookup(self, token: Token, scope: _Scope) -> Node:
        if (name := _name(token)) in scope.values:
            return scope.values[name]
        self.free.setdefault(self.unreserved(token), self.span(token))
        return variable(name)

    def comparison(self, parts: list[Any], scope: _Scope) -> Steps:
        left = yield parts[0], scope
        result = None
        for symbol, operand in zip(parts[1::2], parts[2::2], strict=True):
            right = yield operand, scope
            pair = (right, left) if symbol in _REVERSED else (left, right)
            test = Node(_COMPARISONS[_REVERSED.get(symbol, symbol)], *pair)
            result, left = test if result is None else result & test, right
        return result or left

    def slice(self, parts: list[Any], scope: _Scope) -> Steps:
        ends: list[int | None] = []
        for tree in parts[1:]:
            end = constant_value((yield tree, scope)) if tree else None
            if tree and not (isinstance(end, float) and end.is_integer()):
                raise FormulaError("The ends of a slice must be whole numbers", self.span(tree))
            ends.append(int(end) if isinstance(end, float) else None)
        return F.subscript((yield parts[0], scope), value=tuple(ends))

    def list(self, parts: Any, scope: _Scope) -> Steps:
        items = []
        for tree in parts:
            items.append((yield tree, scope))
        values = tuple(map(constant_value, items))
        if all(isinstance(value, float) for value in values):
            return Node("list", value=values)
        return Node("stack", *items)

    def call(self, tree: Tree[Token], scope: _Scope) -> Steps:
        parts: Any = tree.children
        name, positional, keywords = _name(parts[0]), [], {}
        for part in parts[1:]:
            if part.data == "keyword":
                if _name(part.children[0]) in keywords:
                    raise FormulaError("This argument is given twice", self.span(part))
                keywords[_name(part.children[0])] = yield part.children[1], scope
            elif keywords:
                raise FormulaError("Put named arguments last", self.span(part))
            else:
                positional.append((yield part, scope))
        if name in self.functions:
            if name in scope.calling:
                raise FormulaError(f"'{name}' calls itself, and recursion is not allowed", self.span(tree))
            parameters, body = self.functions[name]
            arguments = self.bind(tree, parameters, positional, keywords, required=parameters)
            values = ChainMap(arguments, self.definitions, self.declared, _BUILT_IN)
            return (yield body, _Scope(values, (*scope.calling, name), scope.level))
        if name in self.built_in:
            return self.call_built_in(tree, self.built_in[name], positional, keywords)
        if name in self.library:
            return self.call_library(tree, self.library[name](), positional, keywords, scope)
        hint = did_you_mean(_OTHER_NAMES.get(name, name), [*self.functions, *self.built_in, *self.library])
        if name in scope.values or name in self.free:
            hint = f"To multiply, write {name}*(…)."
        raise FormulaError(f"Unknown function '{name}'", self.span(parts[0]), hint or None)

    def bind(
        self, tree: Tree[Token], names: Any, positional: Any, keywords: dict[str, Node], required: Any = ()
    ) -> dict[str, Node]:
        function, arguments = tree.children[0], dict(zip(names, positional, strict=False))
        usage = f"It takes {function}({', '.join(names)})."
        for name in keywords:
            if name not in names or name in arguments:
                reason = (
                    f"'{name}' is given twice"
                    if name in arguments
                    else f"{function} has no argument '{name}'"
                )
                raise FormulaError(reason, self.span(tree), usage)
        arguments |= keywords
        if len(positional) > len(names) or any(name not in arguments for name in required):
            raise FormulaError(f"Wrong number of arguments for {function}", self.span(tree), usage)
        return arguments

    def call_built_in(
        self, tree: Tree[Token], function: Function, args: Any, keywords: dict[str, Node]
    ) -> Node:
        fewest, most = function.arity
        if keywords or not fewest <= len(args) <= most:
            reason = "takes no named arguments" if keywords else f"can't take {len(args)} arguments"
            usage = f"It takes {function.name}({function.parameters})."
            raise FormulaError(f"{function.name} {reason}", self.span(tree), usage)
        node = Node(function.name, *args)
        if NET_WEIGHTS not in input_names(node) or function.name not in ("sum", "mean", "norm"):
            return node
        if function.name == "norm":
            return F.sqrt(self.penalty(F.sum(args[0] ** 2), tree))
        return self.penalty(node, tree)

    def penalty(self, node: Node, tree: Tree[Token]) -> Node:
        names = input_names(node)
        if names & {"pred", "label", *self.penalties} or any(part.op in MIXING for part in walk(*node.args)):
            reason = "A sum over net_weights may hold only elementwise functions of them, and scalars"
            raise FormulaError(reason, self.span(tree))
        self.penalties[name := expression_text(node)] = node
        return variable(name)

    def call_library(
        self, tree: Tree[Token], loss: Formula, positional: Any, keywords: dict[str, Node], scope: _Scope
    ) -> Node:
        data = [name for name in ("pred", "label") if name in loss.names]
        others = [name for name in loss.names if name not in data and name not in loss.defaults]
        arguments = {name: default_node(value) for name, value in loss.defaults.items()}
        arguments |= {name: scope.values[name] for name in data}
        arguments |= self.bind(tree, [*data, *others, *loss.defaults], positional, keywords)
        new = rebuilt(
            [loss.root], lambda node: arguments.get(node.value, node) if node.op == "input" else node
        )
        self.count(len(new), tree)
        for node in new.values():
            self.spans.setdefault(node, self.span(tree))
        return new[loss.root]
