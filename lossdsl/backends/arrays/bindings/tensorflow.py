"""Attaches an operation's derivatives in TensorFlow."""

from typing import Any

import tensorflow as tf


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def attached(operation: Any, *arrays: Any) -> Any:
    # TensorFlow doesn't say which gradients it needs. In a graph it drops those that nothing reads.
    places = tuple(range(len(arrays)))

    def with_gradient(*inputs: Any) -> Any:
        def gradient(*cotangents: Any) -> Any:
            return attached(operation.pulled(places), *inputs, *map(tf.convert_to_tensor, cotangents))

        return operation.run(*inputs), gradient

    return tf.custom_gradient(with_gradient)(*arrays)
