"""Calling a loss: shapes, reductions, weights, inputs and errors."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lossdsl
from lossdsl import FormulaError, InputError, NumericError

RANDOM = np.random.default_rng(0)
PRED, LABEL = RANDOM.normal(size=(2, 5, 3))
SQUARED = lossdsl.compile("w*(pred - label)^2", w=1)


def test_reductions():
    squares = (PRED - LABEL) ** 2
    assert SQUARED(PRED, LABEL) == pytest.approx(squares.mean())
    assert SQUARED(label=LABEL, pred=PRED, reduction="sum") == pytest.approx(squares.sum())
    assert_allclose(SQUARED(y_pred=PRED, y_true=LABEL, reduction="none"), squares)
    assert_allclose(SQUARED.grad(PRED, LABEL), 2 * (PRED - LABEL) / 15)
    assert_allclose(SQUARED.value_and_grad(PRED, LABEL, reduction="none"), [squares, 2 * (PRED - LABEL)])


@pytest.mark.parametrize("shape", [(), (5,), (5, 1), (1, 3), (5, 3)])
def test_gradient_by_an_input_has_its_shape(shape):
    w = RANDOM.uniform(size=shape)
    tensor = torch.tensor(w, requires_grad=True)
    right = (tensor.reshape(-1, 1) if shape == (5,) else tensor) * torch.tensor((PRED - LABEL) ** 2)
    right.mean().backward()
    value, (by_w, by_label) = SQUARED.value_and_grad(PRED, LABEL, w=w, wrt=("w", "label"))
    assert value == pytest.approx(right.mean().item())
    assert np.shape(by_w) == shape
    assert_allclose(by_w, tensor.grad)
    assert_allclose(by_label, -SQUARED.grad(PRED, LABEL, w=w))


def test_hessian_by_a_scalar():
    loss = lossdsl.compile("exp(s*pred)")
    x = PRED[:, 0]
    assert_allclose(loss.grad_and_hess(x, s=2, wrt="s"), [np.mean(x**n * np.exp(2 * x)) for n in (1, 2)])


def test_a_column_pairs_row_with_row():
    pred, label = PRED[:, :1], LABEL[:, 0]
    assert_allclose(SQUARED(pred, label, reduction="none"), (pred - label[:, None]) ** 2)
    assert SQUARED.grad(label, pred).shape == (5,)


def test_further_axes_count_as_outputs():
    pred, label = RANDOM.uniform(size=(2, 3, 4, 6))
    loss = lossdsl.compile("sum(pred*label)^2")
    sums = (pred * label).sum(axis=(1, 2))
    assert_allclose(loss(pred, label, reduction="none"), sums**2)
    assert_allclose(loss.grad(pred, label, reduction="sum"), 2 * sums[:, None, None] * label)
    with pytest.raises(InputError, match=r"\(3, 6, 4\)"):
        loss(pred, label.transpose(0, 2, 1))


def test_lists_have_one_value_for_each_output():
    right = np.array([1, 2, 3]) * PRED
    for loss in (
        lossdsl.compile("[1, 2, 3]*pred"),
        lossdsl.compile("param w = [1, 2, 3]; w*pred"),
        lossdsl.compile("w*pred", w=[1, 2, 3]),
        lossdsl.compile("[a, 2*a, 3]*pred", a=1),
    ):
        assert_allclose(loss(PRED, reduction="none"), right)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "form",
    [list, tuple, pd.Series, pl.Series, read_only, lambda x: np.repeat(x, 2)[::2], lambda x: x.astype(">f8")],
)
def test_forms_of_input(form):
    pred, label = np.array([1.0, 2.5, 3]), np.array([0.0, 1, 5])
    value, gradient = SQUARED.value_and_grad(form(pred), form(label))
    assert (value, gradient.dtype) == (pytest.approx(7.25 / 3), np.float64)
    assert_allclose(gradient, 2 * (pred - label) / 3)


@pytest.mark.parametrize(
    ("given", "used"), [("f4", "f4"), ("f8", "f8"), ("f2", "f8"), ("i4", "f8"), ("?", "f8")]
)
def test_pred_sets_the_precision(given, used):
    gradient = SQUARED.grad(np.ones(4, given), np.arange(4))
    assert gradient.dtype == used
    assert gradient.tolist() == [0.5, 0, -0.5, -1]


def test_out_is_filled_and_returned():
    right = SQUARED.grad_and_hess(PRED, LABEL)
    for out in (np.empty((5, 3)), np.empty((3, 5)).T):
        assert SQUARED.value_and_grad(PRED, LABEL, out=out)[1] is out
        assert_array_equal(out, right[0])
    pair = tuple(np.empty((2, 5, 3)))
    SQUARED.grad_and_hess(PRED, LABEL, out=pair)
    assert_array_equal(pair, right)


@pytest.mark.parametrize(
    "formula", ["w*(pred - label)^2", "sqrt(batch_mean((pred - label)^2)) + pred*batch_sum(softmax(pred))[0]"]
)
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_weights_act_like_repeating_rows(formula, reduction):
    loss, counts = lossdsl.compile(formula, inputs={"w": 2} if "w*" in formula else {}), [2, 0, 1, 3, 1]
    poisoned = np.where(np.array(counts)[:, None], PRED, np.nan)
    value, gradient = loss.value_and_grad(poisoned, LABEL, sample_weight=counts, reduction=reduction)
    right, repeated = loss.value_and_grad(
        *(np.repeat(x, counts, 0) for x in (PRED, LABEL)), reduction=reduction
    )
    summed = np.zeros_like(PRED)
    np.add.at(summed, np.repeat(np.arange(5), counts), repeated)
    assert value == pytest.approx(right)
    assert_allclose(gradient, summed)


def test_the_complement_of_a_weighted_mean_is_accurate():
    loss = lossdsl.compile("-log(1 - batch_mean(sigmoid(pred)))")
    assert loss([800, np.nan, 900], sample_weight=[1, 0, 3]) == pytest.approx(800 + np.log(4))


def test_a_batch_level_term_counts_once():
    pred = PRED[:, 0]
    loss = lossdsl.compile("2*(pred^2 + 1 + batch_mean(pred)^2)")
    assert loss(pred, reduction="sum") == pytest.approx(2 * ((pred**2 + 1).sum() + pred.mean() ** 2))
    assert loss(pred) == pytest.approx(2 * ((pred**2 + 1).mean() + pred.mean() ** 2))
    assert lossdsl.compile("batch_mean(pred)")(PRED, reduction="none") == pytest.approx(PRED.mean(axis=0))


def test_a_penalty_counts_once():
    loss, weights = (
        lossdsl.compile("pred^2 + lam*sum(abs(net_weights))", lam=0.5),
        [np.ones((2, 3)), -np.ones(4)],
    )
    assert loss(PRED, net_weights=weights, reduction="sum") == pytest.approx((PRED**2).sum() + 5)
    assert loss(PRED, net_weights=weights) == pytest.approx((PRED**2).mean() + 5)
    with pytest.raises(InputError, match="MLP"):
        loss(PRED)


def test_output_is_fused_and_never_applied_twice():
    loss = lossdsl.compile("bce", output="sigmoid")
    assert loss([800.0, -800.0], [0, 0], reduction="none").tolist() == [800, 0]
    assert lossdsl.compile(loss, output="sigmoid")([800.0], [0]) == 800
    with pytest.raises(InputError, match="conflicts"):
        lossdsl.compile(loss, output="exp")


def test_pickles_as_its_text():
    loss = lossdsl.compile("quantile", output="exp", q=[0.1, 0.5, 0.9])
    stored = pickle.dumps(loss)
    assert len(stored) < 200
    assert pickle.loads(stored)(PRED, LABEL) == loss(PRED, LABEL)
    assert repr(loss) == "Loss('quantile', output='exp', q=[0.1, 0.5, 0.9])"


def test_shows_as_maths_and_as_its_stable_form():
    loss = lossdsl.compile("log(1 + exp(pred))/delta", delta=2)
    assert loss._repr_latex_() == r"$$L = \frac{\log\left(1 + \exp\left(\hat{y}\right)\right)}{\delta}$$"
    assert loss.stabilised() == "param delta = 2\nsoftplus(pred)/delta"


def test_awkward_names_stay_out_of_the_generated_code():
    names = ["lambda", "self", "exp", "rows", "share", "δ", "t1", "__import__", "input1", "FLOAT", "formula"]
    loss = lossdsl.compile(f"pred*({' + '.join(names)})  # print('comment')")
    assert loss([2.0], **dict.fromkeys(names, 1.0)) == 2 * len(names)
    assert loss.source.isascii() and "comment" not in loss.source and "__import__" not in loss.source


def test_trace_shows_each_definition():
    found = lossdsl.compile("r = pred - label; size = sum(r^2); m = batch_mean(r); log(-size) + m").trace(
        PRED, LABEL
    )
    assert {name: x.shape for name, x in found.items()} == {
        "r": (5, 3),
        "size": (5,),
        "m": (3,),
        "loss": (5, 3),
    }
    assert_allclose(found["m"], (PRED - LABEL).mean(axis=0))
    assert np.isnan(found["loss"]).all()
    assert "size  (5,)" in repr(found)


@pytest.mark.parametrize(
    ("formula", "pred", "label", "right"),
    [
        ("where(pred > label, sqrt(pred - label), 1)", -1, 0, (1, 0, 0)),
        ("(pred > 0)*label*log(pred)", -1, 2, (0, 0, 0)),
        ("where(isnan(label), 0, (pred - label)^2)", 1, np.nan, (0, 0, 0)),
        ("label*(log(label) - log(pred))", 0, 0, (0, 0, 0)),
        ("label*log(sigmoid(pred))", -np.inf, 0, (0, 0, 0)),
        ("abs(pred - label)^1.5*1", 2, 1, (1, 1.5, 0.75)),
        ("abs(pred - label)", 2, 2, (0, 0, 0)),
        ("max(pred, label)", 2, 2, (2, 0.5, 0)),
        ("max(pred, label, 2)", 2, 2, (2, 1 / 3, 0)),
        ("max(3*pred, -pred)^2", 0, 0, (0, 0, 10)),
        ("sign(pred)*log1p(abs(pred))", 0, 0, (0, 1, 0)),
        ("abs(pred/-2)*abs(1 - exp(pred))", 0, 0, (0, 0, 1)),
        ("m = max(pred, 0); m + log(exp(-m) + exp(pred - m))", 0, 0, (np.log(2), 0.5, 0.25)),
        ("c = clip(pred, -1, 1); pred*c - c^2/2", 1, 0, (0.5, 1, 0.5)),
        ("(sign(label)*pred)^2", 3, 0, (0, 0, 0)),
        ("relu(pred) - pred*label + log1p(exp(-abs(pred)))", 0, 1, (np.log(2), -0.5, 0.25)),
        ("min(exp(pred), 5)", 800, 0, (5, 0, 0)),
        ("pred^label", 0, 1, (0, 1, 0)),
        ("floor(pred/49) + (pred/label >= 1)", 49, 49, (2, 0, 0)),
        ("-log(pred)", 0, 0, (np.inf, -np.inf, np.inf)),
        ("sqrt(1 + pred^2) - 1", 1e200, 0, (1e200, 1, 0)),
    ],
)
def test_masks_poles_and_kinks(formula, pred, label, right):
    loss = lossdsl.compile(formula)
    assert_allclose(
        [loss.trace([pred], [label])["loss"], *loss.grad_and_hess([pred], [label])], np.c_[list(right)]
    )


def test_a_zero_factor_wins_at_a_pole():
    for formula in (
        "sqrt(batch_mean((pred - label)^2))",
        "norm(pred - label)",
        "sum(abs(pred - label)^3)^(1/3)",
    ):
        assert not lossdsl.compile(formula).grad(PRED, PRED).any()
    assert lossdsl.compile("label*log(pred)").grad([0.5], [0.0], wrt="label") == np.log(0.5)


@pytest.mark.parametrize(
    ("formula", "bad", "expression"),
    [
        ("p = sigmoid(900*pred); log(1 - p) + sqrt(pred + 1)", -2, "sqrt(pred + 1)"),
        ("where(pred > 0, log(pred), 0) + exp(log(pred + 1))", -2, "log(pred + 1)"),
        ("max(log(pred), 0)", -2, "log(pred)"),
        ("sqrt(batch_mean(log(pred)^2))", -2, "log(pred)"),
        ("pred + min(pred - 1000, 0)*exp(pred)", 1000, "min(pred - 1000, 0)*exp(pred)"),
        ("pred/pred", 0, "pred/pred"),
        ("pred^2", np.nan, "pred"),
        ("relu(pred)", np.nan, "pred"),
    ],
)
def test_nan_is_traced_to_its_row_and_part(formula, bad, expression):
    pred = np.ones(200_000)
    pred[150_001] = bad
    with pytest.raises(NumericError, match=r"row 150001 \(pred = ") as caught:
        lossdsl.compile(formula).grad(pred)
    assert (caught.value.row, caught.value.expression) == (150_001, expression)


def test_opposite_infinities_are_an_error_only_where_they_are_added():
    loss = lossdsl.compile("label/pred")
    assert loss([0, 0], [1, -1], reduction="none").tolist() == [np.inf, -np.inf]
    with pytest.raises(NumericError, match="infinities of both signs"):
        loss([0, 0], [1, -1])


def test_float32_weights_are_added_in_the_precision_of_pred():
    weights = RANDOM.uniform(size=1000).astype(np.float32)
    assert SQUARED(np.ones(1000), 0, sample_weight=weights) == pytest.approx(1, rel=1e-14)


def test_zero_times_an_overflow_is_not_hidden():
    with pytest.raises(NumericError, match=r"0\*exp\(pred\) is NaN"):
        lossdsl.compile("0*exp(pred)")([1000.0])


def test_nan_in_a_gradient_alone_is_reported():
    with pytest.raises(NumericError, match="gradient by pred is NaN at row 1"):
        lossdsl.compile("atan(pred^label)").grad([1.0, 1e200], 3)


@pytest.mark.parametrize("formula", ["-log(softmax(pred)[label])", "sum(onehot(label)*pred)"])
@pytest.mark.parametrize("bad", [3, -1, 0.5])
def test_bad_class_index_names_the_row(formula, bad):
    with pytest.raises(InputError, match=f"is {bad} at row 2"):
        lossdsl.compile(formula)(PRED, [0, 1, bad, 2, 0])


@pytest.mark.parametrize(
    "formula",
    ["sqrt(mean((pred - label)^2))", "(pred - mean(label))^2", "sum(pred)/sum(label)", "softmax(pred)"],
)
def test_a_reduction_meant_for_the_batch_is_refused(formula):
    with pytest.raises(FormulaError, match=r"batch_(mean|sum)"):
        lossdsl.compile(formula)(PRED[:, 0], LABEL[:, 0])


def test_a_harmless_reduction_of_one_output_is_allowed():
    loss = lossdsl.compile("label*mean(pred^2)/2 + sqrt(sum(batch_sum(pred^2)))")
    assert loss([3.0, 4.0], [1, 1]) == 6.25 + 5


@pytest.mark.parametrize(
    ("formula", "arguments", "words"),
    [
        ("pred*delta", {}, "needs the input 'delta'"),
        ("huber", {"detla": 1}, "Did you mean 'delta'?"),
        ("e^pred", {}, "exp(x)"),
        ("mse", {"label": None}, "needs the input 'label'"),
        ("mse", {"label": LABEL[:4]}, "(4, 3)"),
        ("mse", {"label": LABEL[0]}, "(1, 3)"),
        ("mse", {"pred": PRED[:, 0]}, "(5, 3)"),
        ("mse", {"pred": np.empty((0, 3))}, "at least one row"),
        ("mse", {"label": list("abcde")}, "not text"),
        ("mse", {"label": [[1], [2, 3]]}, "rows of one length"),
        ("mse", {"reduction": "avg"}, "'mean', 'sum' or 'none'"),
        ("mse", {"sample_weight": [1, 1, -1, 1, 1]}, "at row 2"),
        ("mse", {"sample_weight": np.zeros(5)}, "Every sample_weight is 0"),
        ("mse", {"sample_weight": np.ones((5, 3))}, "one value for each"),
        ("mse", {"wrt": "lable"}, "Did you mean 'label'?"),
        ("mse", {"wrt": ("pred", "y_pred")}, "twice"),
        ("mse", {"out": np.empty(5)}, "of the shape (5, 3)"),
        ("mse", {"out": PRED}, "overlaps"),
        ("pred[3]", {}, "no output 3"),
        ("pred[1:5]", {}, "reaches past"),
        ("pred*[1, 2]", {}, "one for each output"),
        ("pred*[1, 2]", {"pred": PRED[:, 0]}, "one for each output"),
        ("pred*pred[0:2]", {}, "2 and 3 outputs"),
        ("mse", {"label": LABEL + 1j}, "not complex128"),
        ("mse", {"label": np.array(list("12345"))}, "not text"),
    ],
)
def test_bad_input_names_its_cause(formula, arguments, words):
    with pytest.raises(InputError) as caught:
        lossdsl.compile(formula).grad(**{"pred": PRED, "label": LABEL} | arguments)
    assert words in str(caught.value)
