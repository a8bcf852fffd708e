"""What holds for both `to_torch()` and `to_jax()`, under the framework's own differentiation."""

import pickle
import sys

import numpy as np
import pytest
from adapters.native import LIBRARIES, diagonal, framework, to_the_second_order
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle, faults
from textbook import CASES

import lossdsl
from lossdsl import InputError

RANDOM = np.random.default_rng(0)
PRED, LABEL, VECTOR = RANDOM.normal(size=(3, 4, 3))
WEIGHT = np.array([2.0, 0.5, 0.0, 1.0])
CLASSES = np.array([2, 0, 1, 1])
MIXING = [
    "-sum(label*log(softmax(pred)))",
    "p = sigmoid(pred); 1 - 2*sum(batch_sum(p*label^2))/sum(batch_sum(p + label^2))",
    "sqrt(batch_mean((pred - label)^2))",
    "log(batch_sum(exp(pred*label)))",
    "(pred - label)^2 + 0.3*batch_mean(pred)^2",
    "(cumsum(pred) - label)^2*[1, 2, 3] + max(pred)^2",
    "sum((pred[1:3] - label[0:2])^4)*exp(pred[0])",
]


@pytest.fixture(params=LIBRARIES)
def native(request):
    with framework(request.param) as found:
        yield found


def traced(formula, pred, **inputs):
    """The unreduced loss, by no framework."""
    return lossdsl.compile(formula).trace(pred, **inputs)["loss"]


def differences(function, x, step=1e-6):
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [
        (np.asarray(function(x + move)) - np.asarray(function(x - move))) / (2 * step) for move in moves
    ]
    return np.moveaxis(np.array(slopes), 0, -1).reshape(np.shape(slopes[0]) + x.shape)


@pytest.mark.parametrize("name", list(CASES)[::9])
def test_textbook_forms_are_right_at_extreme_inputs(native, name):
    formula, inputs, unit, digits = CASES[name]
    oracle, loss = Oracle(formula, digits), native.of(lossdsl.compile(formula))
    exact = [key for key, x in inputs.items() if key != "pred" and np.isin(x, [-1, 0, 1, 2]).all()]
    right, scales = oracle(inputs, exact=exact)
    for dtype in (np.float32, np.float64):
        pred = inputs["pred"].astype(dtype)
        value, gradient, hessian = to_the_second_order(
            native, lambda x: loss(inputs=inputs | {"pred": x}, reduction="none"), pred
        )
        assert value.dtype == gradient.dtype == hessian.dtype == dtype
        answers = [value if oracle.by_row else value.sum(), gradient, diagonal(hessian, pred)]
        for order, got in enumerate(answers):
            assert not faults(f"order {order}", got, right[order], scales[order] + unit, dtype)


@pytest.mark.parametrize("formula", MIXING)
def test_full_hessians_are_right(native, formula):
    loss = native.of(lossdsl.compile(formula))

    def mean(x):
        return loss(x, LABEL, sample_weight=WEIGHT)

    value, gradient, hessian = to_the_second_order(native, mean, PRED)
    expected = lossdsl.compile(formula).value_and_grad(PRED, LABEL, sample_weight=WEIGHT)
    assert_allclose(value, expected[0], rtol=1e-12)
    assert_allclose(gradient, expected[1], atol=1e-12)
    slopes = differences(
        lambda x: lossdsl.compile(formula).value_and_grad(x, LABEL, sample_weight=WEIGHT)[1], PRED
    )
    assert_allclose(hessian, slopes, atol=1e-6)


@pytest.mark.parametrize("formula", ["log(cosh(pred - label))", *MIXING[:1], *MIXING[3:6]])
def test_each_order_of_forward_and_reverse_mode_agrees(native, formula):
    loss = native.of(lossdsl.compile(formula))

    def values(x):
        return loss(x, LABEL, reduction="none")

    pred = native.array(PRED)
    for inner in (native.jacfwd, native.jacrev):
        first = native.fast(inner(values))
        assert_allclose(first(pred), differences(lambda x: traced(formula, x, label=LABEL), PRED), atol=1e-6)
        slopes = differences(lambda x, first=first: first(native.array(x)), PRED)
        for outer in (native.jacfwd, native.jacrev):
            assert_allclose(native.fast(outer(inner(values)))(pred), slopes, atol=1e-6)


def test_third_derivatives_are_ours_too(native):
    loss = native.of(lossdsl.compile("log(1 + exp(pred))"))
    third = native.jacfwd(native.jacrev(native.grad(lambda x: loss(x, reduction="sum"))))
    p = 1 / (1 + np.exp(-0.5))
    assert_allclose(third(native.array([0.5, 800.0])).ravel(), [p * (1 - p) * (1 - 2 * p), *[0] * 7])


def test_nan_on_the_other_side_of_a_where_never_leaks(native):
    loss = native.of(
        lossdsl.compile("where(isnan(label), 0, (pred - label)^2) + where(pred > 0, sqrt(pred), 0)")
    )
    pred, label = np.array([-1.0, 4.0]), np.array([np.nan, 1.0])
    value, gradient, hessian = to_the_second_order(native, lambda x: loss(x, label, reduction="none"), pred)
    assert (value.tolist(), gradient.tolist()) == ([0, 11], [0, 6.25])
    assert_array_equal(hessian, [[0, 0], [0, 2 - 1 / 32]])


@pytest.mark.parametrize(
    ("formula", "slope", "curvature"),
    [
        ("abs(pred)", 0, 0),
        ("relu(pred)", 0.5, 0),
        ("clip(pred, 0, 1)", 0.5, 0),
        ("max(pred, 0) - pred + log(1 + exp(-abs(pred)))", -0.5, 0.25),
        ("(3*relu(pred) + relu(-pred))^2", 0, 10),
        ("sqrt(batch_mean(pred^2))", 0, None),
        ("(1 + pred)*stop_gradient(2 + pred)", 2, 0),
    ],
)
def test_kinks_follow_the_language(native, formula, slope, curvature):
    _, gradient, hessian = to_the_second_order(native, native.of(lossdsl.compile(formula)), np.zeros(1))
    assert gradient.item() == slope
    assert curvature is None or hessian.item() == curvature


def test_every_input_has_a_gradient_of_its_own_shape(native):
    formula = "scale*classes*log(cosh((pred - label)/delta))"
    given = {
        "pred": PRED,
        "label": LABEL[:, 0],
        "scale": LABEL[:, 1:2],
        "classes": VECTOR[:1],
        "delta": np.array(1.5),
    }
    loss = native.of(lossdsl.compile(formula, delta=7))
    found = native.fast(native.grad(lambda x: loss(**x)))(
        {name: native.array(x) for name, x in given.items()}
    )
    for name, x in given.items():
        slopes = differences(lambda x, name=name: traced(formula, **given | {name: x}).mean(), x)
        assert found[name].shape == x.shape
        assert_allclose(found[name], slopes, atol=1e-8)


@pytest.mark.parametrize("formula", ["(pred - label)^2", MIXING[2]])
def test_a_weight_has_its_slope_even_at_zero(native, formula):
    def by_hand(weight):
        means = weight @ (PRED - LABEL) ** 2 / weight.sum()
        return (np.sqrt(means) if "batch" in formula else means).mean()

    loss = native.of(lossdsl.compile(formula))
    found = native.grad(lambda weight: loss(native.array(PRED), LABEL, sample_weight=weight))(
        native.array(WEIGHT)
    )
    assert_allclose(found, differences(by_hand, WEIGHT), atol=1e-8)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("formula", ["(pred - label)^2", MIXING[0], MIXING[4]])
def test_reductions_and_weights_are_those_of_a_loss(native, formula, reduction):
    label = np.where(WEIGHT[:, None] == 0, np.nan, LABEL)
    keywords, loss = {"reduction": reduction, "sample_weight": WEIGHT}, lossdsl.compile(formula)
    function, pred = native.of(loss), native.array(PRED)
    value, gradient = loss.value_and_grad(PRED, label, **keywords)
    assert function(pred, label, **keywords).shape == np.shape(value)
    assert_allclose(function(pred, label, **keywords), value, rtol=1e-12)
    if "batch" not in formula or reduction != "none":
        assert_allclose(
            native.grad(lambda x: function(x, label, **keywords).sum())(pred), gradient, atol=1e-12
        )


def test_rows_pair_with_rows_and_images_count_as_outputs(native):
    mse = native.of(lossdsl.compile("mse"))
    assert mse(native.array(PRED[:, :1]), native.array(PRED[:, 0])) == 0
    assert mse(native.array(PRED[:, 0]), native.array(PRED[:, :1]), reduction="none").shape == (4,)
    images = RANDOM.normal(size=(2, 1, 3, 5))
    assert mse(native.array(images), images[:, 0], reduction="none").shape == images.shape
    assert_allclose(mse(native.array(images), [1, 2], sample_weight=3), np.mean((images.T - [1, 2]) ** 2))


def test_defaults_links_and_other_names(native):
    loss = lossdsl.compile("w*bce()*reach", output="sigmoid", w=[1, 2, 3], reach=2)
    function, label = pickle.loads(pickle.dumps(native.of(loss))), LABEL > 0
    expected = loss.trace(PRED, label)["loss"].mean()
    assert_allclose(function(y_pred=native.array(PRED), y_true=native.array(label)), expected)
    assert_allclose(function(native.array(PRED), label, inputs={"reach": 4}), 2 * expected)
    triplet = dict(zip(["anchor", "positive", "negative"], [PRED, LABEL, VECTOR], strict=True))
    found = native.of(lossdsl.compile("triplet"))(**{name: native.array(x) for name, x in triplet.items()})
    assert_allclose(found, lossdsl.compile("triplet").trace(**triplet)["loss"].mean())


def test_net_weights_are_penalised_once(native):
    loss = native.of(lossdsl.compile("(pred - label)^2 + lam*sum(abs(net_weights))", lam=0.1))
    matrices = [np.array([[1.0, 0.0], [-2.0, 3.0]]), np.array([[-4.0]])]

    def total(weights):
        return loss(native.array(PRED), LABEL, net_weights=weights, reduction="sum")

    weights = [native.array(x) for x in matrices]
    assert_allclose(total(weights), np.sum((PRED - LABEL) ** 2) + 1)
    for found, matrix in zip(native.grad(total)(weights), matrices, strict=True):
        assert_allclose(found, 0.1 * np.sign(matrix))
    with pytest.raises(InputError, match="net_weights="):
        loss(native.array(PRED), LABEL)


def test_vmap_goes_inside_and_outside_a_gradient(native):
    loss, stack = native.of(lossdsl.compile("cross_entropy_logits")), np.array([PRED, LABEL])

    def one(x):
        return loss(x, native.array(CLASSES))

    expected = [native.grad(one)(native.array(x)) for x in stack]
    assert_allclose(native.vmap(native.grad(one))(native.array(stack)), expected)
    assert_allclose(native.grad(lambda x: native.vmap(one)(x).sum())(native.array(stack)), expected)
    by_row = native.vmap(lambda x, y: loss(x[None], y[None]))(native.array(PRED), native.array(CLASSES))
    assert_allclose(by_row, traced("cross_entropy_logits", PRED, label=CLASSES))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_precision_is_summed_in_float32(native, half):
    dtype, dice = getattr(native.types, half), native.of(lossdsl.compile("dice"))
    ones = native.cast(native.array(np.ones((1, 512, 512))), dtype)
    value = dice(ones, ones)
    assert (value.dtype, float(value)) == (native.types.float32, 0)
    gradient = native.grad(lambda x: 1024 * dice(x, ones))(ones)
    assert gradient.dtype == dtype
    assert_allclose(native.cast(gradient, native.types.float32), -1 / 512, rtol=1e-2)


def test_what_a_loss_raises_at_run_time_is_nan(native):
    pred = native.array(PRED)
    assert np.isnan(float(native.of(lossdsl.compile("log(pred)"))(pred)))
    assert np.isnan(float(native.of(lossdsl.compile("sign(pred)"))(pred * np.nan)))
    assert np.isnan(float(native.of(lossdsl.compile("cross_entropy_logits"))(pred, [0, 1, 2, 3])))
    assert np.isnan(float(native.of(lossdsl.compile("mse"))(pred, LABEL, sample_weight=[1, 1, -1, 1])))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"label": LABEL[:3]}, r"label has the shape \(3, 3\), which doesn't fit pred's \(4, 3\)"),
        ({"label": LABEL[0]}, r"label has the shape \(3,\)"),
        ({}, "needs the input 'label'"),
        ({"label": LABEL, "dleta": 1}, "Did you mean 'delta'"),
        ({"label": LABEL, "reduction": "average"}, "reduction must be"),
        ({"label": LABEL, "sample_weight": LABEL}, "one value for each of pred's 4 rows"),
        ({"label": list("abcd")}, "label must be real numbers"),
    ],
)
def test_mistakes_are_named(native, keywords, message):
    with pytest.raises(InputError, match=message):
        native.of(lossdsl.compile("huber"))(native.array(PRED), **keywords)


@pytest.mark.parametrize("name", ["torch", "jax", "keras"])
def test_a_missing_framework_gets_its_install_command(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=f"pip install {name}"):
        getattr(lossdsl.compile("mse"), f"to_{name}")()
