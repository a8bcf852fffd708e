"""All that the compiler knows about one function."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from lossdsl.ir import Node
from lossdsl.ir.ranges import REAL, Range

Build = Callable[..., Node]
BuildPair = Callable[..., tuple[Node, Node]]


@dataclass(frozen=True)
class Function:
    """A function with no `about` is the compiler's own: formulas can't call it.

    The callables take the call's arguments, as nodes. The simplest record gives only `means`.
    A primitive gives `numpy` and `slopes`, and a vector function of its name or else `computed`.
    """

    name: str
    about: str = ""
    parameters: str = "x"  # a final "…" allows any number more

    means: Build | None = None  # replaces the call before any rewrite
    numpy: Callable[..., Any] | None = None
    slopes: Callable[..., Node | tuple[Node, ...]] | None = None  # by each argument; None is flat
    computed: Build | None = None  # replaces the call after the last rewrite
    kernel: str = ""  # the call in generated code, if not `name(arguments)`
    shown: Build | None = None  # one of the compiler's own, in the words of the language

    range: Range = REAL
    domain: Range = REAL
    rising: bool = False  # so that `numpy` maps the argument's bounds to the result's
    keeps_sign: bool = False
    parity: int = 0  # f(-x) = parity*f(x)
    jumps: bool = False  # so its argument must be rounded just as it was written

    # f = c*exp(a), as (c, a), where `a` stays finite when f overflows or underflows.
    scaled: BuildPair | None = None
    # f is u*exp(k*u) to second order where it is tiny, as (u, k).
    fades: Callable[..., tuple[Node, float]] | None = None
    # f = low*down + high*up, as (low, high, down, up), where down + up = 1 and each is accurate near 0.
    ends: Callable[..., tuple[float, float, Node, Node]] | None = None
    # f = leading + rest, as (leading, rest), where the rest is accurate for an argument near 0.
    near_zero: BuildPair | None = None

    @property
    def arity(self) -> tuple[int, float]:
        count = self.parameters.count(",") + 1
        return (count - 1, float("inf")) if self.parameters.endswith("…") else (count, count)


def scipy_special(name: str, *leading: Any) -> Callable[..., Any]:
    """A function of `scipy.special`, which is slow to import and seldom needed."""
    return lambda *args: getattr(import_module("scipy.special"), name)(*leading, *args)
