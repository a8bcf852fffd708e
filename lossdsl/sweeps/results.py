"""What a sweep found."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lossdsl.data.table import Array
from lossdsl.models import MLP, Boosted
from lossdsl.sweeps.candidates import Candidate


@dataclass(frozen=True)
class Trial:
    """`score` is the mean of `fold_scores`, `spread` their deviation. With an `error`, both are None."""

    loss: str
    inputs: dict[str, Any]
    settings: dict[str, Any]
    score: float | None
    spread: float | None
    fold_scores: list[float | None]
    error: str | None
    warning: str | None

    @classmethod
    def of(
        cls, candidate: Candidate, scores: Sequence[float | None], error: str | None, warning: str | None
    ) -> "Trial":
        known = [score for score in scores if score is not None]
        mean, spread = (None, None) if error else (statistics.mean(known), statistics.stdev(known))
        return cls(
            candidate.name,
            _plain(candidate.inputs),
            dict(candidate.settings),
            mean,
            spread,
            list(scores),
            error,
            warning,
        )


@dataclass(frozen=True, repr=False)
class Sweep:
    """`trials` are best first, failed ones last. `folds` has each row's fold, or -1 if it has none."""

    trials: list[Trial]
    metric: str
    maximize: bool
    folds: Array
    # How many fits were read from the checkpoint.
    reused: int
    interrupted: bool
    model: MLP | Boosted | None = None

    @property
    def best(self) -> Trial | None:
        """None only if Ctrl-C came before any trial had a score."""
        return next((trial for trial in self.trials if trial.error is None), None)

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.trials)

    def __len__(self) -> int:
        return len(self.trials)

    def __repr__(self) -> str:
        lines = [f"Ranked by {self.metric}, {'highest' if self.maximize else 'lowest'} first:"]
        for trial in self.trials:
            figures = "failed" if trial.error else f"{trial.score:.5g} ± {trial.spread:.2g}"
            lines.append(f"{figures:>20}  {title(trial.loss, trial.inputs, trial.settings)}")
        return "\n".join(lines)


def title(loss: str, *values: Mapping[str, Any]) -> str:
    """A trial on one line."""
    return " ".join([" ".join(loss.split()), *(f"[{words}]" for words in [assignments(*values)] if words)])


def assignments(*values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_shown(value)}" for group in values for name, value in _plain(group).items())


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x.ravel().tolist() if isinstance(x, np.ndarray) else x for name, x in values.items()}


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_shown, value))}]"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
