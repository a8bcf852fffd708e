"""A loss as a `keras.Loss`, on the TensorFlow, JAX and torch back ends."""

from importlib import import_module
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.src.backend.common.masking import get_keras_mask
from keras.src.losses.loss import reduce_weighted_values

from lossdsl.adapters.tensors import gathered, split_defaults
from lossdsl.calls.native import call_natively
from lossdsl.errors import InputError
from lossdsl.functions import OVER_BATCH
from lossdsl.ir import walk
from lossdsl.loss import Loss
from lossdsl.syntax.formula import LABEL, PRED

_BACK_ENDS = ("tensorflow", "jax", "torch")


@keras.saving.register_keras_serializable(package="lossdsl")
class KerasLoss(keras.Loss):  # type: ignore[misc]
    """`reduction`, sample weights and masks act as they do on Keras's own losses."""

    def __init__(
        self,
        loss: Loss,
        name: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> None:
        if keras.backend.backend() not in _BACK_ENDS:
            raise InputError(
                f"Keras must run on one of {', '.join(_BACK_ENDS)}, not {keras.backend.backend()}"
            )
        if loss.uses_net_weights:
            raise InputError("A Keras loss can't see net_weights: give the layers a kernel_regularizer")
        if not loss.uses_pred:
            raise InputError("Keras passes the model's output as pred, which the formula doesn't use")
        if unbound := [
            name for name in loss.inputs if name in loss.parsed.names and name not in loss.defaults
        ]:
            raise InputError(
                f"Keras passes only pred and label, so give '{unbound[0]}' a value: to_keras({unbound[0]}=…)"
            )
        # Half-precision sums overflow.
        is_double = keras.dtype_policies.get(dtype or keras.config.floatx()).compute_dtype == "float64"
        super().__init__(name or "lossdsl", reduction, "float64" if is_double else "float32")
        self.loss = loss
        self._constants, self._arrays = split_defaults(loss)
        across_rows = loss.parsed.calls(*OVER_BATCH)
        self._leaves_rows = not across_rows or not {PRED, LABEL}.isdisjoint(
            walk(loss.graph, skip=across_rows.__contains__)
        )

    def _native(self, y_true: Any, y_pred: Any, reduction: str, weight: Any = None) -> Any:
        framework = import_module(f"lossdsl.adapters.{keras.backend.backend()}").FRAMEWORK
        given = gathered(self._arrays, y_pred, y_true, weight, None, {})
        return call_natively(framework, self.loss.parsed, self._constants, given, reduction)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """One value for each row."""
        return self._by_row(y_true, y_pred, None)

    def _by_row(self, label: Any, pred: Any, weight: Any) -> Any:
        values = self._native(label, pred, "none", weight)
        return (
            _mean_after(values, 1)
            if self._leaves_rows
            else ops.broadcast_to(ops.mean(values), ops.shape(pred)[:1])
        )

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        mask = get_keras_mask(y_pred)
        if sample_weight is None and mask is None and not self.loss.is_batch_level:
            return super().__call__(y_true, y_pred)
        label, pred = (None if x is None else ops.convert_to_tensor(x, self.dtype) for x in (y_true, y_pred))
        weight = (
            None if sample_weight is None else _squeezed(ops.convert_to_tensor(sample_weight, self.dtype))
        )
        mask = None if mask is None else _squeezed(ops.cast(mask, self.dtype))
        axes = max([1, *(len(x.shape) for x in (weight, mask) if x is not None)])
        weight, mask = (None if x is None else _with_axes(x, axes) for x in (weight, mask))
        counted: Any = mask if weight is None else weight if mask is None else weight * mask
        if self.loss.is_batch_level:
            return self._for_the_batch(label, pred, counted)
        # Keras would multiply the NaN of a row that doesn't count by 0.
        values = self._native(label, pred, "none", ops.not_equal(counted, 0) if axes == 1 else None)
        if len(values.shape) < axes:
            raise InputError(
                "The formula gives one value for each row, as all later axes count as outputs, "
                f"so it can't take a sample_weight or a mask of the shape {tuple(counted.shape)}"
            )
        return self._reduced(_mean_after(values, axes), weight, mask)

    def _for_the_batch(self, label: Any, pred: Any, weight: Any) -> Any:
        """The weights act inside batch_sum and batch_mean, and a batch-level term counts once."""
        if self.reduction in (None, "none"):
            return self._by_row(label, pred, weight)
        value = self._native(label, pred, "sum" if self.reduction == "sum" else "mean", weight)
        return self._reduced(ops.reshape(value, (1,)), None, None)

    def _reduced(self, values: Any, weight: Any, mask: Any) -> Any:
        return reduce_weighted_values(values, weight, mask, self.reduction, self.dtype)

    def get_config(self) -> dict[str, Any]:
        defaults = {
            name: {"array": x.tolist()} if isinstance(x, np.ndarray) else x
            for name, x in self.loss.defaults.items()
        }
        own = {
            "formula": self.loss.formula,
            "output": self.loss.output,
            "defaults": defaults,
            "dtype": self.dtype,
        }
        return {**super().get_config(), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "KerasLoss":
        settings = dict(config)
        defaults = {
            name: np.array(x["array"]) if isinstance(x, dict) else x
            for name, x in settings.pop("defaults").items()
        }
        return cls(Loss(settings.pop("formula"), settings.pop("output"), defaults), **settings)


def _mean_after(values: Any, axes: int) -> Any:
    rank = len(values.shape)
    return ops.mean(values, tuple(range(axes, rank))) if rank > axes else values


def _squeezed(weight: Any) -> Any:
    return _squeezed(weight[..., 0]) if len(weight.shape) > 1 and weight.shape[-1] == 1 else weight


def _with_axes(weight: Any, axes: int) -> Any:
    """Weights line up with the first axes of the values. A scalar stays one."""
    return _with_axes(weight[..., None], axes) if 0 < len(weight.shape) < axes else weight
