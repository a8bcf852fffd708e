"""Graph to typeset maths."""

import re
from collections.abc import Mapping

from lossdsl.ir import Node
from lossdsl.syntax.printing import ATOM, POWER, PRODUCT, Printed, Printer, part_names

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
        text, binding = super().number(float(f"{number:.6g}"))
        if parts := re.fullmatch(r"(.*[0-9])e([-+][0-9]+)", text):
            return Printed(rf"{parts[1]} \cdot 10^{{{int(parts[2])}}}", PRODUCT)
        return Printed(text.replace("inf", r"\infty"), binding)

    def infix(self, symbol: str, binding: int, left: Printed, right: Printed) -> Printed:
        if symbol == "/":
            return Printed(rf"\frac{{{left.text}}}{{{right.text}}}", POWER)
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
            case "where":
                rows = rf"{texts[1]} & \text{{if }} {texts[0]} \\ {texts[2]} & \text{{otherwise}}"
                return Printed(self.bracketed(rf"\begin{{cases}} {rows} \end{{cases}}"), ATOM)
        return super().call(_FUNCTIONS.get(function) or rf"\operatorname{{{_escaped(function)}}}", args)


def formula_latex(root: Node, known: Mapping[Node, str]) -> str:
    *definitions, loss = _Latex().lines(root, part_names(root, known))
    if not definitions:
        return f"L = {loss}"
    lines = (line.replace(" = ", " &= ", 1) for line in [*definitions, f"L = {loss}"])
    return r"\begin{aligned} " + r" \\ ".join(lines) + r" \end{aligned}"
