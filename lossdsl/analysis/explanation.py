"""A loss worked out on paper: its formula, stable form, rewrites and derivatives, as text or as LaTeX."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from lossdsl.analysis.rewrites import rewrites
from lossdsl.ir import walk
from lossdsl.library import LIBRARY
from lossdsl.loss import Loss
from lossdsl.passes.showing.display import Written
from lossdsl.passes.showing.readable import IN_LOGS, readable, readable_text, shapes_to_show
from lossdsl.passes.specialise import stream_names
from lossdsl.syntax.latex import aligned, expression_latex, name_latex
from lossdsl.syntax.printing import formula_text

_IN_LOGS = rf"\text{{{IN_LOGS}}}"
_STEP = r"\operatorname{step}(x) = \frac{1 + \operatorname{sign}(x)}{2}"


def _derivatives(loss: Loss) -> Iterator[tuple[str, str, int]]:
    """Each one's title, input and order."""
    for name in stream_names(loss.parsed, loss.defaults) or ("pred",):
        yield f"Gradient by {name}", name, 1
        yield f"Hessian diagonal by {name}", name, 2


def as_text(loss: Loss) -> str:
    entry = LIBRARY.get(loss.formula.strip())
    formula, defaults = loss.parsed, loss.bound_defaults
    has_link = loss.output not in (None, "identity")
    changes = [
        f"{_one_line(change.before)}  ->  {_one_line(change.after) if change.after else IN_LOGS}"
        f"\n    prevents {change.prevents}"
        for change in rewrites(loss)
    ]
    sections = {
        "Formula": loss.formula if entry is None else entry.text,
        "Inputs": assignments({name: loss.defaults.get(name) for name in loss.inputs}),
        "Output": f"{loss.output}: from here on, pred is the raw score" * has_link,
        "Stabilised": readable_text(formula, defaults, "pred", 0),
        "Rewrites": "\n".join(changes) or "none needed",
        **{title: readable_text(formula, defaults, name, order) for title, name, order in _derivatives(loss)},
    }
    return "\n\n".join(
        f"{title}\n{textwrap.indent(text.strip(), '    ')}" for title, text in sections.items() if text
    )


def as_latex(loss: Loss) -> str:
    """Display equations for amsmath, each under a comment that says what it is."""
    shapes = shapes_to_show(loss.parsed, loss.bound_defaults)
    blocks = {
        "Formula": loss.latex(),
        "Stabilised": _equations("L", readable(loss.parsed, shapes, "pred", 0)),
    }
    for number, change in enumerate(rewrites(loss), 1):
        before = _own_lines(expression_latex(*change.before), change.before)
        after = _own_lines(expression_latex(*change.after), change.after) if change.after else [_IN_LOGS]
        lines = [*before[:-1], *after[:-1], f"{before[-1]} \\to {after[-1]}"]
        blocks[f"Rewrite {number} prevents {change.prevents}"] = r", \quad ".join(lines)
    for title, name, order in _derivatives(loss):
        power = "^2" * (order - 1)
        symbol = rf"\frac{{\partial{power} L}}{{\partial {name_latex(name)}{power}}}"
        blocks[title] = _equations(symbol, readable(loss.parsed, shapes, name, order))
    return "\n\n".join(f"% {title}\n\\[\n{maths}\n\\]" for title, maths in blocks.items())


def assignments(values: dict[str, Any]) -> str:
    """Inputs as name=value, or by name alone where they have none."""

    def spelt(value: Any) -> str:
        numbers = ", ".join(f"{number:g}" for number in np.ravel(value))
        return f"[{numbers}]" if np.ndim(value) else numbers

    return ", ".join(name if value is None else f"{name}={spelt(value)}" for name, value in values.items())


def _equations(symbol: str, written: Written) -> str:
    *definitions, last = expression_latex(*written)
    definitions = [_STEP] * any(node.op == "step" for node in walk(written.root)) + definitions
    return aligned([*definitions, f"{symbol} = {last}"], "\n") if definitions else f"{symbol} = {last}"


def _one_line(written: Written) -> str:
    return "; ".join(_own_lines(formula_text(*written).splitlines(), written))


def _own_lines(lines: list[str], written: Written) -> list[str]:
    """Without the definitions that the formula has already."""
    known = {spelling for name in written.names.values() for spelling in (name, name_latex(name))}
    return [line for line in lines[:-1] if line.partition(" = ")[0] not in known] + lines[-1:]
