"""Arguments that several commands share, and their meaning."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from lossdsl.cli.terminal import say
from lossdsl.errors import InputError
from lossdsl.files import as_utf8, read_file

if TYPE_CHECKING:
    from lossdsl.data import Table
    from lossdsl.loss import Loss

# The exit status after Ctrl-C.
INTERRUPTED = 130
# No real argument can hold a NUL, so it marks a formula that would pass for an option.
_NOT_AN_OPTION = "\0"
_OPTION = re.compile(r"-h|--|--[a-z][a-z_-]*(=.*)?", re.DOTALL)
_FILE_NAME = r"[^#\n]*\.[A-Za-z]+"


def _options_with_values(command: TyperCommand) -> set[str]:
    options = (param for param in command.params if isinstance(param, TyperOption) and not param.is_flag)
    return {name for param in options for name in param.opts}


class FormulaCommand(TyperCommand):
    """A command whose first argument is a formula, which may start with "-"."""

    several = False  # whether every argument is one

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_value = _options_with_values(self)
        marked, position = list(args), 0
        while position < len(args):
            if not _OPTION.fullmatch(args[position]):
                marked[position] = _NOT_AN_OPTION + args[position]
                if not self.several:
                    break
            position += 2 if args[position] in takes_value else 1
        return super().parse_args(ctx, marked)


class FormulasCommand(FormulaCommand):
    several = True


class LossesCommand(TyperCommand):
    """A command with one argument, whose --loss takes every formula up to the next option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_value, words = _options_with_values(self) - {"--loss"}, iter(args)
        others, formulas = list[str](), list[str]()
        is_listing = has_argument = False
        for word in words:
            if not _OPTION.fullmatch(word):
                (formulas if is_listing else others).append(word)
                has_argument |= not is_listing
            elif is_listing := word.partition("=")[0] == "--loss":
                formulas += word.split("=", 1)[1:]
            else:
                others += [word, *islice(words, word in takes_value)]
        if not has_argument and len(formulas) > 1 and re.fullmatch(_FILE_NAME, formulas[-1]):
            others.append(formulas.pop())
        return super().parse_args(ctx, [*(f"--loss={formula}" for formula in formulas), *others])


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Formulas = Annotated[
    list[str],
    typer.Argument(
        metavar="FORMULA...",
        help="Formulas, names from 'lossdsl list', or .loss files.",
        callback=lambda values: [value.removeprefix(_NOT_AN_OPTION) for value in values],
    ),
]
Formula = Annotated[
    str,
    typer.Argument(
        metavar="FORMULA",
        help="A formula, a name from 'lossdsl list', or a .loss file.",
        callback=lambda value: value.removeprefix(_NOT_AN_OPTION),
    ),
]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A table: CSV, TSV, gzip, Parquet or xlsx.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A file that 'lossdsl train --out' wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet to read from a workbook.")]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="'.' or ',', where a text file leaves it open.")
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A text file's encoding, if not UTF-8, UTF-16 or Windows-1252."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE", help="An input of the formula: a number, or [0.1, 0.9] by output."
    ),
]
Link = Annotated[
    str | None, typer.Option(metavar="LINK", help="Fuse sigmoid, softmax, exp or softplus into the formula.")
]
LabelKind = Annotated[
    str | None,
    typer.Option(
        metavar="KIND", help="real, positive, 0/1, +-1, shares, classes or one-hot, if not as worked out."
    ),
]
Bindings = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NAME[=COL]", help="An input of the formula that comes from a column."),
]
Target = Annotated[list[str] | None, option("COL[,COL]", "The column or columns that are `label`.")]
Weight = Annotated[str | None, option("COL", "A column of sample weights.")]
Features = Annotated[list[str] | None, option("A,B", "Learn from these columns only.")]
Drop = Annotated[list[str] | None, option("A,B", "Don't learn from these columns.")]
Keep = Annotated[
    list[str] | None, option("A,B", "Learn from these too, though they are inputs or look like IDs.")
]
Categorical = Annotated[list[str] | None, option("A,B", "These columns hold categories, not numbers.")]
Positive = Annotated[str | None, option("CLASS", "Which of two classes is 1.")]
Standardize = Annotated[
    bool | None, option("", "Scale the features and the output.", "--standardize/--no-standardize")
]
Shuffle = Annotated[bool | None, option("", "Shuffle the rows in each epoch.", "--shuffle/--no-shuffle")]


def load_formula(formula: str, output: str | None = None) -> "Loss":
    from lossdsl.loss import compile

    if formula.lower().endswith(".loss") and "#" not in formula:
        formula = as_utf8(read_file(formula), formula)[0].decode().replace("\r\n", "\n")
    elif re.fullmatch(_FILE_NAME, formula):
        raise InputError(f"{formula} is not a formula. FORMULA comes first, and a file of one ends in .loss.")
    return compile(formula, output=output)


def formula_files(formula: str) -> list[str]:
    return [formula] if Path(formula).suffix.lower() == ".loss" else []


@dataclass(frozen=True)
class Reading:
    """The options that say how to read a table."""

    sheet: str | None
    decimal: str | None
    encoding: str | None

    def table(self, path: str, as_text: Iterable[str]) -> "Table":
        from lossdsl.data import read_table

        table = read_table(path, **asdict(self), as_text=as_text)
        for note in table.notes:
            say(note)
        return table


def possible_names(lists: Sequence[str] | None) -> list[str]:
    """Every column that A,B could mean, before the table is there to tell."""
    return [name for given in lists or () for name in (given, *given.split(","))]


def column_list(table: "Table", lists: Sequence[str] | None) -> list[str]:
    """The columns in each A,B. A column with a comma in its name is given on its own."""
    names = [
        name.strip() for given in lists or () for name in ([given] if table.find(given) else given.split(","))
    ]
    return list(dict.fromkeys(table.resolve(name) for name in names if name))
