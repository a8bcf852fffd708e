"""Generated kernels at every size, in both layouts, and from threads and forks."""

import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import lossdsl
from lossdsl.backends.numba import helpers
from lossdsl.backends.numba.vector import lanes

RANDOM = np.random.default_rng(0)
LOGISTIC = lossdsl.compile("log(1 + exp(pred)) - label*pred")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("outputs", [1, 3, 37])
def test_every_length_around_the_vector_width(dtype, outputs):
    # The lanes past the end hold zeros, where this formula is NaN.
    loss = lossdsl.compile("sum(log(pred/label))" + " + batch_mean(pred)[0]" * (outputs > 1))
    for rows in [*range(1, 3 * lanes(dtype) + 2), *range(32 * lanes(dtype) - 1, 32 * lanes(dtype) + 2)]:
        pred, label = RANDOM.uniform(1, 2, (2, rows, outputs)).astype(dtype)
        room = np.full((rows + 20, outputs), 7, dtype)
        value, gradient = loss.value_and_grad(pred, label, reduction="sum", out=room[2 : rows + 2])
        extra = (outputs > 1) * (np.arange(outputs) == 0) / rows
        tolerance = 20 * float(np.finfo(dtype).eps)
        right = np.log(pred.astype(float) / label).sum() + (pred * extra).sum()
        assert value == pytest.approx(right, abs=tolerance * pred.size**0.5, rel=tolerance)
        assert_allclose(gradient, 1 / pred + extra, rtol=tolerance)
        assert (room[:2] == 7).all() and (room[rows + 2 :] == 7).all()


IN_TORCH = {
    "-sum(label*log(softmax(pred)))": lambda x, y: -(y * x.log_softmax(1)).sum(),
    "sum((cumsum(pred) - label)^2)*max(pred)": lambda x, y: (
        ((x.cumsum(1) - y) ** 2).sum(1) * x.amax(1)
    ).sum(),
    "sum(pred[1:]*pred[:-1])^2 + pred[-1]^3": lambda x, y: (
        (x[:, 1:] * x[:, :-1]).sum(1) ** 2 + x[:, -1] ** 3
    ).sum(),
    "sum(batch_sum(softmax(pred)*label)^2)": lambda x, y: ((x.softmax(1) * y).sum(0) ** 2).sum(),
    "log(batch_sum(exp(pred*label)))": lambda x, y: (x * y).logsumexp(0).sum(),
}


@pytest.mark.parametrize("outputs", [4, 35])
@pytest.mark.parametrize("formula", IN_TORCH)
def test_both_layouts_agree_with_pytorch(formula, outputs):
    pred, label = RANDOM.normal(size=(2, 3, outputs))
    x, y = torch.tensor(pred), torch.tensor(label)
    gradient, hessian = lossdsl.compile(formula).grad_and_hess(pred, label, reduction="sum")
    assert_allclose(gradient, torch.func.grad(IN_TORCH[formula])(x, y), atol=1e-11)
    full = torch.autograd.functional.hessian(lambda x: IN_TORCH[formula](x, y), x)
    assert_allclose(hessian.ravel(), full.reshape(pred.size, -1).diagonal(), atol=1e-11)


@pytest.mark.parametrize("shape", [(3_000_000, 1), (2, 1_500_000)])
def test_long_float32_sums_stay_accurate(shape):
    pred = np.full(shape, 0.1, np.float32)
    value, gradient = lossdsl.compile("sum(batch_sum(exp(pred)))^2").value_and_grad(pred)
    total = pred.size * np.exp(float(pred[0, 0]))
    assert value == pytest.approx(total**2, rel=1e-5)
    assert_allclose(gradient, 2 * total**2 / pred.size, rtol=1e-5)


@cache
def large_inputs(seed):
    return np.random.default_rng(seed).normal(size=(2, 1_000_003)).astype(np.float32)


def large_result(seed=0):
    pred, label = large_inputs(seed)
    value, gradient = LOGISTIC.value_and_grad(pred, label)
    return value, gradient.tobytes()


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    results = set()
    for count in (0, 1, 5):
        monkeypatch.setattr(helpers, "most_helpers", lambda count=count: count)
        loss = lossdsl.compile(LOGISTIC)
        for rows in (20_001, 1_000_003) * 5:
            value, gradient = loss.value_and_grad(*large_inputs(0)[:, :rows])
            results.add((value, gradient.tobytes()))
    assert len(results) == 2


def test_shared_rows_get_the_right_results():
    pred, label = large_inputs(0)
    value, gradient = LOGISTIC.value_and_grad(pred, label, reduction="sum")
    assert value == pytest.approx((np.logaddexp(0, pred.astype(float)) - label * pred).sum(), rel=1e-6)
    assert_allclose(gradient, special.expit(pred) - label, atol=2e-6)
    for outputs in (7, 300):
        scores, weights = pred[: 2000 * outputs].reshape(-1, outputs), np.arange(2000) % 3
        classes = np.arange(2000, dtype=np.float32) % outputs
        gradient = lossdsl.compile("w[label]*cross_entropy_logits()", w=[2] * outputs).grad(
            scores, classes, sample_weight=weights.astype(np.float32), reduction="sum"
        )
        right = special.softmax(scores, axis=1) - np.eye(outputs)[classes.astype(int)]
        assert_allclose(gradient, 2 * weights[:, None] * right, atol=2e-6)


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(large_result, range(4))) == [large_result(seed) for seed in range(4)]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_calls_after_a_fork():
    before = large_result()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(large_result).get(60) == before


def test_with_out_nothing_that_is_allocated_grows_with_the_data():
    pred, label = RANDOM.normal(size=8_000_000).astype(np.float32)[::2], RANDOM.integers(0, 2, 4_000_000)
    out, weights = np.empty_like(pred), np.ones(len(pred))
    _, right = LOGISTIC.value_and_grad(pred.copy(), label.astype(np.float32), sample_weight=weights)
    tracemalloc.start()
    LOGISTIC.value_and_grad(pred, label, sample_weight=weights, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 3
    assert_array_equal(out, right)
