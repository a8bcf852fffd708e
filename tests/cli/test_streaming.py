import gzip
from pathlib import Path

import numpy as np
import polars as pl
import pytest


@pytest.fixture
def shards(run, small_parts):
    """The penguins, ten times over, sorted by species. One late ID is missing."""
    frame = pl.concat([pl.read_csv("penguins.csv", null_values="NA")] * 10).sort("species")
    frame = frame.with_columns(id=pl.Series([*range(2**60, 2**60 + frame.height - 1), None]))
    Path("shards").mkdir()
    for index, part in enumerate(frame.iter_slices(1000)):
        part.write_parquet(f"shards/part-{index}.parquet")
    return frame


def test_streamed_training_takes_the_usual_options(run, shards):
    line = "train cross_entropy shards --target species --drop id --categorical year --epochs 5 --json"
    whole = run(f"{line} --test penguins.csv")
    streamed = run(f"{line} --test shards --stream --plot fit.png")
    assert "a part at a time" in streamed.err
    assert "a part at a time" not in whole.err
    for key in ("layers", "features", "classes", "output", "epochs"):
        assert streamed.json[key] == whole.json[key]
    for part in ("training", "validation", "test"):
        assert streamed.json[part].keys() == whole.json[part].keys()
        assert streamed.json[part]["accuracy"] > 0.97
    assert Path("fit.png").exists()


def test_a_large_table_is_streamed_unasked_unless_the_model_needs_it_whole(run, shards, monkeypatch):
    monkeypatch.setattr("lossdsl.data.parquet._SMALL_BYTES", 1000)
    line = "train 'abs(pred - label)/year' shards --target body_mass_g --column year --drop id --epochs 1"
    assert "a part at a time" in run(line).err
    assert "a part at a time" not in run(f"{line} --batch-size full").err
    assert "a part at a time" not in run(f"{line} --no-stream").err


def test_predictions_and_scores_are_those_of_the_whole_table(run, shards):
    run("train cross_entropy penguins.csv --target species --weight year --epochs 3 --out model")
    shards.write_csv("whole.csv")
    whole, streamed = (run(f"predict model {table} --copy island,sex") for table in ("whole.csv", "shards"))
    assert streamed.out == whole.out
    assert len(whole.rows) == shards.height
    for name in ("out.csv.gz", "out.parquet"):
        run(f"predict model shards --copy id --out {name}")
    texts, typed = (
        pl.read_csv(gzip.decompress(Path("out.csv.gz").read_bytes())),
        pl.read_parquet("out.parquet"),
    )
    for written in (texts, typed):
        assert written["id"].to_list() == shards["id"].to_list()
        assert written["class"].to_list() == [row["class"] for row in whole.rows]
    np.testing.assert_array_equal(texts["probability_Adelie"], typed["probability_Adelie"])
    whole, streamed = (run(f"evaluate model shards --json {how}").json for how in ("", "--stream"))
    assert streamed == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train mse boston.csv --target medv --stream", "--stream needs a Parquet file"),
        ("train mse shards --target year --stream --model lightgbm", "--model lightgbm holds all the rows"),
        ("train mse shards --target year --scheduler x --batch-size full", "can't go with --scheduler"),
        ("train mse shards --target yaer --stream", "Did you mean 'year'"),
        ("train mse shards --target year --stream --test boston.csv", "boston.csv has no column 'species'"),
        ("train 'mse(pred*sex, label)' shards --target year --stream", "add --column sex"),
        ("predict model shards --out shards/part-0.parquet", "would be part of the table"),
        ("predict model shards --out shards/new.parquet", "would be part of the table"),
    ],
)
def test_mistakes(run, shards, line, message):
    assert message in run(line, status=2).err
