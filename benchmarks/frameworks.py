"""`to_torch()` and `to_jax()` beside hand-stabilised losses, both compiled by the framework.

    python benchmarks/frameworks.py [torch] [jax]

Each side gives the mean loss and its gradient in float32, by the framework's own differentiation, with
every shape and parameter a constant. They must agree before they are timed.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
from peers import CASES, Case, jax_operations, torch_operations
from timing import best_seconds

import lossdsl

TARGET = 1.3  # for the geometric mean of the cost
SIZES = (256, 4_096, 65_536, 1_048_576)


@dataclass(frozen=True)
class Result:
    name: str
    framework: str
    elements: int
    lossdsl_seconds: float
    by_hand_seconds: float

    @property
    def cost(self) -> float:
        return self.lossdsl_seconds / self.by_hand_seconds


def torch_calls(case: Case, loss: lossdsl.Loss, arrays: Sequence[np.ndarray]) -> dict[str, Callable]:
    import torch

    torch.compiler.reset()
    pred, label = map(torch.from_numpy, arrays)
    pred.requires_grad_()
    operations, module = torch_operations(), loss.to_torch()

    def call_of(function: Callable) -> Callable:
        compiled = torch.compile(function, fullgraph=True, dynamic=False)

        def call() -> tuple:
            value = compiled(pred, label)
            return value.detach(), *torch.autograd.grad(value, pred)

        return call

    return {
        "lossdsl": call_of(lambda pred, label: module(pred, label)),
        "by hand": call_of(lambda pred, label: case.by_hand(operations, pred, label).mean()),
    }


def jax_calls(case: Case, loss: lossdsl.Loss, arrays: Sequence[np.ndarray]) -> dict[str, Callable]:
    import jax

    pred, label = jax.device_put(arrays)
    operations = jax_operations()

    def call_of(function: Callable) -> Callable:
        compiled = jax.jit(jax.value_and_grad(function))
        return lambda: jax.block_until_ready(compiled(pred, label))

    return {
        "lossdsl": call_of(loss.to_jax()),
        "by hand": call_of(lambda pred, label: case.by_hand(operations, pred, label).mean()),
    }


CALLS = {"torch": torch_calls, "jax": jax_calls}


def measure(case: Case, framework: str, elements: int) -> Result:
    calls = CALLS[framework](case, lossdsl.compile(case.formula, **case.inputs), case.data(elements))
    for ours, theirs in zip(calls["lossdsl"](), calls["by hand"](), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * float(abs(theirs).max()), err_msg=case.name)
    seconds = best_seconds(calls)
    return Result(case.name, framework, elements, seconds["lossdsl"], seconds["by hand"])


def results(frameworks: Sequence[str] = tuple(CALLS), sizes: Sequence[int] = SIZES) -> Iterator[Result]:
    return (measure(case, framework, size) for framework in frameworks for size in sizes for case in CASES)


def main() -> None:
    print("| loss | framework | elements | lossdsl | by hand | cost |\n|---|---|---|---|---|---|")
    costs: dict[tuple[str, int], list[float]] = {}
    for result in results(sys.argv[1:] or tuple(CALLS)):
        times = (f"{seconds * 1e6:,.1f} µs" for seconds in (result.lossdsl_seconds, result.by_hand_seconds))
        cells = result.name, result.framework, f"{result.elements:,}", *times, f"{result.cost:.2f}x"
        print(f"| {' | '.join(cells)} |", flush=True)
        costs.setdefault((result.framework, result.elements), []).append(result.cost)
    print()
    for (framework, size), found in costs.items():
        print(
            f"{framework}, {size:,} elements: geometric mean {geometric_mean(found):.2f}x (target {TARGET}x)"
        )


if __name__ == "__main__":
    main()
