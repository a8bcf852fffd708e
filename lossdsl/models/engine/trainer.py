"""Trains a network, in calls that each run many epochs of compiled code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lossdsl.models.engine.epochs import Epochs, Progress, Shuffle, Status, Validate
from lossdsl.models.engine.optimizer import Optimizer, Tick
from lossdsl.models.engine.plan import Plan
from lossdsl.models.engine.problem import Problem
from lossdsl.models.engine.team import Cut, Team

_MOST_ROWS = 2**32 - 1
_WORK_OF_A_STEP, _WORK_OF_A_PARAMETER = 1000, 2


class Trainer:
    """Trains `optimizer.network` in place for one epoch per entry of `learning_rates`.

    `batch_size=None` is the full batch. With `validation`, its loss is taken after each epoch and the
    best parameters are kept. Training stops after `patience` epochs in a row with no new best. With
    `averaging`, what is validated and kept is a running average of each epoch's parameters, which decays
    by that factor. No result depends on `threads`; None allows every core.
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
        averaging: float = 0.0,
        threads: int | None = None,
    ) -> None:
        self.learning_rates = np.array(learning_rates, np.float64)
        """One per epoch. Entries may be changed in place between runs."""
        self.network = network = optimizer.network
        dtype, rows, epochs = network.dtype, problem.rows, len(self.learning_rates)
        batch_size = rows if batch_size is None else min(batch_size, rows)
        if not (batch_size > 0 and rows <= _MOST_ROWS and 0 <= dropout < 1):
            raise ValueError(f"can't train on {rows} rows in batches of {batch_size} with dropout {dropout}")

        plan = Plan(network, problem, batch_size, optimizer.gradient_scale, dropout)
        step_work = plan.work + _WORK_OF_A_STEP + _WORK_OF_A_PARAMETER * network.size
        self._epoch_work = step_work * rows / batch_size
        validation_plan = None if validation is None else Plan(network, validation, validation.rows, None)
        if validation_plan:
            self._epoch_work += validation_plan.work
        # Helpers spin while they wait, so validation alone is no reason to have any.
        self._team = team = Team(dtype, threads, plan.cut.parts, self._epoch_work * epochs)

        self._progress = Progress()
        self._average, self._best_parameters = network.zeros(), network.zeros()
        self._validation_losses = np.zeros(epochs if validation_plan else 0)
        validate = None
        if validation_plan:
            validate = Validate(
                dtype=dtype,
                progress=self._progress,
                loss=validation_plan.build(team),
                rows=validation_plan.rows,
                losses=self._validation_losses,
                parameters=network.parameters,
                latest=network.zeros(),
                average=self._average,
                best_parameters=self._best_parameters,
                size=network.size,
                patience=epochs + 1 if patience is None else max(1, min(patience, epochs + 1)),
                averaging=averaging,
            )
        shuffles = shuffle and batch_size < rows
        team.batch.order = order = np.zeros(rows if shuffles else 0, np.uint32)
        update = team.stage(
            Cut.of_parameters(network, team.workers), [optimizer.updates(plan.gradients, plan.cut.part_size)]
        )
        self._epochs = Epochs(
            dtype=dtype,
            progress=self._progress,
            clock=optimizer.clock,
            seed=int(np.random.default_rng(seed).integers(2**63)),
            rows=rows,
            batch_size=batch_size,
            learning_rates=self.learning_rates,
            losses=np.zeros(epochs),
            shuffles=shuffles,
            shuffle=Shuffle(dtype=dtype, order=order, rows=rows) if shuffles else None,
            gradient=plan.build(team, checks=True),
            update=Tick(dtype=dtype, clock=optimizer.clock, update=update),
            validates=validate is not None,
            validate=validate,
        )

    def run(self, epochs: int | None = None, on_progress: Callable[[], None] | None = None) -> Status:
        """Trains for `epochs` more epochs, or to the end.

        `on_progress` is called on this thread about ten times a second, and may read `epoch`, `progress`
        and the losses. KeyboardInterrupt passes through at once, and leaves the weights of a whole step;
        another `run` goes on from there.
        """
        planned = len(self._epochs.losses)
        last_epoch = planned if epochs is None else min(planned, self.epoch + epochs)
        self._progress.last_epoch = last_epoch
        work = self._epoch_work * (last_epoch - self.epoch)
        status = Status(int(self._team.run(self._epochs, work, on_progress)))
        return Status.FINISHED if status is Status.PAUSED and self.epoch == planned else status

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return self._progress.epoch

    @property
    def progress(self) -> float:
        """`epoch` plus the finished fraction of the current one."""
        return self.epoch + self._progress.position / self._epochs.rows

    @property
    def losses(self) -> NDArray[np.float64]:
        """For each complete epoch, the mean of its batches' losses."""
        return np.array(self._epochs.losses[: self.epoch])

    @property
    def validation_losses(self) -> NDArray[np.float64]:
        """One for each complete epoch; empty without validation."""
        return np.array(self._validation_losses[: self.epoch])

    @property
    def batch_rows(self) -> NDArray[np.intp]:
        """The rows of the batch that training stopped at."""
        start = self._progress.position
        positions = np.arange(start, min(start + self._epochs.batch_size, self._epochs.rows))
        return self._team.batch.order[positions].astype(np.intp) if self._epochs.shuffles else positions

    @property
    def best_epoch(self) -> int | None:
        """The index of the lowest validation loss, if there is one."""
        return self._progress.best_epoch if self._progress.best_epoch >= 0 else None

    @contextmanager
    def as_validated(self) -> Iterator[None]:
        """Within this block the network has the parameters that the latest validation saw, if any did."""
        has_validated = len(self._validation_losses) and self.epoch
        with self.network.trying(self._average if has_validated else self.network.parameters):
            yield

    def restore_best(self) -> None:
        """Gives the network the parameters of `best_epoch`, if there is one."""
        if self.best_epoch is not None:
            self.network.parameters[:] = self._best_parameters
