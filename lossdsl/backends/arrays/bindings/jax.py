"""Attaches an operation's derivatives in JAX.

A `custom_vjp` has no forward mode, and JAX would transpose a `custom_jvp` through its guards.
A primitive has a rule for each direction, and XLA still sees only its own operations.
"""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_primitive = Primitive("lossdsl")
_primitive.multiple_results = True


def attached(operation: Any, *arrays: Any) -> Any:
    # Inside shard_map, all must vary over the same devices.
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    everywhere = frozenset().union(*axes)
    varying = [
        jax.lax.pcast(array, tuple(everywhere - own), to="varying") if own != everywhere else array
        for array, own in zip(arrays, axes, strict=True)
    ]
    return _primitive.bind(*varying, operation=operation, tangent_of=None)


@lru_cache(maxsize=1024)
def _jitted(operation: Any, axes: int) -> Any:
    """Any axes before the last two come from vmap."""
    function = operation.run
    for _ in range(axes - 2):
        function = jax.vmap(function)
    return jax.jit(function)


def _run(*arrays: Any, operation: Any, tangent_of: Any) -> Any:
    return _jitted(operation, arrays[0].ndim)(*arrays)


def _result_types(*types: Any, **params: Any) -> Any:
    return jax.make_jaxpr(partial(_run, **params))(*types).out_avals


def _forward(arrays: Any, tangents: Any, *, operation: Any, tangent_of: Any) -> Any:
    given = {place: tangent for place, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    places = tuple(given)
    return (
        _primitive.bind(*arrays, operation=operation, tangent_of=tangent_of),
        _primitive.bind(
            *arrays, *given.values(), operation=operation.pushed(places), tangent_of=(operation, places)
        ),
    )


def _transposed(cotangents: Any, *arrays: Any, operation: Any, tangent_of: Any) -> Any:
    linear = [place for place, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    if tangent_of and linear[0] >= (first := len(arrays) - len(tangent_of[1])):
        transpose = tangent_of[0].pulled(tuple(tangent_of[1][place - first] for place in linear))
        known = list(arrays[:first])
    else:  # the slope by an input that it is linear in is the same everywhere, so also at 0
        transpose = operation.pulled(tuple(linear))
        known = [ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else x for x in arrays]
    found = attached(transpose, *known, *map(ad.instantiate_zeros, cotangents))
    return list(map(dict(zip(linear, found, strict=True)).get, range(len(arrays))))


def _batched(arrays: Any, axes: Any, **params: Any) -> Any:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    stacked = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs
    ]
    results = _primitive.bind(*stacked, **params)
    return results, [0] * len(results)


_primitive.def_impl(_run)
_primitive.def_abstract_eval(_result_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_primitive] = _forward
ad.primitive_transposes[_primitive] = _transposed
batching.primitive_batchers[_primitive] = _batched
