"""The ways in which a hand-written objective goes wrong, each against the real library."""

import copy
import pickle
import sys

import numpy as np
import pytest
from boosters import LightGBM, XGBoost, classes, everywhere, fitted, houses
from sklearn.base import clone

import lossdsl
from lossdsl import InputError, NumericError

X, Y = houses()
TEST_X, TEST_Y = houses(seed=1)
MSE, MAE = lossdsl.compile("mse"), lossdsl.compile("mae")
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(Y)).astype(float)
RATE = lossdsl.compile("mean = pred*exposure; mean - label*log(mean)", output="exp")
EXPOSURE = np.random.default_rng(1).uniform(0.2, 5, len(Y))
COUNTS = np.random.default_rng(2).poisson(Y / 100 * EXPOSURE).astype(float)


@pytest.mark.parametrize("weight", [None, WEIGHTS])
def test_exact_derivatives_are_those_of_the_weighted_sum(engine, weight):
    objective = engine.objective(MSE, hessian="exact")
    label, scores = Y.astype(np.float32), np.linspace(0, 3000, len(Y))
    factor = 2 * (np.ones(len(Y)) if weight is None else weight)
    for gradient, hessian in (objective(scores, engine.data(X, Y, weight)), objective(label, scores, weight)):
        np.testing.assert_allclose(gradient, factor * (scores - label), rtol=1e-12)
        np.testing.assert_allclose(hessian, factor, rtol=1e-12)


def test_weighted_squared_error_grows_the_built_in_trees(engine):
    name = "l2" if engine.name == "lightgbm" else "reg:squarederror"
    own = engine.module.train(engine.params | {"objective": name}, engine.data(X, Y, WEIGHTS + 1), 5)
    expected = own.predict(X) if engine.name == "lightgbm" else own.inplace_predict(X)
    np.testing.assert_allclose(fitted(engine, MSE, X, Y, 5, WEIGHTS + 1)(X), expected, rtol=1e-4)


def test_rows_of_weight_zero_have_no_say(engine):
    spoilt = np.where(WEIGHTS == 0, 1e7, Y)
    first, second = (fitted(engine, MAE, X, y, 60, WEIGHTS)(TEST_X) for y in (Y, spoilt))
    assert MAE(second, TEST_Y) == pytest.approx(MAE(first, TEST_Y), rel=0.03)


def test_the_start_is_the_best_constant(engine):
    assert engine.objective(MSE).initial_score(Y, WEIGHTS) == pytest.approx(np.average(Y, weights=WEIGHTS))
    assert np.mean(engine.objective(MAE).initial_score(Y) > Y) == pytest.approx(0.5, abs=1e-3)
    rare = np.arange(50_000) % 5000 == 7
    logit = engine.objective(lossdsl.compile("bce_logits")).initial_score(rare)
    assert logit == pytest.approx(np.log(1 / 4999), abs=1e-5)
    rate = engine.objective(RATE, exposure=EXPOSURE).initial_score(COUNTS)
    assert rate == pytest.approx(np.log(COUNTS.sum() / EXPOSURE.sum()), abs=1e-6)
    shares = np.exp(
        engine.objective(lossdsl.compile("cross_entropy_logits")).initial_score([0, 1, 1, 2, 2, 2])
    )
    np.testing.assert_allclose(shares / shares.sum(), [1 / 6, 2 / 6, 3 / 6], atol=1e-3)


@pytest.mark.parametrize("used", [None, "suggested", 5000.0])
def test_predict_adds_the_start_that_training_used(engine, used):
    objective = engine.objective(MSE)
    suggested = objective.initial_score(Y)
    start = None if used is None else everywhere(suggested if used == "suggested" else used, len(Y))
    booster = engine.train(objective, engine.data(X, Y, start=start))
    assert objective.predict(booster, X).mean() == pytest.approx(Y.mean(), rel=1e-3)
    loaded_objective, loaded_booster = pickle.loads(pickle.dumps((objective, booster)))
    np.testing.assert_array_equal(loaded_objective.predict(loaded_booster, X), objective.predict(booster, X))


def test_predict_takes_a_start_for_each_row(engine):
    objective = engine.objective(lossdsl.compile("poisson", output="exp"))
    booster = engine.train(objective, engine.data(X, COUNTS, start=np.log(10 * EXPOSURE)))
    assert objective.predict(booster, X, start=np.log(10 * EXPOSURE)).sum() == pytest.approx(
        COUNTS.sum(), 0.02
    )


def test_xgboost_adds_a_saved_start_once_and_leaves_the_dmatrix_alone():
    xgboost = XGBoost()
    objective = MSE.to_xgboost()
    start = objective.initial_score(Y)
    plain, with_margin = xgboost.data(X, Y), xgboost.data(X, Y, start=everywhere(start, len(Y)))
    saved = xgboost.train(objective, plain, 10, base_score=start)
    expected = saved.predict(plain)
    unsaved = xgboost.train(objective, with_margin, 10)
    for booster in (saved, unsaved):
        for features in (X, plain, with_margin):
            np.testing.assert_allclose(objective.predict(booster, features), expected, rtol=1e-5)
    assert plain.get_base_margin().size == 0


def test_the_metric_is_the_weighted_mean_loss_of_raw_scores(engine):
    objective = engine.objective(lossdsl.compile("gamma_deviance", output="exp"))
    scores = np.log(TEST_Y)
    expected = lossdsl.compile("gamma_deviance")(TEST_Y, Y, sample_weight=WEIGHTS)
    rest = (False,) if engine.name == "lightgbm" else ()
    assert objective.metric(scores, engine.data(X, Y, WEIGHTS)) == ("loss", pytest.approx(expected), *rest)


def test_early_stopping_follows_the_formula(engine):
    objective = engine.objective(lossdsl.compile("quantile", q=0.9))
    start = everywhere(objective.initial_score(Y), len(Y))
    booster = engine.train(
        objective, engine.data(X, Y, start=start), 2000, engine.data(TEST_X, TEST_Y, start=start)
    )
    options = {"iteration_range": (0, booster.best_iteration + 1)} if engine.name == "xgboost" else {}
    best = booster.best_score if engine.name == "xgboost" else booster.best_score["valid_0"]["loss"]
    assert 20 < booster.best_iteration < 1000
    assert best == pytest.approx(
        objective.loss(objective.predict(booster, TEST_X, **options), TEST_Y), rel=1e-4
    )


def test_xgboost_warns_of_a_metric_that_it_will_round_away():
    data = XGBoost().data(X, Y * 1e-8)
    with pytest.warns(UserWarning, match="six decimals"):
        MSE.to_xgboost().metric(np.zeros(len(Y)), data)


def test_wrappers_match_the_native_interface(engine):
    objective = engine.objective(MAE)
    start = everywhere(objective.initial_score(Y, WEIGHTS), len(Y))
    watching = {
        "sample_weight": WEIGHTS,
    }
    wrapper = engine.wrapper("Regressor", objective=objective, n_estimators=20)
    if engine.name == "xgboost":
        wrapper.set_params(eval_metric=objective.metric)
        watching |= {
            "sample_weight_eval_set": [WEIGHTS],
            "base_margin_eval_set": [start],
            "verbose": False,
            "eval_set": [(X, Y)],
        }
    else:
        watching |= {
            "eval_metric": objective.metric,
            "eval_sample_weight": [WEIGHTS],
            "eval_init_score": [start],
            "eval_X": X,
            "eval_y": Y,
        }
    wrapper = pickle.loads(pickle.dumps(engine.fit_wrapper(clone(wrapper), X, Y, start, **watching)))
    pred = objective.predict(wrapper, X)
    np.testing.assert_allclose(pred, fitted(engine, MAE, X, Y, 20, WEIGHTS)(X), rtol=1e-5)
    [curves] = wrapper.evals_result_.values()
    assert curves["loss"][-1] == pytest.approx(MAE(pred, Y, sample_weight=WEIGHTS), rel=1e-4)


@pytest.mark.parametrize(
    ("count", "formula", "output"), [(2, "bce", "sigmoid"), (3, "cross_entropy", "softmax")]
)
def test_a_classifier_gives_the_formulas_probabilities(engine, count, formula, output):
    (features, y), (test, test_y) = classes(count), classes(count, seed=1)
    loss = lossdsl.compile(formula, output=output)
    objective = engine.objective(loss)
    start = everywhere(objective.initial_score(y), len(y))
    wrapper = engine.fit_wrapper(
        engine.wrapper("Classifier", objective=objective, n_estimators=30), features, y, start
    )
    own = engine.wrapper("Classifier", n_estimators=30).fit(features, y).predict_proba(test)
    shares, plain = objective.predict(wrapper, test), lossdsl.compile(formula)
    assert plain(shares, test_y) == pytest.approx(plain(own[:, 1] if count == 2 else own, test_y), rel=0.02)


def test_several_outputs_keep_their_places_in_either_order(engine):
    levels = [0.1, 0.5, 0.9]
    pred = fitted(engine, lossdsl.compile("quantile"), X, Y, 60, q=levels)(X)
    np.testing.assert_allclose(np.mean(Y[:, None] < pred, axis=0), levels, atol=0.05)


def test_several_targets(engine):
    targets = np.column_stack([Y, X[:, 3] * 1e-3])
    if engine.name == "lightgbm":
        pred = fitted(engine, MAE, X, np.zeros(len(Y)), label=targets)(X)
    else:
        pred = fitted(engine, MAE, X, targets)(X)
    assert (np.abs(pred - targets).mean(axis=0) < 0.2 * targets.std(axis=0)).all()


def test_a_per_row_input_follows_its_rows(engine):
    rate = fitted(engine, RATE, X, COUNTS, exposure=EXPOSURE)(TEST_X)
    assert np.median(np.abs(rate / (TEST_Y / 100) - 1)) < 0.2


def test_a_per_row_input_is_refused_for_other_rows(engine):
    objective = engine.objective(RATE, exposure=EXPOSURE)
    with pytest.raises(InputError, match=r"'exposure'.*1,500 rows and this data has 1,000"):
        engine.cross_validate(objective, engine.data(X, COUNTS))
    with pytest.raises(InputError, match=r"'exposure'.*other labels"):
        engine.train(objective, engine.data(X, COUNTS), 3, valid=engine.data(TEST_X, COUNTS[::-1].copy()))


def test_cross_validation_takes_folds_in_turn(engine):
    curve = engine.cross_validate(engine.objective(MAE), engine.data(X, Y))
    assert curve[-1] < 0.4 * curve[0]


def test_an_objective_serves_new_labels_and_gives_fresh_arrays(engine):
    used, label, scores = engine.objective(MAE), Y.copy(), np.zeros(len(Y))
    first = used(label, scores)
    kept = copy.deepcopy(first)
    label *= -1e3
    np.testing.assert_array_equal(used(label, scores), engine.objective(MAE)(label, scores))
    np.testing.assert_array_equal(first, kept)


@pytest.mark.parametrize("formula", ["bce", "poisson", "cross_entropy", "msle", "log(pred[1]) + pred[0]^2"])
def test_a_formula_undefined_for_some_scores_needs_an_output(engine, formula):
    with pytest.raises(InputError, match="Compile it with an output"):
        engine.objective(lossdsl.compile(formula))


def test_mistakes_are_named(engine):
    for message, attempt in {
        "'safe' or 'exact'": lambda: engine.objective(MAE, hessian="newton"),
        "needs the input 'exposure'": lambda: engine.objective(RATE),
        "Did you mean 'exposure'": lambda: engine.objective(RATE, exposur=1),
        "net_weights": lambda: engine.objective(lossdsl.compile("mse() + sum(net_weights^2)")),
        "With output='exp'": lambda: engine.objective(lossdsl.compile("bce", output="exp")).initial_score(
            [0, 1]
        ),
        "num_class": lambda: engine.train(
            engine.objective(lossdsl.compile("gaussian_nll")), engine.data(X, Y)
        ),
        "labels -1 and 1": lambda: fitted(engine, lossdsl.compile("softplus(-label*pred)"), *classes(2)),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()
    with pytest.raises(NumericError, match="row 2"):
        engine.objective(MAE).initial_score([1, 2, np.nan])


def test_lightgbm_gets_arrays_that_it_need_not_copy():
    data = LightGBM().data(*classes(3))
    for array in lossdsl.compile("cross_entropy_logits").to_lightgbm()(np.zeros((1500, 3), order="F"), data):
        assert array.flags.f_contiguous
        assert array.dtype == np.float32


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost"])
def test_a_missing_booster_gets_the_install_command(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=f"pip install {name}"):
        getattr(MSE, f"to_{name}")()
