import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from lossdsl import MLP, InputError


@pytest.fixture
def weight(X, rng):
    return rng.uniform(0.5, 2, len(X))


def test_regression_metrics(X, y, weight):
    targets = pd.DataFrame({"a": y, "b": 10 * X[:, 2]})
    model = MLP("mse", epochs=2).fit(X, targets)
    scores, pred = model.evaluate(X, targets, weight), model.predict(X)
    error = metrics.mean_squared_error(targets, pred, sample_weight=weight)
    assert scores["loss"] == pytest.approx(error, rel=1e-5)
    assert scores["rmse"] == pytest.approx(np.sqrt(error))
    assert scores["r2"] == pytest.approx(metrics.r2_score(targets, pred, sample_weight=weight))
    assert scores["mae_a"] == pytest.approx(metrics.mean_absolute_error(y, pred[:, 0], sample_weight=weight))


@pytest.mark.parametrize("formula", ["bce", "bce_logits"])
def test_binary_metrics(X, y, weight, rng, formula):
    classes = np.where(y + rng.normal(size=len(y)) > 0, "ill", "well")
    model = MLP(formula, epochs=2, positive="ill", metrics=["precision", "recall", "log_loss"]).fit(
        X, classes
    )
    pred = model.predict(X).astype(float)
    chance, ill = expit(pred) if formula == "bce_logits" else pred, classes == "ill"
    np.testing.assert_allclose(model.predict_proba(X), np.column_stack([1 - chance, chance]), atol=1e-6)
    assert np.array_equal(model.predict_class(X) == "ill", chance > 0.5)
    expected = {
        "loss": metrics.log_loss(ill, chance, sample_weight=weight),
        "log_loss": metrics.log_loss(ill, chance, sample_weight=weight),
        "auc": metrics.roc_auc_score(ill, chance, sample_weight=weight),
        **{
            name: getattr(metrics, f"{name}_score")(ill, chance > 0.5, sample_weight=weight)
            for name in ("accuracy", "balanced_accuracy", "precision", "recall", "f1")
        },
    }
    assert model.evaluate(X, classes, weight) == pytest.approx(expected, rel=1e-5)


def test_multiclass_metrics(X, y, weight):
    classes = np.digitize(y, [-1, 0, 1]) * 10
    model = MLP("cross_entropy_logits", epochs=2, metrics="auc").fit(X, classes)
    shares, chosen = softmax(model.predict(X).astype(float), axis=1), model.predict_class(X)
    assert np.array_equal(chosen, 10 * shares.argmax(axis=1))
    expected = {
        "loss": metrics.log_loss(classes, shares, sample_weight=weight),
        "accuracy": metrics.accuracy_score(classes, chosen, sample_weight=weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(classes, chosen, sample_weight=weight),
        "f1": metrics.f1_score(classes, chosen, average="macro", sample_weight=weight),
        "auc": metrics.roc_auc_score(classes, shares, multi_class="ovr", sample_weight=weight),
    }
    assert model.evaluate(X, classes, weight) == pytest.approx(expected, rel=1e-5)


def test_metrics_are_recorded_by_epoch_and_formulas_take_their_own_inputs(X, y, weight):
    cost = "price*abs(pred - label)"
    model = MLP("mse", epochs=6, metrics=["rmse", cost]).fit(X, y, price=weight)
    history, rows = model.history_, model.validation_rows_
    assert {name: len(values) for name, values in history.items()} == dict.fromkeys(
        ["loss", "val_loss", "rmse", "val_rmse", cost, f"val_{cost}"], 6
    )
    np.testing.assert_allclose(np.square(history["val_rmse"]), history["val_loss"], rtol=1e-5)
    costs = weight * np.abs(model.predict(X) - y)
    assert history[f"val_{cost}"][model.best_epoch_ - 1] == pytest.approx(costs[rows].mean(), rel=1e-5)
    assert model.evaluate(X, y, price=weight)[cost] == pytest.approx(costs.mean(), rel=1e-5)


def test_a_metric_that_does_not_suit_the_task_is_refused(X, y):
    with pytest.raises(InputError, match="accuracy needs classes"):
        MLP("mse", metrics=["accuracy"]).fit(X, y)
    with pytest.raises(InputError, match="one output for each target"):
        MLP("quantile", metrics=["mae"]).fit(X, y, q=[[0.1, 0.9]])
