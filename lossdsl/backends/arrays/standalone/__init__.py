"""Writes a loss as a module that needs only NumPy, PyTorch or JAX."""

from lossdsl.backends.arrays.standalone.writing import standalone_source

__all__ = ["standalone_source"]
