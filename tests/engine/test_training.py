"""Optimisers, shuffling, dropout, early stopping and failure."""

import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch
from engine.engine_cases import (
    SQUARED_ERROR,
    Twin,
    flat,
    make_problem,
    make_trainer,
    normal,
    random_network,
    regression,
)
from scipy.stats import chisquare

from lossdsl.models.engine import ACTIVATIONS, Network, Optimizer, Status, Trainer, evaluate, predict

TORCH_OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
RULES = [(name, {}) for name in TORCH_OPTIMIZERS] + [(name, {"momentum": 0.8}) for name in ("sgd", "rmsprop")]


def train_twin(optimizer, loss_of, rows, batch_size, rates):
    losses = []
    for rate in rates:
        for group in optimizer.param_groups:
            group["lr"] = rate
        values = []
        for start in range(0, rows, batch_size):
            optimizer.zero_grad()
            loss = loss_of(slice(start, start + batch_size))
            loss.backward()
            optimizer.step()
            values.append(loss.item())
        losses.append(np.mean(values))
    return losses


def assert_follows_torch(widths, rows, batch_size, epochs, name, options):
    network = random_network(widths)
    problem, twin, rates = regression(network, rows), Twin(network), np.linspace(3e-3, 1e-3, epochs)
    optimizer = Optimizer(network, name, **options)
    trainer = Trainer(optimizer, problem, learning_rates=rates, batch_size=batch_size, shuffle=False)
    assert trainer.run() == Status.FINISHED
    theirs = TORCH_OPTIMIZERS[name](twin.parameters, **options)
    losses = train_twin(theirs, lambda batch: twin.squared_error(problem, batch), rows, batch_size, rates)
    np.testing.assert_allclose(flat(network.weights), twin.flat, rtol=0, atol=1e-9)
    np.testing.assert_allclose(trainer.losses, losses, rtol=1e-9)


@pytest.mark.parametrize("weight_decay", [0, 0.05])
@pytest.mark.parametrize(("name", "options"), RULES)
def test_each_optimizer_follows_torch(name, options, weight_decay):
    assert_follows_torch((7, 19, 5, 3), 100, 30, 20, name, options | {"weight_decay": weight_decay})


def test_batches_in_many_parts_follow_torch_when_the_last_has_fewer():
    assert_follows_torch((30, 90, 41, 3), 2300, 1000, 3, "adam", {})


def test_learned_scalars_train_in_their_own_unit_and_do_not_decay():
    network = random_network((3, 8, 1), learned={"s": 20.0}, learned_scale={"s": 50.0})
    problem, twin = regression(network, 40, f"learn s = 1; {SQUARED_ERROR}/s + log(s)"), Twin(network)
    optimizer = Optimizer(network, "adam", weight_decay=0.1, gradient_scale=7.0)
    Trainer(optimizer, problem, learning_rates=[0.01] * 5, batch_size=16, shuffle=False).run()
    unit = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    theirs = torch.optim.Adam([{"params": twin.parameters, "weight_decay": 0.1}, {"params": [unit]}])

    def loss_of(batch):
        return 7 * (twin.squared_error(problem, batch) / (50 * unit) + torch.log(50 * unit))

    train_twin(theirs, loss_of, 40, 16, [0.01] * 5)
    assert network.learned["s"] == pytest.approx(50 * unit.item(), rel=1e-9)
    np.testing.assert_allclose(flat(network.weights), twin.flat, rtol=0, atol=1e-9)


def test_pausing_and_pickling_the_optimizer_change_nothing():
    whole, parted = random_network((5, 9, 1)), random_network((5, 9, 1))
    problem, settings = regression(whole, 70), {"batch_size": 16, "dropout": 0.2, "seed": 3}
    make_trainer(whole, problem, 6, **settings).run()
    optimizer = Optimizer(parted, "adam")
    first = Trainer(optimizer, problem, learning_rates=[0.01] * 4, **settings)
    assert (first.run(3), first.epoch, first.run(3), first.epoch) == (Status.PAUSED, 3, Status.FINISHED, 4)
    optimizer = pickle.loads(pickle.dumps(optimizer))
    Trainer(optimizer, problem, learning_rates=[0.01] * 2, **settings).run()
    np.testing.assert_array_equal(flat(optimizer.network.weights), flat(whole.weights))


@pytest.mark.parametrize(("rows", "batch_size"), [(45, 8), (300_000, 70_000)])
def test_shuffling_visits_each_row_once_with_its_own_inputs(rows, batch_size):
    network = random_network((3, 3))
    features, worth = normal(rows, 3), normal(rows) + 5
    formula, label = f"{SQUARED_ERROR} + worth", predict(network, features)
    problem = make_problem(network, formula, features, reduction="sum", label=label, worth=worth)
    trainer = make_trainer(network, problem, 3, rate=0, batch_size=batch_size)
    trainer.run()
    np.testing.assert_allclose(trainer.losses * -(-rows // batch_size), 3 * worth.sum(), rtol=1e-12)


def test_every_order_is_as_likely():
    network = random_network((1, 1))
    trainer = make_trainer(network, regression(network, 4), 4800, batch_size=3)
    orders = Counter()
    while trainer.run(1) == Status.PAUSED:
        orders[tuple(trainer.batch_rows)] += 1
    assert len(orders) == 24
    assert chisquare(list(orders.values())).pvalue > 0.001


def test_the_seed_decides_the_result():
    def trained(seed):
        network = random_network((5, 9, 1))
        make_trainer(network, regression(network, 70), 2, batch_size=16, seed=seed).run()
        return flat(network.weights).tolist()

    assert trained(1) == trained(1) != trained(2)


def test_a_batch_with_no_weight_is_skipped():
    def trained(rows):
        network = random_network((2, 5, 1))
        features, label, weight = normal(24, 2), normal(24), np.repeat([1.0, 0.0, 2.0], 8)
        problem = make_problem(
            network, SQUARED_ERROR, features[rows], label=label[rows], sample_weight=weight[rows]
        )
        trainer = make_trainer(network, problem, 3, batch_size=8, shuffle=False)
        trainer.run()
        return [*flat(network.weights), *trainer.losses]

    assert trained(np.r_[:24]) == trained(np.r_[:8, 16:24])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("formula", "rows"), [(SQUARED_ERROR, 30), (f"sqrt(batch_mean({SQUARED_ERROR}))", 1500)]
)
def test_dropout_steps_along_the_gradient_of_its_own_loss(activation, formula, rows):
    start = random_network((4, 11, 6, 1), activation).weights
    direction = [tuple(normal(*array.shape, seed=9) for array in layer) for layer in start]

    def step(distance):
        network = random_network((4, 11, 6, 1), activation)
        network.weights = [
            (w + distance * dw, b + distance * db) for (w, b), (dw, db) in zip(start, direction, strict=True)
        ]
        problem = regression(network, rows, formula)
        trainer = make_trainer(network, problem, 1, rate=1, optimizer="sgd", batch_size=None, dropout=0.3)
        trainer.run()
        return trainer.losses[0], flat(start) - flat(network.weights)

    slope = (step(1e-7)[0] - step(-1e-7)[0]) / 2e-7
    assert step(0)[1] @ flat(direction) == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dropout_drops_units_independently_and_only_in_training(dtype):
    network = Network((1, 40, 1), "relu", dtype)
    network.weights = [(np.zeros((1, 40)), np.ones(40)), (np.ones((40, 1)), np.zeros(1))]
    problem = make_problem(network, SQUARED_ERROR, np.zeros((4000, 1)), label=np.full(4000, 40.0))
    trainer = make_trainer(network, problem, 20, rate=0, batch_size=None, dropout=0.25, validation=problem)
    trainer.run()
    variance = 40 * 0.25 / 0.75
    assert trainer.losses.mean() == pytest.approx(variance, rel=0.02)
    assert 0.01 < trainer.losses.std() / variance < 0.04
    assert not trainer.validation_losses.any()


@pytest.mark.parametrize(("name", "options"), RULES)
def test_dead_units_leave_no_denormals(name, options):
    network = random_network((2, 4, 1), "relu", np.float32)
    optimizer = Optimizer(network, name, weight_decay=1.0, **options)
    Trainer(optimizer, regression(network, 8), learning_rates=[0.01], batch_size=None).run()
    still = make_problem(network, SQUARED_ERROR, np.zeros((1, 2)), label=np.zeros(1))
    trainer = Trainer(optimizer, still, learning_rates=[0.01] * 100_000, batch_size=None)
    while trainer.run(500) == Status.PAUSED:
        sizes = np.abs([network.parameters, *optimizer.moments])
        assert not ((sizes > 0) & (sizes < np.finfo(np.float32).tiny)).any()
    assert trainer.epoch == 100_000


def test_validation_sees_a_running_average_and_training_does_not():
    plain, averaged = random_network((5, 30, 1)), random_network((5, 30, 1))
    problem, validation = regression(plain, 60), regression(plain, 300, seed=2)
    reference = make_trainer(plain, problem, 9, batch_size=16)
    trainer = make_trainer(averaged, problem, 9, batch_size=16, validation=validation, averaging=0.6)
    average = 0
    for epoch in range(9):
        reference.run(1)
        trainer.run(1)
        memory = min(0.6, epoch / (epoch + 3))
        average = memory * average + (1 - memory) * flat(plain.weights)
        with trainer.as_validated():
            np.testing.assert_allclose(flat(averaged.weights), average, atol=1e-14)
            assert evaluate(averaged, validation) == trainer.validation_losses[-1]
        np.testing.assert_array_equal(flat(averaged.weights), flat(plain.weights))
    trainer.restore_best()
    assert evaluate(averaged, validation) == trainer.validation_losses.min()


def test_patience_stops_and_the_best_weights_return():
    network = random_network((5, 30, 1))
    validation = regression(network, 300, seed=2)
    settings = {"validation": validation, "patience": 4}
    trainer = make_trainer(network, regression(network, 60), 500, rate=0.003, batch_size=16, **settings)
    assert trainer.run() == Status.OUT_OF_PATIENCE
    losses, last_gain = trainer.validation_losses, 0
    for epoch, loss in enumerate(losses):
        assert epoch - last_gain <= 4
        last_gain = epoch if loss < losses[last_gain] else last_gain
    assert len(losses) == len(trainer.losses) == last_gain + 5
    assert trainer.best_epoch == np.argmin(losses) > 0
    assert evaluate(network, validation) == losses[-1]
    trainer.restore_best()
    assert evaluate(network, validation) == losses.min()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("array", "value"), [("label", np.nan), ("label", np.inf), ("features", np.nan), ("features", np.inf)]
)
def test_a_bad_row_stops_training_before_its_step(array, value, shuffle):
    network = random_network((3, 6, 1))
    problem = regression(network, 50)
    trainer = make_trainer(network, problem, 5, batch_size=8, shuffle=shuffle)
    trainer.run(2)
    # An infinite feature saturates tanh: the loss is finite and only the gradient is NaN.
    {"label": problem.row_inputs["label"], "features": problem.features["pred"]}[array][21, 0] = value
    assert (trainer.run(), trainer.epoch) == (Status.NOT_FINITE, 2)
    assert 21 in trainer.batch_rows
    assert len(trainer.batch_rows) <= 8
    assert np.isfinite(flat(network.weights)).all()


def test_a_gradient_too_large_to_square_stops_training():
    network = random_network((1, 1), dtype=np.float32)
    before = flat(network.weights)
    problem = make_problem(network, SQUARED_ERROR, np.full((4, 1), 1e12), label=np.zeros(4))
    assert make_trainer(network, problem, 1, batch_size=None).run() == Status.NOT_FINITE
    np.testing.assert_array_equal(flat(network.weights), before)


def test_a_nan_validation_loss_is_reported():
    network = random_network((3, 1))
    validation = regression(network, 9)
    validation.row_inputs["label"][4] = np.nan
    trainer = make_trainer(network, regression(network, 20), 5, batch_size=8, validation=validation)
    assert (trainer.run(), trainer.epoch, trainer.best_epoch) == (Status.VALIDATION_IS_NAN, 1, None)


@pytest.mark.parametrize("formula", [SQUARED_ERROR, f"sqrt(batch_mean({SQUARED_ERROR}))"])
@pytest.mark.parametrize("batch_size", [64, None])
def test_training_needs_less_memory_than_the_table(formula, batch_size):
    network = random_network((8, 50, 1))
    make_trainer(network, regression(network, 5000, formula), 1, batch_size=batch_size).run()
    problem = regression(network, 200_000, formula)
    tracemalloc.start()
    make_trainer(network, problem, 1, batch_size=batch_size, threads=1).run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < problem.features["pred"].nbytes / 2
