from pathlib import Path

import pytest

SLIP = "-(label*log(pred) + (1 - label)*(1 - log(pred)))"


def test_check_exits_1_on_a_fault_and_shows_the_fix(run):
    shown = run(f"check '{SLIP}'", status=1).out
    assert "FAULT unbounded-below" in shown and "`log(1 - pred)`" in shown


def test_check_as_json(run):
    report = run("check quantile --set q=0.8 --json").json
    assert report["estimates"] == "quantile 0.8"
    assert [finding["code"] for finding in report["findings"]] == ["kink", "flat"]
    assert all(finding["message"] for finding in report["findings"])


def test_check_takes_labels_and_inputs_from_a_table(run):
    assert run("check cross_entropy penguins.csv --target species --json").json["labels"] == "classes"
    assert run("check 'mse()/w' boston.csv --target medv --column w=rm --json").json["assumed"] == {}
    assert "0 or 1" in run("check bce_logits boston.csv --target medv", status=1).out


def test_plot_draws_each_formula_and_value_on_its_own_axis(run):
    run("plot huber '-log(pred)' bce_logits quantile --set delta=0.5,2 --set 'q=[0.1, 0.9]' --out a.svg")
    picture = Path("a.svg").read_text(encoding="utf-8")
    for text in ("huber, delta = 0.5", "huber, delta = 2", "q = 0.9", "-log(pred)", "residual", "logit"):
        assert text in picture


def test_plot_writes_a_png_by_default(run):
    run("plot bce --range 0.1,0.9")
    assert Path("loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check mse --labels whole", "positive"),
        ("check mse --target medv", "table"),
        ("check mse boston.csv", "--target"),
        ("check huber --set delt=1", "delta"),
        ("plot huber --set delt=1,2", "delta"),
        ("plot mse --range 3,1", "--range"),
        ("plot mse --out a.txt", ".png"),
        ("plot 'log(pred)' --range -2,-1", "undefined"),
    ],
)
def test_mistakes(run, line, words):
    assert words in run(line, status=2).err
