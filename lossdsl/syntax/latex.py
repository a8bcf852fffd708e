"""Graph to typeset maths."""

import re
from collections.abc import Mapping
from math import pi

from lossdsl.ir import Node
from lossdsl.syntax.printing import ATOM, OR, POWER, PRODUCT, SUM, Printed, Printer, part_names

_GREEK = "alpha beta gamma delta epsilon eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_NAMES = {name: f"\\{name}" for name in _GREEK.split()} | {"pred": r"\hat{y}", "label": "y", "not": r"\lnot"}
_FUNCTIONS = {
    name: f"\\{name}" for name in ("exp", "log", "ln", "sin", "cos", "sinh", "cosh", "tanh", "min", "max")
}
_FUNCTIONS |= {"sigmoid": r"\sigma", "normal_cdf": r"\Phi", "lgamma": r"\log\Gamma", "digamma": r"\psi"}
_SYMBOLS = {"*": r" \cdot ", " <= ": r" \le ", " >= ": r" \ge ", " != ": r" \ne ", " == ": " = "}
_SYMBOLS |= {" and ": r" \land ", " or ": r" \lor "}


def _escaped(name: str) -> str:
    return re.sub(r"\^", r"\\hat{}", name).replace("_", r"\_")


class _Latex(Printer):
    def bracketed(self, text: str) -> str:
        return rf"\left({text}\right)"

    def name(self, name: str) -> str:
        if numbered := re.fullmatch(r"([A-Za-z])([0-9]+)", name):
            return f"{numbered[1]}_{{{numbered[2]}}}"
        return _NAMES.get(name) or (
            name if len(name) == 1 and name not in "y_" else rf"\mathrm{{{_escaped(name)}}}"
        )

    def number(self, number: float) -> Printed:
        text, binding = super().number(number if number == pi else float(f"{number:.6g}"))
        if parts := re.fullmatch(r"(.*[0-9])e([-+][0-9]+)", text):
            return Printed(rf"{parts[1]} \cdot 10^{{{int(parts[2])}}}", PRODUCT)
        return Printed(text.replace("inf", r"\infty"), binding)

    def infix(self, symbol: str, binding: int, left: Printed, right: Printed) -> Printed:
        if symbol == "/":
            return Printed(rf"\frac{{{left.text}}}{{{right.text}}}", POWER)
        if symbol == "*" and not self.operand(right, POWER)[0].isdigit():
            return super().infix(r"\,", binding, left, right)
        return super().infix(_SYMBOLS.get(symbol, symbol), binding, left, right)

    def power(self, base: Printed, exponent: Printed) -> Printed:
        return Printed(f"{{{self.operand(base, ATOM)}}}^{{{exponent.text}}}", POWER)

    def call(self, function: str, args: list[Printed]) -> Printed:
        texts = [arg.text for arg in args]
        match function:
            case "sqrt":
                return Printed(rf"\sqrt{{{texts[0]}}}", ATOM)
            case "abs":
                return Printed(rf"\left|{texts[0]}\right|", ATOM)
            case "norm":
                return Printed(rf"\left\lVert {texts[0]} \right\rVert", ATOM)
            case "log1p":
                return super().call(r"\log", [self.infix(" + ", SUM, Printed("1", ATOM), args[0])])
            case "where":
                rows = rf"{texts[1]} & \text{{if }} {texts[0]} \\ {texts[2]} & \text{{otherwise}}"
                return Printed(rf"\begin{{cases}} {rows} \end{{cases}}", OR)
        return super().call(_FUNCTIONS.get(function) or rf"\operatorname{{{_escaped(function)}}}", args)

    def node(self, node: Node, args: list[Printed]) -> Printed:
        if node.op == "take":
            base = args[0].text if node.args[0].op == "input" else self.operand(args[0], ATOM)
            return Printed(f"{{{base}}}_{{{args[1].text}}}", ATOM)
        return super().node(node, args)


def expression_latex(root: Node, known: Mapping[Node, str]) -> list[str]:
    """An equation for each part that is `known` by name or is repeated, then the expression."""
    return _Latex().lines(root, part_names(root, known))


def name_latex(name: str) -> str:
    return _Latex().name(name)


def aligned(equations: list[str], between: str = " ") -> str:
    lines = (line.replace(" = ", " &= ", 1) for line in equations)
    return between.join([r"\begin{aligned}", rf" \\{between}".join(lines), r"\end{aligned}"])


def formula_latex(root: Node, known: Mapping[Node, str]) -> str:
    *definitions, loss = expression_latex(root, known)
    return aligned([*definitions, f"L = {loss}"]) if definitions else f"L = {loss}"
