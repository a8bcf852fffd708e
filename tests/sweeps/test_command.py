from pathlib import Path

import pandas as pd
import pytest

import lossdsl
from lossdsl import MLP

BOSTON = "boston.csv --target medv"


def test_json_is_the_python_result(run):
    Path("own.loss").write_text("r = pred - label\nabs(r)^p\n")
    line = f"{BOSTON} --loss huber '-log(1/(1 + (pred - label)^2))' --loss=own.loss mae"
    line += " --set delta=1,2 --set p=1.5"
    trials = run(f"{line} --metric '-min(pred - label, 0)' --drop chas --seed 4 --json").trials
    losses = {name: name for name in ("huber", "-log(1/(1 + (pred - label)^2))", "mae")}
    expected = lossdsl.sweep(
        losses | {"own.loss": "abs(pred - label)^p"},
        pd.read_csv("boston.csv").drop(columns="chas"),
        "medv",
        grid={"delta": [1, 2], "p": 1.5},
        settings={"epochs": 5},
        metric="max(label - pred, 0)",
        folds=2,
        seed=4,
        workers=1,
        checkpoint=False,
    )
    assert [(t["loss"], t["inputs"]) for t in trials] == [(t.loss, t.inputs) for t in expected]
    assert [t["score"] for t in trials] == pytest.approx([t.score for t in expected], rel=1e-9)


def test_the_table_of_results_and_resuming_by_default(run):
    line = "--target medv --loss '-pred' 'abs(pred - label) # [bold]\x1b' quantile boston.csv --set q=0.05"
    first, second = run(line), run(line)
    rows = first.out.splitlines()
    assert rows[0] == "Ranked by rmse, lowest first:" and "[bold]\\x1b" in rows[2]
    assert rows[3].split()[:3] == ["2", "quantile", "q=0.05"] and rows[4].split() == ["-pred", "failed"]
    assert second.out == first.out and "Reused 4 of 6 fits" in second.err and "Reused" not in first.err


@pytest.mark.parametrize(
    ("options", "name", "values"),
    [
        ("--hidden 4,2 --hidden none", "hidden", [[], [4, 2]]),
        ("--hidden '[4,2],[3]'", "hidden", [[3], [4, 2]]),
        ("--set 'hidden=[4,2],3'", "hidden", [[3], [4, 2]]),
        ("--learning-rate 0.1,0.01", "learning_rate", [0.01, 0.1]),
        ("--set learning-rate=0.1 --learning-rate 0.01", "learning_rate", [0.01, 0.1]),
        ("--activation relu,tanh --no-shuffle", "activation", ["relu", "tanh"]),
    ],
)
def test_grids_of_settings(run, options, name, values):
    trials = run(f"{BOSTON} --loss mae {options} --json").trials
    assert sorted(trial["settings"][name] for trial in trials) == values
    assert trials[0]["score"] < trials[1]["score"]


def test_a_list_is_one_value(run):
    line = f"{BOSTON} --loss quantile --set 'q=[0.5, 0.9],[0.01,0.9]' --metric 'mae(pred[0], label)' --json"
    assert [trial["inputs"] for trial in run(line).trials] == [{"q": [0.5, 0.9]}, {"q": [0.01, 0.9]}]


def test_a_failed_trial_is_valid_json(run):
    good, bad = run(f"{BOSTON} --loss 'log(label - 20)*pred^2' mae --json").trials
    assert good["error"] is None and bad["score"] is None and "boston.csv, line" in bad["error"]


def test_the_saved_model_is_that_of_train(run):
    options = "--column k=bill_depth_mm --weight year --drop island --positive female --seed 2"
    frame = pd.read_csv("penguins.csv").dropna(subset="bill_depth_mm")
    frame.to_csv("penguins.csv", index=False)
    run(f"penguins.csv --target sex --loss 'k*bce()' 'k*bce(1 - pred, label)' {options} --out best.lossdsl")
    saved = lossdsl.load("best.lossdsl")
    expected = MLP("k*bce()", epochs=5, positive="female", seed=2)
    expected.fit(frame.drop(columns="island"), "sex", sample_weight="year", k="bill_depth_mm")
    assert saved.evaluate(frame, "sex") == expected.evaluate(frame, "sex")


def test_a_cluster_gives_the_same_output(run, cluster):
    line = (
        "penguins.csv --target species --loss cross_entropy categorical_focal --set gamma=1,2 --json --fresh"
    )
    on_cluster = run(line, quick=f"--folds 2 --epochs 5 --scheduler {cluster.scheduler.address}")
    assert on_cluster.out == run(line).out and len(on_cluster.trials) == 3


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (BOSTON, "Missing option '--loss'"),
        ("boston.csv --loss mse", "--target"),
        ("boston.csv --target mdev --loss mse", "Did you mean 'medv'"),
        (f"{BOSTON} --loss mse '(pred - label'", "--loss: "),
        (f"{BOSTON} --loss mse --metric 'pred +'", "--metric: "),
        (f"{BOSTON} --loss mse --metric acuracy", "Did you mean 'accuracy'"),
        (f"{BOSTON} --loss mse --metric 'rm*abs(pred - label)'", "--column rm"),
        (f"{BOSTON} --loss huber --set detla=1,2", "Did you mean 'delta'"),
        (f"{BOSTON} --loss huber --set delta=1,", "needs a number"),
        (f"{BOSTON} --loss huber --set delta=1 --column delta=rm", "given twice"),
        (f"{BOSTON} --loss mse --model mlp,lightbgm", "Did you mean 'lightgbm'"),
        (f"{BOSTON} --loss mse --n-estimators 5", "mlp has no setting"),
        (f"{BOSTON} --loss mse --learning-rate 0.1,fast", "learning_rate must be"),
        (f"{BOSTON} --loss mse --out nowhere/best.lossdsl", "no folder"),
        (f"{BOSTON} --loss mse --out boston.csv", "overwrite"),
        (f"{BOSTON} --loss mse --checkpoint penguins.csv", "it is a file"),
        (f"{BOSTON} --loss mse --scheduler tcp://127.0.0.1:1", "doesn't go with"),
    ],
)
def test_mistakes(run, monkeypatch, line, words):
    monkeypatch.setattr(MLP, "fit", lambda *arguments, **keywords: pytest.fail("it trained"))
    result = run(line, status=2)
    assert words in result.err and result.err.count("Error:") == 1 and not result.out
