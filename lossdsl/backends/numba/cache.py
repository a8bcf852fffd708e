"""Compiles kernels once."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numba

from lossdsl.backends.numba.notices import compiling


def _define(source: str, name: str) -> Any:
    module = ModuleType("lossdsl_" + hashlib.sha256(source.encode()).hexdigest()[:32])
    sys.modules[module.__name__] = module
    exec(source, module.__dict__)
    return getattr(module, name)


@cache
def compile_function(function: Callable[..., Any], signature: Any) -> Any:
    """A dispatcher for a plain module-level function of the package, for one signature."""
    with compiling():
        return numba.njit(signature, nogil=True, error_model="numpy")(function)


@cache
def compile_source(source: str, name: str, signature: Any) -> Any:
    """A dispatcher for the function `name` of a module's text, for one signature."""
    return compile_function(_define(source, name), signature)


@cache
def compile_callback(source: str, name: str, signature: Any) -> Any:
    """The function `name` of a module's text as a C function, at `.address`."""
    with compiling():
        return numba.cfunc(signature, error_model="numpy")(_define(source, name))
