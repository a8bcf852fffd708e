"""The `lossdsl` command. Its modules import NumPy, polars and Numba only once a command runs."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence

import typer

from lossdsl.cli.arguments import FormulaCommand, FormulasCommand, LossesCommand
from lossdsl.cli.check import check
from lossdsl.cli.formulas import compile_formula, list_library
from lossdsl.cli.plot import plot
from lossdsl.cli.predict import evaluate, predict
from lossdsl.cli.sweep import sweep
from lossdsl.cli.terminal import say
from lossdsl.cli.train import train
from lossdsl.errors import LossError

_MISTAKE = 2

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command(cls=FormulaCommand)(train)
app.command()(predict)
app.command()(evaluate)
app.command(cls=LossesCommand)(sweep)
app.command("compile", cls=FormulaCommand)(compile_formula)
app.command(cls=FormulaCommand)(check)
app.command(cls=FormulasCommand)(plot)
app.command("list")(list_library)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"lossdsl {version('lossdsl')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version and exit."
    ),
) -> None:
    """Type a loss as a formula, and train a network with it.

    \b
    lossdsl train "abs(pred - label)" houses.csv --target price --out houses.lossdsl
    lossdsl predict houses.lossdsl new.csv
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if arguments is None:
        # The process is ours. Sweeping the libraries' objects, as they load and at exit, only costs time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    given = list(sys.argv[1:] if arguments is None else arguments)
    try:
        status = typer.main.get_command(app).main(given or ["--help"], "lossdsl", standalone_mode=False)
    except (LossError, ModuleNotFoundError) as error:
        say(f"Error: {error}")
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        say(
            f"Error: {error.format_message()}\nSee '{context.command_path if context else 'lossdsl'} --help'."
        )
    except OSError as error:
        say(f"Error: {error}.")
    except MemoryError:
        say("Error: there is not enough memory. Use fewer rows or columns, or a smaller network.")
    else:
        return int(status or 0)
    return _MISTAKE
