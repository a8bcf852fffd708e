"""`lossdsl plot`."""

from itertools import product
from math import isfinite, prod
from pathlib import Path
from typing import Annotated

import typer

from lossdsl.cli.arguments import Formulas, LabelKind, Link, formula_files, load_formula
from lossdsl.cli.inputs import input_grid
from lossdsl.cli.outputs import check_output
from lossdsl.cli.terminal import say
from lossdsl.errors import InputError, did_you_mean

_MOST_CURVES = 20


def plot(
    formulas: Formulas,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=V1,V2", help="An input's values; each gets a curve."),
    ] = None,
    output: Link = None,
    labels: LabelKind = None,
    span: Annotated[
        str | None, typer.Option("--range", metavar="LOW,HIGH", help="The ends of the horizontal axis.")
    ] = None,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .png, .svg, .pdf or .jpg file.")] = "loss.png",
) -> None:
    """Draw the value, gradient and curvature of one or more losses."""
    check_output("--out", out, "picture", [file for formula in formulas for file in formula_files(formula)])
    from lossdsl.analysis.curves import curves_of, plot_curves
    from lossdsl.analysis.landscape import numbers
    from lossdsl.loss import compile

    losses = {formula: load_formula(formula, output) for formula in formulas}
    grid, ends = input_grid(assignments), None if span is None else _ends(span)
    known = [name for loss in losses.values() for name in loss.inputs]
    if unknown := [name for name in grid if name not in known]:
        raise InputError(f"No formula has an input '{unknown[0]}'. {did_you_mean(unknown[0], known)}".strip())
    grids = {formula: {n: grid[n] for n in grid if n in loss.inputs} for formula, loss in losses.items()}
    if sum(prod(map(len, own.values())) for own in grids.values()) > _MOST_CURVES:
        raise InputError(f"One picture can tell at most {_MOST_CURVES} losses apart. Give fewer values.")
    curves = []
    for formula, own in grids.items():
        title = Path(formula).stem if formula_files(formula) else formula
        for values in product(*own.values()):
            inputs = dict(zip(own, values, strict=True))
            settings = [f"{name} = {numbers(value)}" for name, value in inputs.items()]
            curves += curves_of(compile(losses[formula], inputs=inputs), title, settings, labels)
    plot_curves(out, curves, ends)
    say(f"Wrote {out}.")


def _ends(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = 0.0
    if not (low < high and isfinite(high - low)):
        raise InputError(f"--range needs two numbers, the lower first, as in -5,5, not '{text}'.")
    return low, high
