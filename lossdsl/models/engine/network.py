"""A network's shape and parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike, NDArray

ACTIVATIONS = ("tanh", "relu", "sigmoid", "gelu")

Weights = list[tuple[NDArray[Any], NDArray[Any]]]


class Network:
    """Dense layers of `widths` (features, hidden..., outputs), whose weights start at 0. It pickles.

    A score is `offset + scale * output`, each a scalar or one per output, and is not trained.
    `learned` gives the starting values of the formula's `learn` scalars.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        dtype: DTypeLike,
        *,
        offset: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        learned: Mapping[str, float] | None = None,
    ) -> None:
        raise NotImplementedError

    @property
    def weights(self) -> Weights:
        """A copy of each layer's (W of shape (in, out), b). Assignable."""
        raise NotImplementedError

    @weights.setter
    def weights(self, weights: Sequence[tuple[ArrayLike, ArrayLike]]) -> None:
        raise NotImplementedError

    @property
    def learned(self) -> dict[str, float]:
        """The current values of the `learn` scalars. Assignable."""
        raise NotImplementedError

    @learned.setter
    def learned(self, values: Mapping[str, float]) -> None:
        raise NotImplementedError
