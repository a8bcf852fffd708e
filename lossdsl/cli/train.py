"""The options of `lossdsl train`."""

from typing import Annotated, Any

import typer

from lossdsl.cli import arguments
from lossdsl.cli.arguments import option
from lossdsl.cli.outputs import check_output
from lossdsl.cli.settings import engine_param, setting_option, setting_value
from lossdsl.cli.sources import Stream
from lossdsl.errors import InputError, did_you_mean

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


def train(
    formula: arguments.Formula,
    data: arguments.Data,
    target: arguments.Target = None,
    assignments: arguments.Assignments = None,
    bindings: arguments.Bindings = None,
    weight: arguments.Weight = None,
    features: arguments.Features = None,
    drop: arguments.Drop = None,
    keep: arguments.Keep = None,
    categorical: arguments.Categorical = None,
    test: Annotated[str | None, option("FILE", "Also score the model on this table.")] = None,
    out: Annotated[str | None, option("MODEL", "Save the model here.")] = None,
    plot: Annotated[
        str | None, option("FILE", "Draw the learning curves and the fit (.png, .svg, .pdf).")
    ] = None,
    as_json: arguments.Json = False,
    model: Annotated[str, setting_option("model")] = "mlp",
    n_estimators: Annotated[int | None, setting_option("n_estimators")] = None,
    engine_params: Annotated[
        list[str] | None,
        option("NAME=VALUE", "A booster's own setting, such as max_depth=4.", "--engine-param"),
    ] = None,
    hidden: Annotated[str | None, setting_option("hidden")] = None,
    activation: Annotated[str | None, setting_option("activation")] = None,
    output: Annotated[str | None, setting_option("output")] = None,
    outputs: Annotated[int | None, setting_option("outputs")] = None,
    optimizer: Annotated[str | None, setting_option("optimizer")] = None,
    learning_rate: Annotated[str | None, setting_option("learning_rate")] = None,
    schedule: Annotated[str | None, setting_option("schedule")] = None,
    momentum: Annotated[float | None, setting_option("momentum")] = None,
    weight_decay: Annotated[float | None, setting_option("weight_decay")] = None,
    dropout: Annotated[float | None, setting_option("dropout")] = None,
    batch_size: Annotated[str | None, setting_option("batch_size")] = None,
    epochs: Annotated[str | None, setting_option("epochs")] = None,
    validation_split: Annotated[str | None, setting_option("validation_split")] = None,
    patience: Annotated[str | None, setting_option("patience")] = None,
    standardize: arguments.Standardize = None,
    shuffle: arguments.Shuffle = None,
    reduction: Annotated[str | None, setting_option("reduction")] = None,
    metrics: Annotated[
        list[str] | None,
        option("A,B", "Names or formulas to report beside the loss.", "--metrics", "--metric"),
    ] = None,
    positive: arguments.Positive = None,
    seed: Annotated[int | None, option("N", "The same seed gives the same model.")] = None,
    dtype: Annotated[str | None, setting_option("dtype")] = None,
    threads: Annotated[int | None, option("N", "The most threads to use.")] = None,
    stream: Stream = None,
    scheduler: Annotated[
        str | None, option("ADDRESS", "Train on this Dask cluster, whose workers read the Parquet files.")
    ] = None,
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
    }
    worded = {
        "hidden": hidden,
        "learning_rate": learning_rate,
        "batch_size": batch_size,
        "epochs": epochs,
        "validation_split": validation_split,
        "patience": patience,
    }
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    settings |= {name: setting_value(name, text) for name, text in worded.items() if text is not None}
    settings = _for_model(model, settings, engine_params or [])
    stream = _streams(stream, scheduler, model, settings)
    sources = [data, test, *arguments.formula_files(formula)]
    check_output("--out", out, "model", sources)
    check_output("--plot", plot, "picture", [*sources, out])

    from lossdsl.cli.columns import Columns
    from lossdsl.cli.training import Sources, run_training

    columns = Columns(target, features, drop, keep, categorical, weight, assignments, bindings)
    tables = Sources(data, test, arguments.Reading(sheet, decimal, encoding), stream, scheduler)
    if not run_training(formula, model, tables, columns, settings, out, plot, as_json):
        raise typer.Exit(arguments.INTERRUPTED)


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
    own = dict(map(engine_param, engine_params))
    for name in own.keys() & {*settings, "loss", "engine", "verbose"}:
        raise InputError(f"--engine-param can't set {name}, which the command sets itself.")
    return {name: value for name, value in settings.items() if value != "auto"} | own


def _streams(stream: bool | None, scheduler: str | None, model: str, settings: dict[str, Any]) -> bool | None:
    """None leaves it to the table's size."""
    is_full_batch = settings.get("batch_size", "auto") is None
    whole = f"--model {model}" if model != "mlp" else "--batch-size full" if is_full_batch else None
    whole = whole or ("--no-stream" if stream is False else None)
    if whole and (stream or scheduler is not None):
        parted = "--stream" if scheduler is None else "--scheduler"
        raise InputError(
            f"{whole} holds all the rows in this process's memory, so it can't go with {parted}."
        )
    return False if whole else stream


def _metric_list(text: str) -> list[str]:
    """Commas part names, but belong to a formula."""
    names = [name.strip() for name in text.split(",")]
    return names if all(name.isidentifier() for name in names) else [text]
