"""From an object file to something callable, without loading Numba's compiler."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba import _dynfunc
from numba.core import compiler, sigutils, types
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher
from numba.core.runtime import _nrt_python

from lossdsl.backends.numba.target import target_machine


class MachineCode(NamedTuple):
    object_file: bytes
    constants: list[object]
    """The Python objects that the code refers to, such as the dtype of an array that it returns."""


class Callback(NamedTuple):
    address: int


def environment_symbol(symbol: str) -> str:
    return f"{symbol}_environment"


@cache
def _engine() -> Any:
    # Numba would name its runtime's functions only after compiling some, which the object files hold.
    for name, address in _nrt_python.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
    # This memory manager keeps an object's sections together, as the small code model needs.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(), use_lmm=True)


def load_callback(code: MachineCode, symbol: str) -> Callback:
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    _engine().finalize_object()
    return Callback(_engine().get_function_address(symbol))


def load_dispatcher(code: MachineCode, symbol: str, function: Callable[..., Any], signature: Any) -> Any:
    address = load_callback(code, symbol).address
    environment = Environment(function.__globals__)
    environment.consts[:] = code.constants
    slot = _engine().get_global_value_address(environment_symbol(symbol))
    ctypes.c_void_p.from_address(slot).value = id(environment)
    module = sys.modules[function.__module__]
    entry_point = _dynfunc.make_function(module, function.__name__, "", address, environment, ())
    arguments, result = sigutils.normalize_signature(signature)
    compiled = compiler.compile_result(
        entry_point=entry_point, signature=(result or types.Any)(*arguments), objectmode=False
    )
    dispatcher = CPUDispatcher(function, targetoptions={"nopython": True})
    dispatcher.add_overload(compiled)
    dispatcher.disable_compile()
    return dispatcher
