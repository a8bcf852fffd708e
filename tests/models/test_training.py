import numpy as np
import pandas as pd
import polars as pl
import pytest

from lossdsl import MLP, InputError, NumericError
from lossdsl.data import read_table
from lossdsl.models import Reporter


def test_defaults_on_boston_beat_least_squares(data_folder):
    frame = pd.read_csv(data_folder / "boston_housing.csv")
    test, train = frame[frame.index % 5 == 0], frame[frame.index % 5 != 0]
    for seed in range(5):
        model = MLP("(sqrt(1 + ((pred-label)/delta)^2) - 1)*delta^2", seed=seed).fit(train, "medv", delta=1)
        assert np.sqrt(np.mean((model.predict(test) - test.medv) ** 2)) < 4.0


def test_text_classes_from_a_raw_table(data_folder, notes):
    frame = pl.read_csv(data_folder / "penguins.csv")
    model = MLP("cross_entropy", verbose=notes).fit(frame[::2], "species")
    assert "'Adelie' is 0, 'Chinstrap' is 1, 'Gentoo' is 2" in notes.text
    assert "output=softmax with 3 outputs" in notes.text
    test = frame[1::2]
    assert np.mean(model.predict_class(test) == test["species"].to_numpy()) > 0.96
    np.testing.assert_allclose(model.predict_proba(test), model.predict(test[:, ::-1]), atol=1e-6)


def test_targets_of_mixed_kinds_with_missing_labels(data_folder):
    frame = pd.read_csv(data_folder / "penguins.csv")
    formula = """
        mass = where(isnan(label[0]), 0, ((pred[0] - label[0])/500)^2)
        mass + where(isnan(label[1]), 0, bce_logits(pred[1], label[1]))
    """
    X, y = frame.drop(columns=["body_mass_g", "sex"]), frame[["body_mass_g", "sex"]]
    model = MLP(formula).fit(X, y)
    scores = model.evaluate(X, y[["sex", "body_mass_g"]])
    assert scores["rmse_body_mass_g"] < 350
    assert "rmse" not in scores
    known = frame.sex.notna()
    assert np.mean((model.predict(X)[known, 1] > 0) == (frame.sex[known] == "male")) > 0.85


def test_rows_without_a_target_are_left_out_and_counted(X, y, notes):
    gaps = np.where(np.arange(len(y)) % 100 == 7, np.nan, y)
    known = ~np.isnan(gaps)
    model = MLP("mse", epochs=3, verbose=notes).fit(X, gaps)
    assert "Left out 6 rows with no target (first: row 7)" in notes.text
    assert model.history_ == MLP("mse", epochs=3).fit(X[known], y[known]).history_
    assert model.evaluate(X, gaps) == model.evaluate(X[known], y[known])


def test_rows_of_weight_zero_add_nothing(X, y):
    weight = (np.arange(len(y)) >= 100).astype(float)
    spoilt = MLP("mse", epochs=3).fit(np.where(weight[:, None], X, 1e9), np.where(weight, y, np.inf), weight)
    assert spoilt.history_ == MLP("mse", epochs=3).fit(X[100:], y[100:], weight[100:]).history_


def test_defaults_recover_a_linear_model_from_few_rows(X):
    model = MLP("mse", hidden=()).fit(X[:40], X[:40] @ [3, -2, 0] + 5)
    np.testing.assert_allclose(
        model.predict(np.diag([0, 1, 100]) + np.eye(3)[0] * 10), [35, 33, 35], atol=0.1
    )


def test_a_wild_feature_is_clipped_with_a_note(X, y, notes):
    model = MLP("mse", epochs=3, verbose=notes).fit(X, y)
    near, far, wild = model.predict([[0, 4.5, 0], [0, 30, 0], [0, 3000, 0]])
    assert near != far == wild
    assert "Clipped 2 feature values far outside the range seen in training (first: row 1" in notes.text


@pytest.mark.parametrize(
    ("formula", "settings", "scale", "note"),
    [
        ("tukey", {}, 1e6, "barely fell below that of a constant"),
        ("mse", {"output": "sigmoid", "epochs": 0}, 1, "out of reach"),
        ("mse", {"epochs": 0}, 0, "same label"),
    ],
)
def test_a_hopeless_model_gets_a_note(X, y, notes, formula, settings, scale, note):
    MLP(formula, **settings, verbose=notes).fit(X, scale * y)
    assert note in notes.text


def test_plateau_halves_the_rate_when_the_loss_stalls():
    # Under absolute error, the bias steps by the rate: to 1, 2, 3, then around 2.6 in ever smaller steps.
    model = MLP(
        "mae", hidden=(), optimizer="sgd", learning_rate=1, schedule="plateau", standardize=False,
        patience=6, epochs=60, validation_split=0,
    )  # fmt: skip
    model.fit(np.zeros((1, 1)), [2.6], initial_weights=[([[0.0]], [0.0])])
    assert model.history_["loss"][:4] == pytest.approx([2.6, 1.6, 0.6, 0.4])
    assert model.history_["loss"][-1] < 0.01


def test_the_same_seed_gives_the_same_model(X, y):
    first, again, other = (MLP("mse", epochs=5, dropout=0.2, seed=seed).fit(X, y) for seed in (1, 1, 2))
    assert np.array_equal(first.predict(X), again.predict(X))
    assert not np.array_equal(first.predict(X), other.predict(X))
    assert np.array_equal(first.predict(X), again.fit(X, y).predict(X))


def test_recording_metrics_does_not_change_training(X, y):
    plain, recording = MLP("mse").fit(X, y), MLP("mse", metrics=["mae"]).fit(X, y)
    assert np.array_equal(plain.predict(X), recording.predict(X))


def test_early_stopping_restores_the_best_weights(X, rng):
    noise = rng.normal(size=len(X)) + 0.5 * X[:, 0]
    model = MLP("mse", validation_split=0.5, patience=7, epochs=1000).fit(X, noise)
    losses, rows = model.history_["val_loss"], model.validation_rows_
    assert len(rows) == 300
    assert model.best_epoch_ == np.argmin(losses) + 1
    assert model.best_epoch_ < len(losses) <= model.best_epoch_ + 7
    assert np.mean((model.predict(X[rows]) - noise[rows]) ** 2) == pytest.approx(min(losses), rel=1e-5)


@pytest.mark.parametrize("epochs", [0, 1, 150])
def test_without_a_split_it_runs_exactly_the_epochs(X, y, epochs):
    model = MLP("mse", validation_split=0, epochs=epochs).fit(X, y, validation_data=(X, -y))
    assert len(model.history_["loss"]) == len(model.history_["val_loss"]) == epochs


def test_the_split_is_stratified_and_preprocessing_sees_only_training_rows(X):
    classes = np.repeat(["common", "rare", "single"], [579, 20, 1])
    model = MLP("cross_entropy", validation_split=0.25, epochs=0).fit(X, classes)
    assert dict(zip(*np.unique(classes[model.validation_rows_], return_counts=True), strict=True)) == {
        "common": 145,
        "rare": 5,
    }
    np.testing.assert_allclose(model.encoder_.mean, np.delete(X, model.validation_rows_, axis=0).mean(axis=0))


def test_row_inputs_stay_with_their_rows(X, y, rng, notes):
    shift = 100 * rng.normal(size=len(y))
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(known=shift, w=1.0)
    labels = np.where(np.arange(len(y)) % 9 == 0, np.nan, y + shift)
    model = MLP("(pred + shift - label)^2", verbose=notes).fit(frame, labels, "w", shift="known")
    assert "Column 'known' gives shift, and is not a feature" in notes.text
    assert model.encoder_.columns == ["a", "b", "c"]
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 0.15
    assert model.evaluate(frame, labels) == model.evaluate(X, labels, shift=shift)
    assert list(model.evaluate(frame, labels)) == ["loss"]


def test_validation_data_takes_its_own_inputs(X, y, rng):
    shift, weight = rng.normal(size=(2, len(y))) ** 2
    model = MLP("param shift = 0; (pred + shift - label)^2", epochs=4)
    model.fit(
        X,
        y,
        shift=shift,
        validation_data=(X[:50], y[:50], {"shift": shift[:50], "sample_weight": weight[:50]}),
    )
    expected = np.average((model.predict(X[:50]) + shift[:50] - y[:50]) ** 2, weights=weight[:50])
    assert min(model.history_["val_loss"]) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(InputError, match=r"validation data.*'shift'"):
        model.fit(X, y, shift=shift, validation_data=(X[:50], y[:50]))
    with pytest.raises(InputError, match="'shift'"):
        model.evaluate(X, y)


def test_initial_weights_carry_a_model_over(X, y):
    trained = MLP("mse", epochs=5).fit(X, y)
    copy = MLP("mse", epochs=0).fit(X, y, initial_weights=trained.weights_)
    assert np.array_equal(copy.predict(X), trained.predict(X))


class Interrupter(Reporter):
    def progress(self, progress):
        if progress.epoch >= 20:
            raise KeyboardInterrupt


def test_ctrl_c_keeps_the_best_model_so_far(X, y):
    model = MLP("mse", epochs=1_000_000, patience=None, verbose=Interrupter()).fit(X, y)
    rows = model.validation_rows_
    assert model.interrupted_
    assert 20 <= len(model.history_["loss"]) < 1_000_000
    assert model.evaluate(X[rows], y[rows])["loss"] == pytest.approx(
        min(model.history_["val_loss"]), rel=1e-5
    )


def test_progress_ends_at_the_last_epoch(X, y, notes):
    model = MLP("mse", epochs=7, verbose=notes).fit(X, y)
    last = notes.updates[-1]
    assert (last.epoch, last.epochs, last.loss) == (7, 7, model.history_["loss"][-1])


def test_nan_names_the_epoch_the_line_and_the_expression(tmp_path):
    # Only one row's limit is within reach of the rising prediction.
    lines = [f"{i % 7},{'' if i == 3 else 10},{5 if i == 41 else 1000}" for i in range(80)]
    (tmp_path / "t.csv").write_text("\n".join(["x,y,limit", *lines]))
    formula = "(pred - label)^2 + stop_gradient(sqrt(limit - pred))"
    model = MLP(formula, hidden=(), output="identity", standardize=False, learning_rate=0.05, epochs=500)
    with pytest.raises(
        NumericError, match=r"In epoch \d+, sqrt\(limit - pred\) makes the loss NaN at .*t.csv, line 43"
    ) as caught:
        model.fit(read_table(tmp_path / "t.csv"), "y", limit="limit", initial_weights=[([[0.0]], [0.0])])
    assert (caught.value.row, caught.value.expression) == (41, "sqrt(limit - pred)")
    assert not model.is_fitted


def test_divergence_suggests_a_lower_learning_rate(X, y):
    with pytest.raises(NumericError, match=r"In epoch \d+.*lower learning_rate"):
        MLP("mse", optimizer="sgd", learning_rate=1e4).fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"hidden": (8, 0)}, "hidden"),
        ({"hidden": "64,32"}, "hidden"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"batch_size": 0}, "batch_size"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"dropout": 1}, "dropout"),
        ({"validation_split": 20}, "validation_split"),
        ({"dtype": "float16"}, "dtype"),
        ({"reduction": "none"}, "reduction"),
        ({"momentum": 0.9, "optimizer": "adam"}, "sgd and rmsprop"),
        ({"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        MLP("mse", **settings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"detla": 1}, "Did you mean 'delta'"),
        ({"delta": np.ones(5)}, r"shape \(5,\), but X has 600 rows"),
        ({"delta": "width"}, "X has no column names"),
        ({"sample_weight": -np.ones(600)}, "row 0: the weight is -1"),
        ({"sample_weight": np.zeros(600)}, "Every sample weight is zero"),
        ({"initial_weights": [(np.ones((3, 1)), np.ones(1))]}, r"shapes \[\(\(3, 64\)"),
        ({"validation_data": np.ones((2, 3))}, r"must be \(X, y\)"),
    ],
)
def test_bad_arguments_are_named(X, y, arguments, message):
    with pytest.raises(InputError, match=message):
        MLP("huber").fit(X, y, **arguments)


def test_misuse_of_a_model_is_named(X, y):
    with pytest.raises(InputError, match="Call fit first"):
        MLP("mse").predict(X)
    with pytest.raises(InputError, match="not classes"):
        MLP("mse", epochs=0).fit(X, y).predict_class(X)
    with pytest.raises(InputError, match=r"row 1.*'c' is not one of the model's classes"):
        MLP("bce", epochs=0).fit(X, np.where(y > 0, "a", "b")).evaluate(X[:2], ["a", "c"])
    with pytest.raises(InputError, match="row 1 has label = 0, but the model was trained on -1 and 1"):
        MLP("hinge", epochs=0).fit(X, np.sign(y)).evaluate(X[:2], [1, 0])
    with pytest.raises(InputError, match="written for labels -1 and 1"):
        MLP("max(0, 1 - label*(a - b))").fit({"a": X, "b": X}, y > 0)
    with pytest.raises(InputError, match="with a dict as X"):
        MLP("softplus(a - b)", metrics=["mae"]).fit({"a": X, "b": X})
    with pytest.raises(InputError, match=r"apply the output link in the formula"):
        MLP("norm(pred - b)", output="sigmoid").fit({"pred": X, "b": X})
