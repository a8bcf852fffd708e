"""Compiles each kernel once per machine, and keeps its machine code on disk."""

import hashlib
import linecache
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any, cast

from numba.core.compiler_lock import global_compiler_lock

from lossdsl.backends.numba.cache.building import build
from lossdsl.backends.numba.cache.folder import Entry, cache_folder
from lossdsl.backends.numba.cache.keys import Key, key_of
from lossdsl.backends.numba.cache.loading import Callback, MachineCode, load_callback, load_dispatcher
from lossdsl.backends.numba.notices import compiling

_loaded: dict[str, Any] = {}

# A child would inherit, for ever, the locks of a thread that was compiling. The newest handler runs first,
# so filelock must be imported by now: its own would stop that thread from finishing.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def compile_source(source: str, name: str, signature: Any) -> Any:
    """The plain function `name` of a module's text, as a dispatcher for Python to call with one signature.

    It releases the GIL, and divides by zero as NumPy does.
    """
    return _kernel(source, getattr(_module_of(source), name), signature, for_python=True)


def compile_function(function: Callable[..., Any], signature: Any) -> Any:
    """Like `compile_source`, for a plain function at the top level of an imported module."""
    if "<" in function.__qualname__:
        raise TypeError(f"{function.__qualname__} is a closure or a lambda, which its file does not identify")
    return _kernel(f"import {function.__module__}", function, signature, for_python=True)


def compile_callback(source: str, name: str, signature: Any) -> Callback:
    """The plain function `name` of a module's text, as a C function. It is never unloaded."""
    return cast(Callback, _kernel(source, getattr(_module_of(source), name), signature, for_python=False))


def _kernel(source: str, function: Callable[..., Any], signature: Any, for_python: bool) -> Any:
    with global_compiler_lock:
        key = key_of(source, function.__qualname__, str(signature), for_python)
        if key.digest not in _loaded:
            symbol = f"lossdsl_{key.digest}"
            code = _read_or_build(key, lambda: build(function, signature, symbol, for_python))
            _loaded[key.digest] = (
                load_dispatcher(code, symbol, function, signature)
                if for_python
                else load_callback(code, symbol)
            )
        return _loaded[key.digest]


def _module_of(source: str) -> ModuleType:
    name = f"lossdsl_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    if name in sys.modules:
        return sys.modules[name]
    module, file = ModuleType(name), f"{name}.py"
    # With this, tracebacks and Numba's errors quote the lines.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), vars(module))
    return sys.modules.setdefault(name, module)


def _read(entry: Entry) -> MachineCode | None:
    content = entry.read()
    if content is not None:
        with suppress(Exception):  # Unpickling can raise anything, and the cure is always to rebuild.
            return MachineCode(*pickle.loads(content))
    return None


def _read_or_build(key: Key, compile_now: Callable[[], tuple[MachineCode, bool]]) -> MachineCode:
    folder = cache_folder() if key.is_trusted else None
    if folder is None:
        with compiling():
            return compile_now()[0]
    entry = Entry(folder, key.digest)
    if code := _read(entry):
        return code
    with compiling(), entry.locked():
        if code := _read(entry):  # Another process held the lock, and built it.
            return code
        code, is_portable = compile_now()
        if is_portable:
            entry.write(pickle.dumps(tuple(code)))
        return code
