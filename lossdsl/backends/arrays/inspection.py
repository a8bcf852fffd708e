"""Runs a lowered graph in NumPy. No kernel is compiled, so it suits inspection."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lossdsl.backends.arrays.emitter import Emitter
from lossdsl.backends.arrays.libraries import NUMPY
from lossdsl.functions import FUNCTIONS
from lossdsl.ir import CONDITIONS, Node, input_names

Array = NDArray[Any]

# Here SciPy is at hand, so each record's own function serves, and is quicker than a composite.
_RECORDS = replace(
    NUMPY,
    calls=dict(NUMPY.calls)
    | {
        name: f"_record({name!r}, {{all}})"
        for name, record in FUNCTIONS.items()
        if record.numpy and name not in (*CONDITIONS, "where")
    }
    | {"sum": NUMPY.calls["sum"].replace("{0}", "_whole({0}, {1}, rows)")},
)


def evaluate(roots: Sequence[Node], inputs: Mapping[str, Any], rows: int, dtype: DTypeLike) -> list[Array]:
    """Inputs and results have two axes, rows and outputs. An axis of size 1 is the same all along."""
    names, function = _loaded(tuple(roots))
    with np.errstate(all="ignore"):
        arrays = [np.array(inputs[name], dtype, ndmin=2, copy=None) for name in names]
        return function(np.empty((rows, 0), dtype), *arrays)


@lru_cache(maxsize=256)
def _loaded(roots: tuple[Node, ...]) -> tuple[list[str], Callable[..., list[Array]]]:
    names = sorted(frozenset().union(*map(input_names, roots)))
    emitter = Emitter(_RECORDS)
    emitter.add("values", ["the batch", *names], [(root, None) for root in roots])
    return names, emitter.load("values", _record=_record, _whole=_whole)


def _record(name: str, *arrays: Array) -> Array:
    function = FUNCTIONS[name].numpy
    assert function
    return np.asarray(function(*arrays), arrays[0].dtype)


def _whole(x: Array, axis: int, rows: int) -> Array:
    return x if axis else np.broadcast_to(x, (rows, x.shape[1]))
