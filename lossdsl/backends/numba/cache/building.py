"""From a Python function to an object file. Numba types and lowers it; LLVM then runs once."""

from collections.abc import Callable
from typing import Any

from numba.core import codegen, compiler, sigutils
from numba.core.registry import cpu_target

from lossdsl.backends.numba.cache.loading import MachineCode, environment_symbol
from lossdsl.backends.numba.target import target_machine

# How Numba names a variable that holds an address. One that outlives the optimiser is in use.
_ADDRESS = "numba.dynamic.globals"


class _Unoptimised(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Collects modules. Numba's own library would optimise each function, and then all of them twice."""

    def add_llvm_module(self, module: Any) -> None:
        self._final_module.link_in(module)

    def linked(self) -> Any:
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        return self._final_module


def _flags(for_python: bool) -> Any:
    flags = compiler.Flags()
    options = {"nopython": True, "nogil": True, "error_model": "numpy"}
    cpu_target.options.parse_as_flags(flags, options)
    flags.no_compile = True
    flags.no_cpython_wrapper = not for_python
    flags.no_cfunc_wrapper = for_python
    return flags


def _export_only(module: Any, names: dict[str, str]) -> None:
    """Give the exports their new names. What they don't use is dropped, and kernels can't clash."""
    for value in (*module.functions, *module.global_variables):
        if value.name in names:
            value.name, value.linkage = names[value.name], "external"
        elif not value.is_declaration and not value.name.startswith(("llvm.", _ADDRESS)):
            value.linkage = "internal"


def build(
    function: Callable[..., Any], signature: Any, symbol: str, for_python: bool
) -> tuple[MachineCode, bool]:
    """The code, and whether other processes can use it: not if it holds addresses from this one."""
    context = cpu_target.target_context
    library = _Unoptimised(context.codegen(), symbol)
    arguments, result = sigutils.normalize_signature(signature)
    lowered = compiler.compile_extra(
        cpu_target.typing_context,
        context,
        function,
        arguments,
        result,
        _flags(for_python),
        {},
        library=library,
    )
    names, module = lowered.fndesc, library.linked()
    entry = names.llvm_cpython_wrapper_name if for_python else names.llvm_cfunc_wrapper_name
    _export_only(module, {entry: symbol, names.env_name: environment_symbol(symbol)})
    passes, pass_builder = context.codegen()._module_pass_manager()
    passes.run(module, pass_builder)
    is_portable = not any(value.name.startswith(_ADDRESS) for value in module.global_variables)
    return MachineCode(target_machine().emit_object(module), list(lowered.environment.consts)), is_portable
