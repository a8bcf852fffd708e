"""Trains an MLP on rows that are all at hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lossdsl.data.table import Array
from lossdsl.loss import apply_output
from lossdsl.models import engine
from lossdsl.models.beginning import Beginning, Job, Learner
from lossdsl.models.engine import Status
from lossdsl.models.outcome import Outcome
from lossdsl.models.problems import Bound
from lossdsl.models.recipe import Given
from lossdsl.models.reporting import Reporter
from lossdsl.models.schedules import learning_rates
from lossdsl.models.settings import Settings
from lossdsl.models.training import train


@dataclass(frozen=True)
class Fitted:
    learner: Learner
    outcome: Outcome
    validation_rows: Array | None = None
    scores: dict[str, dict[str, float]] | None = None


def fit(job: Job, given: Given, validation_data: Any, reporter: Reporter) -> Fitted:
    beginning, training_rows, validation_rows = job.begin(given, validation_data, reporter.note)
    learner, reduction = beginning.learner, job.settings.reduction
    training = Bound.of(learner.recipe, training_rows, learner.network.dtype, reduction, reporter.note)
    learner = learner.seeing(list(training.problem.features.values()))
    validation = None
    if validation_rows is not None:
        validation = Bound.of(learner.recipe, validation_rows, training.dtype, reduction, reporter.note)
        validation.clip(learner.limits, reporter.note)
    trainer = _Trainer(beginning, job.settings, training, validation)
    outcome = train(trainer, beginning, job.settings, validation is not None, reporter)
    return Fitted(
        learner, outcome, validation_rows.index if validation_rows and validation_data is None else None
    )


class _Trainer(engine.Trainer):
    def __init__(
        self, beginning: Beginning, settings: Settings, training: Bound, validation: Bound | None
    ) -> None:
        plan = beginning.plan
        super().__init__(
            beginning.optimizer,
            training.problem,
            learning_rates=learning_rates(plan),
            batch_size=plan.batch_size,
            shuffle=settings.shuffle,
            dropout=settings.dropout,
            seed=beginning.seed,
            validation=validation.problem if validation else None,
            patience=plan.patience,
            averaging=plan.averaging,
            threads=settings.threads,
        )
        self._training, self._validation, self._threads = training, validation, settings.threads

    def run(self, epochs: int | None = None, on_progress: Callable[[], None] | None = None) -> Status:
        status = super().run(epochs, on_progress)
        if status == Status.NOT_FINITE:
            raise self._training.explain(f"In epoch {self.epoch + 1}", self.network, self.batch_rows)
        if status == Status.VALIDATION_IS_NAN and self._validation:
            with self.as_validated():
                raise self._validation.explain(f"In the validation after epoch {self.epoch}", self.network)
        return status

    def metrics(self) -> dict[str, float]:
        scores: dict[str, float] = {}
        for prefix, part in {"": self._training, "val_": self._validation}.items():
            if part is not None:
                task, features = part.recipe.task, part.problem.features["pred"]
                pred = apply_output(task.link, engine.predict(self.network, features, self._threads))
                own = part.recipe.metrics.score(task, pred, part.rows, self.network.learned)
                scores |= {prefix + name: value for name, value in own.items()}
        return scores
