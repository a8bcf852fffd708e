"""Programs as machine code."""

from collections.abc import Callable

import numpy as np
from numba import from_dtype, types
from numpy.typing import DTypeLike

from lossdsl.backends.numba.cache import compile_callback, compile_source
from lossdsl.backends.numba.emitter import array_kernel_source, pointer_kernel_source
from lossdsl.ir import SCALAR
from lossdsl.passes.pipeline import Program


def array_kernel(program: Program, dtype: DTypeLike) -> Callable[..., float]:
    """The function does not check its arguments' types, which would take as long as a small call."""
    element = from_dtype(np.dtype(dtype))
    read, written = (types.Array(element, 1, "C", readonly=readonly) for readonly in (True, False))
    inputs = [types.float64 if shape == SCALAR else read for shape in program.inputs.values()]
    signature = types.float64(
        types.intp, types.float64, types.boolean, *inputs, *[written] * len(program.results)
    )
    dispatcher = compile_source(array_kernel_source(program, dtype), "kernel", signature)
    kernel: Callable[..., float] = dispatcher.overloads[signature.args].entry_point
    return kernel


def pointer_kernel(program: Program, dtype: DTypeLike, *, mean: bool, planar: bool) -> int:
    """The address of a C function."""
    signature = types.float64(types.CPointer(types.intp), types.intp, types.intp, types.float64)
    source = pointer_kernel_source(program, dtype, mean=mean, planar=planar)
    return compile_callback(source, "kernel", signature).address
