"""The steps of a sweep, from its arguments to the ranking and the best model."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from lossdsl.data import as_table
from lossdsl.data.table import counted
from lossdsl.errors import InputError, LossError
from lossdsl.loss import Loss
from lossdsl.models import Reporter
from lossdsl.models.reporting import reporter_for
from lossdsl.models.settings import Checks
from lossdsl.sweeps.candidates import as_grid, candidates_of, check_settings, named_losses
from lossdsl.sweeps.dataset import Dataset, check_inputs
from lossdsl.sweeps.digests import code_digest, digest
from lossdsl.sweeps.fits import Study, Work
from lossdsl.sweeps.journal import Checkpoint, Journal, checkpoint_folder
from lossdsl.sweeps.refit import Refit
from lossdsl.sweeps.results import Sweep
from lossdsl.sweeps.screening import all_failed, screen
from lossdsl.sweeps.tally import Tally
from lossdsl.sweeps.workers.dispatch import check_executor, run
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
    check_executor(executor)
    reporter = reporter_for(verbose)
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
    final = Refit(study, table, y, sample_weight, inputs) if refit else None

    with _journal_of(study, checkpoint, fresh, reporter) as journal:
        tally = Tally(candidates, folds, refused, doubts, journal, reporter)
        reporter.note(f"Scoring {counted(len(candidates) - len(refused), 'trial')} on {folds} folds.")
        if journal and tally.reused:
            reporter.note(
                f"Reused {tally.reused:,} of {counted(tally.total, 'fit')}, kept in {journal.folder}."
            )
        return _carry_out(study, tally, final, executor, workers, reporter)


def _carry_out(
    study: Study, tally: Tally, final: Refit | None, executor: Any, workers: int | None, reporter: Reporter
) -> Sweep:
    yardstick, model, interrupted = study.yardstick, None, False

    def train_the_leader() -> None:
        with suppress(LossError):  # If it does win, the error comes again.
            if final and (leader := tally.leader(yardstick.maximize)):
                final.model(leader, threads=1)

    try:
        if fits := tally.left():
            run(
                Work(study, fits, tally.record, reporter.note, train_the_leader if final else None),
                executor,
                workers,
            )
        trial, best = tally.ranking(yardstick.maximize)[0]
        if trial.error:
            raise all_failed(best, trial.error)
        try:
            model = final.model(best, workers) if final else None
        except LossError as error:
            reporter.note(f"The best trial failed when it was trained on all rows: {error}")
    except KeyboardInterrupt:
        interrupted = True
    trials = [trial for trial, _ in tally.ranking(yardstick.maximize)]
    name = yardstick.metric if isinstance(yardstick.metric, str) else yardstick.metric.formula
    return Sweep(trials, name, yardstick.maximize, study.folds, tally.reused, interrupted, model)


def _journal_of(
    study: Study, checkpoint: Checkpoint, fresh: bool, reporter: Reporter
) -> AbstractContextManager[Journal | None]:
    folder = checkpoint_folder(checkpoint, reporter.note)
    return nullcontext() if folder is None else closing(Journal(folder, _study_digest(study), fresh))


def _study_digest(study: Study) -> str:
    data, yardstick = study.data, study.yardstick
    given = data.rows.table, data.rows.columns, data.rows.constants, data.labels, data.positive
    scoring = yardstick.metric, yardstick.view, yardstick.rows.columns.get("label")
    return digest(code_digest(), given, scoring, study.folds, study.seed)
