import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lossdsl.sklearn import LossClassifier, LossRegressor


@parametrize_with_checks([LossRegressor(), LossClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_search_over_inputs_in_a_pipeline(X, y):
    pipeline = make_pipeline(StandardScaler(), LossRegressor("quantile"))
    grid = {"lossregressor__inputs": [{"q": 0.01}, {"q": 0.5}], "lossregressor__hidden": [(), (32,)]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, y)
    assert search.best_params_ == {"lossregressor__inputs": {"q": 0.5}, "lossregressor__hidden": (32,)}
    assert search.best_score_ > 0.95


def test_per_row_inputs_follow_the_folds(X, y, rng):
    shift = 100 * rng.normal(size=len(y))
    search = GridSearchCV(LossRegressor("(pred + shift - label)^2"), {"seed": [0]}, cv=2)
    assert search.fit(X, y + shift, shift=shift).score(X, y) > 0.95


def test_probabilities_follow_classes_whichever_is_positive(data_folder):
    frame = pd.read_csv(data_folder / "penguins.csv").dropna(subset="sex")
    X, sex = frame.drop(columns="sex"), frame.sex
    for positive in ("female", "male"):
        classifier = LossClassifier("bce", positive=positive).fit(X, sex)
        assert classifier.classes_.tolist() == ["female", "male"]
        assert np.mean((classifier.predict_proba(X)[:, 1] > 0.5) == (sex == "male")) > 0.88
        assert classifier.score(X, sex) > 0.88
