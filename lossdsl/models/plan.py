"""What each "auto" setting comes to for a given table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lossdsl.models.recipe import Recipe
from lossdsl.models.rows import Rows
from lossdsl.models.settings import Settings

_FEWEST_ROWS_TO_SPLIT = 100
_LEARNING_RATES = {"adam": 5e-3, "adamw": 5e-3, "rmsprop": 2e-3, "sgd": 0.1}


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    schedule: str
    # Epochs without a better validation loss before training stops, and before "plateau" cuts the rate.
    patience: int | None
    plateau_patience: int
    averaging: float


def validation_share(settings: Settings, rows: int) -> float:
    if settings.validation_split != "auto":
        return float(settings.validation_split)
    return 0.0 if rows < _FEWEST_ROWS_TO_SPLIT else min(0.1, 50_000 / rows)


def choose_dtype(settings: Settings, rows: Rows, tell: Callable[[str], None]) -> np.dtype[Any]:
    if not (isinstance(settings.dtype, str) and settings.dtype == "auto"):
        return np.dtype(settings.dtype)
    if "label" in rows.columns:
        low, high = (extreme.reduce(rows.label, axis=0).astype(np.float64) for extreme in (np.fmin, np.fmax))
        size = np.maximum(np.abs(low), np.abs(high))
        blurred = (high > low) & (high - low < 1e-3 * size)
        if (blurred | (size > 1e12) | ((size > 0) & (size < 1e-12))).any():
            tell(
                "Training in float64, since float32 has too few digits or too little range for these labels."
            )
            return np.dtype(np.float64)
    return np.dtype(np.float32)


def make_plan(settings: Settings, recipe: Recipe, rows: int, validates: bool) -> Plan:
    batch_size = _or(settings.batch_size, _batch_size(rows, recipe.loss.is_batch_level))
    batch_size = min(int(batch_size or rows), rows)
    steps = math.ceil(rows / batch_size)

    def epochs_of(at_least: int, step_count: int) -> int:
        return max(at_least, math.ceil(step_count / steps))

    usual_patience = epochs_of(T["pat"], T["psteps"])
    runs_exactly = settings.validation_split == 0 and settings.epochs != "auto"
    patience = _or(settings.patience, None if runs_exactly else usual_patience) if validates else None
    epochs = _or(settings.epochs, epochs_of(200, 10_000) if patience else epochs_of(30, 1000))
    schedule = _or(settings.schedule, "plateau" if patience else "cosine")
    optimizer = _or(settings.optimizer, "adamw")
    rate = _or(
        settings.learning_rate,
        (T["lr"] if optimizer == "adamw" else _LEARNING_RATES[optimizer]) * (1 - settings.momentum),
    )
    # Whoever names an optimizer gets PyTorch's, with nothing of ours added.
    regularises = settings.optimizer == "auto" and patience and not recipe.loss.uses_net_weights
    decay = (
        min(T["wd"], 1 / (T["wdT"] * T["lr"] * steps))
        if regularises
        else 0.01 * (settings.optimizer == "adamw")
    )
    return Plan(
        int(epochs),
        batch_size,
        optimizer,
        float(rate),
        float(_or(settings.weight_decay, decay)),
        schedule,
        patience and int(patience),
        max(2, int(patience or usual_patience) // T["cut"]),
        averaging=T["ema"] if validates and settings.schedule == "auto" and patience else 0.0,
    )


T = dict(pat=12, psteps=600, lr=0.005, wd=0.1, wdT=60, cut=3, ema=0.8, init=1.5)


def _or(setting: Any, automatic: Any) -> Any:
    return automatic if setting == "auto" else setting


def _batch_size(rows: int, is_batch_level: bool) -> int:
    """About twice the root of the rows. A batch-level loss needs enough rows for its own statistics."""
    size = 2 ** round(math.log2(2 * math.sqrt(rows)) - 0.5)
    return int(min(max(size, 256 if is_batch_level else 64), 1024))
