"""What each "auto" setting comes to for a given table. benchmarks/quality.py measures these choices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import numpy as np

from lossdsl.analysis.label_values import needs_float64
from lossdsl.loss import Loss
from lossdsl.models.rows import Rows
from lossdsl.models.settings import Settings

# Of rows that are not in memory. So many give the scores well enough, in a fraction of an epoch.
MOST_TRAINING_ROWS_SCORED = 1_000_000
_FEWEST_ROWS_TO_SPLIT = 100
# For hidden layers of 64 units.
_LEARNING_RATES = {"adam": 0.007, "adamw": 0.007, "rmsprop": 0.002, "sgd": 0.1}
_CUTS_BEFORE_STOPPING = 3
# On a noisy table the best weights come early, and a slow start lets validation find them.
_WARM_UP_STEPS = 500
# The average decays by this factor each epoch, and faster in long ones, whose weights lie far apart.
_AVERAGING, _AVERAGING_STEPS = 0.8, 200
# Decay alone would shrink the weights by a factor of e in no fewer epochs than this.
_DECAY_EPOCHS = 60
_PYTORCH_ADAMW_DECAY = 0.01
_STEPS_AT_FULL_RATE, _LEAST_CONTINUED_RATE = 200, 0.05


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    schedule: str
    warm_up_epochs: int
    # Epochs without a better validation loss before training stops, and before "plateau" cuts the rate.
    patience: int | None
    plateau_patience: int
    averaging: float


def validation_share(settings: Settings, rows: int) -> float:
    if settings.validation_split != "auto":
        return float(settings.validation_split)
    return 0.0 if rows < _FEWEST_ROWS_TO_SPLIT else min(0.15 if rows < 10_000 else 0.1, 50_000 / rows)


def choose_dtype(settings: Settings, rows: Rows, tell: Callable[[str], None]) -> np.dtype[Any]:
    if not (isinstance(settings.dtype, str) and settings.dtype == "auto"):
        return np.dtype(settings.dtype)
    if "label" in rows.columns and needs_float64(rows.label):
        tell("Training in float64: float32 has too few digits or too little range for these labels.")
        return np.dtype(np.float64)
    return np.dtype(np.float32)


def make_plan(settings: Settings, loss: Loss, widths: Sequence[int], rows: int, validates: bool) -> Plan:
    batch_size = min(int(_or(settings.batch_size, _batch_size(rows, loss.is_batch_level)) or rows), rows)
    steps_per_epoch = math.ceil(rows / batch_size)

    def enough(epochs: int, steps: int) -> int:
        return max(epochs, math.ceil(steps / steps_per_epoch))

    usual_patience = _CUTS_BEFORE_STOPPING * enough(epochs=4, steps=150)
    runs_exactly = settings.validation_split == 0 and settings.epochs != "auto"
    patience = _or(settings.patience, None if runs_exactly else usual_patience) if validates else None
    epochs = int(_or(settings.epochs, enough(200, 10_000) if patience else enough(30, 250)))
    optimizer = _or(settings.optimizer, "adamw")
    width_factor = min(3, math.sqrt(64 / max(widths[1:-1], default=1)))
    usual_rate = (
        _LEARNING_RATES[optimizer] * (1 - settings.momentum) * (1 if optimizer == "sgd" else width_factor)
    )
    # Whoever names an optimizer or a schedule gets just that, with nothing of ours added.
    decay = _PYTORCH_ADAMW_DECAY if settings.optimizer == "adamw" else 0.0
    if settings.optimizer == "auto" and (patience or settings.epochs == "auto") and not loss.uses_net_weights:
        # Without early stopping, only decay keeps many weights from memorising few rows.
        weights_per_row = sum(a * b for a, b in pairwise(widths)) / rows
        most = min(weights_per_row / 4, 0.1) if patience else weights_per_row / 20
        decay = min(most, 1 / (_DECAY_EPOCHS * steps_per_epoch * usual_rate))
    is_our_schedule = settings.schedule == "auto" and patience
    return Plan(
        epochs=epochs,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=float(_or(settings.learning_rate, usual_rate)),
        weight_decay=float(_or(settings.weight_decay, decay)),
        schedule=_or(settings.schedule, "plateau" if patience else "cosine"),
        warm_up_epochs=min(enough(0, _WARM_UP_STEPS), epochs // 10) if is_our_schedule else 0,
        patience=patience and int(patience),
        plateau_patience=max(2, int(_or(settings.patience, None) or usual_patience) // _CUTS_BEFORE_STOPPING),
        averaging=_AVERAGING ** max(1, steps_per_epoch / _AVERAGING_STEPS) if is_our_schedule else 0.0,
    )


def continued_rate(usual: float, steps: int | None) -> float:
    """For `partial_fit`, which can't know when training will end. None stands for very many steps."""
    fraction = 0 if steps is None else (1 + steps / _STEPS_AT_FULL_RATE) ** -0.5
    return usual * max(fraction, _LEAST_CONTINUED_RATE)


def _or(setting: Any, automatic: Any) -> Any:
    return automatic if setting == "auto" else setting


def _batch_size(rows: int, is_batch_level: bool) -> int:
    """A power of two between the root of the rows and twice that."""
    size = min(max(1 << math.isqrt(rows).bit_length(), 64), 1024)
    if not is_batch_level:
        return size
    # Its statistics need many rows, in the last batch too.
    return next(size for size in count(max(size, 256)) if -rows % size < size / 2 or size >= rows)
