"""The steps of `lossdsl train`: from files and column names to a saved model and its report."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from lossdsl.cli.arguments import Reading, load_formula, possible_names
from lossdsl.cli.columns import Columns, Data, StreamedData, streamed_data, training_data
from lossdsl.cli.inputs import asking_for_options, given_inputs
from lossdsl.cli.progress import reporting
from lossdsl.cli.results import plot_run
from lossdsl.cli.sources import head_of, open_source
from lossdsl.cli.terminal import figure, say, show, show_json, show_scores
from lossdsl.cluster import connected
from lossdsl.data import FeatureEncoder, Table
from lossdsl.data.table import counted
from lossdsl.models import MLP, Boosted, Reporter
from lossdsl.models.plan import MOST_TRAINING_ROWS_SCORED
from lossdsl.models.recipe import ColumnNames

_ROWS_PLOTTED = 10_000


@dataclass(frozen=True)
class Sources:
    """The tables to train and test on, and how to read them."""

    training: str
    test: str | None
    reading: Reading
    stream: bool | None
    scheduler: str | None


def run_training(
    formula: str,
    kind: str,
    sources: Sources,
    columns: Columns,
    settings: dict[str, Any],
    out: str | None,
    plot: str | None,
    as_json: bool,
) -> bool:
    """Returns False if Ctrl-C cut the training short."""
    with reporting() as reporter, asking_for_options():
        loss = load_formula(formula)
        model: MLP | Boosted = (
            MLP(loss, **settings, verbose=reporter)
            if kind == "mlp"
            else Boosted(loss, kind, **settings, verbose=reporter)
        )
        inputs = given_inputs(columns.assignments, columns.bindings)
        with nullcontext() if sources.scheduler is None else connected(sources.scheduler) as client:
            as_text = possible_names(columns.categorical)
            table = open_source(sources.reading, sources.training, as_text, sources.stream, client)
            named = (name for name in (*inputs.values(), columns.weight) if isinstance(name, str))
            bound = list(map(head_of(table).resolve, named))
            data = (
                training_data(table, loss, columns, bound)
                if isinstance(table, Table)
                else streamed_data(table, loss, columns, bound)
            )
            test = _test_data(sources.reading, sources.test, data, bound) if sources.test else None
            model.fit(data.table, data.labels, sample_weight=columns.weight, inputs=inputs)
        reporter.finish()
        if out is not None:
            model.save(out)
        say(f"Saved the model to {out}." if out else "The model is not saved; --out FILE would keep it.")
        scores = {}
        if not model.interrupted_:
            # Training has already said what there is to say about its own rows.
            model.verbose = Reporter()
            scores = _scores(model, data, columns.weight)
            if test is not None:
                model.verbose = reporter
                scores["test"] = model.evaluate(test.table, test.labels, columns.weight)
            if plot is not None:
                _plot(plot, model, data, test)
    _report(model, scores, out, as_json)
    return not model.interrupted_


def _test_data(
    reading: Reading, path: str, training: Data | StreamedData, bound: list[str]
) -> Data | StreamedData:
    """The test table, tried out now so that a fault in it doesn't waste the training."""
    targets: tuple[str, ...]
    if isinstance(training, StreamedData):
        # Its rows aren't at hand, so this goes by the columns' types.
        files, targets = training.table, training.labels or ()
        table = open_source(reading, path, [*files.text_columns, *files.categorical], None)
        for name in files.head.names:
            head_of(table).resolve(name)
    else:
        encoder = FeatureEncoder.fit(training.table.drop(set(bound) - training.table.wanted))
        labels = training.labels
        targets = labels.names if labels is not None else ()
        classes = [name for name in targets if labels is not None and labels.labels(name).dtype == object]
        table = open_source(reading, path, [*encoder.category_columns, *classes], None)
        tried = table if isinstance(table, Table) else next(table.tables())
        encoder.transform(tried)
        for name in {*bound, *targets} - set(classes):
            tried.numbers(name)
    if isinstance(table, Table):
        return Data(table, table.select(targets) if targets else None)
    return StreamedData(table, ColumnNames(targets) or None)


def _scores(
    model: MLP | Boosted, data: Data | StreamedData, weight: str | None
) -> dict[str, dict[str, float]]:
    if isinstance(data, StreamedData):
        if len(data.table) > MOST_TRAINING_ROWS_SCORED:
            say(f"The training scores are from a sample of at most {MOST_TRAINING_ROWS_SCORED:,} rows.")
        return dict(getattr(model, "scores_", None) or {})
    held_out = model.validation_rows_
    if held_out is None:
        return {"training": model.evaluate(data.table, data.labels, weight)}
    # A weight of 0 leaves rows out with no copy of the table.
    weights = np.array(data.table.numbers(weight), float) if weight else np.ones(len(data.table), np.float32)
    weights[held_out] = 0
    validation = data.take(held_out)
    return {
        "training": model.evaluate(data.table, data.labels, weights),
        "validation": model.evaluate(validation.table, validation.labels, weight),
    }


def _plot(
    path: str, model: MLP | Boosted, data: Data | StreamedData, test: Data | StreamedData | None
) -> None:
    part, name, held_out = test or data, "test" if test else "training", model.validation_rows_
    if isinstance(part, StreamedData):
        # A cluster's rows stay there.
        rows = part.table.head if part.table.client else part.table.sample(_ROWS_PLOTTED)
        part = Data(rows, rows.select(part.labels) if part.labels and len(rows) else None)
    elif test is None and held_out is not None:
        part, name = part.take(held_out), "validation"
    plot_run(path, model, part.table, part.labels, name)
    say(f"Drew the learning curves{' and the fit' * (part.labels is not None)} in {path}.")


def _report(
    model: MLP | Boosted, scores: dict[str, dict[str, float]], out: str | None, as_json: bool
) -> None:
    details, lines = _network_summary(model) if isinstance(model, MLP) else _trees_summary(model)
    if as_json:
        summary = {
            "output": model.output_,
            "features": model.encoder_.columns,
            "classes": model.classes_,
            "interrupted": model.interrupted_,
            "model": out,
        }
        show_json(scores | details | summary)
        return
    for line in lines:
        show(line)
    if scores:
        show_scores(scores)


def _network_summary(model: MLP) -> tuple[dict[str, Any], list[str]]:
    layers = [model.weights_[0][0].shape[0], *(len(bias) for _, bias in model.weights_)]
    epochs, best = len(model.history_["loss"]), model.best_epoch_
    kept = f", and kept epoch {best:,}" if best not in (None, 0, epochs) else ""
    lines = [f"Trained a {'-'.join(map(str, layers))} network for {counted(epochs, 'epoch')}{kept}."]
    lines += [f"Learned {name} = {figure(value)}" for name, value in model.learned_.items()]
    return {"layers": layers, "learned": model.learned_, "epochs": epochs, "best_epoch": best}, lines


def _trees_summary(model: Boosted) -> tuple[dict[str, Any], list[str]]:
    rounds, kept = len(model.history_["loss"]), model.n_estimators_
    keeping = f", and kept {kept:,}" if kept != rounds else ""
    line = f"Boosted with {model.engine} for {counted(rounds, 'round')}{keeping}."
    return {"engine": model.engine, "rounds": rounds, "n_estimators": kept}, [line]
