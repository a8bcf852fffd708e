"""The options of `lossdsl sweep`."""

import os
import sys
from contextlib import ExitStack, closing
from typing import Annotated, Any

import typer

from lossdsl.cli import arguments
from lossdsl.cli.arguments import option
from lossdsl.cli.inputs import grid_values
from lossdsl.cli.outputs import check_output
from lossdsl.cli.settings import SETTINGS, engine_param, setting_option
from lossdsl.errors import InputError

Values = list[str] | None


def sweep(
    context: typer.Context,
    data: arguments.Data,
    losses: Annotated[
        list[str], option("FORMULA...", "Formulas, names from 'lossdsl list', or .loss files.", "--loss")
    ],
    target: arguments.Target = None,
    assignments: Annotated[
        Values, option("NAME=V1,V2", "Values to try for an input or a model setting.", "--set")
    ] = None,
    metric: Annotated[
        str | None, option("FORMULA", "What ranks the trials: a formula, or a name such as rmse or auc.")
    ] = None,
    maximize: Annotated[bool, typer.Option("--maximize", help="The formula of --metric is a gain.")] = False,
    folds: Annotated[int, typer.Option(metavar="K", min=2, help="The folds of the cross-validation.")] = 5,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="For the folds and the models.")] = 0,
    out: Annotated[str | None, option("MODEL", "Train the best on all rows, and save it here.")] = None,
    as_json: arguments.Json = False,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Use this many cores, not all.")
    ] = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Train on this Dask cluster.")] = None,
    checkpoint: Annotated[
        str | None, option("FOLDER", "Keep finished fits here, not in the cache folder.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Don't reuse finished fits.")] = False,
    bindings: arguments.Bindings = None,
    weight: arguments.Weight = None,
    features: arguments.Features = None,
    drop: arguments.Drop = None,
    keep: arguments.Keep = None,
    categorical: arguments.Categorical = None,
    positive: arguments.Positive = None,
    model: Annotated[Values, setting_option("model")] = None,
    n_estimators: Annotated[Values, setting_option("n_estimators")] = None,
    engine_params: Annotated[
        Values, option("NAME=V1,V2", "A booster's own setting, such as max_depth=3,6.", "--engine-param")
    ] = None,
    hidden: Annotated[Values, setting_option("hidden")] = None,
    activation: Annotated[Values, setting_option("activation")] = None,
    output: Annotated[Values, setting_option("output")] = None,
    outputs: Annotated[Values, setting_option("outputs")] = None,
    optimizer: Annotated[Values, setting_option("optimizer")] = None,
    learning_rate: Annotated[Values, setting_option("learning_rate")] = None,
    schedule: Annotated[Values, setting_option("schedule")] = None,
    momentum: Annotated[Values, setting_option("momentum")] = None,
    weight_decay: Annotated[Values, setting_option("weight_decay")] = None,
    dropout: Annotated[Values, setting_option("dropout")] = None,
    batch_size: Annotated[Values, setting_option("batch_size")] = None,
    epochs: Annotated[Values, setting_option("epochs")] = None,
    validation_split: Annotated[Values, setting_option("validation_split")] = None,
    patience: Annotated[Values, setting_option("patience")] = None,
    reduction: Annotated[Values, setting_option("reduction")] = None,
    dtype: Annotated[Values, setting_option("dtype")] = None,
    standardize: arguments.Standardize = None,
    shuffle: arguments.Shuffle = None,
    sheet: arguments.Sheet = None,
    decimal: arguments.Decimal = None,
    encoding: arguments.Encoding = None,
) -> None:
    """Cross-validate several losses and settings, and rank them by one metric.

    Commas, or repeating a model's option, make a grid: --set delta=1,2 --learning-rate 0.01,0.001
    --hidden 64,32 --hidden 16. After an interruption, the same command resumes.
    """
    if scheduler and workers:
        raise InputError("--workers counts this machine's cores, so it doesn't go with --scheduler.")
    formula_files = [file for text in (*losses, metric or "") for file in arguments.formula_files(text)]
    check_output("--out", out, "model", [data, *formula_files, checkpoint])
    texts = {name: _values(name, context.params[name]) for name in SETTINGS if context.params.get(name)}
    flags = {"standardize": standardize, "shuffle": shuffle}
    settings = {name: [flag] for name, flag in flags.items() if flag is not None}
    settings |= _engine_grid(engine_params or [])
    if "numpy" not in sys.modules:
        # BLAS's threads would spin on the other workers' cores, and add a long sum in another order.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ExitStack() as scope:
        from lossdsl.sweeps.workers.processes import Processes

        processes = scope.enter_context(closing(Processes(workers)))
        if scheduler is None:
            processes.start(folds * len(losses))  # They load their libraries while this process does.

        from lossdsl.cli.columns import Columns
        from lossdsl.cli.sweeping import Grids, run_sweep

        is_finished = run_sweep(
            data,
            arguments.Reading(sheet, decimal, encoding),
            Columns(target, features, drop, keep, categorical, weight, assignments, bindings),
            Grids(losses, texts, settings),
            metric,
            scheduler,
            out,
            as_json,
            executor=processes,
            workers=workers,
            maximize=maximize,
            folds=folds,
            seed=seed,
            positive=positive,
            checkpoint=checkpoint or True,
            fresh=fresh,
        )
    if not is_finished:
        raise typer.Exit(arguments.INTERRUPTED)


def _values(name: str, texts: list[str]) -> list[str]:
    """As in `train`, --hidden 64,32 is one network."""
    is_whole = [name == "hidden" and "[" not in text and "(" not in text for text in texts]
    return [
        one
        for text, whole in zip(texts, is_whole, strict=True)
        for one in ([text] if whole else grid_values(text))
    ]


def _engine_grid(items: list[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for item in items:
        name, _ = engine_param(item)
        texts = grid_values(item.partition("=")[2])
        grid.setdefault(name, []).extend(engine_param(f"{name}={text}")[1] for text in texts)
    return grid
