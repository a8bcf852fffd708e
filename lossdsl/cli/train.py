"""The options of `lossdsl train`."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

from lossdsl.cli import arguments
from lossdsl.cli.outputs import check_output
from lossdsl.errors import InputError, did_you_mean

_INTERRUPTED = 130
_MODELS = ("mlp", "lightgbm", "xgboost")
_FOR_ANY_MODEL = {
    "output",
    "outputs",
    "metrics",
    "positive",
    "seed",
    "threads",
    "learning_rate",
    "validation_split",
    "patience",
}


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


def train(
    formula: arguments.Formula,
    data: arguments.Data,
    target: Annotated[
        list[str] | None, _option("COL[,COL]", "The column or columns that are `label`.")
    ] = None,
    assignments: arguments.Assignments = None,
    bindings: arguments.Bindings = None,
    weight: Annotated[str | None, _option("COL", "A column of sample weights.")] = None,
    features: Annotated[list[str] | None, _option("A,B", "Learn from these columns only.")] = None,
    drop: Annotated[list[str] | None, _option("A,B", "Don't learn from these columns.")] = None,
    keep: Annotated[
        list[str] | None, _option("A,B", "Learn from these too, though they are inputs or look like IDs.")
    ] = None,
    categorical: Annotated[
        list[str] | None, _option("A,B", "These columns hold categories, not numbers.")
    ] = None,
    test: Annotated[str | None, _option("FILE", "Also score the model on this table.")] = None,
    out: Annotated[str | None, _option("MODEL", "Save the model here.")] = None,
    plot: Annotated[
        str | None, _option("FILE", "Draw the learning curves and the fit (.png, .svg, .pdf).")
    ] = None,
    as_json: arguments.Json = False,
    model: Annotated[str, _option("KIND", "mlp (the default), lightgbm or xgboost.")] = "mlp",
    n_estimators: Annotated[int | None, _option("N", "For a booster: the most rounds of trees.")] = None,
    engine_params: Annotated[
        list[str] | None,
        _option("NAME=VALUE", "A booster's own setting, such as max_depth=4.", "--engine-param"),
    ] = None,
    hidden: Annotated[
        str | None, _option("64,32", "Sizes of the hidden layers; 'none' for a linear model.")
    ] = None,
    activation: Annotated[str | None, _option("NAME", "relu, tanh, sigmoid or gelu.")] = None,
    output: Annotated[
        str | None, _option("LINK", "auto, identity, sigmoid, softmax, exp or softplus.")
    ] = None,
    outputs: Annotated[int | None, _option("N", "How many outputs, if the formula doesn't tell.")] = None,
    optimizer: Annotated[str | None, _option("NAME", "adam, adamw, rmsprop or sgd.")] = None,
    learning_rate: Annotated[str | None, _option("X", "A number, or auto.")] = None,
    schedule: Annotated[str | None, _option("NAME", "auto, constant, cosine, linear or plateau.")] = None,
    momentum: Annotated[float | None, _option("X", "For sgd and rmsprop.")] = None,
    weight_decay: Annotated[float | None, _option("X", "Shrinks the weights.")] = None,
    dropout: Annotated[float | None, _option("X", "The share of hidden units dropped in each step.")] = None,
    batch_size: Annotated[str | None, _option("N", "A number, auto, or 'full' for all rows.")] = None,
    epochs: Annotated[str | None, _option("N", "The most passes over the data, or auto.")] = None,
    validation_split: Annotated[
        str | None, _option("X", "The share of rows held out to stop early, or auto.")
    ] = None,
    patience: Annotated[
        str | None, _option("N", "Epochs or rounds without a new best before stopping, auto or none.")
    ] = None,
    standardize: Annotated[
        bool | None, _option("", "Scale the features and the output.", "--standardize/--no-standardize")
    ] = None,
    shuffle: Annotated[
        bool | None, _option("", "Shuffle the rows in each epoch.", "--shuffle/--no-shuffle")
    ] = None,
    reduction: Annotated[str | None, _option("NAME", "mean or sum.")] = None,
    metrics: Annotated[
        list[str] | None,
        _option("A,B", "Names or formulas to report beside the loss.", "--metrics", "--metric"),
    ] = None,
    positive: Annotated[str | None, _option("CLASS", "Which of two classes is 1.")] = None,
    seed: Annotated[int | None, _option("N", "The same seed gives the same model.")] = None,
    dtype: Annotated[str | None, _option("TYPE", "float32 or float64.")] = None,
    threads: Annotated[int | None, _option("N", "The most threads to use.")] = None,
    sheet: arguments.Sheet = None,
    decimal: arguments.Decimal = None,
    encoding: arguments.Encoding = None,
) -> None:
    """Train a network or boosted trees on a table, with a formula as its loss.

    Settings that are left out are chosen from the formula and the data. Ctrl-C keeps the best model so far.
    """
    given = {
        "n_estimators": n_estimators,
        "activation": activation,
        "output": output,
        "outputs": outputs,
        "optimizer": optimizer,
        "schedule": schedule,
        "momentum": momentum,
        "weight_decay": weight_decay,
        "dropout": dropout,
        "standardize": standardize,
        "shuffle": shuffle,
        "reduction": reduction,
        "metrics": metrics and [name for item in metrics for name in _metric_list(item)],
        "positive": positive,
        "seed": seed,
        "dtype": dtype,
        "threads": threads,
        "hidden": hidden and _layer_sizes(hidden),
    }
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    for name, text, kind in (
        ("learning_rate", learning_rate, float),
        ("batch_size", batch_size, int),
        ("epochs", epochs, int),
        ("validation_split", validation_split, float),
        ("patience", patience, int),
    ):
        if text is not None:
            settings[name] = _number_or_word(text, kind)
    settings = _for_model(model, settings, engine_params or [])
    sources = [data, test, *arguments.formula_files(formula)]
    check_output("--out", out, "model", sources)
    check_output("--plot", plot, "picture", [*sources, out])

    from lossdsl.cli.columns import Columns
    from lossdsl.cli.training import run_training

    columns = Columns(target, features, drop, keep, categorical, weight, assignments, bindings)
    reading = arguments.Reading(sheet, decimal, encoding)
    if not run_training(formula, model, data, test, reading, columns, settings, out, plot, as_json):
        raise typer.Exit(_INTERRUPTED)


def _for_model(model: str, settings: dict[str, Any], engine_params: list[str]) -> dict[str, Any]:
    """Refuses what the model would ignore, and adds a booster's own settings."""
    if model not in _MODELS:
        hint = did_you_mean(model, _MODELS)
        raise InputError(f"--model must be one of {', '.join(_MODELS)}, not '{model}'. {hint}".strip())
    if model == "mlp":
        if engine_params or "n_estimators" in settings:
            option = "--engine-param" if engine_params else "--n-estimators"
            raise InputError(f"{option} is for --model lightgbm or xgboost.")
        return settings
    for name in sorted(settings.keys() - _FOR_ANY_MODEL - {"n_estimators"}):
        hint = " Set the rounds with --n-estimators." * (name == "epochs")
        raise InputError(f"--{name.replace('_', '-')} is for --model mlp, not {model}.{hint}")
    own = dict(map(_engine_param, engine_params))
    for name in own.keys() & {*settings, "loss", "engine", "verbose"}:
        raise InputError(f"--engine-param can't set {name}, which the command sets itself.")
    return {name: value for name, value in settings.items() if value != "auto"} | own


def _engine_param(item: str) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in item.partition("="))
    if not name.isidentifier() or not equals:
        raise InputError(f"--engine-param needs NAME=VALUE, as in max_depth=4, not '{item}'.")
    try:
        return name, json.loads(text)
    except ValueError:
        return name, text


def _layer_sizes(text: str) -> tuple[int, ...]:
    if text.lower() in ("none", "0"):
        return ()
    try:
        return tuple(map(int, text.strip("()[]").replace(",", " ").split()))
    except ValueError:
        raise InputError(f"--hidden needs layer sizes such as 64,32, not '{text}'.") from None


def _number_or_word(text: str, kind: Callable[[str], float]) -> float | str | None:
    """A word is passed on, for the model to accept or refuse."""
    try:
        return kind(text)
    except ValueError:
        return None if text.lower() in ("none", "full") else text


def _metric_list(text: str) -> list[str]:
    """Commas part names, but belong to a formula."""
    names = [name.strip() for name in text.split(",")]
    return names if all(name.isidentifier() for name in names) else [text]
