"""The unit of compiled work. A training run is a tree of ops that Python builds once."""

import ctypes
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numba.core import types

from lossdsl.backends.numba.cache import compile_callback
from lossdsl.backends.numba.system import call_address
from lossdsl.backends.numba.vector.binding import Argument, operation
from lossdsl.models.engine.records import Floats, Record, RowNumbers, record_type

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p)


class Batch(Record):
    """The rows of one step, which all threads read."""

    start: int = 0
    rows: int = 0
    order: RowNumbers = None
    is_shuffled: int = 0
    count: float = 0.0
    """The number of rows, or their total weight."""
    random_key: int = 0
    is_cancelled: int = 0


class Chunk(Record):
    """What one thread works on: a range of the batch's rows or, for some ops, of the parameters."""

    batch: Batch
    worker: int
    part: int = 0
    start: int = 0
    size: int = 0
    gradient: Floats = None
    """The sum over the chunks of this part."""
    is_first: int = 0
    """Whether `gradient` is still left over from the last step."""
    is_last: int = 0


class Op(Record):
    """A record whose `run` is compiled, once for each dtype, whatever the fields hold.

    Ops call each other through `kernel`, so none is compiled twice and only those in use are compiled.
    """

    is_constant: ClassVar[bool] = True
    dtype: np.dtype[Any]
    kernel: int = 0

    def __post_init__(self) -> None:
        self.kernel = self._compiled(self.dtype).address

    def run(self, chunk: Chunk) -> float:
        """Does the work, and returns what it adds to the loss."""
        raise NotImplementedError

    def launch(self, chunk: Chunk) -> float:
        """Calls the compiled `run` from Python, without the GIL."""
        return float(_KERNEL(self.kernel)(self.address, chunk.address))

    @classmethod
    @cache
    def _compiled(cls, dtype: np.dtype[Any]) -> Any:
        source = f"from {cls.__module__} import {cls.__name__}\n\nrun = {cls.__name__}.run\n"
        signature = types.float64(record_type(cls, dtype), record_type(Chunk, dtype))
        return compile_callback(source, "run", signature)


@operation(lambda op, chunk: types.float64)
def call(op: Argument, chunk: Argument) -> Any:
    """Runs one op from another."""
    return call_address(op.builder, op.builder.load(op.value), op.value, chunk.value)
