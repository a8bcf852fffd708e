"""How the learning rate changes from epoch to epoch."""

from typing import Protocol

import numpy as np

from lossdsl.data.table import Array
from lossdsl.models.plan import Plan

_CUT = 0.5
# A gain counts if it is this share of the loss, and this share of what a model could gain in all.
_LEAST_RELATIVE_GAIN, _LEAST_GAIN = 1e-3, 1e-5


def learning_rates(plan: Plan) -> Array:
    done = np.arange(plan.epochs) / max(1, plan.epochs)
    shapes = {"cosine": (1 + np.cos(np.pi * done)) / 2, "linear": 1 - done}
    rising = np.minimum(1, np.arange(1, plan.epochs + 1) / (plan.warm_up_epochs + 1))
    return np.asarray(plan.learning_rate * rising * shapes.get(plan.schedule, 1.0))


class Scheduled(Protocol):
    """A trainer, as a schedule sees it."""

    learning_rates: Array

    @property
    def epoch(self) -> int: ...

    @property
    def losses(self) -> Array: ...

    @property
    def validation_losses(self) -> Array: ...


class Plateau:
    """Halves the trainer's rates each time `patience` epochs pass with no gain that counts.

    `headroom` is about how far the loss can fall below a constant's, or NaN if that is unknown.
    The result is the same however the epochs are cut into runs, if none passes `epochs_to_decision`.
    """

    def __init__(self, trainer: Scheduled, patience: int, headroom: float) -> None:
        self._trainer, self._patience, self._headroom = trainer, patience, headroom
        self._to_beat, self._seen = np.inf, 0
        self.stale_epochs = 0

    @property
    def epochs_to_decision(self) -> int:
        return self._patience - self.stale_epochs % self._patience

    def update(self) -> None:
        trainer = self._trainer
        watched = trainer.validation_losses if len(trainer.validation_losses) else trainer.losses
        for loss in watched[self._seen :].tolist():
            self.stale_epochs += 1
            if loss < self._to_beat:
                gain = _LEAST_RELATIVE_GAIN * np.fmin(abs(loss), self._headroom)
                self._to_beat, self.stale_epochs = loss - np.fmax(gain, _LEAST_GAIN * self._headroom), 0
        self._seen = len(watched)
        if self.stale_epochs and self.stale_epochs % self._patience == 0:
            trainer.learning_rates[trainer.epoch :] *= _CUT
