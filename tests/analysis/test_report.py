"""What a report says besides its faults."""

import numpy as np
import pytest

import lossdsl


@pytest.mark.parametrize(
    ("formula", "keywords", "expected"),
    [
        ("mse", {}, "mean"),
        ("rmse", {}, "mean"),
        ("poisson", {}, "mean"),
        ("bce", {}, "mean"),
        ("abs(log(pred) - log(label))", {}, "median"),
        ("quantile", {"q": 0.8}, "quantile 0.8"),
        ("r = pred - label; 3*relu(-r) + relu(r)", {}, "quantile 0.75"),
        ("quantile", {"q": [0.1, 0.5]}, "pred[0]: quantile 0.1; pred[1]: median"),
        ("expectile", {"q": 0.7}, "expectile 0.7"),
        ("exp(pred) - label*pred", {}, "log of the mean"),
        ("bce_logits", {}, "log-odds"),
        ("log(1 + exp(-label*pred))", {}, "log-odds"),
        ("gaussian_nll", {}, "pred[0]: mean; pred[1]: none of these"),
        ("cross_entropy", {}, "class probabilities"),
        ("huber", {}, "none of these"),
        ("huber", {"delta": 50}, "none of these"),
        ("mape", {}, "none of these"),
        ("focal_logits", {}, "none of these"),
        ("bce_logits", {"pos_weight": 3}, "none of these"),
    ],
)
def test_estimates(formula, keywords, expected):
    assert lossdsl.check(formula, **keywords).estimates == expected


@pytest.mark.parametrize(
    ("formula", "labels", "output"),
    [
        ("smape", "real", "identity"),
        ("gamma_deviance", "positive", "exp"),
        ("focal", "0/1", "sigmoid"),
        ("dice", "0/1", "sigmoid"),
        ("(1 - label*pred)^2", "±1", "identity"),
        ("cross_entropy", "classes", "softmax"),
        ("-sum(label*log_softmax(pred))", "one-hot", "identity"),
        ("mse(pred[0], label[0]) + bce_logits(pred[1], label[1])", "real, 0/1", "identity"),
        ("triplet", "none", "identity"),
    ],
)
def test_labels_and_output_are_worked_out(formula, labels, output):
    report = lossdsl.check(formula)
    assert (report.labels, report.output) == (labels, output)


@pytest.mark.parametrize(
    ("formula", "keywords", "codes"),
    [
        ("mse", {}, []),
        ("bce_logits", {}, []),
        ("log_cosh", {}, []),
        ("bce", {}, ["domain"]),
        ("bce", {"output": "sigmoid"}, []),
        ("bce", {"output": "exp"}, ["domain", "flat"]),
        ("mae", {}, ["kink", "flat"]),
        ("hinge", {}, ["kink", "flat"]),
        ("huber", {}, ["flat"]),
        ("cauchy", {}, ["non-convex"]),
        ("tukey", {}, ["non-convex", "flat"]),
    ],
)
def test_notes(formula, keywords, codes):
    assert [finding.code for finding in lossdsl.check(formula, **keywords).findings] == codes


def test_a_domain_note_names_the_output_and_shows_a_nan():
    [note] = lossdsl.check("poisson").findings
    assert 'output="exp"' in note.fix
    trace = lossdsl.compile("poisson").trace([note.example["pred"]], [note.example["label"]])
    assert np.isnan(trace["loss"]).all()


def test_pieces_that_do_not_meet_are_pointed_out():
    report = lossdsl.check("r = abs(pred - label); where(r < 1, r^2/2, r)")
    assert "loss itself jumps" in str(report)


def test_proved_is_told_from_sampled():
    assert lossdsl.check("(round(pred) - label)^2").findings[0].proved
    assert not lossdsl.check("pred - label").findings[0].proved
    assert lossdsl.check("(pred - label)^2 - 3").lower_bound == -3
    assert lossdsl.check("poisson", output="exp").findings == []
    assert "no proof" in str(lossdsl.check("exp(pred) - label*pred"))


def test_missing_inputs_are_assumed_and_named():
    report = lossdsl.check("w*tobit(censored=flag)")
    assert report.ok and set(report.assumed) == {"w", "flag"}
    assert "w = 0.6" in str(report)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [({"labels": "postive"}, "positive"), ({"labels": []}, "at least one row"), ({"delt": 1}, "delta")],
)
def test_mistakes(keywords, words):
    with pytest.raises(lossdsl.InputError, match=words):
        lossdsl.check("huber", **keywords)
