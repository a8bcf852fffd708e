"""`lossdsl compile --emit numpy|torch|jax`."""

import ast
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from adapters.native import LIBRARIES, framework, to_the_second_order
from numpy.testing import assert_allclose

import lossdsl
from lossdsl.cli import main

RANDOM = np.random.default_rng(0)
WEIGHT = np.array([2.0, 0.5, 0.0, 1.0])
PRED, LABEL, VECTOR = RANDOM.uniform(0.1, 0.9, size=(3, 4, 5))
CLASSES = np.array([1, 0, 1, 1])


@pytest.fixture
def written(tmp_path):
    def write(formula, library, *options):
        path = tmp_path / f"{library}_loss.py"
        assert main(["compile", formula, "--emit", library, "--out", str(path), *options]) == 0
        source = path.read_text("utf-8")
        imports = [
            node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        needed = {ast.unparse(node).split()[1].split(".")[0] for node in imports}
        assert needed - sys.stdlib_module_names == {library}
        return SimpleNamespace(**runpy.run_path(str(path)), source=source)

    return write


@pytest.fixture(params=LIBRARIES)
def native(request):
    with framework(request.param) as found:
        yield found


@pytest.mark.parametrize(
    ("formula", "widths", "inputs"),
    [
        ("huber", [1, 5], {"delta": 0.2}),
        ("tobit", [2], {"label": LABEL[:, 0], "censored": [1, 0, -1, 0]}),
        ("w*lgamma(pred + label)", [5], {"w": VECTOR[:1]}),
        ("cross_entropy_logits", [2, 5], {"label": CLASSES}),
        ("dice", [1, 5], {}),
        ("rmse", [1, 5], {}),
        ("mean((pred - label)^2)^2 + pred[-1] + sum(cumsum(pred)[1:])", [3, 5], {}),
        ("r = label - pred; max([0.1, 0.9]*r, ([0.1, 0.9] - 1)*r)", [2], {"label": LABEL[:, 0]}),
        ("param q = [0.1, 0.9]; q*(pred - label)^2", [2], {}),
    ],
)
def test_a_numpy_module_agrees_with_the_loss(written, formula, widths, inputs):
    module, loss = written(formula, "numpy"), lossdsl.compile(formula)
    for width in widths:
        pred, label, vector = (x[:, :width] if width > 1 else x[:, 0] for x in (PRED, LABEL, VECTOR))
        given = {"label": label, "sample_weight": WEIGHT} | inputs
        value, gradient = loss.value_and_grad(pred, **given)
        for found, expected in zip(module.value_and_grad(pred, **given), (value, gradient), strict=True):
            assert np.shape(found) == np.shape(expected)
            assert_allclose(found, expected, atol=1e-13)
        above, below = (loss.value_and_grad(pred + step * vector, **given)[1] for step in (1e-6, -1e-6))
        assert_allclose(
            module.hessian_vector_product(vector, pred, **given), (above - below) / 2e-6, atol=1e-6
        )
        del given["sample_weight"]
        values = loss.trace(pred, **given)["loss"]
        assert module.loss(pred, **given, reduction="none").shape == values.shape
        assert_allclose(module.loss(pred, **given, reduction="sum"), values.sum())


@pytest.mark.parametrize(
    "formula", ["-label*log(softmax(900*pred))", "dice", "where(pred > 0.5, sqrt(pred - 0.5), label)"]
)
def test_a_framework_module_has_our_derivatives(written, native, formula):
    functions = written(formula, native.name).loss, native.of(lossdsl.compile(formula))
    found, expected = (
        to_the_second_order(native, lambda x, f=f: f(x, native.array(LABEL), sample_weight=WEIGHT), PRED)
        for f in functions
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12, equal_nan=False)


def test_derivatives_by_some_of_several_inputs(written, native):
    formula = "learn s = 0.5; s^2*norm(a - b)*norm(a)"
    functions = written(formula, native.name).loss, native.of(lossdsl.compile(formula))
    a, b, s = native.array(PRED), native.array(LABEL), native.array(0.7)
    for inner in (native.jacfwd, native.jacrev):
        for outer in (native.jacfwd, native.jacrev):
            found, expected = (
                native.fast(outer(inner(lambda a, b, s, f=f: f(a=a, b=b, s=s), 1), (0, 2)))(a, b, s)
                for f in functions
            )
            for ours, theirs in zip(found, expected, strict=True):
                assert_allclose(ours, theirs, atol=1e-12)


def test_a_derivative_that_was_not_written_is_an_error(written, native):
    loss = written("mse", native.name).loss
    with pytest.raises(NotImplementedError, match="only by pred"):
        native.grad(lambda label: loss(native.array(PRED), label))(native.array(LABEL))


def test_a_torch_module_compiles_as_one_graph(written):
    torch = pytest.importorskip("torch")
    loss, pred = (
        written("bce", "torch", "--output", "sigmoid").loss,
        torch.tensor([800.0, 0], requires_grad=True),
    )
    torch.compile(loss, fullgraph=True, backend="aot_eager")(pred, torch.zeros(2)).backward()
    assert pred.grad.tolist() == [0.5, 0.25]


def test_shapes_that_it_was_not_written_for_are_errors(written):
    mse, entropy = (written(name, "numpy").loss for name in ("mse", "categorical_cross_entropy"))
    assert mse(PRED[:, :1], PRED[:, 0]) == 0
    for loss, pred, label in [(mse, PRED, LABEL[0]), (mse, PRED[:, 0], LABEL), (entropy, PRED, LABEL[:, :2])]:
        with pytest.raises(ValueError, match="label has the shape"):
            loss(pred, label)
    with pytest.raises(ValueError, match="2 or more outputs"):
        written("sqrt(mean((pred - label)^2))", "numpy").loss(PRED[:, 0], LABEL[:, 0])
    with pytest.raises(ValueError, match="takes"):
        written("[1, 2]*pred", "numpy").loss(PRED)
    with pytest.raises(ValueError, match="reduction must be"):
        written("pred^2 + batch_mean(pred)^2", "numpy").loss(PRED, reduction="sum")


def test_constants_that_follow_the_width_in_no_simple_way_need_it_given(written, capsys):
    formula = "log(mean(exp(pred)))"
    assert main(["compile", formula, "--emit", "numpy"]) == 2
    assert "--outputs" in capsys.readouterr().err
    assert_allclose(
        written(formula, "numpy", "--outputs", "5").loss(PRED), np.log(np.exp(PRED).mean(1)).mean()
    )


def test_no_text_of_the_formula_gets_into_the_module(written):
    module = written('# """; secret()\nhidden = lambda*np*pred\nhidden + loss + δ', "numpy")
    assert "secret" not in module.source
    assert module.loss([1.0], lambda_=2, np_=3, loss=4, δ=5) == 15
