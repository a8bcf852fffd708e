"""What the CPU that Numba compiles for can do."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike

_PROBE = """
define <16 x float> @probe(<16 x float> %x) {
  %y = fmul <16 x float> %x, %x
  ret <16 x float> %y
}
"""


class Target(NamedTuple):
    vector_bytes: int
    has_ldexp: bool  # whether one instruction multiplies by a power of two


def identity() -> tuple[str, str, str]:
    """The triple, CPU name and features, after NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, features


def target_machine() -> Any:
    triple, name, features = identity()
    # The small code model reaches constants from the instruction pointer, and spares a register for each.
    is_small = triple.startswith("x86_64") and "linux" in triple
    layout = {"reloc": "pic", "codemodel": "small"} if is_small else {"codemodel": "jitdefault"}
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=3, jit=True, **layout)


@cache
def target() -> Target:
    triple, _, features = identity()
    if not triple.startswith("x86"):
        return Target(16, has_ldexp=False)
    if "+avx512f" in features.split(","):
        return Target(64, has_ldexp=True)
    # A CPU's name implies features that only LLVM knows, so look at the code it would write.
    assembly = target_machine().emit_assembly(llvm.parse_assembly(_PROBE))
    return Target(64 if "zmm" in assembly else 32 if "ymm" in assembly else 16, has_ldexp="zmm" in assembly)


def lanes(dtype: DTypeLike) -> int:
    """How many values of `dtype` one vector holds."""
    return target().vector_bytes // np.dtype(dtype).itemsize
