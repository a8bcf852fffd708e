"""The steps of a sweep, from its arguments to the ranking and the best model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from lossdsl.data import Table, as_table
from lossdsl.data.table import counted
from lossdsl.errors import InputError, LossError
from lossdsl.loss import Loss
from lossdsl.models import MLP, Boosted, Reporter
from lossdsl.models.reporting import reporter_for
from lossdsl.models.rows import WEIGHT
from lossdsl.models.settings import Checks
from lossdsl.sweeps.candidates import Candidate, as_grid, candidates_of, check_settings, named_losses
from lossdsl.sweeps.dataset import Dataset, check_inputs
from lossdsl.sweeps.digests import code_digest, digest
from lossdsl.sweeps.fits import Study
from lossdsl.sweeps.journal import Checkpoint, Journal, checkpoint_folder
from lossdsl.sweeps.results import Sweep
from lossdsl.sweeps.screening import all_failed, screen
from lossdsl.sweeps.tally import Tally
from lossdsl.sweeps.workers.dispatch import runner_for
from lossdsl.sweeps.yardstick import formula_of


def sweep(
    losses: str | Loss | Sequence[str | Loss] | Mapping[str, str | Loss],
    X: Any,
    y: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    metric: str | Loss | None = None,
    maximize: bool = False,
    folds: int = 5,
    seed: int = 0,
    inputs: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    positive: str | float | None = None,
    executor: Any = None,
    workers: int | None = None,
    checkpoint: Checkpoint = True,
    fresh: bool = False,
    refit: bool = True,
    verbose: bool | Reporter = False,
) -> Sweep:
    """Cross-validates each loss at each point of its grid, and ranks them all by `metric`.

    `grid` holds values to try for the formulas' inputs, and `settings` for the model's; `inputs` are common
    to all trials. After Ctrl-C it returns the finished trials, with `interrupted` set. See docs/sweeps.md.
    """
    check = Checks(SimpleNamespace(folds=folds, seed=seed, workers=workers))
    check.whole("folds", 2)
    check.whole("seed", 0)
    check.whole("workers", 1, None)
    if isinstance(X, Mapping):
        raise InputError("A sweep takes one array or data frame as X, not a dict.")
    reporter, run = reporter_for(verbose), runner_for(executor, workers)
    table, named, inputs = as_table(X), named_losses(losses), dict(inputs or {})
    grid, settings, formula = as_grid(grid), as_grid(settings), formula_of(metric)
    check_inputs([loss for _, loss in named], formula, grid, inputs, table)
    check_settings(settings)
    if y is None and any(loss.uses_label for _, loss in named):
        raise InputError("A formula uses label, so y is needed.")
    data = Dataset.read(table, y, sample_weight, inputs, positive)
    grid = data.constants(grid)
    for_metric = {name: grid[name][0] for name in (formula.inputs if formula else ()) if name in grid}
    data = replace(data, rows=replace(data.rows, constants={**data.rows.constants, **for_metric}))
    candidates = candidates_of(named, grid, settings)
    study, refused, doubts = screen(data, candidates, metric, maximize, folds, seed, reporter.note)

    with ExitStack() as scope:
        folder, journal = checkpoint_folder(checkpoint, reporter.note), None
        if folder is not None:
            journal = scope.enter_context(closing(Journal(folder, _study_digest(study), fresh)))
        tally = Tally(candidates, folds, refused, doubts, journal, reporter)
        reporter.note(f"Scoring {counted(len(candidates) - len(refused), 'trial')} on {folds} folds.")
        if tally.reused:
            reporter.note(f"Reused {tally.reused:,} of {counted(tally.total, 'fit')}, kept in {folder}.")
        interrupted = False
        try:
            if fits := tally.left():
                run(study, fits, tally.record, reporter.note)
        except KeyboardInterrupt:
            interrupted = True
        ranking = tally.ranking(study.yardstick.maximize)

    metric = study.yardstick.metric
    name = metric if isinstance(metric, str) else metric.formula
    trials = [trial for trial, _ in ranking]
    result = Sweep(trials, name, study.yardstick.maximize, study.folds, tally.reused, interrupted)
    if interrupted:
        return result
    trial, best = ranking[0]
    if trial.error:
        raise all_failed(best, trial.error)
    if not refit:
        return result
    try:
        model = _refit(best, study, table, y, sample_weight, inputs, workers)
    except KeyboardInterrupt:
        return replace(result, interrupted=True)
    except LossError as error:
        reporter.note(f"The best trial failed when it was trained on all rows: {error}")
        return result
    return replace(result, interrupted=True) if model.interrupted_ else replace(result, model=model)


def _study_digest(study: Study) -> str:
    data, yardstick = study.data, study.yardstick
    given = data.rows.table, data.rows.columns, data.rows.constants, data.labels, data.positive
    scoring = yardstick.metric, yardstick.view, yardstick.rows.columns.get("label")
    return digest(code_digest(), given, scoring, study.folds, study.seed)


def _refit(
    best: Candidate,
    study: Study,
    table: Table,
    y: Any,
    sample_weight: Any,
    inputs: Mapping[str, Any],
    workers: int | None,
) -> MLP | Boosted:
    """From the arguments as they were given, so that the model knows which columns its inputs come from."""
    bound = study.data.rows.bound
    needed = {*table.wanted, *(bound[name] for name in bound if name in (WEIGHT, *best.loss.inputs))}
    labels = study.data.labels
    unused = set(bound.values()) - needed - set(labels.names if labels is not None else ())
    own = {name: value for name, value in inputs.items() if name in best.loss.inputs} | best.inputs
    # A network is the same with any number of threads, but trees need not be.
    model = best.model(
        seed=study.seed, positive=study.data.positive, threads=workers if best.kind == "mlp" else 1
    )
    model.fit(table.drop(unused), y, sample_weight, inputs=own)
    model.verbose, model.threads = False, None
    return model
