"""The compiled loop over epochs and their batches."""

from enum import IntEnum
from math import inf

from llvmlite import ir
from numba.core import types
from numba.extending import register_jitable

from lossdsl.backends.numba.vector import load, offset, store
from lossdsl.backends.numba.vector.binding import Argument, operation
from lossdsl.backends.numba.vector.values import INT32, call_intrinsic
from lossdsl.models.engine.ops import Chunk, Op, call
from lossdsl.models.engine.optimizer import Clock
from lossdsl.models.engine.randomness import derive_key, random_below
from lossdsl.models.engine.records import Doubles, Floats, Record, RowNumbers


class Status(IntEnum):
    PAUSED = 0
    """Epochs remain."""
    FINISHED = 1
    OUT_OF_PATIENCE = 2
    NOT_FINITE = 3
    """The loss or gradient of `Trainer.batch_rows` is NaN or overflows. That step was not taken."""
    VALIDATION_IS_NAN = 4


_PAUSED, _, _OUT_OF_PATIENCE, _NOT_FINITE, _VALIDATION_IS_NAN = map(float, Status)
_CANCELLED = -1.0
_CACHED_ROWS, _LOOK_AHEAD = 1 << 18, 64


class Progress(Record):
    """All that a cancelled run needs to go on as if it had never stopped."""

    epoch: int = 0
    last_epoch: int = 0
    """This run pauses when so many are complete."""
    position: int = 0
    batches: int = 0
    loss_sum: float = 0.0
    best_epoch: int = -1
    best_loss: float = inf
    stale_epochs: int = 0


@operation(lambda place: types.none)
def _prefetch(place: Argument) -> None:
    start = place.builder.bitcast(place.value, ir.IntType(8).as_pointer())
    to_read, second_level, is_data = INT32(0), INT32(2), INT32(1)
    call_intrinsic(place.builder, "llvm.prefetch.p0", ir.VoidType(), [start, to_read, second_level, is_data])


class Shuffle(Op):
    """Fisher and Yates's shuffle, inside out, so that the order depends on the key alone."""

    order: RowNumbers
    rows: int

    def run(self, chunk: Chunk) -> float:
        key, order = chunk.batch.random_key, self.order
        for row in range(self.rows):
            if row > _CACHED_ROWS:
                _prefetch(offset(order, random_below(key, row + _LOOK_AHEAD, row + _LOOK_AHEAD + 1)))
            other = random_below(key, row, row + 1)
            order[row] = order[other]
            order[other] = row
        return 0.0


@register_jitable  # type: ignore[untyped-decorator]
def averaging_memory(epoch: int, averaging: float) -> float:
    """The first epochs are far from the last, so the average forgets quickly at first."""
    memory = epoch / (epoch + 3)
    return memory if memory < averaging else averaging


class Validate(Op):
    """Records the loss of the parameters' running average, keeps the best one, and returns a `Status`."""

    progress: Progress
    loss: Op
    rows: int
    losses: Doubles
    parameters: Floats
    latest: Floats
    average: Floats
    best_parameters: Floats
    size: int
    patience: int
    averaging: float

    def run(self, chunk: Chunk) -> float:
        progress, batch = self.progress, chunk.batch
        batch.start, batch.rows, batch.is_shuffled = 0, self.rows, 0
        memory = averaging_memory(progress.epoch, self.averaging)
        for index in range(0, self.size, self.lanes):
            latest = load(self.parameters, index)
            store(self.latest, index, latest)
            store(self.parameters, index, latest + (load(self.average, index) - latest) * memory)
        loss = call(self.loss, chunk)
        is_cancelled, is_best = batch.is_cancelled, loss < progress.best_loss
        for index in range(0, self.size, self.lanes):
            if not is_cancelled:
                store(self.average, index, load(self.parameters, index))
                if is_best:
                    store(self.best_parameters, index, load(self.parameters, index))
            store(self.parameters, index, load(self.latest, index))
        if is_cancelled:
            return _CANCELLED
        self.losses[progress.epoch] = loss
        progress.stale_epochs += 1
        if is_best:
            progress.best_loss, progress.best_epoch, progress.stale_epochs = loss, progress.epoch, 0
        if loss != loss:
            return _VALIDATION_IS_NAN
        return _OUT_OF_PATIENCE if progress.stale_epochs >= self.patience else _PAUSED


class Epochs(Op):
    """Trains up to `progress.last_epoch`, and returns a `Status`."""

    progress: Progress
    clock: Clock
    seed: int
    rows: int
    batch_size: int
    learning_rates: Doubles
    losses: Doubles
    shuffles: int
    shuffle: Op | None
    gradient: Op
    update: Op
    validates: int
    validate: Op | None

    def run(self, chunk: Chunk) -> float:
        progress, batch, status = self.progress, chunk.batch, _PAUSED
        while status == _PAUSED and progress.epoch < progress.last_epoch:
            self.clock.learning_rate = self.learning_rates[progress.epoch]
            batch.is_shuffled = self.shuffles
            if self.shuffles and progress.position == 0:
                batch.random_key = derive_key(self.seed, ~self.clock.steps)
                call(self.shuffle, chunk)
            while progress.position < self.rows:
                left = self.rows - progress.position
                batch.start, batch.rows = (
                    progress.position,
                    left if left < self.batch_size else self.batch_size,
                )
                batch.random_key = derive_key(self.seed, self.clock.steps)
                loss = call(self.gradient, chunk)
                if batch.is_cancelled:
                    return _PAUSED
                if not abs(loss) < inf:
                    return _NOT_FINITE
                if batch.count != 0:
                    call(self.update, chunk)
                    progress.loss_sum += loss
                    progress.batches += 1
                progress.position += batch.rows
            if self.validates:
                status = call(self.validate, chunk)
                if status == _CANCELLED:
                    return _PAUSED
            self.losses[progress.epoch] = progress.loss_sum / progress.batches
            progress.position, progress.batches, progress.loss_sum = 0, 0, 0.0
            progress.epoch += 1
        return status
