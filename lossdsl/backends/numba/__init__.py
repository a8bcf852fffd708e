"""SIMD kernels in Numba."""
