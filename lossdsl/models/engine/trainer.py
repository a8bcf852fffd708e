"""Runs epochs in compiled code."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lossdsl.models.engine.optimizer import Optimizer
from lossdsl.models.engine.problem import Problem


class Status(IntEnum):
    PAUSED = 0
    """Epochs remain."""
    FINISHED = 1
    OUT_OF_PATIENCE = 2
    NOT_FINITE = 3
    """The loss or gradient of `Trainer.batch_rows` is NaN or overflows. That step was not taken."""
    VALIDATION_IS_NAN = 4


class Trainer:
    """Trains `optimizer.network` in place for one epoch per entry of `learning_rates`.

    `batch_size=None` is the full batch. With `validation`, its loss is taken after each epoch and the
    best parameters are kept. Training stops after `patience` epochs in a row that fail to beat the best
    loss by `tolerance` times its size. No result depends on `threads`; None allows every core.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        problem: Problem,
        *,
        learning_rates: ArrayLike,
        batch_size: int | None,
        shuffle: bool = True,
        dropout: float = 0.0,
        seed: int = 0,
        validation: Problem | None = None,
        patience: int | None = None,
        tolerance: float = 0.0,
        threads: int | None = None,
    ) -> None:
        self.learning_rates = np.array(learning_rates, np.float64)
        """One per epoch. Entries may be changed in place between runs."""
        raise NotImplementedError

    def run(self, epochs: int | None = None, on_progress: Callable[[], None] | None = None) -> Status:
        """Trains for `epochs` more epochs, or to the end.

        `on_progress` is called on this thread about ten times a second, and may read `epoch`, `progress`
        and the losses. KeyboardInterrupt passes through at once, and leaves the weights of a whole step.
        """
        raise NotImplementedError

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        raise NotImplementedError

    @property
    def progress(self) -> float:
        """`epoch` plus the finished fraction of the current one."""
        raise NotImplementedError

    @property
    def losses(self) -> NDArray[np.float64]:
        """For each complete epoch, the mean of its batches' losses."""
        raise NotImplementedError

    @property
    def validation_losses(self) -> NDArray[np.float64]:
        """One for each complete epoch; empty without validation."""
        raise NotImplementedError

    @property
    def batch_rows(self) -> NDArray[np.intp]:
        """The rows of the batch that training stopped at."""
        raise NotImplementedError

    @property
    def best_epoch(self) -> int | None:
        """The index of the lowest validation loss, if there is one."""
        raise NotImplementedError

    def restore_best(self) -> None:
        """Gives the network the parameters of `best_epoch`, if there is one."""
        raise NotImplementedError
