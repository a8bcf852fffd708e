"""Writes a program as Numba source."""

from lossdsl.backends.numba.emitter.kernel import array_kernel_source, pointer_kernel_source

__all__ = ["array_kernel_source", "pointer_kernel_source"]
