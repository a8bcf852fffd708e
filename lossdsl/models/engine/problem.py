"""A loss together with the arrays that it is taken over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike, NDArray

from lossdsl.objective import Objective


@dataclass(frozen=True)
class Problem:
    """Every input of the objective is found here or in `Network.learned`; other names are ignored.

    The objective is compiled with `planar=True` in the network's dtype. For training and for
    `value_and_grad`, its `wrt` holds the names of `features` and of the learned scalars.
    Arrays that are C-contiguous in that dtype are used in place; others are copied once.
    """

    objective: Objective
    features: Mapping[str, NDArray[Any]]
    """(rows, features) each. The network's scores for it are the input of that name, usually "pred"."""
    row_inputs: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """(rows,) or (rows, width) each: "label", "sample_weight" and other columns."""
    constants: Mapping[str, ArrayLike] = field(default_factory=dict)
    """Scalars, and inputs with one value per output."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.features.values())))
