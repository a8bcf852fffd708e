"""One pass over a table that changes no weight. `threads=None` allows every core."""

from typing import Any

from numpy.typing import NDArray

from lossdsl.models.engine.network import Network, Weights
from lossdsl.models.engine.problem import Problem


def predict(network: Network, features: NDArray[Any], threads: int | None = None) -> NDArray[Any]:
    """The scores, (rows, outputs), before any output link. Each depends on its own row alone."""
    raise NotImplementedError


def evaluate(network: Network, problem: Problem, threads: int | None = None) -> float:
    """The loss of the whole table as one batch. It may be NaN."""
    raise NotImplementedError


def value_and_grad(
    network: Network, problem: Problem, threads: int | None = None
) -> tuple[float, Weights, dict[str, float]]:
    """The loss of the whole table, and its gradients by the weights and by the learned scalars."""
    raise NotImplementedError
