"""Drives the engine: the learning-rate schedule, metrics by epoch, progress, Ctrl-C and NaN."""

from collections import defaultdict

import numpy as np

from lossdsl.data.table import counted
from lossdsl.loss import apply_output
from lossdsl.models import engine
from lossdsl.models.engine import Network, Status, Trainer
from lossdsl.models.outcome import Outcome
from lossdsl.models.plan import Plan
from lossdsl.models.problems import Bound
from lossdsl.models.reporting import Progress, Reporter
from lossdsl.models.schedules import Plateau, learning_rates
from lossdsl.models.settings import Settings
from lossdsl.models.start import Start


def train(
    network: Network,
    training: Bound,
    validation: Bound | None,
    settings: Settings,
    plan: Plan,
    start: Start,
    seed: int,
    reporter: Reporter,
) -> Outcome:
    """Leaves `network` with the weights of the best validation loss, or else the last ones."""
    optimizer = engine.Optimizer(
        network,
        plan.optimizer,
        momentum=settings.momentum,
        weight_decay=plan.weight_decay,
        gradient_scale=start.gradient_scale,
    )
    trainer = Trainer(
        optimizer,
        training.problem,
        learning_rates=learning_rates(plan.schedule, plan.learning_rate, plan.epochs, plan.warm_up_epochs),
        batch_size=plan.batch_size,
        shuffle=settings.shuffle,
        dropout=settings.dropout,
        seed=seed,
        validation=validation.problem if validation else None,
        patience=plan.patience,
        averaging=plan.averaging,
        threads=settings.threads,
    )

    def report() -> None:
        loss, validation_loss = (
            float(a[-1]) if len(a) else None for a in (trainer.losses, trainer.validation_losses)
        )
        reporter.progress(Progress(trainer.progress, plan.epochs, loss, validation_loss))

    recorded: dict[str, list[float]] = defaultdict(list)
    records = bool(training.recipe.metrics.entries) and "pred" in training.problem.features
    plateau = Plateau(trainer, plan.plateau_patience, start.headroom) if plan.schedule == "plateau" else None
    status, interrupted = Status.PAUSED if plan.epochs else Status.FINISHED, False
    try:
        while status == Status.PAUSED:
            status = trainer.run(1 if records else plateau.epochs_to_decision if plateau else None, report)
            if status == Status.NOT_FINITE:
                raise training.explain(f"In epoch {trainer.epoch + 1}", network, trainer.batch_rows)
            if status == Status.VALIDATION_IS_NAN and validation:
                with trainer.as_validated():
                    raise validation.explain(f"In the validation after epoch {trainer.epoch}", network)
            if records:
                with trainer.as_validated():
                    _record_metrics(recorded, network, {"": training, "val_": validation}, settings.threads)
            if plateau:
                plateau.update()
                if settings.patience == "auto" and plan.patience and plateau.stale_epochs >= plan.patience:
                    status = Status.OUT_OF_PATIENCE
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


def _record_metrics(
    recorded: dict[str, list[float]], network: Network, parts: dict[str, Bound | None], threads: int | None
) -> None:
    for prefix, part in parts.items():
        if part is not None:
            task = part.recipe.task
            pred = apply_output(task.link, engine.predict(network, part.problem.features["pred"], threads))
            for name, value in part.recipe.metrics.score(task, pred, part.rows, network.learned).items():
                recorded[prefix + name].append(value)
