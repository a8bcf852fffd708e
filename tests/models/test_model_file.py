import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import lossdsl
from lossdsl import MLP, InputError

FORMAT_1 = Path(__file__).parent / "penguins_format_1.safetensors"


@pytest.fixture
def penguins(data_folder):
    return pd.read_csv(data_folder / "penguins.csv")


def description_in(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["lossdsl"])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("formula", "target"), [("cross_entropy", "species"), ("poisson(softplus(pred), label)", "body_mass_g")]
)
def test_a_reloaded_model_is_the_same_bit_for_bit(tmp_path, penguins, formula, target, dtype):
    model = MLP(formula, hidden=np.array([9, 5]), epochs=np.int64(4), dtype=dtype).fit(penguins, target)
    model.save(tmp_path / "model")
    for copy in (lossdsl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(penguins).tobytes() == model.predict(penguins).tobytes()
        assert copy.evaluate(penguins, target) == model.evaluate(penguins, target)
        assert copy.history_ == model.history_
        copy.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


def test_scalars_are_saved_and_per_row_values_are_not(tmp_path, X, y):
    cost = np.full(len(y), 3.25)
    loss = lossdsl.compile("learn s = 0; cost*quantile(q=q)/exp(s) + s", q=[[0.2, 0.7]])
    model = MLP(loss, epochs=3, metrics=["mae(pred[0], label)"]).fit(X, y, cost=cost)
    model.save(tmp_path / "model")
    copy = lossdsl.load(tmp_path / "model")
    assert description_in(tmp_path / "model")["inputs"] == {"q": [[0.2, 0.7]], "s": 0}
    assert not any(len(y) in array.shape for array in load_file(tmp_path / "model").values())
    assert copy.learned_ == model.learned_ != {"s": 0}
    assert copy.evaluate(X, y, cost=cost) == model.evaluate(X, y, cost=cost)
    with pytest.raises(InputError, match="'cost'"):
        copy.evaluate(X, y)


def test_the_committed_format_1_file_predicts_what_its_arrays_say(penguins):
    penguins = penguins.dropna()
    arrays, encoding = load_file(FORMAT_1), description_in(FORMAT_1)["preprocessing"]
    assert [feature["column"] for feature in encoding["features"]] == [
        "island",
        "bill_length_mm",
        "body_mass_g",
    ]
    raw = np.hstack([pd.get_dummies(penguins.island), penguins[["bill_length_mm", "body_mass_g"]]]).astype(
        float
    )
    features = np.hstack(
        [(raw - arrays["preprocessing.mean"]) * arrays["preprocessing.scale"], np.zeros((len(raw), 2))]
    )
    hidden = np.tanh(features @ arrays["layers.0.weight"] + arrays["layers.0.bias"])
    scores = arrays["output.offset"] + arrays["output.scale"] * (
        hidden @ arrays["layers.1.weight"] + arrays["layers.1.bias"]
    )
    model = lossdsl.load(FORMAT_1)
    np.testing.assert_allclose(
        model.predict(penguins), np.exp(scores) / np.exp(scores).sum(1)[:, None], atol=1e-5
    )
    assert np.mean(model.predict_class(penguins) == penguins.species) > 0.97
    assert model.evaluate(penguins, "species")["loss"] < 0.1


def test_any_damage_is_reported(tmp_path):
    data = FORMAT_1.read_bytes()
    cut = [data[:length] for length in (0, 5, 100, len(data) // 2, len(data) - 1)]
    flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(0, len(data), 7)]
    for damaged in [*cut, *flipped, pickle.dumps({"lossdsl": 1}), b"a,b\n1,2\n"]:
        (tmp_path / "model").write_bytes(damaged)
        with pytest.raises(InputError, match=r"damaged|newer"):
            lossdsl.load(tmp_path / "model")


def test_a_newer_a_foreign_and_a_missing_file_are_told_apart(tmp_path):
    newer = json.dumps(description_in(FORMAT_1) | {"format_version": 2})
    save_file(load_file(FORMAT_1), tmp_path / "newer", {"lossdsl": newer})
    save_file(load_file(FORMAT_1), tmp_path / "foreign")
    for name, message in {
        "newer": "version 2.*Upgrade",
        "foreign": "not a lossdsl",
        "absent": "No such",
    }.items():
        with pytest.raises(InputError, match=message):
            lossdsl.load(tmp_path / name)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(InputError, match="No space left"):
        lossdsl.load(FORMAT_1).save(tmp_path / "model")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model": "old"}
