"""Scanned Parquet against the same rows in memory."""

import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import lossdsl
from lossdsl import MLP, InputError, NumericError
from lossdsl.data import scan_parquet
from lossdsl.models import Reporter
from lossdsl.models.partitioned.blocks import Coder
from lossdsl.models.tallies import Ranks

pytestmark = pytest.mark.usefixtures("small_parts")
ROWS = 9000


@pytest.fixture
def frame(rng):
    a, b, kind = rng.normal(size=ROWS), rng.normal(size=ROWS), rng.choice(["p", "q", "r"], ROWS)
    y = np.sin(2 * a) + b * (kind == "p") + 0.2 * rng.normal(size=ROWS)
    return pd.DataFrame({"a": 1e6 + a, "kind": kind, "b": b, "y": y})


@pytest.fixture
def scanned(tmp_path):
    def scanned(frame, name="table"):
        (tmp_path / name).mkdir()
        for part, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
            frame.iloc[rows].to_parquet(tmp_path / name / f"{part}.parquet", row_group_size=1100)
        return scan_parquet(tmp_path / name)

    return scanned


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("huber", {"schedule": "cosine", "dropout": 0.2}),
        ("learn s = 1; (pred - label)^2/s^2 + log(s^2) + 0.01*sum(abs(net_weights))", {"reduction": "sum"}),
        ("batch_mean(pred - label)^2 + (pred - label)^2", {"metrics": ["mae", "batch_mean(pred)^2"]}),
    ],
)
def test_unshuffled_it_takes_the_very_steps_that_it_takes_in_memory(frame, scanned, rng, formula, options):
    frame["a"] -= 1e6
    frame["w"] = np.where(np.arange(ROWS) < 1500, 1, rng.choice([0, 0.5, 2], ROWS))
    frame.loc[4000:5600, "y"] = np.nan
    start = [(rng.normal(size=(5, 8)), np.zeros(8)), (rng.normal(size=(8, 1)), np.zeros(1))]
    settings = {"epochs": 4, "batch_size": 100, "shuffle": False, "standardize": False, "dtype": "float64"}
    validation = frame[:2500]
    in_memory, streamed = (
        MLP(formula, 8, **settings, **options).fit(X, "y", "w", (held_out, "y"), initial_weights=start)
        for X, held_out in ((frame, validation), (scanned(frame), scanned(validation, "validation")))
    )
    assert streamed.history_.keys() == in_memory.history_.keys()
    for name, curve in in_memory.history_.items():
        np.testing.assert_allclose(streamed.history_[name], curve, rtol=1e-7)
    np.testing.assert_allclose(streamed.weights_[0][0], in_memory.weights_[0][0], rtol=1e-6, atol=1e-9)
    assert streamed.best_epoch_ == in_memory.best_epoch_
    assert streamed.scores_["training"] == pytest.approx(in_memory.evaluate(frame, "y", "w"))


def test_the_statistics_are_those_of_all_the_rows_and_not_of_the_sample(frame, scanned, rng, notes):
    frame["sparse"], frame["late"], frame["row"] = 0.0, np.nan, np.arange(ROWS)
    frame["w"] = rng.uniform(0.5, 2, ROWS)
    frame["day"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(20, size=ROWS), "D")
    frame.loc[77, ["sparse", "kind", "day"]] = 1e4, "rare", pd.Timestamp("2021-01-01")
    frame.loc[8000:8001, "late"] = 3, 5
    frame.loc[5000, "b"], frame.loc[6001, "kind"] = np.nan, None
    whole = MLP("mse", epochs=0, validation_split=0).fit(frame, "y", "w").encoder_
    streamed = MLP("mse", epochs=0, validation_split=0, verbose=notes).fit(scanned(frame), "y", "w").encoder_
    assert streamed.input_names == whole.input_names
    assert "'row' is set aside" in notes.text
    assert "Filled 8,999 missing values" in notes.text
    numbers = [whole.input_names.index(name) for name in ("a", "b", "sparse", "late")]
    np.testing.assert_allclose(streamed.mean[numbers], whole.mean[numbers], rtol=1e-10)
    np.testing.assert_allclose(streamed.scale[numbers], whole.scale[numbers], rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "names"), [("cross_entropy", [3, 7, 99]), ("-sum(label*log(pred))", "xyz")]
)
def test_a_class_with_one_row_is_known(frame, scanned, formula, names):
    frame["y"] = [names[int(b > 0)] for b in frame.b]
    frame.loc[4321, "y"] = names[2]
    model = MLP(formula, epochs=3).fit(scanned(frame.sort_values("y")), "y")
    assert model.classes_.tolist() == list(names)
    assert model.evaluate(frame, "y")["accuracy"] > 0.97


def test_a_table_sorted_by_its_label_trains_as_well_as_in_memory(frame, scanned):
    test, training = frame[:2000], frame[2000:].sort_values("y")
    files = scanned(training)
    errors = [
        np.mean(
            [MLP("mse", epochs=8, seed=seed).fit(X, "y").evaluate(test, "y")["rmse"] for seed in range(3)]
        )
        for X in (training, files)
    ]
    assert errors[1] < 1.05 * errors[0] < test.y.std() / 3


def test_each_epoch_has_every_row_once_and_each_load_has_rows_from_all_over(frame, scanned, monkeypatch):
    loads, train = [], Coder.train

    def noting(coder, block, optimizer, stepping):
        loads.append((stepping.epoch, block["row numbers"].copy()))
        return train(coder, block, optimizer, stepping)

    monkeypatch.setattr(Coder, "train", noting)
    MLP("mse", epochs=2, batch_size=100, validation_split=0).fit(scanned(frame), "y")
    first, second = ([rows for epoch, rows in loads if epoch == wanted] for wanted in (0, 1))
    for epoch in (first, second):
        assert list(map(len, epoch)) == [2000, 2000, 2000, 2000, 1000]
        assert sorted(np.concatenate(epoch)) == list(range(ROWS))
    assert len(np.intersect1d(first[0], second[0])) < 700
    assert all(np.histogram(rows, 9, (0, ROWS))[0].min() > 150 for rows in first[:-1])


def test_threads_change_nothing_and_early_stopping_works(frame, scanned):
    files = scanned(frame)
    one, two = (MLP("mse", 8, patience=2, learning_rate=0.05, threads=n).fit(files, "y") for n in (1, 2))
    assert one.history_ == two.history_
    assert len(one.history_["loss"]) == one.best_epoch_ + 2
    assert one.scores_["validation"]["loss"] == min(one.history_["val_loss"])


@pytest.mark.parametrize(
    ("formula", "label", "options"),
    [
        ("quantile(pred, label, [0.1, 0.9])", "y", {}),
        ("abs(pred - label)*cost", ["y", "b"], {"metrics": ["mse", "mape"], "reduction": "sum"}),
        ("bce", "high", {"metrics": ["log_loss", "precision", "recall"]}),
        ("dice", "high", {}),
        ("cross_entropy", "kind", {"metrics": ["auc"]}),
        ("(pred - label)^2 + 0.1*sum(net_weights^2)", "y", {"reduction": "sum"}),
    ],
)
def test_scores_and_predictions_are_those_in_memory(frame, scanned, rng, formula, label, options):
    frame["high"], frame["w"], frame["cost"] = frame.y > 0, rng.choice([0, 1, 3.5], ROWS), rng.random(ROWS)
    inputs = {"cost": "cost"} if "cost" in formula else {}
    model = MLP(formula, epochs=1, **options).fit(frame, label, "w", **inputs)
    frame = frame.sort_values("high")
    frame.iloc[:1000, frame.columns.get_loc("w")] = 0
    files = scanned(frame)
    assert model.evaluate(files, label, "w") == pytest.approx(model.evaluate(frame, label, "w"), rel=1e-5)
    np.testing.assert_array_equal(model.predict(files), model.predict(frame))
    assert list(model.evaluate(files, label)) == list(model.evaluate(frame, label))


def test_a_booster_scores_and_predicts_a_part_at_a_time(frame, scanned):
    pytest.importorskip("lightgbm")
    model, files = lossdsl.Boosted("huber", n_estimators=5).fit(frame, "y"), scanned(frame)
    assert model.evaluate(files, "y") == pytest.approx(model.evaluate(frame, "y"))
    np.testing.assert_array_equal(model.predict(files), model.predict(frame))
    with pytest.raises(InputError, match="needs rows in memory"):
        lossdsl.Boosted("huber").fit(files, "y")


def test_the_area_under_the_curve_keeps_six_digits_in_bounded_memory(rng):
    is_positive = rng.random(600_000) < 0.3
    ranking, weights = (
        1e-4 * (rng.normal(size=len(is_positive)) + is_positive) - 3,
        rng.random(len(is_positive)),
    )
    parts = [Ranks.of(ranking[i::4], is_positive[i::4], weights[i::4]) for i in range(4)]
    total = sum(parts[1:], parts[0])
    assert len(total.levels) <= 1 << 16
    assert total.area == pytest.approx(roc_auc_score(is_positive, ranking, sample_weight=weights), abs=1e-6)


def test_arrays_go_beside_the_files(frame, scanned, rng):
    exposure, counts = rng.uniform(1, 2, ROWS), rng.poisson(2, ROWS)
    files, inputs = scanned(frame[["a", "b"]]), {"exposure": exposure, "scale": 2}
    model = MLP("scale*poisson(pred*exposure, label)", epochs=2).fit(files, counts, **inputs)
    assert model.evaluate(files, counts, **inputs) == pytest.approx(model.evaluate(frame, counts, **inputs))
    with pytest.raises(InputError, match="X has 9,000 rows but y has 10"):
        model.evaluate(files, counts[:10], **inputs)


def test_notes_count_over_all_the_parts(frame, scanned, notes, tmp_path):
    model = MLP("mse", epochs=1).fit(frame, "y")
    frame.loc[3100:4999, "y"], frame.loc[[5, 8000], "kind"], frame.loc[[6, 7, 7000], "b"] = np.nan, "new", 1e3
    model.verbose = notes
    model.evaluate(scanned(frame), "y")
    assert f"Left out 1,900 rows with no target (first: {tmp_path}/table/1.parquet, row 101)." in notes.text
    assert "taken as an average category in 2 rows" in notes.text
    assert "Clipped 3 feature values" in notes.text
    assert notes.text.count("\n") == 3


@pytest.mark.parametrize(
    ("formula", "column", "value", "error", "message"),
    [
        ("mse", "b", np.inf, InputError, r"2.parquet, row 8, column 'b': an infinite value"),
        ("(pred - log(label + 9))^2", "y", -10, InputError, r"2.parquet, row 8 has label = -10"),
        ("(pred - 1/(label - 0.125))^2", "y", 0.125, InputError, r"2.parquet, row 8 has label = 0.125"),
        ("mse", "w", -1, InputError, r"2.parquet, row 8: the weight is -1"),
    ],
)
def test_a_bad_cell_is_named_by_file_and_row(frame, scanned, formula, column, value, error, message):
    frame["w"] = 1.0
    frame.loc[6007, column] = value
    with pytest.raises(error, match=message):
        MLP(formula, epochs=1).fit(scanned(frame), "y", "w")


def test_a_loss_that_turns_nan_names_its_row(frame, scanned):
    model = MLP("exp((pred - label)^2)", optimizer="sgd", learning_rate=1e4, output="identity")
    with pytest.raises(NumericError, match=r"In epoch 1, .*\.parquet, row \d+ .*label = ") as caught:
        model.fit(scanned(frame), "y")
    assert f"label = {np.float32(frame.y[caught.value.row]):g}" in str(caught.value)


def test_what_cant_be_streamed_is_refused_at_once(frame, scanned, monkeypatch):
    files = scanned(frame)
    with pytest.raises(InputError, match="A full batch needs all the rows"):
        MLP("mse", batch_size=None).fit(files, "y")
    with pytest.raises(InputError, match="No row is left to train on"):
        MLP("mse").fit(files, np.full(ROWS, np.nan))
    with pytest.raises(InputError, match=r"In the validation data: .*has no column 'y'"):
        MLP("mse").fit(files, "y", validation_data=(frame.drop(columns="y"), "y"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match=r"scratch space.*Set TMPDIR"):
        MLP("mse").fit(files, "y")


def test_ctrl_c_keeps_the_best_epoch_and_leaves_no_scratch_file(frame, scanned, tmp_path, monkeypatch):
    class Impatient(Reporter):
        def progress(self, progress):
            if progress.epoch > 2.3:
                raise KeyboardInterrupt

    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr("tempfile.tempdir", None)
    model = MLP("mse", verbose=Impatient()).fit(scanned(frame), "y")
    assert (model.interrupted_, model.best_epoch_, len(model.history_["loss"])) == (True, 2, 2)
    assert not list((tmp_path / "scratch").iterdir())


def test_memory_doesnt_grow_with_the_rows(frame, scanned):
    peaks = []
    for copies in (1, 1, 10):
        files = scanned(pd.concat([frame] * copies, ignore_index=True), f"table {len(peaks)}")
        tracemalloc.start()
        MLP("mse", epochs=1, batch_size=64, threads=1).fit(files, "y").evaluate(files, "y")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The first run also compiles. The rows that are added would take 2.6 MB as they are in the files.
    assert peaks[2] - peaks[1] < 1_000_000


def test_a_sparse_column_of_categories_is_not_taken_for_an_id(frame, scanned):
    frame["code"] = pd.Series([f"c{row % 40}" for row in range(200)], range(0, ROWS, ROWS // 200))
    whole, streamed = (MLP("mse", epochs=0, validation_split=0).fit(X, "y") for X in (frame, scanned(frame)))
    assert streamed.encoder_.input_names == whole.encoder_.input_names
    assert "code is c39" in whole.encoder_.input_names
