"""TensorFlow's arrays, for Keras on that back end."""

from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from lossdsl.backends.arrays.bindings.tensorflow import attached
from lossdsl.backends.arrays.libraries import TENSORFLOW
from lossdsl.calls.native import Framework
from lossdsl.errors import InputError

_ANY_ROWS = 999_999  # stands for a batch size that a graph leaves open


def _cast(value: Any, like: Any) -> Any:
    dtype = tf.float64 if like.dtype == tf.float64 else tf.float32
    return tf.cast(value, dtype) if tf.is_tensor(value) else tf.constant(value.astype(float), dtype)


def _size(array: Any) -> tuple[int, ...]:
    size = tuple(array.shape)
    if None in size[1:]:
        raise InputError(
            f"On TensorFlow only the batch size may be left open, but a tensor has the shape {size}"
        )
    return tuple(_ANY_ROWS if length is None else length for length in size)


_FUNCTIONS = SimpleNamespace(
    reshape=tf.reshape, concatenate=lambda parts: tf.concat(parts, 0), where=tf.where, ones_like=tf.ones_like
)
FRAMEWORK = Framework(TENSORFLOW, attached, _FUNCTIONS, tf.is_tensor, _cast, _size)
