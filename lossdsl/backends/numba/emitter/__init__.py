"""Writes a program as Numba source."""

from lossdsl.backends.numba.emitter.kernel import kernel_source

__all__ = ["kernel_source"]
