"""The safe curvature trains what the exact one can't, at any scale, as well as a built-in objective."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from boosters import LightGBM, classes, fitted, houses

import lossdsl

X, Y = houses(4000)
TEST_X, TEST_Y = houses(4000, seed=1)
MAE = lossdsl.compile("mae")

# A formula and its output, with the built-in objective of LightGBM and of XGBoost.
BUILT_IN = {
    "absolute": ("abs(pred - label)", None, {"objective": "l1"}, {"objective": "reg:absoluteerror"}),
    "quantile": (
        "r = label - pred; max(0.9*r, -0.1*r)",
        None,
        {"objective": "quantile", "alpha": 0.9},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
    ),
    "poisson": ("poisson", "exp", {"objective": "poisson"}, {"objective": "count:poisson"}),
    "gamma": ("gamma_deviance", "exp", {"objective": "gamma"}, {"objective": "reg:gamma"}),
    "tweedie": ("tweedie", "exp", {"objective": "tweedie"}, {"objective": "reg:tweedie"}),
}


def raw_scores(loss, pred):
    return np.log(pred) if loss.output == "exp" else pred


@pytest.mark.parametrize("kind", BUILT_IN)
def test_as_good_as_the_built_in_objective_in_any_units(engine, kind):
    formula, output, *params = BUILT_IN[kind]
    loss = lossdsl.compile(formula, output=output)
    # One table's ratio varies by a few percent, so each unit gets a table of its own.
    ratios = []
    for seed, unit in enumerate((1e-4, 1, 1e4), start=2):
        features, y = houses(4000, seed)
        built_in = engine.built_in_scores(params[engine.name == "xgboost"], features, y, TEST_X)
        pred = fitted(engine, loss, features, y * unit)(TEST_X) / unit
        ratios.append(loss(raw_scores(loss, pred), TEST_Y) / loss(built_in, TEST_Y))
    assert np.mean(ratios) < 1.03


def test_the_logistic_loss_keeps_its_own_curvature_under_any_multiple(engine):
    label, scores = classes(2)[1], np.linspace(-1, 1, 1500)
    share = 1 / (1 + np.exp(-scores))
    gradient, hessian = engine.objective(lossdsl.compile("1e-5*bce_logits()"))(label, scores)
    np.testing.assert_allclose(gradient, share - label, rtol=1e-4)
    np.testing.assert_allclose(hessian, share * (1 - share), rtol=1e-4)


def test_the_exact_hessian_fails_on_a_robust_loss():
    loss = lossdsl.compile("pseudo_huber")
    safe, exact = (MAE(fitted(LightGBM(), loss, X, Y, hessian=h)(TEST_X), TEST_Y) for h in ("safe", "exact"))
    assert safe < 1.03 * MAE(LightGBM().built_in_scores({"objective": "l1"}, X, Y, TEST_X), TEST_Y)
    assert exact > 3 * safe


@pytest.mark.parametrize(
    ("formula", "output"),
    [
        ("cauchy(c=200)", None),
        ("max(abs(pred - label) - 20, 0)", None),
        ("sqrt(abs(pred - label))", None),
        ("mape", None),
        ("rmse", None),
        ("mae", "exp"),
        ("mse", "exp"),
        ("abs(log(pred/label))", "softplus"),
    ],
)
def test_awkward_losses_close_most_of_the_gap_to_the_truth(engine, formula, output):
    pred = fitted(engine, lossdsl.compile(formula, output=output), X, Y)(TEST_X)
    truth = 1000 * np.exp(1.2 * TEST_X[:, 0] + TEST_X[:, 1] * TEST_X[:, 2])
    loss = lossdsl.compile(formula)
    ours, ideal, constant = (loss(x, TEST_Y) for x in (pred, truth, np.full(len(Y), np.median(Y))))
    assert ours - ideal < 0.15 * (constant - ideal)


@pytest.mark.parametrize(
    ("formula", "output", "threshold"),
    [("hinge", None, 0), ("focal_logits", None, 0), ("dice", "sigmoid", 0.5)],
)
def test_awkward_classifiers_train(engine, formula, output, threshold):
    (features, y), (test, test_y) = classes(2), classes(2, seed=1)
    pred = fitted(engine, lossdsl.compile(formula, output=output), features, y, 50)(test)
    assert np.mean((pred > threshold) == test_y) > np.mean((test[:, 1] > test[:, 0]) == test_y) - 0.05


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_log_scale_is_learned_beside_a_location(engine, unit):
    pred = fitted(engine, lossdsl.compile("gaussian_nll"), X, Y * unit, 60, params={"max_depth": 3})(TEST_X)
    z = (TEST_Y * unit - pred[:, 0]) / np.exp(pred[:, 1])
    assert np.mean(np.abs(z) < 1) == pytest.approx(0.68, abs=0.1)
    assert np.corrcoef(pred[:, 1], np.log(TEST_Y))[0, 1] > 0.8


def test_outputs_whose_minimisers_depend_on_each_other(engine):
    dose = np.random.default_rng(0).uniform(-1, 1, len(Y))
    loss = lossdsl.compile("abs(pred[0] + dose*pred[1] - label)")
    pred = fitted(engine, loss, X[:1500], (1e3 * (X[:, 0] + dose * X[:, 1]))[:1500], 60, dose=dose[:1500])(
        TEST_X
    )
    # A constant is off by 500, and minimisers that were found once, at the start, leave about 200.
    assert np.abs(pred - 1e3 * TEST_X[:, :2]).mean() < 150


def test_tied_labels_do_not_freeze_the_other_rows(engine):
    y, test_y = (1e3 * np.maximum(features[:, 0] - 0.4, 0) for features in (X, TEST_X))
    assert MAE(fitted(engine, MAE, X, y)(TEST_X), test_y) < 0.05 * test_y.mean()


def test_a_log_link_started_at_zero_takes_bounded_steps(engine):
    objective = engine.objective(lossdsl.compile("poisson", output="exp"))
    gradient, hessian = objective(Y * 1e4, np.zeros(len(Y)))
    assert np.abs(gradient / hessian).max() < np.log(Y.mean() * 1e4)
    pred = objective.predict(engine.train(objective, engine.data(X, Y * 1e4)), TEST_X)
    assert np.median(np.abs(pred / (TEST_Y * 1e4) - 1)) < 0.2


@pytest.mark.parametrize("formula", ["mae", "hinge", "tukey", "bce_logits", "mape"])
@pytest.mark.parametrize("label", [np.ones(5), np.array([1.0]), np.array([0.5, 1, 1, 0.5, 1])])
def test_curvature_is_finite_and_positive_wherever_there_is_slope(formula, label):
    objective = LightGBM().objective(lossdsl.compile(formula))
    for score in (-1e6, -30, 0.25, 1, 30, 1e6):
        gradient, hessian = objective(label, np.full(len(label), score))
        assert np.isfinite([gradient, hessian]).all()
        assert ((hessian > 0) | ((hessian == 0) & (gradient == 0))).all()


def test_the_example_lowers_the_asymmetric_cost():
    pytest.importorskip("lightgbm")
    cost = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "asymmetric_cost_lightgbm.py"))[
        "costs"
    ]
    assert cost["formula"] < 0.75 * cost["squared error"]
