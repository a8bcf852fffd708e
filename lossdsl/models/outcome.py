"""How a training went, and how the model file records that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lossdsl.data.table import Array


@dataclass(frozen=True)
class Outcome:
    """`best_epoch` counts epochs or boosting rounds from 1, and is None without validation."""

    history: dict[str, list[float]]
    best_epoch: int | None
    interrupted: bool

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        ending = {
            "history": list(self.history),
            "best_epoch": self.best_epoch,
            "interrupted": self.interrupted,
        }
        curves = enumerate(self.history.values())
        return ending, {f"history.{i}": np.array(values, np.float64) for i, values in curves}

    @classmethod
    def from_state(cls, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Outcome":
        history = {name: arrays[f"history.{i}"].tolist() for i, name in enumerate(description["history"])}
        return cls(history, description["best_epoch"], description["interrupted"])


def continued(history: Mapping[str, list[float]], more: Mapping[str, list[float]]) -> dict[str, list[float]]:
    """One history after another. A curve that only one of them has is NaN in the other."""
    gaps = [[np.nan] * len(part.get("loss", ())) for part in (history, more)]
    return {name: history.get(name, gaps[0]) + more.get(name, gaps[1]) for name in {**history, **more}}
