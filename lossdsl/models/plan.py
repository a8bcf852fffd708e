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
    learning_rate: float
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
    batch_size = settings.batch_size
    if batch_size == "auto":
        batch_size = _batch_size(rows, recipe.loss.is_batch_level)
    batch_size = min(int(batch_size or rows), rows)
    steps = math.ceil(rows / batch_size)
    stops_early = validates and (settings.validation_split != 0 or settings.epochs == "auto")
    auto_patience = max(6, math.ceil(300 / steps))
    patience = (auto_patience if stops_early else None) if settings.patience == "auto" else settings.patience
    epochs = settings.epochs
    if epochs == "auto":
        epochs = (
            max(200, math.ceil(10_000 / steps))
            if validates and patience
            else max(30, math.ceil(1000 / steps))
        )
    schedule = settings.schedule
    if schedule == "auto":
        schedule = "plateau" if validates and patience else "cosine"
    rate = settings.learning_rate
    if rate == "auto":
        rate = _LEARNING_RATES[settings.optimizer] * (1 - settings.momentum)
    return Plan(
        int(epochs),
        batch_size,
        float(rate),
        schedule,
        int(patience) if validates and patience else None,
        max(2, int(patience or auto_patience) // 3),
        averaging=0.0,
    )


def _batch_size(rows: int, is_batch_level: bool) -> int:
    """About twice the root of the rows. A batch-level loss needs enough rows for its own statistics."""
    size = 2 ** round(math.log2(2 * math.sqrt(rows)) - 0.5)
    return int(min(max(size, 256 if is_batch_level else 64), 1024))
