import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import lossdsl
from lossdsl import MLP, InputError, NumericError
from lossdsl.data import scan_parquet

EXACT = {"batch_size": 50, "shuffle": False, "standardize": False, "dtype": "float64", "learning_rate": 0.01}


@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop", "adam", "adamw"])
def test_chunk_by_chunk_it_takes_the_steps_of_one_fit(X, y, optimizer):
    settings = {**EXACT, "optimizer": optimizer, "schedule": "constant", "validation_split": 0}
    model = MLP("huber", **settings, epochs=1).fit(X, y, delta=0.5)
    whole = MLP("huber", **settings, epochs=3).fit(X, y, delta=0.5)
    for _ in range(2):
        model = pickle.loads(pickle.dumps(model))
        assert model.partial_fit(X[:200], y[:200]).partial_fit(X[200:], y[200:]) is model
    np.testing.assert_array_equal(model.predict(X), whole.predict(X))
    assert len(model.history_["loss"]) == 5


def test_from_scratch_it_comes_near_a_fit_on_all_the_rows(rng):
    X = rng.normal(size=(44_000, 3))
    y = 1e4 * (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=len(X)))
    model = MLP("mse")
    for start in [*range(4000, len(X), 1000)] * 3:
        model.partial_fit(X[start : start + 1000], y[start : start + 1000])
    whole = MLP("mse", epochs=3, validation_split=0).fit(X[4000:], y[4000:])
    assert model.evaluate(X[:4000], y[:4000])["rmse"] < 1.05 * whole.evaluate(X[:4000], y[:4000])["rmse"]


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_trained_model_is_not_upset_and_follows_new_rows(X, y, tmp_path, reloaded):
    model = MLP("learn s = 1; (pred - label)^2/s^2 + log(s^2)").fit(X, 1e-4 * y)
    if reloaded:
        model.save(tmp_path / "model")
        model = lossdsl.load(tmp_path / "model")
    before, epochs = model.evaluate(X, 1e-4 * y)["rmse"], len(model.history_["loss"])
    assert model.partial_fit(X, 1e-4 * y).evaluate(X, 1e-4 * y)["rmse"] < 1.1 * before
    for _ in range(40):
        model.partial_fit(X, 1e-4 * (y + 1))
    assert model.evaluate(X, 1e-4 * (y + 1))["rmse"] < 1.5 * before
    assert len(model.history_["loss"]) == len(model.history_["val_loss"]) == epochs + 41
    model.save(tmp_path / "again")
    np.testing.assert_array_equal(lossdsl.load(tmp_path / "again").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("formula", "classes"),
    [
        ("cross_entropy", [2, 5, 9]),
        ("-sum(label*log(pred))", ["a", "b", "c"]),
        ("bce", [0, 1]),
        ("hinge", [-1, 1]),
    ],
)
def test_classes_names_those_that_the_first_rows_lack(X, formula, classes):
    y = np.array(classes)[np.digitize(X[:, 0], [-0.5, 0.5] if len(classes) == 3 else [0])]
    first = y == classes[1]
    model = MLP(formula).partial_fit(X[first], y[first], classes=classes)
    for _ in range(40):
        model.partial_fit(X, y, classes=classes)
    assert model.classes_.tolist() == classes
    assert model.evaluate(X, y)["accuracy"] > 0.9


def test_a_feature_that_starts_constant_comes_into_use(rng, notes):
    frame = pd.DataFrame(
        {"a": rng.normal(size=2000), "late": np.append(np.zeros(500), 50 * rng.normal(size=1500))}
    )
    y = frame.a + frame.late / 50
    model = MLP("mse", verbose=notes).partial_fit(frame[:500], y[:500])
    before = model.predict(frame)
    frozen = copy.deepcopy(model)
    frozen.learning_rate = 0
    np.testing.assert_array_equal(frozen.partial_fit(frame, y).predict(frame), before)
    for _ in range(10):
        model.partial_fit(frame, y)
    assert model.evaluate(frame, y)["r2"] > 0.98
    assert notes.text.count("Now in use: 'late'") == 1


def test_a_failed_call_leaves_the_model_as_it_was(X, y):
    model = MLP("poisson", optimizer="sgd").partial_fit(X, np.round(np.exp(y)))
    before = model.predict(X)
    with pytest.raises(InputError, match="row 0 has label = -3"):
        model.partial_fit(X, np.append(-3, np.round(np.exp(y[1:]))))
    model.learning_rate = 1e6
    with pytest.raises(NumericError):
        model.partial_fit(X, np.round(np.exp(y)))
    np.testing.assert_array_equal(model.predict(X), before)
    assert len(model.history_["loss"]) == 1


def test_it_takes_scanned_files(X, y, tmp_path):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y)
    frame.to_parquet(tmp_path / "more.parquet")
    one, other = (MLP("mse", **EXACT).partial_fit(frame, "y") for _ in range(2))
    one.partial_fit(scan_parquet(tmp_path / "more.parquet"), "y")
    np.testing.assert_array_equal(one.predict(frame), other.partial_fit(frame, "y").predict(frame))


@pytest.mark.parametrize("standardize", [True, False])
def test_new_categories_and_columns_that_start_empty_come_into_use(rng, tmp_path, standardize):
    frame = pd.DataFrame(
        {"town": rng.choice(list("pqr"), 3000), "gaps": rng.normal(size=3000), "late": rng.normal(size=3000)}
    )
    frame["y"] = frame.town.map({"p": 0, "q": 2, "r": -1}) + frame.late
    frame.loc[::7, "gaps"] = np.nan
    first = frame[frame.town == "q"].assign(late=np.nan)
    model = MLP("mse", standardize=standardize, learning_rate=0).partial_fit(first, "y")
    before = model.predict(first)
    np.testing.assert_allclose(model.partial_fit(frame, "y").predict(first), before, rtol=1e-6)
    model.learning_rate = "auto"
    for _ in range(10):
        model.partial_fit(frame, "y")
    model.save(tmp_path / "model")
    assert lossdsl.load(tmp_path / "model").evaluate(frame, "y")["r2"] > 0.99


def test_an_early_checkpoint_doesnt_slow_what_follows(rng, tmp_path):
    X = rng.normal(size=(15_000, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    model = MLP("mse").partial_fit(X[:500], y[:500])
    model.save(tmp_path / "model")
    errors = []
    for own in (model, lossdsl.load(tmp_path / "model")):
        for start in range(500, len(X), 500):
            own.partial_fit(X[start : start + 500], y[start : start + 500])
        errors.append(own.evaluate(X, y)["rmse"])
    assert errors[1] < 1.5 * errors[0] < y.std() / 3


@pytest.mark.parametrize(
    ("name", "value"),
    [("loss", "mae"), ("hidden", 4), ("activation", "tanh"), ("dtype", "float64"), ("metrics", "mae")],
)
def test_a_setting_that_cant_change_is_refused(X, y, name, value):
    model = MLP("mse").partial_fit(X, y)
    setattr(model, name, value)
    with pytest.raises(InputError, match=f"{name} has changed"):
        model.partial_fit(X, y)


def test_wrong_classes_are_refused(X):
    model = MLP("cross_entropy").partial_fit(X, X[:, 0].argsort() % 3)
    for classes, message in (([0, 1, 2, 3], "classes has changed"), (3, "must be a list")):
        with pytest.raises(InputError, match=message):
            model.partial_fit(X, np.zeros(len(X)), classes=classes)
