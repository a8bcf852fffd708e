"""`fit`, `evaluate` and `value_and_grad` against the same training written in PyTorch."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from lossdsl import MLP

EXACT = {
    "hidden": (7, 5),
    "activation": "tanh",
    "schedule": "constant",
    "learning_rate": 0.01,
    "batch_size": 32,
    "epochs": 20,
    "validation_split": 0,
    "standardize": False,
    "shuffle": False,
    "dtype": "float64",
}
OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}


@pytest.fixture
def initial(rng):
    return [
        (0.5 * rng.normal(size=shape), 0.1 * rng.normal(size=shape[1])) for shape in pairwise((3, 7, 5, 1))
    ]


def as_parameters(weights):
    return [torch.tensor(array, requires_grad=True) for layer in weights for array in layer]


def forward(parameters, X):
    hidden = torch.tensor(X)
    for matrix, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        hidden = torch.tanh(hidden @ matrix + bias)
    return (hidden @ parameters[-2] + parameters[-1])[:, 0]


def train(optimizer, rows, batch_loss):
    """The mean loss of each epoch's batches."""
    history = []
    for _ in range(EXACT["epochs"]):
        losses = []
        for start in range(0, rows, EXACT["batch_size"]):
            optimizer.zero_grad()
            loss = batch_loss(slice(start, start + EXACT["batch_size"]))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        history.append(np.mean(losses))
    return history


def assert_same(layers, tensors):
    for array, tensor in zip([array for layer in layers for array in layer], tensors, strict=True):
        np.testing.assert_allclose(array, tensor.detach().numpy(), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {}),
        ("sgd", {"momentum": 0.9, "weight_decay": 0.01}),
        ("rmsprop", {}),
        ("rmsprop", {"momentum": 0.5, "weight_decay": 0.01}),
        ("adam", {}),
        ("adam", {"weight_decay": 0.01}),
        ("adamw", {"weight_decay": 0.1}),
    ],
)
def test_each_optimizer_follows_pytorch(X, y, initial, name, options):
    X, y = X[:100], y[:100]
    model = MLP("mse", optimizer=name, **options, **EXACT).fit(X, y, initial_weights=initial)
    parameters = as_parameters(initial)
    optimizer = OPTIMIZERS[name](parameters, lr=0.01, **options)
    history = train(
        optimizer, 100, lambda rows: ((forward(parameters, X[rows]) - torch.tensor(y[rows])) ** 2).mean()
    )
    assert_same(model.weights_, parameters)
    assert model.history_ == {"loss": pytest.approx(history, abs=1e-7)}


def test_weights_row_inputs_learned_scalars_and_penalties_follow_pytorch(X, y, initial, rng):
    X, y, weight, cost = X[:100], y[:100], rng.uniform(0.1, 2, 100), rng.uniform(1, 3, 100)
    formula = "learn s = 0.2; cost*(pred - label)^2/exp(s) + s + lam*sum(net_weights^2)"
    model = MLP(formula, optimizer="adam", **EXACT)
    model.fit(X, y, sample_weight=weight, initial_weights=initial, cost=cost, lam=0.01)
    parameters, s = as_parameters(initial), torch.tensor(0.2, dtype=torch.float64, requires_grad=True)

    def batch_loss(rows):
        w, c, label = (torch.tensor(array[rows]) for array in (weight, cost, y))
        each = c * (forward(parameters, X[rows]) - label) ** 2 / s.exp() + s
        return (each * w).sum() / w.sum() + 0.01 * sum((matrix**2).sum() for matrix in parameters[::2])

    train(torch.optim.Adam([*parameters, s], lr=0.01), 100, batch_loss)
    assert_same(model.weights_, parameters)
    assert model.learned_ == {"s": pytest.approx(s.item(), abs=1e-7)}

    whole = batch_loss(slice(None))
    value, gradients = model.value_and_grad(X, y, sample_weight=weight, cost=cost)
    assert value == pytest.approx(whole.item()) == model.evaluate(X, y, weight, cost=cost)["loss"]
    assert_same(gradients, torch.autograd.grad(whole, parameters))


def test_a_shared_network_follows_pytorch(X, initial):
    first, second = X[:100], X[100:200]
    model = MLP("softplus(worse - better)", optimizer="sgd", reduction="sum", **EXACT)
    model.fit({"better": first, "worse": second}, initial_weights=initial)
    parameters = as_parameters(initial)

    def batch_loss(rows):
        return (forward(parameters, second[rows]) - forward(parameters, first[rows])).exp().log1p().sum()

    train(torch.optim.SGD(parameters, lr=0.01), 100, batch_loss)
    assert_same(model.weights_, parameters)
    np.testing.assert_allclose(model.predict(X), forward(parameters, X).detach(), atol=1e-7)


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        ("cosine", lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)),
        ("linear", lambda optimizer: torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 20)),
    ],
)
def test_schedules_follow_pytorch(X, y, initial, schedule, scheduler):
    X, y = X[:32], y[:32]
    model = MLP("mse", optimizer="sgd", **EXACT | {"schedule": schedule}).fit(X, y, initial_weights=initial)
    parameters = as_parameters(initial)
    optimizer = torch.optim.SGD(parameters, lr=0.01)
    stepper = scheduler(optimizer)
    for _ in range(20):
        optimizer.zero_grad()
        ((forward(parameters, X) - torch.tensor(y)) ** 2).mean().backward()
        optimizer.step()
        stepper.step()
    assert_same(model.weights_, parameters)


def test_gradients_are_in_the_coordinates_of_the_weights_when_standardized(X, y, rng):
    X, y = 100 * X + 7, 1000 * y
    model = MLP("mse", activation="tanh", epochs=3, dtype="float64").fit(X, y)
    start = model.weights_
    direction = [(rng.normal(size=W.shape), rng.normal(size=b.shape)) for W, b in start]
    _, gradients = model.value_and_grad(X, y)

    def error_at(step):
        model.weights_ = [
            (W + step * dW, b + step * db) for (W, b), (dW, db) in zip(start, direction, strict=True)
        ]
        return np.mean((model.predict(X) - y) ** 2)

    slope = sum(
        (g * d).sum() for pair in zip(gradients, direction, strict=True) for g, d in zip(*pair, strict=True)
    )
    assert slope == pytest.approx((error_at(1e-6) - error_at(-1e-6)) / 2e-6, rel=1e-6)
