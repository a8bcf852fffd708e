"""Turns a lowered graph into the operations of an array library: NumPy, PyTorch, JAX or TensorFlow."""

from lossdsl.backends.arrays.inspection import evaluate

__all__ = ["evaluate"]
