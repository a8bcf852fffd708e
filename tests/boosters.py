"""Tables, and one way to train either booster through its native interface."""

import numpy as np
import pytest


def houses(rows=1500, seed=0):
    """Features, and skewed positive prices whose noise grows with them."""
    generator = np.random.default_rng(seed)
    X = generator.uniform(-1, 1, (rows, 4))
    return X, 1000 * np.exp(1.2 * X[:, 0] + X[:, 1] * X[:, 2] + generator.normal(0, 0.2, rows))


def classes(count, rows=1500, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.uniform(-1, 1, (rows, 4))
    return X, np.argmax(3 * X[:, :count] + generator.gumbel(size=(rows, count)), axis=1)


def everywhere(start, rows):
    return np.full((rows, *np.shape(start)), start)


class LightGBM:
    name = "lightgbm"

    def __init__(self):
        self.module = pytest.importorskip("lightgbm")
        self.params = {"verbose": -1, "num_threads": 1}

    def objective(self, loss, **keywords):
        return loss.to_lightgbm(**keywords)

    def data(self, X, y, weight=None, start=None):
        return self.module.Dataset(X, y, weight=weight, init_score=start, params=self.params)

    def train(self, objective, data, rounds=100, valid=None, **params):
        watching = {} if valid is None else {"valid_sets": [valid], "feval": objective.metric}
        stopping = [] if valid is None else [self.module.early_stopping(5, verbose=False)]
        params = self.params | params | {"objective": objective}
        return self.module.train(params, data, rounds, callbacks=stopping, **watching)

    def cross_validate(self, objective, data):
        params = self.params | {"objective": objective}
        results = self.module.cv(params, data, 20, nfold=3, stratified=False, feval=objective.metric)
        return results["valid loss-mean"]

    def built_in_scores(self, params, X, y, test, rounds):
        return self.module.train(self.params | params, self.data(X, y), rounds).predict(test, raw_score=True)

    def wrapper(self, kind, **params):
        return getattr(self.module, f"LGBM{kind}")(verbose=-1, n_jobs=1, **params)

    def fit_wrapper(self, wrapper, X, y, start, **keywords):
        return wrapper.fit(X, y, init_score=start, **keywords)


class XGBoost:
    name = "xgboost"

    def __init__(self):
        self.module = pytest.importorskip("xgboost")
        self.params = {"nthread": 1, "eta": 0.1}

    def objective(self, loss, **keywords):
        return loss.to_xgboost(**keywords)

    def data(self, X, y, weight=None, start=None):
        return self.module.DMatrix(X, y, weight=weight, base_margin=start, nthread=1)

    def train(self, objective, data, rounds=100, valid=None, **params):
        watching = {
            "evals": [(valid, "valid")],
            "custom_metric": objective.metric,
            "early_stopping_rounds": 5,
        }
        watching = {} if valid is None else watching
        return self.module.train(
            self.params | params, data, rounds, obj=objective, verbose_eval=False, **watching
        )

    def cross_validate(self, objective, data):
        keywords = {"obj": objective, "custom_metric": objective.metric, "as_pandas": False}
        return self.module.cv(self.params, data, 20, nfold=3, **keywords)["test-loss-mean"]

    def built_in_scores(self, params, X, y, test, rounds):
        booster = self.module.train(self.params | params, self.data(X, y), rounds)
        return booster.inplace_predict(test, predict_type="margin")

    def wrapper(self, kind, **params):
        return getattr(self.module, f"XGB{kind}")(n_jobs=1, learning_rate=0.1, **params)

    def fit_wrapper(self, wrapper, X, y, start, **keywords):
        return wrapper.fit(X, y, base_margin=start, **keywords)


def fitted(engine, loss, X, y, rounds=100, weight=None, params=None, **keywords):
    """A function from features to `pred`, after training from the best constant."""
    objective = engine.objective(loss, **keywords)
    start = objective.initial_score(y, weight)
    params = ({"num_class": len(start)} if np.ndim(start) and np.ndim(y) == 1 else {}) | (params or {})
    booster = engine.train(objective, engine.data(X, y, weight, everywhere(start, len(y))), rounds, **params)
    return lambda features: objective.predict(booster, features)
