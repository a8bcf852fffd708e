"""`lossdsl check`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from lossdsl.cli.arguments import (
    Assignments,
    Bindings,
    Decimal,
    Encoding,
    Formula,
    Json,
    LabelKind,
    Link,
    Reading,
    Sheet,
    column_list,
    load_formula,
)
from lossdsl.cli.inputs import given_inputs
from lossdsl.cli.terminal import show, show_json
from lossdsl.errors import InputError

if TYPE_CHECKING:
    from lossdsl.data import Table

_FAULT_FOUND = 1


def check(
    formula: Formula,
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="A table that holds the labels, with --target.")
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COL[,COL]", help="The columns of DATA that are the label.")
    ] = None,
    assignments: Assignments = None,
    bindings: Bindings = None,
    output: Link = None,
    labels: LabelKind = None,
    outputs: Annotated[int | None, typer.Option(metavar="N", help="How many outputs pred has.")] = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """Look for faults in a loss, and say what a model trained with it predicts. Exits 1 on a fault."""
    import lossdsl

    loss = load_formula(formula, None if output == "auto" else output)
    inputs = given_inputs(assignments, bindings)
    if data is None and (target or bindings):
        raise InputError("--target and --column name columns, so give the table after the formula.")
    if target and labels:
        raise InputError("Give --labels or --target, not both.")
    known: Any = labels
    if data is not None:
        if not target and not bindings:
            raise InputError(f"Say which column of {data} is the label, with --target.")
        table = Reading(sheet, decimal, encoding).table(data, ())
        known = _labels(table.select(column_list(table, target))) if target else labels
        inputs = {n: table.numbers(table.resolve(x)) if isinstance(x, str) else x for n, x in inputs.items()}
    report = lossdsl.check(loss, labels=known, outputs=outputs, inputs=inputs)
    if json:
        show_json(report.as_dict())
    else:
        show(str(report))
    if report.faults:
        raise typer.Exit(_FAULT_FOUND)


def _labels(columns: "Table") -> Any:
    """As training would number them."""
    from lossdsl.models.targets import Targets

    return Targets.of(columns, ()).encode(columns)
