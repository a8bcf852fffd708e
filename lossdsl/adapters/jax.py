"""A loss as a JAX function."""

from typing import Any

import jax
import jax.numpy as jnp

from lossdsl.adapters.tensors import gathered, split_defaults
from lossdsl.backends.arrays.bindings.jax import attached
from lossdsl.backends.arrays.libraries import JAX
from lossdsl.calls.caller import Inputs
from lossdsl.calls.native import Framework, call_natively
from lossdsl.loss import Loss


def _cast(value: Any, like: Any) -> jax.Array:
    is_double = jax.dtypes.canonicalize_dtype(like.dtype) == jnp.float64
    return jnp.asarray(value, jnp.float64 if is_double else jnp.float32)


FRAMEWORK = Framework(JAX, attached, jnp, lambda value: isinstance(value, jax.Array), _cast)


class JaxLoss:
    """Call it as a `Loss`, with JAX arrays. Half precision is computed, and returned, in float32."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self._constants, self._arrays = split_defaults(loss)

    def __call__(
        self,
        pred: Any = None,
        label: Any = None,
        *,
        reduction: str = "mean",
        sample_weight: Any = None,
        inputs: Inputs = None,
        **values: Any,
    ) -> jax.Array:
        given = gathered(self._arrays, pred, label, sample_weight, inputs, values)
        result: jax.Array = call_natively(FRAMEWORK, self.loss.parsed, self._constants, given, reduction)
        return result

    def __repr__(self) -> str:
        return f"{self.loss!r}.to_jax()"
