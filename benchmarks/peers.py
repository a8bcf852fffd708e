"""The benchmarked losses: as a user types them here, and stabilised by hand for PyTorch and JAX."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import log
from types import SimpleNamespace

import numpy as np


def torch_operations():
    import torch

    functional = torch.nn.functional
    return SimpleNamespace(
        abs=torch.abs,
        exp=torch.exp,
        log1p=torch.log1p,
        maximum=torch.maximum,
        sigmoid=torch.sigmoid,
        softplus=functional.softplus,
        sqrt=torch.sqrt,
        log_softmax=lambda x: functional.log_softmax(x, -1),
    )


def jax_operations():
    import jax
    import jax.numpy as jnp

    return SimpleNamespace(
        abs=jnp.abs,
        exp=jnp.exp,
        log1p=jnp.log1p,
        maximum=jnp.maximum,
        sigmoid=jax.nn.sigmoid,
        softplus=jax.nn.softplus,
        sqrt=jnp.sqrt,
        log_softmax=jax.nn.log_softmax,
    )


def real_labels(random, rows, outputs):
    return random.normal(size=rows)


def binary_labels(random, rows, outputs):
    return random.integers(0, 2, rows)


def positive_labels(random, rows, outputs):
    return random.gamma(1.0, size=rows) * random.integers(0, 2, rows)


def one_hot_labels(random, rows, outputs):
    return np.eye(outputs)[random.integers(0, outputs, rows)]


@dataclass(frozen=True)
class Case:
    """`by_hand(operations, pred, label)` gives the unreduced loss. Its parameters are constants."""

    name: str
    formula: str
    by_hand: Callable
    labels: Callable = real_labels
    outputs: int = 1
    inputs: dict = field(default_factory=dict)

    def data(self, elements, dtype=np.float32):
        random, rows = np.random.default_rng(0), max(1, elements // self.outputs)
        pred = random.normal(size=(rows, self.outputs) if self.outputs > 1 else rows)
        return pred.astype(dtype), self.labels(random, rows, self.outputs).astype(dtype)


def pseudo_huber(x, pred, label):
    squared = (pred - label) ** 2
    return squared / (x.sqrt(1 + squared / 1.5**2) + 1)


def focal(x, pred, label):
    p, positive, negative = x.sigmoid(pred), x.softplus(-pred), x.softplus(pred)
    return 0.25 * label * (1 - p) ** 2 * positive + 0.75 * (1 - label) * p**2 * negative


def log_cosh(x, pred, label):
    size = x.abs(pred - label)
    return size + x.log1p(x.exp(-2 * size)) - log(2)


def softmax_case(classes):
    return Case(
        f"softmax, {classes:,} classes",
        "-sum(label*log(softmax(pred)))",
        lambda x, pred, label: -(label * x.log_softmax(pred)).sum(-1),
        one_hot_labels,
        classes,
    )


CASES = [
    Case(
        "pseudo-Huber", "(sqrt(1 + ((pred-label)/delta)^2) - 1)*delta^2", pseudo_huber, inputs={"delta": 1.5}
    ),
    Case(
        "logit cross-entropy",
        "p = sigmoid(pred); -label*log(p) - (1 - label)*log(1 - p)",
        lambda x, pred, label: x.softplus(pred) - label * pred,
        binary_labels,
    ),
    Case(
        "focal",
        "p = sigmoid(pred); -alpha*label*(1 - p)^gamma*log(p) - (1 - alpha)*(1 - label)*p^gamma*log(1 - p)",
        focal,
        binary_labels,
        inputs={"alpha": 0.25, "gamma": 2.0},
    ),
    Case("log-cosh", "log(cosh(pred - label))", log_cosh),
    Case(
        "quantile",
        "r = label - pred; max(q*r, (q - 1)*r)",
        lambda x, pred, label: x.maximum(0.9 * (label - pred), -0.1 * (label - pred)),
        inputs={"q": 0.9},
    ),
    Case(
        "Tweedie",
        "m = exp(pred); m^(2 - power)/(2 - power) - label*m^(1 - power)/(1 - power)",
        lambda x, pred, label: x.exp(0.5 * pred) / 0.5 + label * x.exp(-0.5 * pred) / 0.5,
        positive_labels,
        inputs={"power": 1.5},
    ),
    Case(
        "Gaussian NLL",
        "v = exp(pred[1]); 0.5*(log(v) + (label - pred[0])^2/v)",
        lambda x, pred, label: 0.5 * (pred[:, 1] + (label - pred[:, 0]) ** 2 * x.exp(-pred[:, 1])),
        outputs=2,
    ),
    *map(softmax_case, (3, 10, 1000)),
]
