"""`Loss.value_and_grad` beside hand-stabilised losses under `jax.jit` and `torch.compile`.

    python benchmarks/kernels.py [--all]

The peers get their own arrays ready-made, with every shape and parameter a constant. lossdsl gets NumPy
arrays and the textbook formula, and allocates its result. All must agree before they are timed.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

import jax
import numpy as np
import torch
from peers import CASES, Case, jax_operations, torch_operations
from sklearn import _loss as sklearn_losses
from timing import best_seconds

import lossdsl

# For each number of elements: the geometric mean and the worst ratio to reach.
TARGETS = {256: (4, 2), 65_536: (3, 1.2), 4_000_000: (2.5, 1)}

BATCH_LEVEL = [
    Case("RMSE", "sqrt(batch_mean((pred - label)^2))", lambda x, p, y: x.sqrt(((p - y) ** 2).mean())),
    Case(
        "Dice",
        "p = sigmoid(pred); 1 - 2*batch_sum(p*label)/(batch_sum(p) + batch_sum(label))",
        lambda x, p, y: 1 - 2 * (x.sigmoid(p) * y).sum() / (x.sigmoid(p).sum() + y.sum()),
        CASES[1].labels,
    ),
]


@dataclass(frozen=True)
class Result:
    name: str
    elements: int
    seconds: dict[str, float]

    @property
    def peer(self) -> str:
        return min(self.seconds.keys() - {"lossdsl"}, key=self.seconds.get)

    @property
    def ratio(self) -> float:
        return self.seconds[self.peer] / self.seconds["lossdsl"]


def mean_of(case: Case, operations):
    def loss(pred, label, *weight):
        values = case.by_hand(operations, pred, label)
        return (values * weight[0]).sum() / weight[0].sum() if weight else values.mean()

    return loss


def measure(case: Case, elements: int, dtype=np.float32, weighted=False, strided=False) -> Result:
    arrays = list(case.data(elements, dtype))
    if weighted:
        arrays.append(np.linspace(0.5, 2, len(arrays[0]), dtype=dtype))
    if strided:
        arrays = [np.repeat(x, 2, axis=0)[::2] for x in arrays]
    loss = lossdsl.compile(case.formula, **case.inputs)
    pred, label, weight = (*arrays, None)[:3]
    torch.compiler.reset()
    in_torch = torch.compile(torch.func.grad_and_value(mean_of(case, torch_operations())), dynamic=False)
    in_jax = jax.jit(jax.value_and_grad(mean_of(case, jax_operations())))
    with jax.enable_x64(dtype is np.float64):
        tensors = [torch.from_numpy(x) for x in arrays]
        on_device = arrays if strided else jax.device_put(arrays)  # JAX has no strided arrays
        calls = {
            "lossdsl": lambda: loss.value_and_grad(pred, label, sample_weight=weight),
            "torch.compile": lambda: in_torch(*tensors),
            "jax.jit": lambda: in_jax(*on_device)[1].block_until_ready(),
        }
        value, gradient = calls["lossdsl"]()
        for peer_value, peer_gradient in (in_torch(*tensors)[::-1], in_jax(*on_device)):
            np.testing.assert_allclose(float(peer_value), value, rtol=2e-3)
            np.testing.assert_allclose(peer_gradient, gradient, atol=2e-3 * abs(gradient).max())
        kind = ", float64" * (dtype is np.float64) + ", weighted" * weighted + ", strided" * strided
        return Result(case.name + kind, elements, best_seconds(calls))


def results(sizes=tuple(TARGETS)) -> Iterator[Result]:
    return (measure(case, elements) for elements in sizes for case in CASES)


def other_results(sizes=(3_001, 1_000_003)) -> Iterator[Result]:
    for elements in sizes:
        yield from (measure(case, elements, np.float64) for case in (CASES[0], CASES[1], CASES[8]))
        yield from (measure(case, elements) for case in BATCH_LEVEL)
        yield measure(CASES[1], elements, weighted=True)
        yield measure(CASES[1], elements, strided=True)


def beside_scikit_learn(sizes=(3_001, 50_000, 1_000_003)) -> Iterator[Result]:
    """`grad_and_hess` in float64. Both sides fill buffers, and scikit-learn uses every core."""
    rivals = [
        ("squared error", "(pred - label)^2/2", sklearn_losses.HalfSquaredError(), CASES[0]),
        ("logit cross-entropy", CASES[1].formula, sklearn_losses.HalfBinomialLoss(), CASES[1]),
        ("Poisson", "m = exp(pred); m - label*log(m)", sklearn_losses.HalfPoissonLoss(), CASES[5]),
        ("Tweedie", f"param power = 1.5; {CASES[5].formula}", sklearn_losses.HalfTweedieLoss(), CASES[5]),
        (
            "softmax, 10 classes",
            "cross_entropy_logits",
            sklearn_losses.HalfMultinomialLoss(n_classes=10),
            CASES[8],
        ),
    ]
    for elements in sizes:
        for name, formula, peer, case in rivals:
            yield Result(
                f"{name}, with the Hessian",
                elements,
                _with_hessian(formula, peer, *case.data(elements, np.float64)),
            )


def _with_hessian(formula, peer, pred, label) -> dict[str, float]:
    label = label.argmax(axis=1).astype(float) if label.ndim > 1 else label
    loss, ours, theirs = lossdsl.compile(formula), *(tuple(np.empty_like(pred) for _ in "gh") for _ in "ab")
    threads = torch.get_num_threads()
    calls = {
        "lossdsl": lambda: loss.grad_and_hess(pred, label, reduction="sum", out=ours),
        "scikit-learn": lambda: peer.gradient_hessian(label, pred, None, *theirs, n_threads=threads),
    }
    np.testing.assert_allclose(*(call() for call in calls.values()), atol=1e-9)
    return best_seconds(calls)


def show(found: Iterator[Result]) -> list[Result]:
    print("| loss | elements | lossdsl | faster peer | ratio |\n|---|---|---|---|---|")
    shown = []
    for result in found:
        ours, theirs = (f"{result.seconds[name] * 1e6:,.1f} µs" for name in ("lossdsl", result.peer))
        cells = result.name, f"{result.elements:,}", ours, f"{theirs} ({result.peer})", f"{result.ratio:.1f}x"
        print(f"| {' | '.join(cells)} |", flush=True)
        shown.append(result)
    print()
    return shown


def main(everything: bool) -> list[Result]:
    found = show(results())
    print("| elements | geometric mean | target | worst | target |\n|---|---|---|---|---|")
    for elements, (mean, worst) in TARGETS.items():
        ratios = [result.ratio for result in found if result.elements == elements]
        print(f"| {elements:,} | {geometric_mean(ratios):.1f}x | {mean}x | {min(ratios):.1f}x | {worst}x |")
    print()
    if everything:
        show(other_results())
        show(beside_scikit_learn())
    return found


if __name__ == "__main__":
    main("--all" in sys.argv[1:])
