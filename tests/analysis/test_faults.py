"""Wrong losses are caught, and sound ones are left alone."""

import numpy as np
import pytest
from textbook import CASES

import lossdsl
from lossdsl.library import LIBRARY

R = "r = pred - label; "
SLIP = "-(label*log(pred) + (1 - label)*(1 - log(pred)))"
BCE = "-label*log(p) - (1 - label)*log(1 - p)"

NO_GRADIENT = [
    "-(label*log(label + 1) + (1 - label)*log(2 - label))",
    "(prediction - label)^2",
    "(label - label)^2",
    "(round(pred) - label)^2",
    "abs(floor(pred) - label)",
    "(pred > 0.5) != label",
    "where(pred*label > 0, 0, 1)",
    "(sign(pred) - label)^2",
    "(stop_gradient(pred) - label)^2",
    "(pred - pred + label)^2",
    "0*(pred - label)^2",
    R + "max(0, -r^2)",
    R + "abs(r)/r",
    R + "clip(r^2, 2, 1)",
    R + "min(abs(r), 0)",
    "pred[label] < max(pred)",
    "sum(softmax(pred))*label",
    "hard = pred > 0.5; 1 - 2*batch_sum(hard*label)/(batch_sum(hard) + batch_sum(label) + 1)",
    "batch_mean(pred - batch_mean(pred)) + label",
]
UNBOUNDED = [
    SLIP,
    "p = sigmoid(pred); -label*log(p) - (1 - label)*(1 - log(p))",
    "label*log(pred) + (1 - label)*log(1 - pred)",
    "-label*log(pred) + (1 - label)*log(1 - pred)",
    "-where(label == 1, log(pred), 1 - log(pred))",
    "-(pred*log(label) + (1 - pred)*log(1 - label))",
    "softplus(pred) + label*pred",
    "pred - label",
    "-(pred - label)^2",
    "(pred - label)^3",
    "pred^2 - label^2 - 2*pred^2",
    "w*(label - pred)",
    "1 - label*pred",
    "min(0, 1 - label*pred)",
    "-log(1 + exp(-label*pred))",
    R + "log(r^2)",
    R + "-1/r^2",
    R + "max(0.8*r, (1 - 0.8)*r)",
    R + "where(abs(r) < 1, r^2/2, r - 0.5)",
    R + "1 - exp(r^2)",
    R + "r^2 - 0.001*r^4",
    R + "exp(r) + r - 1",
    "log(pred) - log(label)",
    "log(label) - log(pred)",
    "pred + label*log(pred)",
    "label*log(pred) - pred",
    "-pred - label*log(pred)",
    "exp(pred) + label*pred",
    "log(pred) - label/pred",
    "(label - pred)/label",
    "log(pred[label])",
    "-pred[label]",
    "sum(label*log(softmax(pred)))",
    "sum(label*log(pred))",
    "sum(label*log(pred/label))",
    "logsumexp(pred) + pred[label]",
    "(label - pred[0])^2/exp(pred[1]) - pred[1]",
    "log(pred[1]) + (label - pred[0])^2",
    "log(pred[1]) - (label - pred[0])^2/pred[1]",
    "mse(pred[0], label[0]) - bce_logits(pred[1], label[1])",
    "-dot(pred, label)",
    "norm(anchor - positive) - norm(anchor - negative) + 1",
    "batch_mean(pred - label)",
    "-sqrt(batch_mean((pred - label)^2))",
    "-batch_mean((pred - batch_mean(pred))*(label - batch_mean(label)))",
    "(pred - label)^2 - 2*batch_mean(pred^2)",
    "learn s = 0; exp(-s)*(pred - label)^2 - s",
    "(pred - label)^2 - 0.01*sum(net_weights^2)",
]
DEAD_ZONES = [
    f"p = clip(pred, 1e-7, 1 - 1e-7); {BCE}",
    f"p = clip(sigmoid(pred), 1e-15, 1 - 1e-15); {BCE}",
    f"p = max(min(pred, 0.99), 0.01); {BCE}",
    f"p = sigmoid(clip(pred, -10, 10)); {BCE}",
    "-log(max(softmax(pred)[label], 1e-7))",
    "-sum(label*log(clip(pred, 1e-7, 1)))",
    "m = max(pred, 1e-6); m - label*log(m)",
    "(relu(pred) - label)^2",
    "(clip(pred, 0, 1) - label)^2",
    R + "min(r^2, 4)",
    R + "where(abs(r) < 3, abs(r), 3)",
    "clip(1 - label*pred, 0, 2)",
    "mse(pred[0], label[0]) + bce(clip(sigmoid(pred[1]), 0.001, 0.999), label[1])",
    "sqrt(batch_mean(min((pred - label)^2, 9)))",
]
SOUND = [
    R + "max(abs(r) - 0.5, 0)",
    R + "relu(r)^2",
    R + "log(r^2 + 1e-6)",
    R + "abs(r)^0.5",
    R + "r^2 - 100",
    R + "tanh(r^2)",
    R + "where(abs(r) < 2, 1 - (1 - r^2/4)^1.5, 1)",
    "(1e-9*pred - label)^2",
    "exp(pred/1000) - label*pred/1000",
    "exposure*exp(pred) - label*pred",
    "label*pred - log(pred)",
    "log(pred) + label/pred",
    "(pred - label)^2/pred",
    "pred^2 - 2*pred*label",
    "-label*log(pred)",
    "label*log(label/pred)",
    "-label*log(pred + 1e-7) - (1 - label)*log(1 - pred + 1e-7)",
    "exp(-label*pred)",
    "max(0, -label*pred)",
    "where(label*pred >= -1, max(0, 1 - label*pred)^2, -4*label*pred)",
    "max(0, 1 + max(pred - 1e9*onehot(label)) - pred[label])",
    "sum(relu(1 + pred - pred[label]))",
    "-w[label]*log_softmax(pred)[label]",
    "min((pred - label)^2) + 0*pred[1]",
    "log(pred[1]) + (label - pred[0])^2/(2*pred[1]^2)",
    "a = exp(pred[0]); b = exp(pred[1]); "
    "lgamma(a) + lgamma(b) - lgamma(a + b) - (a - 1)*log(label) - (b - 1)*log(1 - label)",
    "exp(pred)*label[0] - label[1]*pred",
    "mse(pred[0], label[0]) + bce_logits(pred[1], label[1])",
    "10*log10(mean((pred - label)^2))",
    "log(batch_mean((pred - label)^2))",
    "gain = tanh(pred)*label; -batch_mean(gain)/sqrt(batch_mean(gain^2) - batch_mean(gain)^2)",
    "(pred - label)^2 + (batch_mean(pred) - batch_mean(label))^2",
    "ratio = exp(pred - old); -min(ratio*label, clip(ratio, 0.8, 1.2)*label)",
    "learn s = 0; exp(-s)*(pred - label)^2 + s",
    "(pred - label)^2 + 0.01*sum(abs(net_weights))",
]


def fault_codes(formula, **keywords):
    return [finding.code for finding in lossdsl.check(formula, **keywords).faults]


@pytest.mark.parametrize(
    ("formula", "code"),
    [(formula, "no-gradient") for formula in NO_GRADIENT]
    + [(formula, "unbounded-below") for formula in UNBOUNDED]
    + [(formula, "dead-zone") for formula in DEAD_ZONES],
)
def test_a_wrong_loss_is_caught_with_an_example_and_a_fix(formula, code):
    fault = lossdsl.check(formula).faults[0]
    assert fault.code == code
    assert fault.example and fault.fix and " = " in fault.problem


@pytest.mark.parametrize("formula", [*LIBRARY, *SOUND])
def test_a_sound_loss_has_no_fault(formula):
    assert fault_codes(formula) == []


@pytest.mark.parametrize("name", CASES)
def test_textbook_losses_have_no_false_fault(name):
    case = CASES[name]
    inputs = {key: value for key, value in case.inputs.items() if not np.ndim(value)}
    # The second has no minimum on a finite sample: raising the scores of its class 1 always helps.
    true_faults = {"clipped": ["dead-zone"], "Donsker-Varadhan": ["unbounded-below"]}
    assert fault_codes(case.formula, inputs=inputs) == true_faults.get(name, [])


@pytest.mark.parametrize(
    ("formula", "keywords", "codes"),
    [
        (SLIP, {"output": "sigmoid"}, ["unbounded-below"]),
        ("-where(label == 0, 1 - log(pred), log(pred))", {"output": "sigmoid"}, ["unbounded-below"]),
        ("-label*pred", {"output": "sigmoid"}, []),
        ("-label*log(pred)", {"output": "exp"}, ["unbounded-below"]),
        ("-label*log(pred)", {"output": "sigmoid"}, []),
        ("-pred[label]", {"output": "softmax"}, []),
        ("bce_logits", {"labels": "real"}, ["unbounded-below"]),
        ("bce_logits", {"labels": [1, 2, 2, 1]}, ["unbounded-below"]),
        ("bce_logits", {"labels": [0.2, 1, 0]}, []),
        ("quantile", {"q": 1.5}, ["unbounded-below"]),
        ("quantile", {"q": [0.1, 0.5, 90]}, ["unbounded-below"]),
        ("w*(pred - label)^2", {"w": np.array([1, 2, -1, 3])}, ["unbounded-below"]),
        ("w*(pred - label)^2", {"w": np.array([0, 2, 0, 3])}, []),
        ("w*(pred - label)^2", {"w": 0}, ["no-gradient"]),
        ("1e-20*(pred - label)^2", {}, []),
        ("tukey", {"c": 1e-3, "labels": [1e6, 3e6]}, []),
        ("poisson", {"labels": [0, 0, 5, 1e9]}, []),
    ],
)
def test_the_verdict_depends_on_output_labels_and_inputs(formula, keywords, codes):
    assert fault_codes(formula, **keywords) == codes


@pytest.mark.parametrize(
    ("formula", "fix"),
    [
        (SLIP, "`log(1 - pred)` in place of `1 - log(pred)`"),
        ("label*log(pred) - pred", "sign of the whole formula"),
        ("pred - label", "`(pred - label)^2`"),
        ("1 - label*pred", "`max(0, 1 - label*pred)`"),
        ("-pred[label]", 'output="softmax"'),
        ("(round(pred) - label)^2", "x for round(x)"),
        ("(prediction - label)^2", "in place of prediction"),
        (DEAD_ZONES[0], "Remove `clip(pred, 1e-7, 1 - 1e-7)`"),
    ],
)
def test_the_fix_names_the_edit(formula, fix):
    assert fix in lossdsl.check(formula).faults[0].fix


def test_an_example_shows_its_fault():
    report = lossdsl.check(SLIP)
    example, loss = report.faults[0].example, lossdsl.compile(SLIP, output=report.output)
    near, far = loss.trace([example["pred"], 1e3 * example["pred"]], [example["label"]] * 2)["loss"]
    assert far < 100 * near < 0

    formula = R + "min(r^2, 4)"
    example = lossdsl.check(formula).faults[0].example
    assert 2 < abs(example["pred"] - example["label"]) < 2.1
