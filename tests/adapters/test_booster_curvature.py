"""The safe curvature trains what the exact one can't, at any scale, as well as a built-in objective."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from boosters import LightGBM, XGBoost, classes, everywhere, fitted, houses

import lossdsl

X, Y = houses(4000)
TEST_X, TEST_Y = houses(4000, seed=1)
MAE = lossdsl.compile("mae")

# The built-in objectives of LightGBM and of XGBoost.
BUILT_IN = {
    "squared": ({"objective": "l2"}, {"objective": "reg:squarederror"}),
    "absolute": ({"objective": "l1"}, {"objective": "reg:absoluteerror"}),
    "quantile": (
        {"objective": "quantile", "alpha": 0.9},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
    ),
    "poisson": ({"objective": "poisson"}, {"objective": "count:poisson"}),
    "gamma": ({"objective": "gamma"}, {"objective": "reg:gamma"}),
    "tweedie": ({"objective": "tweedie"}, {"objective": "reg:tweedie"}),
    "logistic": ({"objective": "binary"}, {"objective": "binary:logistic"}),
}
KINKED = {"absolute": "3*abs(pred - label)", "quantile": "r = label - pred; max(9*r, -r)"}


def built_in_scores(engine, kind, features, y, test, rounds=100):
    return engine.built_in_scores(BUILT_IN[kind][engine.name == "xgboost"], features, y, test, rounds)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
@pytest.mark.parametrize(
    ("kind", "formula", "output"),
    [
        ("poisson", "poisson", "exp"),
        ("poisson", "7*(exp(pred) - label*pred)", None),
        ("gamma", "gamma_deviance", "exp"),
        ("tweedie", "tweedie", "exp"),
        ("tweedie", "1e-3*(label/sqrt(pred) + sqrt(pred))", "exp"),
    ],
)
def test_any_spelling_of_a_glm_grows_the_built_in_trees(engine, kind, formula, output, unit):
    features, y = X[:500], unit * 200 * Y[:500] ** 0.25
    assert y.max() < 2 * y.mean(), "a bound on the step would apply"
    pred = fitted(engine, lossdsl.compile(formula, output=output), features, y, 5)(features)
    expected = built_in_scores(engine, kind, features, y, features, 5)
    np.testing.assert_allclose(np.log(pred) if output else pred, expected, atol=1e-4)


def test_no_row_of_counts_asks_xgboost_for_more_than_its_own_longest_rise():
    y = np.append(np.ones(999), 1000)
    objective = XGBoost().objective(lossdsl.compile("poisson", output="exp"))
    gradient, hessian = objective(y, np.full(len(y), objective.initial_score(y)))
    assert np.max(-gradient / hessian) == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("kind", "formula", "output"),
    [
        *((kind, formula, None) for kind, formula in KINKED.items()),
        ("poisson", "poisson", "exp"),
        ("gamma", "gamma_deviance", "exp"),
        ("tweedie", "tweedie", "exp"),
    ],
)
def test_in_any_units_as_good_as_the_built_in_objective_in_ordinary_ones(engine, kind, formula, output):
    loss, ratios = lossdsl.compile(formula), []
    # Once trees differ at all, one table's ratio scatters by some percent: see the benchmark's control.
    # At 1e-12, XGBoost's own GLMs grow no tree at all.
    for seed, unit in enumerate((1e-4, 1, 1e4, 1e-12) if output else (1e-4, 1, 1e4), start=2):
        features, y = houses(4000, seed)
        pred = fitted(engine, lossdsl.compile(formula, output=output), features, y * unit)(TEST_X) / unit
        scores = built_in_scores(engine, kind, features, y, TEST_X)
        ratios.append(loss(pred, TEST_Y) / loss(np.exp(scores) if output else scores, TEST_Y))
    assert np.mean(ratios) < 1.03


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize("kind", KINKED)
def test_boosted_grows_the_built_in_trees_for_a_kinked_loss(engine, kind, unit):
    features, y = X[:500], Y[:500] * unit
    model = lossdsl.Boosted(KINKED[kind], engine.name, n_estimators=5, threads=1).fit(features, y)
    expected = built_in_scores(engine, kind, features, y, features, 5)
    np.testing.assert_allclose(model.predict(features), expected, rtol=1e-4)


def test_boosted_grows_the_built_in_trees_for_skewed_counts(engine):
    features, y = X[:500], np.round(Y[:500] / 50)
    model = lossdsl.Boosted("poisson", engine.name, n_estimators=5, threads=1).fit(features, y)
    expected = built_in_scores(engine, "poisson", features, y, features, 5)
    np.testing.assert_allclose(np.log(model.predict(features)), expected, atol=1e-4)


def test_the_logistic_loss_keeps_its_own_curvature_under_any_multiple(engine):
    label, scores = classes(2)[1], np.linspace(-1, 1, 1500)
    share = 1 / (1 + np.exp(-scores))
    gradient, hessian = engine.objective(lossdsl.compile("1e-5*bce_logits()"))(label, scores)
    np.testing.assert_allclose(gradient, share - label, rtol=1e-4)
    np.testing.assert_allclose(hessian, share * (1 - share), rtol=1e-4)


def test_the_exact_hessian_fails_on_a_robust_loss():
    loss = lossdsl.compile("pseudo_huber")
    safe, exact = (MAE(fitted(LightGBM(), loss, X, Y, hessian=h)(TEST_X), TEST_Y) for h in ("safe", "exact"))
    assert safe < 1.03 * MAE(built_in_scores(LightGBM(), "absolute", X, Y, TEST_X), TEST_Y)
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
def test_awkward_classifiers_are_not_significantly_worse_than_the_logistic_loss(
    engine, formula, output, threshold
):
    (features, y), (test, test_y) = classes(2), classes(2, seed=1)
    pred = fitted(engine, lossdsl.compile(formula, output=output), features, y, 50)(test)
    logistic = built_in_scores(engine, "logistic", features, y, test, 50)
    gained = ((pred > threshold) == test_y).astype(int) - ((logistic > 0) == test_y)
    assert gained.mean() > -3 * gained.std() / np.sqrt(len(gained))


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_log_scale_is_learned_beside_a_location(engine, unit):
    pred = fitted(engine, lossdsl.compile("gaussian_nll"), X, Y * unit, 60, params={"max_depth": 3})(TEST_X)
    z = (TEST_Y * unit - pred[:, 0]) / np.exp(pred[:, 1])
    assert np.mean(np.abs(z) < 1) == pytest.approx(0.68, abs=0.1)
    assert np.corrcoef(pred[:, 1], np.log(TEST_Y))[0, 1] > 0.8


def test_minimisers_that_depend_on_each_other_follow_the_scores(engine):
    generator, y = np.random.default_rng(0), Y[:500]
    dose = generator.uniform(0.5, 2, len(y))
    objective = engine.objective(lossdsl.compile("abs(pred[0] + dose*pred[1] - label)"), dose=dose)
    objective(y, everywhere(objective.initial_score(y), len(y)))
    scores = generator.normal(0, 1000, (len(y), 2))
    gradient, hessian = objective(y, scores)
    residual = scores[:, 0] + dose * scores[:, 1] - y
    # A row's step is its distance to the minimiser, plus a margin that all rows share.
    margins = np.abs(gradient / hessian) - np.abs(np.column_stack([residual, residual / dose]))
    assert margins.min() > 0
    np.testing.assert_allclose(margins, everywhere(np.median(margins, axis=0), len(y)), rtol=1e-3)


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
