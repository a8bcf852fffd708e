"""Does for stored rows, a load or a round at a time, what the engine's `Trainer` does in one call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from lossdsl.data.table import Array
from lossdsl.models.beginning import Beginning, Learner
from lossdsl.models.engine import Optimizer, Status
from lossdsl.models.engine.epochs import averaging_memory
from lossdsl.models.limits import Limits
from lossdsl.models.partitioned.blocks import Scoring, Stepping, Steps
from lossdsl.models.partitioned.scoring import LOSS, Scorer
from lossdsl.models.plan import MOST_TRAINING_ROWS_SCORED
from lossdsl.models.schedules import learning_rates
from lossdsl.models.settings import Settings


class Store(Protocol):
    """Encoded rows: a `Spool`, or `Hands`."""

    @property
    def height(self) -> int: ...

    def train(self, optimizer: Optimizer, stepping: Stepping) -> Iterator[Steps]:
        """One epoch. Whenever it yields, the optimizer's network has taken those steps."""

    def score(self, scoring: Scoring, most_rows: int | None) -> dict[str, float]: ...


class StoreTrainer:
    def __init__(
        self,
        beginning: Beginning,
        learner: Learner,
        settings: Settings,
        training: Store,
        validation: Store | None,
    ) -> None:
        self._beginning, self._learner, self._settings = beginning, learner, settings
        self._training, self._validation, self._network = training, validation, learner.network
        self.learning_rates = learning_rates(beginning.plan)
        self._losses: list[tuple[float, float]] = []
        self._rows_done = 0
        self._average = self._best = self._network.parameters.copy()
        self.best_epoch: int | None = None

    @property
    def epoch(self) -> int:
        return len(self._losses)

    @property
    def progress(self) -> float:
        return self.epoch + self._rows_done / self._training.height

    @property
    def losses(self) -> Array:
        return np.array([loss for loss, _ in self._losses])

    @property
    def validation_losses(self) -> Array:
        return np.array([loss for _, loss in self._losses if self._validation])

    def run(self, epochs: int | None, on_progress: Callable[[], None]) -> Status:
        plan = self._beginning.plan
        last = plan.epochs if epochs is None else min(plan.epochs, self.epoch + epochs)
        while self.epoch < last:
            steps = Steps()
            for more in self._training.train(self._beginning.optimizer, self._stepping()):
                steps += more
                self._rows_done = steps.rows
                on_progress()
            self._losses.append((steps.loss_sum / steps.batches, self._validate()))
            self._rows_done = 0
            best_epoch = -1 if self.best_epoch is None else self.best_epoch
            if plan.patience and self.epoch - 1 - best_epoch >= plan.patience:
                return Status.OUT_OF_PATIENCE
        return Status.FINISHED if self.epoch == plan.epochs else Status.PAUSED

    @contextmanager
    def as_validated(self) -> Iterator[None]:
        with self._network.trying(self._average if self._validation else self._network.parameters):
            yield

    def restore_best(self) -> None:
        if self.best_epoch is not None:
            self._network.parameters[:] = self._best

    def metrics(self) -> dict[str, float]:
        scores = self.scores(with_loss=False, with_automatic=False)
        return scores["training"] | {f"val_{name}": x for name, x in scores.get("validation", {}).items()}

    def scores(self, **which: bool) -> dict[str, dict[str, float]]:
        scores = {"training": self._score(self._training, None, MOST_TRAINING_ROWS_SCORED, **which)}
        if self._validation:
            scores["validation"] = self._score(self._validation, self._learner.limits, None, **which)
        return scores

    def _stepping(self) -> Stepping:
        settings, beginning, rate = self._settings, self._beginning, float(self.learning_rates[self.epoch])
        return Stepping(
            self.epoch,
            rate,
            beginning.plan.batch_size,
            settings.shuffle,
            settings.dropout,
            beginning.seed,
            settings.threads,
        )

    def _validate(self) -> float:
        if self._validation is None:
            return np.nan
        latest = self._network.parameters
        self._average = latest + (self._average - latest) * averaging_memory(
            self.epoch, self._beginning.plan.averaging
        )
        when = f"In the validation after epoch {self.epoch + 1}"
        with self.as_validated():
            only_loss = {"with_automatic": False, "with_asked": False}
            loss = self._score(self._validation, self._learner.limits, None, when=when, **only_loss)[LOSS]
        if loss < (np.inf if self.best_epoch is None else self._losses[self.best_epoch][1]):
            self._best, self.best_epoch = self._average, self.epoch
        return loss

    def _score(
        self, store: Store, limits: Limits | None, most_rows: int | None, **options: Any
    ) -> dict[str, float]:
        network, settings = self._network, self._settings
        matrices = [matrix for matrix, _ in network.weights]
        scorer = Scorer(self._learner.recipe, settings.reduction, network.learned, matrices, **options)
        return store.score(Scoring(network, limits, scorer, settings.threads), most_rows)
