"""Time per Adam step through `MLP.fit`, beside JAX with the whole run in one jitted `lax.scan`.

    python benchmarks/training.py [--all]

Both train in float32 on squared error, from the same weights, on the same batches, and must agree on the
losses before they are timed. JAX gets its batches cut up beforehand; `fit` is timed whole, with its checks
and set-up. Each figure is the best of several runs, taken in turns, and neither includes compiling.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import lossdsl

LEARNING_RATE = 1e-3
CHECKED_EPOCHS = 3


@dataclass(frozen=True)
class Case:
    widths: tuple[int, ...]
    activation: str
    batch_size: int
    batches: int
    target: float | None = None
    """How many times faster than JAX it should be."""

    @property
    def network(self) -> str:
        return f"{'-'.join(map(str, self.widths))} {self.activation}"


CASES = (
    Case((13, 14, 1), "tanh", 60, 7, target=7),
    Case((2, 32, 16, 1), "tanh", 64, 16, target=3.5),
    Case((10, 64, 32, 1), "relu", 32, 32, target=2),
    Case((4, 32, 16, 4), "tanh", 10_000, 1, target=2.6),
    Case((100, 256, 128, 1), "relu", 256, 16, target=1.5),
)
ODD_CASES = (
    Case((7, 20, 9, 3), "tanh", 50, 20),
    Case((10, 64, 32, 1), "relu", 7, 100),
    Case((30, 100, 50, 1), "sigmoid", 128, 32),
    Case((784, 128, 10), "relu", 64, 32),
    Case((50, 500, 300, 5), "gelu", 100, 16),
    Case((200, 1000, 1000, 1), "relu", 500, 2),
)


@dataclass(frozen=True)
class Result:
    case: Case
    lossdsl_microseconds: float
    jax_microseconds: float

    @property
    def ratio(self) -> float:
        return self.jax_microseconds / self.lossdsl_microseconds


Run = Callable[[], Any]
"""Trains, and returns each epoch's loss."""


class Contest:
    def __init__(self, case: Case) -> None:
        generator = np.random.default_rng(0)
        self.case = case
        self.features = generator.standard_normal(
            (case.batches * case.batch_size, case.widths[0]), np.float32
        )
        mixing = generator.standard_normal((case.widths[0], case.widths[-1]), np.float32)
        noise = generator.standard_normal((len(self.features), case.widths[-1]), np.float32)
        self.labels = np.sin(self.features @ mixing) + noise
        self.weights = [
            (generator.standard_normal((a, b), np.float32) * a**-0.5, np.zeros(b, np.float32))
            for a, b in pairwise(case.widths)
        ]

    def lossdsl_run(self, epochs: int) -> Run:
        model = lossdsl.MLP(
            "(pred - label)^2",
            hidden=self.case.widths[1:-1],
            activation=self.case.activation,
            output="identity",
            optimizer="adam",
            learning_rate=LEARNING_RATE,
            schedule="constant",
            weight_decay=0,
            batch_size=self.case.batch_size,
            epochs=epochs,
            validation_split=0,
            standardize=False,
            shuffle=False,
            dtype="float32",
            verbose=False,
        )
        return lambda: model.fit(self.features, self.labels, initial_weights=self.weights).history_["loss"]

    def jax_run(self, epochs: int) -> Run:
        case, optimizer = self.case, optax.adam(LEARNING_RATE)
        activations = {"gelu": lambda x: jax.nn.gelu(x, approximate=False)}
        activation = activations.get(case.activation) or getattr(jax.nn, case.activation)

        def loss(weights: Any, x: Any, y: Any) -> Any:
            for matrix, bias in weights[:-1]:
                x = activation(x @ matrix + bias)
            return jnp.mean((x @ weights[-1][0] + weights[-1][1] - y) ** 2)

        def step(carried: Any, batch: Any) -> Any:
            weights, state = carried
            value, gradient = jax.value_and_grad(loss)(weights, *batch)
            updates, state = optimizer.update(gradient, state)
            return (optax.apply_updates(weights, updates), state), value

        @jax.jit
        def train(weights: Any, batches: Any) -> Any:
            def epoch(carried: Any, _: None) -> Any:
                carried, values = jax.lax.scan(step, carried, batches)
                return carried, values.mean()

            return jax.lax.scan(epoch, (weights, optimizer.init(weights)), length=epochs)

        batches = [table.reshape(case.batches, case.batch_size, -1) for table in (self.features, self.labels)]
        arguments = jax.device_put((self.weights, batches))
        return lambda: jax.block_until_ready(train(*arguments))[1]


def seconds_of(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(case: Case, seconds: float, repeats: int) -> Result:
    """Both sides run the same number of epochs: as many as take JAX about `seconds`."""
    contest = Contest(case)
    ours, theirs = contest.lossdsl_run(CHECKED_EPOCHS), contest.jax_run(CHECKED_EPOCHS)
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-3, err_msg=f"{case.network} trains differently")
    epochs = max(1, round(seconds * CHECKED_EPOCHS / min(seconds_of(theirs) for _ in range(repeats))))
    runs = contest.lossdsl_run(epochs), contest.jax_run(epochs)
    timings = [[seconds_of(run) for run in runs] for _ in range(repeats + 1)]
    best = np.min(timings[1:], axis=0) / (epochs * case.batches) * 1e6
    return Result(case, *best.tolist())


def results(cases: Sequence[Case] = CASES, seconds: float = 0.5, repeats: int = 5) -> Iterator[Result]:
    return (measure(case, seconds, repeats) for case in cases)


def main(everything: bool) -> list[Result]:
    print("| network | batch | lossdsl | JAX scan | ratio | target |\n|---|---|---|---|---|---|")
    shown = []
    for result in results(CASES + ODD_CASES if everything else CASES):
        case = result.case
        times = f"{result.lossdsl_microseconds:,.2f} µs | {result.jax_microseconds:,.2f} µs"
        target = f"{case.target}x" if case.target else ""
        print(
            f"| {case.network} | {case.batch_size:,} | {times} | {result.ratio:.1f}x | {target} |", flush=True
        )
        shown.append(result)
    print()
    return shown


if __name__ == "__main__":
    main("--all" in sys.argv[1:])
