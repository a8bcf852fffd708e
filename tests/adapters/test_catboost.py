import pickle
import warnings

import numpy as np
import pytest
from boosters import classes, everywhere, houses

import lossdsl
from lossdsl import InputError

catboost = pytest.importorskip("catboost")

X, Y = houses(1000)
TEST_X, TEST_Y = houses(seed=1)
MSE, MAE = lossdsl.compile("mse"), lossdsl.compile("mae")
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(Y)).astype(float)
SETTINGS = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "learning_rate": 0.2, "depth": 4}


def regressor(objective, iterations=60):
    metric = None if isinstance(objective, str) else objective.metric
    return catboost.CatBoostRegressor(iterations, loss_function=objective, eval_metric=metric, **SETTINGS)


def test_derivatives_are_negated_and_weighted():
    objective = MSE.to_catboost(hessian="exact")
    np.testing.assert_array_equal(
        objective.calc_ders_range([3.0, 0.0], [1.0, 1.0], [1, 5]), [[-4, -2], [10, -10]]
    )
    gradient, matrix = objective.calc_ders_multi([3.0, 0.0], [1.0, 1.0], 2.0)
    np.testing.assert_array_equal(gradient, [-8, 4])
    np.testing.assert_array_equal(matrix, [[-4, 0], [0, -4]])


def test_weighted_squared_error_matches_the_built_in():
    objective = pickle.loads(pickle.dumps(MSE.to_catboost()))
    start = everywhere(objective.initial_score(Y, WEIGHTS), len(Y))
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = regressor(objective, 30).fit(X, Y, sample_weight=WEIGHTS, baseline=start)
    own = regressor("RMSE", 30).fit(X, Y, sample_weight=WEIGHTS).predict(TEST_X)
    assert MSE(objective.predict(model, TEST_X), TEST_Y) == pytest.approx(MSE(own, TEST_Y), rel=0.03)
    [curve] = model.evals_result_["learn"].values()
    assert curve[-1] == pytest.approx(MSE(objective.predict(model, X), Y, sample_weight=WEIGHTS), rel=1e-4)
    pool = catboost.Pool(X, baseline=start)
    np.testing.assert_allclose(objective.predict(model, pool), objective.predict(model, X), rtol=1e-6)


@pytest.mark.parametrize(("unit", "starts"), [(1e-4, True), (1e4, False)])
def test_absolute_error_trains_in_any_units(unit, starts):
    objective = MAE.to_catboost()
    baseline = everywhere(objective.initial_score(Y * unit), len(Y)) if starts else None
    pred = objective.predict(regressor(objective).fit(X, Y * unit, baseline=baseline), TEST_X) / unit
    assert MAE(pred, TEST_Y) < 1.05 * MAE(regressor("MAE").fit(X, Y).predict(TEST_X), TEST_Y)


@pytest.mark.parametrize(
    ("count", "formula", "output"), [(2, "bce", "sigmoid"), (3, "cross_entropy", "softmax")]
)
def test_classes(count, formula, output):
    (features, y), (test, test_y) = classes(count, 300), classes(count, seed=1)
    objective, plain = lossdsl.compile(formula, output=output).to_catboost(), lossdsl.compile(formula)
    metric = objective.metric if count == 2 else "MultiClass"
    model = catboost.CatBoostClassifier(15, loss_function=objective, eval_metric=metric, **SETTINGS)
    own = catboost.CatBoostClassifier(15, leaf_estimation_iterations=1, **SETTINGS).fit(features, y)
    expected = own.predict_proba(test)[:, 1] if count == 2 else own.predict_proba(test)
    assert plain(objective.predict(model.fit(features, y), test), test_y) < 1.05 * plain(expected, test_y)


def test_several_targets():
    targets = np.column_stack([X[:200, 0], 100 + X[:200, 1]])
    objective = MSE.to_catboost(multi_target=True)
    objective.initial_score(targets)
    pred = objective.predict(regressor(objective, 25).fit(X[:200], targets), X[:200])
    assert (np.abs(pred - targets).mean(axis=0) < 0.1).all()


def test_what_needs_all_the_rows_is_refused():
    with pytest.raises(InputError, match=r"'cost'.*without their indices"):
        lossdsl.compile("cost*abs(pred - label)").to_catboost(cost=WEIGHTS)
    with pytest.raises(InputError, match="across the batch"):
        lossdsl.compile("rmse").to_catboost()
