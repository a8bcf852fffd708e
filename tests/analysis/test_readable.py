"""Derivatives as text are right, and read as a person would write them."""

import numpy as np
import pytest
from formulas import formulas
from hypothesis import given, settings
from oracle import Oracle

import lossdsl
from lossdsl.analysis.explanation import as_latex, as_text
from lossdsl.library import LIBRARY

PRED, LABEL = np.array([-1.7, -0.23, 0.41, 1.3]), np.array([0.6, -1.1, 0.9, 0.35])


def value_of(text, inputs):
    loss = lossdsl.compile(text)
    used = {name: x for name, x in inputs.items() if name in ("pred", "label", *loss.inputs)}
    return loss.trace(inputs=used)["loss"]


def assert_right(formula, inputs):
    right, scales = Oracle(formula, 80)(inputs)
    for order in (1, 2):
        got = value_of(lossdsl.compile(formula).derivative(order), inputs)
        got = np.broadcast_to(got, inputs["pred"].shape).reshape(right[order].shape)
        judged = np.isfinite(right[0]) & np.isfinite(right[order])
        assert (np.abs(got - right[order]) <= 1e-8 * (1 + scales[order]))[judged].all(), order


@settings(max_examples=40, deadline=None, derandomize=True)
@given(formulas())
def test_the_text_of_a_derivative_compiles_and_is_right(formula):
    assert_right(formula, {"pred": PRED, "label": LABEL, "a": 1.3})


@pytest.mark.parametrize(
    "formula",
    [
        "(label[0] - pred[0])^2*exp(-pred[1]) + pred[1]*pred[2]",
        "norm(pred[0:2] - pred[1:3])",
        "sum((cumsum(pred) - label)^2)",
        "sqrt(mean((pred - label)^2))",
        "-sum(label*log(softmax(pred)))",
        "1 - dot(pred, label)/norm(pred)",
        "sqrt(sum(batch_mean((pred - label)^2)))",
    ],
)
def test_derivatives_across_outputs_and_rows_are_right(formula):
    pred, label = np.random.default_rng(0).normal(size=(2, 4, 3))
    assert_right(formula, {"pred": pred, "label": label})


@pytest.mark.parametrize(
    ("formula", "order", "last_line"),
    [
        ("mse", 1, "2*(pred - label)"),
        ("quantile", 1, "step(-r) - q"),
        ("p = sigmoid(pred); -label*log(p) - (1 - label)*log(1 - p)", 1, "p - label"),
        ("p = sigmoid(pred); -label*log(p) - (1 - label)*log(1 - p)", 2, "p*(1 - p)"),
        ("cross_entropy_logits", 1, "softmax(pred) - onehot(label)"),
        ("cross_entropy_logits", 2, "softmax(pred) - softmax(pred)^2"),
        ("laplace_nll", 2, "[0, abs(pred[0] - label)*exp(-pred[1])]"),
        ("norm(pred - label)", 1, "(pred - label)/norm(pred - label)"),
        ("ranknet", 1, "sigma*(sigmoid(sigma*(left - right)) - label)"),
        ("normal_cdf(pred)", 1, "exp(-pred^2/2)/sqrt(2*pi)"),
    ],
)
def test_familiar_derivatives_look_familiar(formula, order, last_line):
    assert lossdsl.compile(formula).derivative(order).splitlines()[-1] == last_line


def test_a_kink_keeps_the_mean_of_its_sides():
    text = lossdsl.compile("quantile", q=0.8).derivative()
    assert value_of(text, {"pred": [1.0], "label": [1.0]}) == pytest.approx([-0.3])


@pytest.mark.parametrize("name", LIBRARY)
def test_every_library_loss_is_explained(name):
    loss = lossdsl.compile(name)
    text, latex = as_text(loss), as_latex(loss)
    assert "Hessian diagonal" in text and not any(
        eyesore in text for eyesore in ("--", " 1*", "+ -", "probed")
    )
    assert latex.count("{") == latex.count("}") and latex.count(r"\left") == latex.count(r"\right")


@pytest.mark.parametrize(
    ("formula", "rewrite", "prevents"),
    [
        ("log(1 + exp(pred))", "log(1 + exp(pred))  ->  softplus(pred)", "would give inf"),
        ("exp(pred) - 1", "->  expm1(pred)", "cancellation"),
        ("-log(softmax(pred)[label])", "log_softmax(pred)[label]", "would give -inf"),
        ("-log(label*sigmoid(pred) + (1 - label)*sigmoid(-pred))", "computed in logs", "would give -inf"),
        ("log1p(pred^2)", "none needed", "Rewrites"),
    ],
)
def test_rewrites_say_what_they_prevent(formula, rewrite, prevents):
    text = as_text(lossdsl.compile(formula))
    assert rewrite in text and prevents in text
