"""Drives the engine: the learning-rate schedule, metrics by epoch, progress, Ctrl-C and NaN."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lossdsl.data.table import Array, counted
from lossdsl.loss import apply_output
from lossdsl.models import engine
from lossdsl.models.engine import Network, Status, Trainer
from lossdsl.models.plan import Plan
from lossdsl.models.problems import Bound
from lossdsl.models.reporting import Progress, Reporter
from lossdsl.models.settings import Settings

_PLATEAU_FACTOR = 0.5
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Outcome:
    """`best_epoch` counts from 1, and is None without validation."""

    history: dict[str, list[float]]
    best_epoch: int | None
    interrupted: bool


def learning_rates(plan: Plan) -> Array:
    done = np.arange(plan.epochs) / max(1, plan.epochs)
    shapes = {"cosine": (1 + np.cos(np.pi * done)) / 2, "linear": 1 - done}
    return plan.learning_rate * shapes.get(plan.schedule, np.ones(plan.epochs))


def train(
    network: Network,
    training: Bound,
    validation: Bound | None,
    settings: Settings,
    plan: Plan,
    gradient_scale: float,
    seed: int,
    reporter: Reporter,
) -> Outcome:
    """Leaves `network` with the weights of the best validation loss, or else the last ones."""
    optimizer = engine.Optimizer(
        network,
        plan.optimizer,
        momentum=settings.momentum,
        weight_decay=plan.weight_decay,
        gradient_scale=gradient_scale,
    )
    trainer = Trainer(
        optimizer,
        training.problem,
        learning_rates=learning_rates(plan),
        batch_size=plan.batch_size,
        shuffle=settings.shuffle,
        dropout=settings.dropout,
        seed=seed,
        validation=validation and validation.problem,
        patience=plan.patience,
        tolerance=_TOLERANCE,
        threads=settings.threads,
    )

    def report() -> None:
        loss, validation_loss = (
            float(a[-1]) if len(a) else None for a in (trainer.losses, trainer.validation_losses)
        )
        reporter.progress(Progress(trainer.progress, plan.epochs, loss, validation_loss))

    recorded: dict[str, list[float]] = defaultdict(list)
    records = bool(training.recipe.metrics.entries) and "pred" in training.problem.features
    plateau = _Plateau(trainer, plan.plateau_patience) if plan.schedule == "plateau" else None
    status, interrupted = Status.PAUSED if plan.epochs else Status.FINISHED, False
    try:
        while status == Status.PAUSED:
            status = trainer.run(1 if records else plateau.epochs_to_decision if plateau else None, report)
            if status == Status.NOT_FINITE:
                raise training.explain(f"In epoch {trainer.epoch + 1}", network, trainer.batch_rows)
            if status == Status.VALIDATION_IS_NAN and validation:
                raise validation.explain(f"In the validation after epoch {trainer.epoch}", network)
            if records:
                _record_metrics(recorded, network, {"": training, "val_": validation}, settings.threads)
            if plateau:
                plateau.update()
            report()
    except KeyboardInterrupt:
        interrupted = True
    trainer.restore_best()
    history = {"loss": trainer.losses.tolist()} | (
        {"val_loss": trainer.validation_losses.tolist()} if validation else {}
    )
    # Ctrl-C may have come between an epoch and its metrics.
    history |= {name: values + [np.nan] * (trainer.epoch - len(values)) for name, values in recorded.items()}
    best_epoch = None if trainer.best_epoch is None else trainer.best_epoch + 1
    ending = (
        "Interrupted" if interrupted else "Stopped early" if status == Status.OUT_OF_PATIENCE else "Finished"
    )
    kept = f", keeping the weights of epoch {best_epoch}" if best_epoch else ""
    reporter.note(f"{ending} after {counted(trainer.epoch, 'epoch')}{kept}.")
    return Outcome(history, best_epoch, interrupted)


class _Plateau:
    """Cuts the learning rate each time `patience` epochs pass without a new lowest loss."""

    def __init__(self, trainer: Trainer, patience: int) -> None:
        self._trainer, self._patience = trainer, patience
        self._lowest, self._seen, self._waited = np.inf, 0, 0

    @property
    def epochs_to_decision(self) -> int:
        return self._patience - self._waited

    def update(self) -> None:
        trainer = self._trainer
        watched = trainer.validation_losses if len(trainer.validation_losses) else trainer.losses
        for loss in watched[self._seen :].tolist():
            self._waited = 0 if loss < self._lowest else self._waited + 1
            self._lowest = min(self._lowest, loss)
        self._seen = len(watched)
        if self._waited >= self._patience:
            trainer.learning_rates[trainer.epoch :] *= _PLATEAU_FACTOR
            self._waited = 0


def _record_metrics(
    recorded: dict[str, list[float]], network: Network, parts: dict[str, Bound | None], threads: int | None
) -> None:
    for prefix, part in parts.items():
        if part is not None:
            task = part.recipe.task
            pred = apply_output(task.link, engine.predict(network, part.problem.features["pred"], threads))
            for name, value in part.recipe.metrics.score(task, pred, part.rows, network.learned).items():
                recorded[prefix + name].append(value)
