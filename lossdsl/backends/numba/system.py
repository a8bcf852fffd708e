"""What jitted code needs to call by address and to work beside other threads."""

import ctypes
import os
import sys
from typing import Any

from llvmlite import ir
from numba.core import types

from lossdsl.backends.numba.vector.binding import Argument, operation

SPINS_BEFORE_YIELD = 1 << 15


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def yield_address() -> int:
    """The C function that offers this core to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@operation(lambda give_way, spins: types.int64)
def wait(give_way: Argument, spins: Argument) -> Any:
    """One turn of a spin. It returns `spins + 1`, and yields the core once the wait is long."""
    builder = spins.builder
    with builder.if_then(builder.icmp_signed(">", spins.index, spins.index.type(SPINS_BEFORE_YIELD))):
        function = ir.FunctionType(ir.IntType(32), []).as_pointer()
        builder.call(builder.inttoptr(give_way.index, function), [])
    return builder.add(spins.index, spins.index.type(1))


def call_address(builder: Any, address: Any, *arguments: Any) -> Any:
    """Calls a C function that returns a double."""
    function = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, function.as_pointer()), arguments)


@operation(lambda address, slots, rows, stride, count: types.float64)
def call_kernel(address: Argument, slots: Argument, rows: Argument, stride: Argument, count: Argument) -> Any:
    arguments = (slots.value, rows.index, stride.index, count.cast(types.float64))
    return call_address(address.builder, address.index, *arguments)


@operation(lambda start: types.intp)
def address_of(start: Argument) -> Any:
    return start.builder.ptrtoint(start.value, start.context.get_value_type(types.intp))


@operation(lambda word: types.int64)
def read_shared(word: Argument) -> Any:
    return word.builder.load_atomic(word.value, "acquire", 8)


@operation(lambda word, amount: types.none)
def add_shared(word: Argument, amount: Argument) -> None:
    word.builder.atomic_rmw("add", word.value, amount.index, "acq_rel")


@operation(lambda word, old, new: types.boolean)
def replace_shared(word: Argument, old: Argument, new: Argument) -> Any:
    """Whether the word was `old`, and so is now `new`."""
    outcome = word.builder.cmpxchg(word.value, old.index, new.index, "acq_rel", "acquire")
    return word.builder.extract_value(outcome, 1)
