"""The steps of `lossdsl train`: from files and column names to a saved model and its report."""

from typing import Any

import numpy as np

from lossdsl.cli.arguments import Reading, load_formula, possible_names
from lossdsl.cli.columns import Columns, Data, training_data
from lossdsl.cli.inputs import asking_for_options, given_inputs
from lossdsl.cli.progress import reporting
from lossdsl.cli.results import plot_run
from lossdsl.cli.terminal import figure, say, show, show_json, show_scores
from lossdsl.data import FeatureEncoder
from lossdsl.data.table import counted
from lossdsl.models import MLP, Boosted, Reporter


def run_training(
    formula: str,
    kind: str,
    data_file: str,
    test_file: str | None,
    reading: Reading,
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
        table = reading.table(data_file, possible_names(columns.categorical))
        bound = [table.resolve(name) for name in (*inputs.values(), columns.weight) if isinstance(name, str)]
        data = training_data(table, loss, columns, bound)
        test = _test_data(test_file, reading, data, bound) if test_file else None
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
                held_out = model.validation_rows_
                part = test or (data if held_out is None else data.take(held_out))
                plot_run(plot, model, part.table, part.labels, list(scores)[-1])
                say(f"Drew the learning curves and the fit in {plot}.")
    _report(model, scores, out, as_json)
    return not model.interrupted_


def _test_data(path: str, reading: Reading, training: Data, bound: list[str]) -> Data:
    """The test table, tried out now so that a fault in it doesn't waste the training."""
    encoder = FeatureEncoder.fit(training.table.drop(set(bound) - training.table.wanted))
    labels = training.labels
    targets = labels.names if labels is not None else ()
    classes = [name for name in targets if labels is not None and labels.labels(name).dtype == object]
    table = reading.table(path, [*encoder.category_columns, *classes])
    encoder.transform(table)
    for name in {*bound, *targets} - set(classes):
        table.numbers(name)
    return Data(table, table.select(targets) if targets else None)


def _scores(model: MLP | Boosted, data: Data, weight: str | None) -> dict[str, dict[str, float]]:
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
