"""A loss, or one of its derivatives, as a function of one library's arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from lossdsl.backends.arrays.emitter import Emitter
from lossdsl.backends.arrays.libraries import Library
from lossdsl.passes.products import Call, Product, Step, build_product


@dataclass(frozen=True, eq=False)
class Operation:
    """What the modules in `bindings` hand to a framework. A derivative is compiled when it is first run."""

    library: Library
    call: Call
    steps: tuple[Step, ...]

    @cached_property
    def product(self) -> Product:
        return build_product(self.call, self.steps)

    @cached_property
    def run(self) -> Callable[..., list[Any]]:
        emitter = Emitter(self.library)
        emitter.add("run", list(self.product.inputs), self.product.results)
        return emitter.load("run")

    def pulled(self, places: tuple[int, ...]) -> Operation:
        """From the inputs and a cotangent for each result, the gradients by the inputs at `places`."""
        return operation(self.library, self.call, (*self.steps, Step(True, places)))

    def pushed(self, places: tuple[int, ...]) -> Operation:
        """From the inputs and a tangent for those at `places`, the tangent of each result."""
        return operation(self.library, self.call, (*self.steps, Step(False, places)))

    def __repr__(self) -> str:
        return "lossdsl" + "".join("_vjp" if step.backwards else "_jvp" for step in self.steps)


@lru_cache(maxsize=1024)
def operation(library: Library, call: Call, steps: tuple[Step, ...] = ()) -> Operation:
    return Operation(library, call, steps)
