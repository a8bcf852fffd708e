import shutil

import numpy as np
import pytest
from adapters.native import run_example

import lossdsl

torch = pytest.importorskip("torch")

BCE = "p = sigmoid(pred); -scale*(label*log(p) + (1 - label)*log(1 - p))"


def value_and_gradient(function, pred, *arguments, **keywords):
    pred = pred.clone().requires_grad_()
    value = function(pred, *arguments, **keywords)
    return value, *torch.autograd.grad(value, pred)


@pytest.mark.parametrize(
    "formula", ["log(cosh(pred - label))", "-log(softmax(pred))*label", "rmse", "cosine"]
)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_double_backward_and_forward_mode_pass_gradcheck(formula, reduction):
    loss, random = lossdsl.compile(formula).to_torch(), torch.Generator().manual_seed(0)
    inputs = [torch.randn(2, 3, dtype=torch.float64, generator=random, requires_grad=True) for _ in "ab"]

    def function(pred, label):
        return loss(pred, label, reduction=reduction)

    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)


def test_it_compiles_as_one_graph():
    if not shutil.which("g++"):
        pytest.skip("torch.compile needs a C++ compiler")
    loss = lossdsl.compile(BCE, scale=2).to_torch()
    pred, label = torch.tensor([-800.0, 0.0, 800.0, 800.0]), torch.tensor([1.0, 1.0, 0.0, 1.0])
    value, gradient = value_and_gradient(torch.compile(loss, fullgraph=True), pred, label)
    assert value.item() == pytest.approx(800 + np.log(2) / 2)
    assert gradient.tolist() == [-0.5, -0.25, 0.5, 0]


def test_compiled_functions_keep_their_digits_near_zero():
    if not shutil.which("g++"):
        pytest.skip("torch.compile needs a C++ compiler")
    loss = lossdsl.compile("(exp(pred) - 1)*atanh(pred)*erf(pred)*log(cosh(pred))*tanh(pred)/pred^6")
    pred = torch.logspace(-5, -1, 64)
    found = torch.compile(loss.to_torch(), fullgraph=True)(pred, reduction="none")
    np.testing.assert_allclose(found, loss.trace(pred.double())["loss"], rtol=2e-6)


def test_new_batch_sizes_and_numbers_need_no_further_graphs():
    torch.compiler.reset()
    loss = lossdsl.compile("w*scale*bce()", "sigmoid", w=[1, 3]).to_torch()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for step, rows in enumerate([3, 4, 5, 9]):
        pred, label = torch.linspace(-3, 3, 2 * rows).reshape(rows, 2), torch.ones(rows, 2)
        keywords = {"scale": 0.1 * (step + 1), "sample_weight": torch.arange(rows)}
        with torch.compiler.set_stance("default" if step < 2 else "fail_on_recompile"):
            found = value_and_gradient(compiled, pred, label, **keywords)
        torch.testing.assert_close(found, value_and_gradient(loss, pred, label, **keywords))


def test_transforms_and_net_weights_compile():
    loss = lossdsl.compile("log(cosh(pred - label)) + 0.1*sum(net_weights^2)").to_torch()
    features, weights = torch.linspace(-1, 1, 12).reshape(4, 3), torch.ones(3, 1)
    gradient = torch.func.grad(lambda w: loss(features @ w, features[:, 0], net_weights=[w]))
    torch.testing.assert_close(
        torch.compile(gradient, fullgraph=True, backend="aot_eager")(weights), gradient(weights)
    )


def test_nothing_is_tied_to_the_cpu():
    loss = lossdsl.compile(
        "sum(w*[1, 2, 3]*cumsum(softmax(pred)))*pred[label]*lgamma(k)", w=[3, 2, 1]
    ).to_torch()
    value, gradient = value_and_gradient(loss.to("meta"), torch.zeros(4, 3, device="meta"), [0, 1, 2, 0], k=2)
    assert value.device.type == gradient.device.type == "meta"


def test_a_model_keeps_its_state_and_the_defaults_their_digits():
    loss = lossdsl.compile("w*pred", w=[0.1, 1e6]).to_torch().half()
    assert not loss.state_dict()
    assert loss(torch.ones(1, 2, dtype=torch.float64), reduction="none").tolist() == [[0.1, 1e6]]


def test_autocast_leaves_it_in_float32():
    layer, loss = torch.nn.Linear(2, 1), lossdsl.compile("bce", "sigmoid").to_torch()
    with torch.autocast("cpu", torch.bfloat16):
        value = loss(layer(torch.full((3, 2), 1e4)), torch.tensor([0, 1, 1]))
    value.backward()
    assert value.dtype == torch.float32
    assert value.isfinite() and layer.weight.grad.isfinite().all() and layer.weight.grad.any()


def test_the_result_can_be_changed_in_place():
    pred = torch.ones(3, requires_grad=True)
    values = lossdsl.compile("pred").to_torch()(pred, reduction="none")
    values *= 2
    values.sum().backward()
    assert (pred.tolist(), pred.grad.tolist()) == ([1, 1, 1], [2, 2, 2])


def test_the_dice_example_segments_masks():
    assert run_example("torch_dice")["dice"] > 0.9
