"""The steps of `lossdsl sweep`: from files and options to the ranking and the saved model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

from lossdsl.cli.arguments import Reading, formula_files, load_formula, possible_names
from lossdsl.cli.columns import Columns, training_data
from lossdsl.cli.inputs import asking_for_options, given_inputs, grid_values, input_grid
from lossdsl.cli.progress import reporting
from lossdsl.cli.settings import SETTINGS, setting_value
from lossdsl.cli.terminal import figure, say, show, show_json, show_rows
from lossdsl.cluster import connected
from lossdsl.errors import FormulaError, InputError, did_you_mean
from lossdsl.loss import Loss
from lossdsl.sweeps.results import Sweep, assignments
from lossdsl.sweeps.search import sweep
from lossdsl.sweeps.yardstick import formula_of


@dataclass(frozen=True)
class Grids:
    """`texts` holds the settings' values as they were typed, and `settings` those that are read already."""

    losses: list[str]
    texts: dict[str, list[str]]
    settings: dict[str, list[Any]]


def run_sweep(
    data_file: str,
    reading: Reading,
    columns: Columns,
    grids: Grids,
    metric: str | None,
    scheduler: str | None,
    out: str | None,
    as_json: bool,
    **options: Any,
) -> bool:
    """Returns False if Ctrl-C cut the sweep short."""
    losses = {}
    for text in grids.losses:
        with _naming("--loss", text):
            losses[text] = load_formula(text)
    with _naming("--metric", metric or ""):
        scorer = load_formula(metric) if metric and formula_files(metric) else metric
        formulas = [*losses.values(), *filter(None, [formula_of(scorer)])]
    grid, settings = _sort_assignments(columns.assignments or [], grids, formulas)
    inputs = given_inputs(None, columns.bindings)
    table = reading.table(data_file, possible_names(columns.categorical))
    bound = [table.resolve(name) for name in (*inputs.values(), columns.weight) if name is not None]
    data = training_data(table, max(formulas, key=lambda formula: formula.uses_label), columns, bound)
    place = nullcontext(options["executor"]) if scheduler is None else _quietly_connected(scheduler)
    with place as options["executor"], reporting() as reporter, asking_for_options():
        result = sweep(
            losses,
            data.table,
            data.labels,
            grid=grid,
            settings=settings,
            metric=scorer,
            inputs=inputs,
            sample_weight=columns.weight,
            refit=out is not None,
            verbose=reporter,
            **options,
        )
    _report(result, metric or result.metric, as_json)
    if result.interrupted:
        say(
            "Interrupted, so only finished trials are shown, and no model is saved. The same command resumes."
        )
    elif out is None:
        say("The best model is not saved; the same command with --out FILE would train and keep it.")
    elif result.model is None:
        raise InputError(f"There is no model to save to {out}.")
    else:
        result.model.save(out)
        say(f"Trained the best on all rows, and saved it to {out}.")
    return not result.interrupted


@contextmanager
def _quietly_connected(address: str) -> Iterator[Any]:
    """Dask logs a traceback when it loses its scheduler, which the sweep reports in a sentence."""
    logging.disable(logging.ERROR)
    try:
        with connected(address) as client:
            yield client
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _naming(option: str, text: str) -> Iterator[None]:
    """Says which of the formulas an error is in."""
    try:
        yield
    except FormulaError as error:
        raise InputError(f"{option}{' ' + text if formula_files(text) else ''}: {error}") from None


def _sort_assignments(
    items: list[str], grids: Grids, formulas: list[Loss]
) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """The grids of inputs and of settings. A name in --set is a setting only if no formula reads it."""
    known = [name for formula in formulas for name in formula.inputs]
    texts, for_inputs = dict(grids.texts), []
    for item in items:
        name, _, text = (part.strip() for part in item.partition("="))
        if name not in known and (setting := name.replace("-", "_")) in SETTINGS:
            texts[setting] = [*texts.get(setting, ()), *grid_values(text)]
        elif name not in known and name.isidentifier():
            hint = did_you_mean(name, known) or did_you_mean(name, SETTINGS)
            raise InputError(
                f"--set {name}: no formula has such an input, nor is it a setting. {hint}".strip()
            )
        else:
            for_inputs.append(item)
    settings = {name: [setting_value(name, text) for text in values] for name, values in texts.items()}
    return input_grid(for_inputs), grids.settings | settings


def _report(result: Sweep, metric: str, as_json: bool) -> None:
    if as_json:
        show_json([asdict(trial) | {"metric": metric} for trial in result])
        return
    show(f"Ranked by {' '.join(metric.split())}, {'highest' if result.maximize else 'lowest'} first:")
    # A setting that all trials share tells none apart.
    first = result.trials[0].settings if result.trials else {}
    shared = {n for n in first if all(n in t.settings and t.settings[n] == first[n] for t in result)}
    rows = [["", "loss", "with", "mean", "spread"]]
    for rank, trial in enumerate(result, 1):
        values = assignments(trial.inputs, {n: x for n, x in trial.settings.items() if n not in shared})
        if trial.score is None or trial.spread is None:
            rows.append(["", trial.loss, values, "failed", ""])
        else:
            rows.append(
                [str(rank), trial.loss, values, figure(trial.score), figure(float(f"{trial.spread:.3g}"))]
            )
    has_values = any(row[2] for row in rows[1:])
    show_rows(rows if has_values else [row[:2] + row[3:] for row in rows], left=2 + has_values)
