"""`lossdsl predict` and `lossdsl evaluate`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from lossdsl.cli import arguments
from lossdsl.cli.arguments import Reading, column_list, possible_names
from lossdsl.cli.inputs import asking_for_options, given_inputs
from lossdsl.cli.outputs import check_output
from lossdsl.cli.sources import Stream, head_of, open_source
from lossdsl.cli.terminal import say, show_json, show_scores
from lossdsl.errors import InputError
from lossdsl.files import replacing

if TYPE_CHECKING:
    from lossdsl.data import Table
    from lossdsl.models.model import Model


def predict(
    model_file: arguments.Model,
    data: arguments.Data,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Write here (.csv, .tsv, .gz or .parquet), not to standard output."
        ),
    ] = None,
    copy: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Columns, such as an ID, to put beside the predictions."),
    ] = None,
    sheet: arguments.Sheet = None,
    decimal: arguments.Decimal = None,
    encoding: arguments.Encoding = None,
) -> None:
    """Predict each row of a table, as CSV."""
    check_output("--out", out, "table", [model_file, data])
    from lossdsl.cli.progress import reporting
    from lossdsl.cli.results import predicted_parts
    from lossdsl.data.parquet import is_parquet
    from lossdsl.data.table import counted
    from lossdsl.data.writing import write_table
    from lossdsl.models import load

    with reporting() as reporter:
        model = load(model_file)
        as_text = [*model.encoder_.category_columns, *possible_names(copy)]
        source = open_source(Reading(sheet, decimal, encoding), data, as_text, is_parquet(data))
        parts = predicted_parts(model, source, column_list(head_of(source), copy), reporter.note)
        if out is None:
            write_table(parts, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            return
        with replacing(out) as draft, draft.open("wb") as file:
            write_table(parts, file, out)
    say(f"Wrote {counted(len(source), 'row')} to {out}.")


def evaluate(
    model_file: arguments.Model,
    data: arguments.Data,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COL[,COL]", help="The labels, if not named as in training.")
    ] = None,
    assignments: arguments.Assignments = None,
    bindings: arguments.Bindings = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COL", help="The sample weights, if not named as in training.")
    ] = None,
    as_json: arguments.Json = False,
    stream: Stream = None,
    sheet: arguments.Sheet = None,
    decimal: arguments.Decimal = None,
    encoding: arguments.Encoding = None,
) -> None:
    """Score a model on a table that has the target."""
    from lossdsl.cli.progress import reporting
    from lossdsl.models import load
    from lossdsl.models.recipe import ColumnNames

    with reporting() as reporter, asking_for_options():
        model = load(model_file)
        model.verbose = reporter
        inputs = given_inputs(assignments, bindings)
        has_classes = model.task_.targets is not None and model.task_.targets.classes
        as_text = (possible_names(target) or model.target_names_) if has_classes else []
        reading = Reading(sheet, decimal, encoding)
        source = open_source(reading, data, [*model.encoder_.category_columns, *as_text], stream)
        table = head_of(source)
        targets = _target_names(model, table, target)
        if weight is None and model.weight_column_ is not None:
            weight = table.find(model.weight_column_)
            how = "Weighting the rows by" if weight else "All rows count alike, since there is no column"
            say(f"{how} '{model.weight_column_}'.")
        scores = model.evaluate(source, ColumnNames(targets) or None, sample_weight=weight, inputs=inputs)
    if as_json:
        show_json(scores)
    else:
        show_scores({"": scores})


def _target_names(model: "Model", table: "Table", given: list[str] | None) -> list[str]:
    targets = model.task_.targets
    if given or targets is None:
        return column_list(table, given)
    if not targets.named:
        raise InputError("This model was trained on labels with no name. Name their column with --target.")
    return [table.resolve(name) for name in targets.names]
