import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import lossdsl
from lossdsl.cli.progress import TerminalReporter
from lossdsl.library import LIBRARY

PSEUDO_HUBER = "'(sqrt(1 + ((pred-label)/delta)^2) - 1)*delta^2'"
QUICK = "--epochs 3 --hidden 4"


def numbers(result, name):
    return np.array([float(row[name]) for row in result.rows])


def test_boston_from_training_to_predictions(run):
    houses = pl.read_csv("boston.csv")
    held_out = np.arange(len(houses)) % 5 == 0
    houses.filter(~held_out).write_csv("train.csv")
    houses.filter(held_out).write_csv("test.csv")
    report = run(
        f"train {PSEUDO_HUBER} train.csv --target medv --set delta=1 --test test.csv --out m --json"
    ).json
    scores = run("evaluate m test.csv --json").json
    assert scores == report["test"] and scores["rmse"] < 4
    assert f"{scores['rmse']:.5g}" in run("evaluate m test.csv").out
    errors = numbers(run("predict m test.csv"), "prediction") - houses["medv"].to_numpy()[held_out]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(scores["rmse"], rel=1e-5)
    assert np.mean(np.sqrt(1 + errors**2) - 1) == pytest.approx(scores["loss"], rel=1e-5)


def test_the_command_trains_the_model_that_python_does(run):
    options = "--hidden 5,3 --activation tanh --optimizer rmsprop --learning-rate 0.01 --schedule constant"
    options += " --momentum 0.5 --weight-decay 0.01 --dropout 0.1 --batch-size 60 --epochs 4 --patience none"
    result = run(
        f"train mse boston.csv --target medv {options} --validation-split 0.2 --no-shuffle --seed 7 --out m"
    )
    assert result.out.startswith("Trained a 13-5-3-1 network for 4 epochs") and "validation" in result.out
    houses = pl.read_csv("boston.csv")
    settings = {"activation": "tanh", "optimizer": "rmsprop", "learning_rate": 0.01, "schedule": "constant"}
    settings |= {"momentum": 0.5, "weight_decay": 0.01, "dropout": 0.1, "batch_size": 60, "epochs": 4}
    model = lossdsl.MLP("mse", (5, 3), **settings, patience=None, validation_split=0.2, shuffle=False, seed=7)
    model.fit(houses.drop("medv"), houses["medv"])
    np.testing.assert_array_equal(
        numbers(run("predict m boston.csv"), "prediction").astype("f4"), model.predict(houses)
    )


def test_a_classifier_gives_classes_and_probabilities_in_row_order(run):
    assert "'Adelie' is 0" in run("train cross_entropy penguins.csv --target species --epochs 40 --out m").err
    penguins = (
        pl.read_csv("penguins.csv").reverse().with_columns(id=pl.int_range(344).cast(pl.String).str.zfill(4))
    )
    penguins.select(reversed(penguins.columns[1:])).write_csv("new.csv")
    rows = run("predict m new.csv --copy id,body_mass_g").rows
    kinds = ["probability_Adelie", "probability_Chinstrap", "probability_Gentoo"]
    assert list(rows[0]) == ["id", "body_mass_g", "class", *kinds]
    assert [row["id"] for row in rows] == penguins["id"].to_list() and rows[0]["body_mass_g"] == "3775.0"
    assert np.mean([row["class"] for row in rows] == penguins["species"].to_numpy()) > 0.95
    np.testing.assert_allclose([sum(float(row[kind]) for kind in kinds) for row in rows], 1, atol=1e-6)


def test_a_formula_may_start_with_a_minus_and_rows_may_lack_a_target(run):
    formula = "'-(label*log(pred) + (1 - label)*log(1 - pred))'"
    result = run(f"train --target sex --json {formula} penguins.csv --positive female {QUICK}")
    assert result.json["classes"] == ["male", "female"] and result.json["output"] == "sigmoid"
    assert "11 rows" in result.err


def test_several_outputs_are_named_by_target_or_index(run):
    run(f"train mse boston.csv --target medv,rm {QUICK} --out m")
    assert list(run("predict m boston.csv").rows[0]) == ["prediction_medv", "prediction_rm"]
    pinball = "max(q*(label - pred), (q - 1)*(label - pred))"
    run(f"train '{pinball}' boston.csv --target medv --set 'q=[0.1, 0.9]' --out m")
    result = run("predict m boston.csv")
    assert np.mean(numbers(result, "prediction_0") < numbers(result, "prediction_1")) > 0.95


def test_columns_as_inputs_weights_and_features(run):
    Path("cost.loss").write_text("# Costs differ by town.\r\ncost * (pred - label)^2\r\n", encoding="utf-16")
    train = f"train cost.loss boston.csv --target medv --column cost=rm --weight rad {QUICK} --json --out m"
    assert run(f"{train} --features crim,nox").json["features"] == ["crim", "nox"]
    houses = pl.read_csv("boston.csv")
    errors = numbers(run("predict m boston.csv"), "prediction") - houses["medv"].to_numpy()
    expected = np.average(houses["rm"].to_numpy() * errors**2, weights=houses["rad"])
    assert run("evaluate m boston.csv --json").json["loss"] == pytest.approx(expected, rel=1e-5)
    result = run(f"{train} --drop b,zn --keep rm")
    assert set(houses.columns) - set(result.json["features"]) == {"medv", "rad", "b", "zn"}
    assert "'rm'" in result.err and "'rad'" in result.err


def test_codes_are_read_at_predict_time_as_in_training(run):
    Path("t.csv").write_text("version,y\n" + "1.1,0\n1.10,10\nbeta,20\n" * 20)
    assert "--categorical" in run("train mse t.csv --target y", 2).err
    run("train mse t.csv --target y --categorical version --out m")
    Path("new.csv").write_text("version\n1.10\n1.1\n")
    np.testing.assert_allclose(numbers(run("predict m new.csv"), "prediction"), [10, 0], atol=1)


def test_names_stay_text(run):
    names = ["[red]", "$x^$", "=1+1", "\x1b[2Jwiped"]
    Path("t.csv").write_text("[/b],$\\frac$\n" + "".join(f"{i % 4},{names[i % 4]}\n" for i in range(40)))
    result = run(f"train cross_entropy t.csv --target '$\\frac$' {QUICK} --out m --plot p.svg")
    assert "[red]" in result.err and "\x1b" not in result.err + result.out
    assert all(f">{name}<" in Path("p.svg").read_text() for name in names[:3])
    result = run("predict m t.csv --copy '$\\frac$'")
    assert [row["$\\frac$"] for row in result.rows[:3]] == ["[red]", "$x^$", "'=1+1"]
    assert "probability_=1+1" in result.rows[0]


def test_plots_and_other_formats(run):
    run(f"train mse boston.csv --target medv {QUICK} --out m --plot fit.PNG")
    assert Path("fit.PNG").read_bytes().startswith(b"\x89PNG")
    expected = numbers(run("predict m boston.csv"), "prediction").astype("f4")
    for name, read in {"p.parquet": pl.read_parquet, "p.csv.gz": pl.read_csv}.items():
        assert run(f"predict m boston.csv --out {name}").out == ""
        np.testing.assert_array_equal(read(name)["prediction"].to_numpy().astype("f4"), expected)


def test_a_model_of_arrays_takes_columns_in_order(run):
    houses = pl.read_csv("boston.csv", infer_schema_length=None)
    X, y = houses.drop("medv").to_numpy(), houses["medv"].to_numpy()
    model = lossdsl.MLP("mse", 4, epochs=2).fit(X, y)
    model.save("m")
    assert "--target" in run("evaluate m boston.csv", 2).err
    assert run("evaluate m boston.csv --target medv --json").json == model.evaluate(X, y)
    predicted = numbers(run("predict m boston.csv --copy medv"), "prediction")
    np.testing.assert_array_equal(predicted.astype("f4"), model.predict(X))


def test_ctrl_c_saves_the_best_model_so_far(run, monkeypatch):
    def interrupt(self, progress):
        if 1 <= progress.epoch < progress.epochs and not sent:
            sent.append(progress)
            signal.raise_signal(signal.SIGINT)

    sent = []
    monkeypatch.setattr(TerminalReporter, "progress", interrupt)
    report = run(
        "train mse boston.csv --target medv --epochs 1000000 --patience none --out m --json", 130
    ).json
    assert report["interrupted"] and report["epochs"] < 1000000
    assert run("evaluate m boston.csv --json").json["r2"] > 0


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    result = run(f"train mse boston.csv --target medv {QUICK} --json")
    assert "━" in result.err and "epoch 3/3" in result.err and result.json["epochs"] == 3


def test_compile_and_list(run):
    formula = "-log(sigmoid(pred))"
    loss = lossdsl.compile(formula)
    shown = run(f"compile '{formula}'").out
    assert all(line in shown for order in (1, 2) for line in loss.derivative(order).splitlines())
    assert loss.latex() in run(f"compile --emit latex '{formula}'").out
    assert run(f"compile '{formula}' --emit numba --out kernel.py").out == ""
    assert Path("kernel.py").read_text().strip() == loss.source.strip()
    assert "Gradient by anchor" in run("compile triplet").out
    assert [line.split()[0] for line in run("list").out.splitlines()] == list(LIBRARY)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lossdsl", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--target" in result.stdout and "typer" in imported
    assert not imported & {"numba", "numpy", "polars", "matplotlib"}


def test_a_closed_pipe_is_no_error_to_report(run):
    run(f"train mse boston.csv --target medv {QUICK} --out m")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "lossdsl", "predict", "m", "boston.csv"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert "Error" not in result.stderr and result.returncode == 1
