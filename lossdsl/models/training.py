"""Takes a trainer through its epochs: the learning-rate schedule, metrics, progress and Ctrl-C."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from lossdsl.data.table import counted
from lossdsl.models.beginning import Beginning
from lossdsl.models.engine import Status
from lossdsl.models.outcome import Outcome
from lossdsl.models.reporting import Progress, Reporter
from lossdsl.models.schedules import Plateau, Scheduled
from lossdsl.models.settings import Settings


class Trains(Scheduled, Protocol):
    """As `engine.Trainer`, but a loss that isn't a number is an error."""

    @property
    def progress(self) -> float: ...

    @property
    def best_epoch(self) -> int | None: ...

    def run(self, epochs: int | None, on_progress: Callable[[], None]) -> Status: ...

    def as_validated(self) -> AbstractContextManager[None]: ...

    def restore_best(self) -> None: ...

    def metrics(self) -> dict[str, float]:
        """Those that were asked for, on the training rows, and as `val_…` on the validation rows."""


def train(
    trainer: Trains, beginning: Beginning, settings: Settings, validates: bool, reporter: Reporter
) -> Outcome:
    """Leaves the network with the weights of the best validation loss, or else the last ones."""
    plan, start = beginning.plan, beginning.start

    def report() -> None:
        loss, validation_loss = (
            float(a[-1]) if len(a) else None for a in (trainer.losses, trainer.validation_losses)
        )
        reporter.progress(Progress(trainer.progress, plan.epochs, loss, validation_loss))

    recorded: dict[str, list[float]] = defaultdict(list)
    records = bool(beginning.learner.recipe.metrics.entries)
    plateau = Plateau(trainer, plan.plateau_patience, start.headroom) if plan.schedule == "plateau" else None
    status, interrupted = Status.PAUSED if plan.epochs else Status.FINISHED, False
    try:
        while status == Status.PAUSED:
            status = trainer.run(1 if records else plateau.epochs_to_decision if plateau else None, report)
            if records:
                with trainer.as_validated():
                    for name, value in trainer.metrics().items():
                        recorded[name].append(value)
            if plateau:
                plateau.update()
                if settings.patience == "auto" and plan.patience and plateau.stale_epochs >= plan.patience:
                    status = Status.OUT_OF_PATIENCE
            report()
    except KeyboardInterrupt:
        interrupted = True
    trainer.restore_best()
    history = {"loss": trainer.losses.tolist()} | (
        {"val_loss": trainer.validation_losses.tolist()} if validates else {}
    )
    # Ctrl-C may have come between an epoch and its metrics.
    history |= {name: values + [np.nan] * (trainer.epoch - len(values)) for name, values in recorded.items()}
    best_epoch = None if trainer.best_epoch is None else trainer.best_epoch + 1
    ending = (
        "Interrupted" if interrupted else "Stopped early" if status == Status.OUT_OF_PATIENCE else "Finished"
    )
    kept = f", keeping the weights of epoch {best_epoch}" if best_epoch else ""
    reporter.note(f"{ending} after {counted(trainer.epoch, 'epoch')}{kept}.")
    if (
        settings.epochs == "auto"
        and not interrupted
        and start.baseline - trainer.losses.min() < 0.005 * start.headroom
    ):
        reporter.note(
            "The loss barely fell below that of a constant prediction. Either the features say little "
            "about the target, or the formula's parameters don't suit the size of the labels."
        )
    return Outcome(history, best_epoch, interrupted)
