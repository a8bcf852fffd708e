"""`lossdsl compile` and `lossdsl list`."""

import textwrap
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lossdsl.cli.arguments import Formula, formula_files, load_formula
from lossdsl.cli.outputs import check_output
from lossdsl.cli.terminal import say, show, show_rows
from lossdsl.files import replacing

if TYPE_CHECKING:
    from lossdsl.loss import Loss


def compile_formula(
    formula: Formula,
    emit: Annotated[
        Literal["math", "latex", "numba", "numpy", "torch", "jax"],
        typer.Option(help="The derivatives, LaTeX, the kernel's source, or a module for that library."),
    ] = "math",
    output: Annotated[
        str | None,
        typer.Option(metavar="LINK", help="Fuse sigmoid, softmax, exp or softplus into the formula."),
    ] = None,
    outputs: Annotated[
        int | None, typer.Option(min=1, help="Write a numpy, torch or jax module for just this many outputs.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
) -> None:
    """Show a formula's stable form, gradient and Hessian, or its code."""
    check_output("--out", out, "text", formula_files(formula))
    loss = load_formula(formula, output)
    if emit in ("numpy", "torch", "jax"):
        from lossdsl.backends.arrays.standalone import standalone_source

        text = standalone_source(loss.parsed, loss.bound_defaults, emit, outputs).rstrip()
    else:
        text = (_math(loss) if emit == "math" else loss.latex() if emit == "latex" else loss.source).rstrip()
    if out is None:
        show(text)
        return
    with replacing(out) as draft:
        draft.write_text(text + "\n", encoding="utf-8")
    say(f"Wrote {out}.")


def list_library() -> None:
    """List the losses that can be used by name."""
    from lossdsl.library import LIBRARY

    rows = [
        [name, entry.description + (f" ({_assignments(entry.defaults)})" if entry.defaults else "")]
        for name, entry in LIBRARY.items()
    ]
    show_rows(rows, left=2)


def _math(loss: "Loss") -> str:
    from lossdsl.library import LIBRARY

    entry = LIBRARY.get(loss.formula.strip())
    sections = {
        "Formula": loss.formula if entry is None else entry.text,
        "Inputs": _assignments({name: loss.defaults.get(name) for name in loss.inputs}),
        "Computed as": loss.stabilised(),
    }
    # With no pred, the network's outputs go by other names, as in a triplet loss.
    for name in ["pred"] if loss.uses_pred else [name for name in loss.inputs if name not in loss.defaults]:
        sections[f"Gradient by {name}"] = loss.derivative(1, name)
        sections[f"Hessian diagonal by {name}"] = loss.derivative(2, name)
    return "\n\n".join(
        f"{title}\n{textwrap.indent(text.strip(), '    ')}" for title, text in sections.items() if text
    )


def _assignments(values: dict[str, Any]) -> str:
    import numpy as np

    def spelt(value: Any) -> str:
        numbers = ", ".join(f"{number:g}" for number in np.ravel(value))
        return f"[{numbers}]" if np.ndim(value) else numbers

    return ", ".join(name if value is None else f"{name}={spelt(value)}" for name, value in values.items())
