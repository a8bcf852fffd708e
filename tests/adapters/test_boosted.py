import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from boosters import fitted, houses

import lossdsl
from lossdsl import Boosted, InputError, NumericError
from lossdsl.cli import main
from lossdsl.models import Reporter

X, Y = houses()
TEST_X, TEST_Y = houses(seed=1)
MAE = lossdsl.compile("mae")
DATA = Path(__file__).parents[2] / "examples" / "data"


@pytest.fixture
def boosted(engine):
    return lambda loss, **settings: Boosted(
        loss, engine.name, **{"n_estimators": 40, "threads": 1} | settings
    )


def test_it_trains_what_the_objective_does(engine, boosted):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(Y))
    model = boosted("gamma_deviance").fit(X, Y, weights)
    expected = fitted(engine, lossdsl.compile("gamma_deviance", output="exp"), X, Y, 40, weights)(X)
    assert model.output_ == "exp"
    assert np.median(np.abs(model.predict(X) / expected - 1)) < 1e-3
    assert model.history_["loss"][-1] == pytest.approx(model.evaluate(X, Y, weights)["loss"], rel=1e-4)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e15, 0), (1e-3, 1e9)])
def test_the_labels_units_and_origin_do_not_matter(boosted, unit, offset):
    usual, odd = (boosted("mae").fit(X, Y * a + b).predict(TEST_X) for a, b in ((1, 0), (unit, offset)))
    assert MAE((odd - offset) / unit, TEST_Y) == pytest.approx(MAE(usual, TEST_Y), rel=0.03)


def test_early_stopping_keeps_the_best_round(boosted):
    model = boosted("quantile", n_estimators=2000, patience=5, metrics=["mae"])
    model.fit(X, Y * 1e-8, validation_data=(TEST_X, TEST_Y * 1e-8), q=0.8)
    curve = model.history_["val_loss"]
    assert 10 < model.n_estimators_ == model.best_epoch_ == np.argmin(curve) + 1 == len(curve) - 5
    scores = model.evaluate(TEST_X, TEST_Y * 1e-8)
    assert scores["loss"] == pytest.approx(min(curve), rel=1e-4)
    assert scores["mae"] == pytest.approx(model.history_["val_mae"][model.best_epoch_ - 1], rel=1e-4)


def test_a_column_stays_aligned_through_the_validation_split(boosted):
    years = np.random.default_rng(0).uniform(0.1, 10, len(Y))
    table = pd.DataFrame(X, columns=list("abcd")).assign(years=years, claims=np.round(Y / 100 * years))
    model = boosted("mean = pred*exposure; mean - label*log(mean)", validation_split=0.2, n_estimators=100)
    rate = model.fit(table, "claims", exposure="years").predict(TEST_X)
    assert len(model.validation_rows_) == 300
    assert np.median(np.abs(rate / (TEST_Y / 100) - 1)) < 0.2


def test_several_targets_with_gaps(boosted):
    targets = np.column_stack([Y, X[:, 3]])
    given = np.where(np.random.default_rng(0).random(targets.shape) < 0.3, np.nan, targets)
    pred = boosted("where(isnan(label), 0, (pred - label)^2)", n_estimators=100).fit(X, given).predict(X)
    assert (np.abs(pred - targets).mean(axis=0) < 0.2 * targets.std(axis=0)).all()


def test_leaves_get_their_rows_best_step_under_a_kink_that_differs_by_row(boosted):
    generator = np.random.default_rng(0)
    group, (cost, weights) = np.sign(X[:, :1]), generator.uniform(0.2, 5, (2, len(Y)))
    model = boosted("max(cost*(label - pred), pred - label)", n_estimators=1, learning_rate=1)
    pred = model.fit(group, Y, weights, cost=cost).predict(group)
    for rows in (group[:, 0] < 0, group[:, 0] > 0):
        labels = np.sort(Y[rows])
        residuals = Y[rows] - labels[:, None]
        best = np.argmin(np.maximum(cost[rows] * residuals, -residuals) @ weights[rows])
        assert labels[best - 1] <= pred[rows][0] <= labels[best + 1]


def test_set_leaves_are_saved_for_every_output(boosted, tmp_path):
    targets = np.column_stack([Y, X[:, 3]])
    targets[::3, 0] = np.nan
    boosted("where(isnan(label), 0, abs(pred - label))").fit(X, targets).save(tmp_path / "model")
    model = lossdsl.load(tmp_path / "model")
    assert model.evaluate(X, targets)["loss"] == pytest.approx(model.history_["loss"][-1], rel=1e-5)
    assert (np.nanmean(np.abs(model.predict(X) - targets), axis=0) < 0.2 * np.nanstd(targets, axis=0)).all()


def test_a_monotone_constraint_holds_under_a_kinked_loss(boosted):
    model = boosted("mae", monotone_constraints=(1, 0, 0, 0)).fit(X, Y)
    rises = model.predict(np.add(X, [0.05, 0, 0, 0])) - model.predict(X)
    assert rises.min() >= 0 < rises.mean()


def test_text_classes_and_the_model_file(boosted, tmp_path):
    penguins = pd.read_csv(DATA / "penguins.csv")
    model = boosted("cross_entropy", max_depth=3).fit(penguins, "species")
    assert model.evaluate(penguins, "species")["accuracy"] > 0.98
    model.save(tmp_path / "model")
    for copy in (lossdsl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(penguins), model.predict_proba(penguins))
        assert set(copy.predict_class(penguins)) == {"Adelie", "Chinstrap", "Gentoo"}
        assert (copy.history_, copy.engine_params) == (model.history_, {"max_depth": 3})


def test_a_format_1_file_still_loads(engine):
    model = lossdsl.load(Path(__file__).with_name(f"penguins_{engine.name}_format_1.safetensors"))
    pred = model.predict(pd.read_csv(DATA / "penguins.csv").iloc[[0, 3, 200]])
    as_when_saved = {"lightgbm": [3916.384, 3523.142, 4693.912], "xgboost": [3797.037, 3537.955, 4736.1]}
    np.testing.assert_allclose(pred, as_when_saved[engine.name], rtol=1e-6)


@pytest.mark.parametrize("features", [X[:5], np.ones((5, 2))], ids=["few rows", "constant"])
@pytest.mark.parametrize("rounds", [0, 3])
def test_with_nothing_to_split_it_stays_near_the_best_constant(boosted, features, rounds, tmp_path):
    boosted("mse", n_estimators=rounds, min_child_weight=9).fit(features, Y[:5]).save(tmp_path / "model")
    np.testing.assert_allclose(lossdsl.load(tmp_path / "model").predict(features), Y[:5].mean(), rtol=1e-5)


def test_the_seed_decides_the_sampling(boosted):
    first, again, other = (
        boosted("mse", seed=s, colsample_bytree=0.5).fit(X, Y).predict(X) for s in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_dart_keeps_all_its_rounds(engine, boosted):
    dart = {"boosting": "dart"} if engine.name == "lightgbm" else {"booster": "dart", "rate_drop": 0.1}
    model = boosted("mse", n_estimators=15, patience=1, **dart).fit(X, Y, validation_data=(TEST_X, TEST_Y))
    assert model.n_estimators_ == 15
    assert model.evaluate(TEST_X, TEST_Y)["loss"] == pytest.approx(model.history_["val_loss"][-1], rel=1e-4)


def test_ctrl_c_keeps_the_trees_so_far(boosted):
    class Impatient(Reporter):
        def progress(self, progress):
            if progress.epoch == 7:
                raise KeyboardInterrupt

    model = boosted("mse", verbose=Impatient()).fit(X, Y)
    assert model.interrupted_
    np.testing.assert_array_equal(model.predict(X), boosted("mse", n_estimators=7).fit(X, Y).predict(X))


def test_mistakes_are_named(engine, boosted):
    for message, attempt in {
        "can't learn 's'": lambda: boosted("learn s = 0; (pred - label)^2*exp(-s) + s"),
        "net_weights": lambda: boosted("mse() + sum(net_weights^2)"),
        "Did you mean 'lightgbm'": lambda: Boosted("mse", "lightgmb"),
        "learning_rate must be": lambda: boosted("mse", learning_rate=0),
        "the formula is the objective": lambda: boosted("mse", objective="huber"),
        f"{engine.name} says": lambda: boosted("mse", subsample=7).fit(X, Y),
        "not a dict": lambda: boosted("mse").fit({"pred": X}, Y),
        "Call fit first": lambda: boosted("mse").predict(X),
        "outside the formula's domain": lambda: boosted("gamma_deviance", output="exp").fit(X, Y - 500),
    }.items():
        with pytest.raises(InputError, match=message):
            attempt()
    with pytest.raises(NumericError, match=r"round 1.*NaN at row"):
        boosted("poisson", output="identity", learning_rate=5).fit(X, Y)


def test_a_misspelt_lightgbm_parameter_is_refused():
    pytest.importorskip("lightgbm")
    with pytest.raises(InputError, match="Did you mean 'num_leaves'"):
        Boosted("mse", num_leafs=3)


def test_the_command_line_trains_saves_and_scores(engine, tmp_path, capsys):
    table, saved = str(DATA / "boston_housing.csv"), str(tmp_path / "model")
    options = [
        "--model",
        engine.name,
        "--n-estimators",
        "50",
        "--engine-param",
        "max_depth=3",
        "--threads",
        "1",
    ]
    extras = ["--validation-split", "0.2", "--out", saved, "--plot", str(tmp_path / "fit.png"), "--json"]
    assert main(["train", "huber", table, "--target", "medv", "--set", "delta=2", *options, *extras]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["engine"], report["rounds"]) == (engine.name, 50)
    assert report["validation"]["r2"] > 0.7
    assert lossdsl.load(saved).engine_params == {"max_depth": 3}
    assert main(["evaluate", saved, table, "--json"]) == 0
    assert (
        report["training"]["loss"]
        < json.loads(capsys.readouterr().out)["loss"]
        < report["validation"]["loss"]
    )
    assert main(["predict", saved, table]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 507


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "xgboost", "--epochs", "3"], "Set the rounds with --n-estimators"),
        (["--n-estimators", "3"], "is for --model lightgbm or xgboost"),
        (["--model", "xgbost"], "Did you mean 'xgboost'"),
        (["--model", "xgboost", "--engine-param", "depth"], "NAME=VALUE"),
        (["--model", "lightgbm"], "pip install lightgbm"),
    ],
)
def test_command_line_mistakes(options, message, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert main(["train", "mse", str(DATA / "boston_housing.csv"), "--target", "medv", *options]) == 2
    assert message in capsys.readouterr().err
