"""Programs as machine code, and the way to them from Python."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numba import from_dtype, types
from numpy.typing import DTypeLike

from lossdsl.backends.numba import helpers, sharing
from lossdsl.backends.numba.cache import compile_callback, compile_source
from lossdsl.backends.numba.emitter import kernel_source
from lossdsl.backends.numba.emitter.outputs import is_costly
from lossdsl.backends.numba.target import lanes
from lossdsl.ir import SCALAR, walk
from lossdsl.passes.pipeline import Program

_KERNEL = types.float64(types.CPointer(types.intp), types.intp, types.intp, types.float64)
# Work is counted in vector operations, of which a core does about 8 in a nanosecond.
_WORK_OF_A_PART = 8_000
_WORK_OF_A_FUNCTION = 15
_PARTS_FOR_A_THREAD = 2
_PARTS_TO_WAKE = 24  # fewer pay only in a burst of calls
_WHOLE_ROWS = 64  # so that parts end on whole vectors and cache lines

_LAUNCHER = """
import numpy as np

from lossdsl.backends.numba.system import address_of, call_kernel
from lossdsl.backends.numba.vector import offset, pointer, stack

def launch(lead, settings, rows, count, {names}):
    slots, scalars = stack(np.intp, {size}), stack(np.{dtype}, {size})
{fill}
    return call_kernel(lead, slots, rows, settings, count)
"""


def kernel_address(program: Program, dtype: DTypeLike, *, mean: bool, planar: bool) -> int:
    return compile_callback(
        kernel_source(program, dtype, mean=mean, planar=planar), "kernel", _KERNEL
    ).address


@cache
def _launcher(are_scalars: tuple[bool, ...], dtype: np.dtype[Any]) -> Callable[..., float]:
    """Puts its arguments' addresses into slots. Any formula with as many inputs shares it."""
    lines = [
        f"    scalars[{n}], slots[{n}] = x{n}, address_of(offset(scalars, {n}))"
        if is_scalar
        else f"    slots[{n}] = address_of(pointer(x{n}))"
        for n, is_scalar in enumerate(are_scalars)
    ]
    names = ", ".join(f"x{n}" for n in range(len(lines)))
    source = _LAUNCHER.format(names=names, size=len(lines), dtype=dtype.name, fill="\n".join(lines))
    array = types.Array(from_dtype(dtype), 1, "C", readonly=True)
    values = (types.float64 if is_scalar else array for is_scalar in are_scalars)
    signature = types.float64(types.intp, types.intp, types.intp, types.float64, *values)
    # Numba's dispatcher would check the types, which takes as long as a small call.
    launch: Callable[..., float] = (
        compile_source(source, "launch", signature).overloads[signature.args].entry_point
    )
    return launch


def _work_of_a_row(program: Program) -> int:
    nodes = walk(program.per_row, *(result.node for result in program.results))
    work = (
        node.shape.width * (_WORK_OF_A_FUNCTION if is_costly(node) else 1)
        for node in nodes
        if node.shape.rows
    )
    return sum(work) + _WORK_OF_A_FUNCTION


class ArrayKernel:
    """`run(rows, count, *inputs, *results)` takes floats and flat, row-major arrays, and checks nothing."""

    def __init__(self, program: Program, dtype: np.dtype[Any], mean: bool) -> None:
        shapes = [*program.inputs.values(), *(result.shape for result in program.results)]
        rows = max(1, _WORK_OF_A_PART * lanes(dtype) // _work_of_a_row(program))
        self._least_rows = rows - rows % _WHOLE_ROWS if rows > _WHOLE_ROWS else rows
        if not program.rows_are_independent or len(shapes) > sharing.MOST_SLOTS:
            self._least_rows = np.iinfo(np.intp).max // 4
        kernel = kernel_address(program, dtype, mean=mean, planar=False)
        row_bytes = [shape.rows * shape.width * dtype.itemsize for shape in shapes]
        settings = [helpers.BOARD.ctypes.data, kernel, self._least_rows, len(shapes), *row_bytes]
        self._settings = np.array(settings, np.intp)
        are_scalars = (
            *(shape == SCALAR for shape in program.inputs.values()),
            *[False] * len(program.results),
        )
        lead = compile_callback(f"from {sharing.__name__} import lead", "lead", _KERNEL).address
        self.run = partial(_launcher(are_scalars, dtype), lead, self._settings.ctypes.data)

    def waker(self, rows: int) -> Callable[[], None] | None:
        """What to call before a run of so many rows, if helpers pay."""
        parts = rows // self._least_rows
        count = min(helpers.most_helpers(), parts // _PARTS_FOR_A_THREAD - 1)
        wake = helpers.wake if parts >= _PARTS_TO_WAKE else helpers.wake_in_a_burst
        return partial(wake, count) if count > 0 else None
