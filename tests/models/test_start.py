"""The best constant, and training at any scale of the labels."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from lossdsl import MLP

PSEUDO_HUBER = "(sqrt(1 + ((pred-label)/delta)^2) - 1)*delta^2"


def start_of(formula, X, y, *, sample_weight=None, **inputs):
    model = MLP(formula, epochs=0, validation_split=0).fit(X, y, sample_weight, **inputs)
    model.weights_ = [(0 * matrix, bias) for matrix, bias in model.weights_]
    return model.predict(X[:1])[0]


@pytest.mark.parametrize("scale", [1e-4, 1, 1e6])
def test_starts_at_the_best_constant(X, rng, scale):
    y = scale * rng.lognormal(size=len(X))
    assert start_of("mse", X, y) == pytest.approx(y.mean(), rel=1e-3)
    assert start_of("poisson", X, y) == pytest.approx(y.mean(), rel=1e-3)
    assert np.mean(y < start_of("quantile", X, y, q=0.9)) == pytest.approx(0.9, abs=0.002)
    location, log_scale = start_of("gaussian_nll", X, y)
    assert (location, np.exp(log_scale)) == pytest.approx((y.mean(), y.std()), rel=2e-3)
    best = minimize_scalar(lambda c: np.hypot(1, c - y / scale).mean(), (0, 2)).x
    assert start_of(PSEUDO_HUBER, X, y, delta=scale) == pytest.approx(best * scale, rel=2e-3)


def test_the_start_respects_weights_exposure_and_class_shares(X, rng):
    counts, amounts = rng.poisson(3, len(X)), rng.uniform(1, 900, len(X))
    assert start_of("mse", X, counts, sample_weight=amounts) == pytest.approx(
        np.average(counts, weights=amounts)
    )
    rate = start_of("poisson(pred*t, label)", X, counts, t=amounts)
    assert rate == pytest.approx(counts.sum() / amounts.sum(), rel=1e-3)
    classes = rng.choice(3, len(X), p=[0.9, 0.08, 0.02])
    assert start_of("cross_entropy", X, classes) == pytest.approx(np.bincount(classes) / len(X), rel=2e-3)


def test_an_untrained_model_predicts_about_the_constant(X, y):
    pred = MLP("mse", epochs=0, validation_split=0).fit(X, y + 50).predict(X)
    assert np.abs(pred - 50 - y.mean()).max() < 0.03 * y.std()


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "sgd"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1e6, 0), (1e-20, 0), (1e20, 0), (1, 1e8)])
def test_defaults_work_at_any_scale(X, y, optimizer, scale, shift):
    model = MLP("mse", optimizer=optimizer).fit(X, scale * y + shift)
    assert np.sqrt(np.mean(((model.predict(X) - shift) / scale - y) ** 2)) < 0.15


@pytest.mark.parametrize("scale", [1e-4, 1e6])
@pytest.mark.parametrize(
    ("formula", "to_spread"),
    [
        ("gaussian_nll", np.exp),
        ("v = softplus(pred[1]); (label - pred[0])^2/v + log(v)", lambda x: np.logaddexp(0, x) ** 0.5),
    ],
)
def test_mean_and_spread_at_any_scale(rng, scale, formula, to_spread):
    x = rng.uniform(-1, 1, 3000)
    spread = 0.3 + 0.2 * x
    pred = MLP(formula).fit(x, scale * (2 * x + spread * rng.normal(size=len(x)))).predict(x)
    assert np.abs(pred[:, 0] / scale - 2 * x).mean() < 0.04
    assert np.abs(to_spread(pred[:, 1]) / scale / spread - 1).mean() < 0.1


@pytest.mark.parametrize("scale", [1e-4, 1, 1e6])
@pytest.mark.parametrize(
    ("formula", "to_sigma"),
    [
        ("learn s = 0; ((pred - label)/exp(s))^2/2 + s", np.exp),
        ("learn s = 1; ((pred - label)/s)^2/2 + log(abs(s))", np.abs),
    ],
)
def test_a_learned_scalar_finds_the_noise_at_any_scale(rng, scale, formula, to_sigma):
    x = rng.normal(size=3000)
    model = MLP(formula).fit(x, scale * (x + 0.3 * rng.normal(size=len(x))))
    assert to_sigma(model.learned_["s"]) / scale == pytest.approx(0.3, rel=0.12)


def test_a_scalar_with_no_best_value_is_left_to_training(X, y):
    # Barron's loss only falls as its shape does.
    assert -20 < MLP("learn shape = 1; barron(alpha=shape)").fit(X, y).learned_["shape"] < 1


def test_the_components_of_a_mixture_part(X, rng):
    mixture = "s = exp(pred[4:6]); -log(sum(softmax(pred[0:2]) * exp(-((label - pred[2:4])/s)^2/2) / s))"
    y = rng.choice([-200, 200], len(X)) + 30 * rng.normal(size=len(X))
    means = MLP(mixture).fit(X, y).predict(X)[:, 2:4].mean(axis=0)
    assert sorted(means) == pytest.approx([-200, 200], abs=10)


def test_a_loss_with_no_best_constant_still_trains(X, y):
    correlation = """
        centred(x) = x - batch_mean(x)
        p = centred(pred); y = centred(label)
        -batch_mean(p*y) / sqrt(batch_mean(p^2) * batch_mean(y^2))
    """
    model = MLP(correlation).fit(X, y)
    assert np.corrcoef(model.predict(X), y)[0, 1] > 0.98
    assert "rmse" not in model.evaluate(X, y)


@pytest.mark.parametrize("scale", [1e-8, 1e7])
def test_a_loss_beyond_float32_trains_in_float64(X, y, scale):
    model = MLP("(pred - label)^6").fit(X, scale * y)
    assert model.predict(X).dtype == np.float64
    assert model.evaluate(X, scale * y)["r2"] > 0.8


def test_a_steep_loss_starts_at_its_best_constant(X, rng):
    y = 50 * rng.normal(size=len(X))
    best = -np.log(np.mean(np.exp(-y)))
    assert start_of("r = pred - label; exp(r) - r - 1", X, y) == pytest.approx(best, abs=0.01)
