"""`lossdsl compile` and `lossdsl list`."""

from typing import Annotated, Literal

import typer

from lossdsl.cli.arguments import Formula, Link, formula_files, load_formula
from lossdsl.cli.outputs import check_output
from lossdsl.cli.terminal import say, show, show_rows
from lossdsl.files import replacing


def compile_formula(
    formula: Formula,
    emit: Annotated[
        Literal["math", "latex", "numba", "numpy", "torch", "jax"],
        typer.Option(help="The derivatives, LaTeX, the kernel's source, or a module for that library."),
    ] = "math",
    output: Link = None,
    outputs: Annotated[
        int | None, typer.Option(min=1, help="Write a numpy, torch or jax module for just this many outputs.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
) -> None:
    """Show a formula's stable form, rewrites, gradient and Hessian, or its code."""
    check_output("--out", out, "text", formula_files(formula))
    loss = load_formula(formula, output)
    if emit in ("numpy", "torch", "jax"):
        from lossdsl.backends.arrays.standalone import standalone_source

        text = standalone_source(loss.parsed, loss.bound_defaults, emit, outputs).rstrip()
    else:
        from lossdsl.analysis.explanation import as_latex, as_text

        text = (
            as_text(loss) if emit == "math" else as_latex(loss) if emit == "latex" else loss.source
        ).rstrip()
    if out is None:
        show(text)
        return
    with replacing(out) as draft:
        draft.write_text(text + "\n", encoding="utf-8")
    say(f"Wrote {out}.")


def list_library() -> None:
    """List the losses that can be used by name."""
    from lossdsl.analysis.explanation import assignments
    from lossdsl.library import LIBRARY

    rows = [
        [name, entry.description + (f" ({assignments(entry.defaults)})" if entry.defaults else "")]
        for name, entry in LIBRARY.items()
    ]
    show_rows(rows, left=2)
