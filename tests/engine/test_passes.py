"""Scores, losses and gradients, against PyTorch."""

import pickle

import numpy as np
import pytest
import torch
from engine.engine_cases import SQUARED_ERROR, Twin, flat, make_problem, normal, random_network, regression
from hypothesis import given, settings
from hypothesis import strategies as st

from lossdsl.models.engine import ACTIVATIONS, Network, ScoreLoss, evaluate, predict, value_and_grad

DTYPES = [np.float32, np.float64]
# One chunk with spare lanes, and several parts of several chunks.
FEW_AND_MANY_ROWS = [37, 5003]


def assert_matches(network, problem, twin, expected):
    tolerance = 100 * float(np.finfo(network.dtype).eps)
    value, by_weights, by_learned = value_and_grad(network, problem)
    expected.backward()
    assert value == pytest.approx(expected.item(), rel=tolerance)
    assert evaluate(network, problem) == pytest.approx(value, rel=tolerance)
    gradient = flat([[parameter.grad.numpy() for parameter in twin.parameters]])
    np.testing.assert_allclose(flat(by_weights), gradient, rtol=0, atol=tolerance * np.abs(gradient).max())
    assert by_learned == pytest.approx({n: x.grad.item() for n, x in twin.learned.items()}, rel=tolerance)


def assert_squared_error_matches(network, rows):
    problem, twin = regression(network, rows), Twin(network)
    assert_matches(network, problem, twin, twin.squared_error(problem))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("widths", "rows"),
    [((13, 14, 1), 60), ((16, 32, 16, 3), 64), ((33, 70, 17, 3), 1001), ((5, 3), 1), ((0, 4, 1), 9)],
)
def test_each_activation(widths, rows, activation, dtype):
    assert_squared_error_matches(random_network(widths, activation, dtype, offset=2.0, scale=0.5), rows)


@settings(max_examples=150)
@given(
    st.lists(st.integers(1, 70), min_size=1, max_size=4),
    st.sampled_from([1, 3]),
    st.integers(1, 300),
    st.sampled_from(DTYPES),
)
def test_any_widths_and_rows(widths, outputs, rows, dtype):
    # The offset keeps a lone row's score away from its label, where the error would be all rounding.
    assert_squared_error_matches(random_network((*widths, outputs), "tanh", dtype, offset=8), rows)


def test_many_outputs():
    assert_squared_error_matches(random_network((3, 5, 37), offset=normal(37), scale=normal(37, seed=1)), 50)


def test_relu_has_slope_0_at_0():
    network = Network((2, 3, 1), "relu", np.float64)
    network.weights = [(np.zeros((2, 3)), np.zeros(3)), (np.ones((3, 1)), np.ones(1))]
    _, (hidden, last), _ = value_and_grad(network, regression(network, 10))
    assert not flat([hidden]).any()
    assert last[1].all()


@pytest.mark.parametrize("rows", FEW_AND_MANY_ROWS)
def test_inputs_of_every_shape(rows):
    network = random_network((6, 20, 3))
    features, label, cost, weight = normal(rows, 6), normal(rows, 3), normal(rows), normal(rows, seed=1) ** 2
    weight[::5], label[::5] = 0, np.nan
    constants = {"shift": 0.5, "share": [1.0, 2.0, 4.0]}
    formula = "share * cost^2 * (pred - label - shift)^2"
    problem = make_problem(
        network, formula, features, constants, label=label, cost=cost, sample_weight=weight
    )
    twin = Twin(network)
    errors = twin(features) - torch.tensor(np.nan_to_num(label)) - 0.5
    by_row = (torch.tensor(constants["share"]) * errors**2).mean(dim=1) * torch.tensor(cost**2 * weight)
    assert_matches(network, problem, twin, by_row.sum() / weight.sum())


def test_a_table_with_no_weight_has_no_loss():
    network = random_network((2, 1))
    problem = make_problem(network, SQUARED_ERROR, normal(4, 2), label=normal(4), sample_weight=np.zeros(4))
    assert np.isnan(evaluate(network, problem))


@pytest.mark.parametrize("rows", FEW_AND_MANY_ROWS)
@pytest.mark.parametrize("is_batch_level", [False, True])
def test_learned_scalars_and_penalties(rows, is_batch_level):
    network = random_network((19, 35, 7, 1), learned={"s": 0.3, "t": 1.5})
    error = f"sqrt(batch_mean({SQUARED_ERROR}))" if is_batch_level else SQUARED_ERROR
    penalties = "s^2*sum(abs(net_weights))/100 + sqrt(mean((net_weights - t)^2))"
    problem = regression(network, rows, f"learn s = 0; learn t = 1; {error}*exp(-s) + t*s + {penalties}")
    twin = Twin(network)
    s, t, weights = twin.learned["s"], twin.learned["t"], twin.net_weights
    expected = twin.squared_error(problem) ** (0.5 if is_batch_level else 1) * torch.exp(-s) + t * s
    expected += s**2 * weights.abs().sum() / 100 + ((weights - t) ** 2).mean().sqrt()
    assert_matches(network, problem, twin, expected)


@pytest.mark.parametrize("rows", [*FEW_AND_MANY_ROWS, 300])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_a_batch_level_loss_sees_the_whole_batch(rows, activation):
    network = random_network((4, 24, 3), activation)
    problem = regression(network, rows, "(pred - batch_mean(pred) - label)^2 / batch_mean(pred^2)")
    twin = Twin(network)
    pred, label = twin(problem.features["pred"]), torch.tensor(problem.row_inputs["label"])
    assert_matches(network, problem, twin, ((pred - pred.mean(0) - label) ** 2 / (pred**2).mean(0)).mean())


@pytest.mark.parametrize("rows", FEW_AND_MANY_ROWS)
def test_several_inputs_share_the_network(rows):
    network = random_network((9, 21, 3))
    features = {name: normal(rows, 9, seed=seed) for seed, name in enumerate(["anchor", "near", "far"])}
    problem = make_problem(network, "softplus(sum((anchor - near)^2) - dot(anchor, far))", features)
    twin = Twin(network)
    anchor, near, far = map(twin, features.values())
    margin = ((anchor - near) ** 2 - anchor * far).sum(dim=1)
    assert_matches(network, problem, twin, torch.logaddexp(margin, 0 * margin).mean())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_prediction_depends_on_its_own_row_alone(activation, dtype):
    network = random_network((17, 33, 9, 2), activation, dtype, offset=[1, -1], scale=[2, 3])
    features = normal(3001, 17).astype(dtype)
    scores = predict(network, features)
    np.testing.assert_allclose(scores, Twin(network)(features).detach(), atol=100 * np.finfo(dtype).eps)
    features[::2] = np.nan
    for rows in [slice(1, 2), slice(5, 90, 2), slice(-2, None, -2)]:
        np.testing.assert_array_equal(predict(network, features[rows]), scores[rows])
    spoilt = predict(network, features)
    np.testing.assert_array_equal(spoilt[1::2], scores[1::2])
    assert np.isnan(spoilt[::2]).all()
    assert predict(network, features[:0]).shape == (0, 2)


def test_the_loss_of_constant_scores():
    network = random_network((2, 3), learned={"s": 0.0})
    problem = regression(network, 50, f"learn s = 0; {SQUARED_ERROR}*s + sum(net_weights^2)")
    sample, scores = np.arange(0, 50, 3), np.array([1.0, 0.0, -1.0])
    value, signed, absolute, by_scalar = ScoreLoss(problem, np.float64, 3, sample)(scores, {"s": 2.0})
    errors = scores - problem.row_inputs["label"][sample]
    assert (value, by_scalar["s"]) == pytest.approx((2 * np.mean(errors**2), np.mean(errors**2)))
    np.testing.assert_allclose(signed, 4 * errors.sum(axis=0) / errors.size)
    np.testing.assert_allclose(absolute, 4 * np.abs(errors).sum(axis=0) / errors.size)


@pytest.mark.parametrize("rows", FEW_AND_MANY_ROWS)
@pytest.mark.parametrize("is_batch_level", [False, True])
def test_stretched_outputs(rows, is_batch_level):
    network = random_network((4, 9, 3), offset=[1, 2, -1], scale=0.5, stretched=[0, 2])
    formula = "sqrt(mean(batch_mean((pred - label)^2)))" if is_batch_level else SQUARED_ERROR
    problem, twin = regression(network, rows, formula), Twin(network)
    assert_matches(network, problem, twin, twin.squared_error(problem) ** (0.5 if is_batch_level else 1))
    features = problem.features["pred"]
    np.testing.assert_allclose(
        predict(pickle.loads(pickle.dumps(network)), features), twin(features).detach()
    )


def test_a_network_pickles():
    network = random_network((5, 18, 2), "gelu", np.float32, offset=[1, 2], scale=3, learned={"s": 0.5})
    copy = pickle.loads(pickle.dumps(network))
    np.testing.assert_array_equal(predict(copy, normal(7, 5)), predict(network, normal(7, 5)))
    assert copy.learned == {"s": 0.5}


def test_arrays_that_do_not_fit_never_reach_compiled_code():
    network = random_network((3, 1))
    with pytest.raises(ValueError, match="3 features"):
        predict(network, normal(5, 2))
    with pytest.raises(ValueError, match=r"\[4, 5\]"):
        evaluate(network, make_problem(network, SQUARED_ERROR, normal(5, 3), label=normal(4)))
    with pytest.raises(ValueError, match="shapes"):
        network.weights = [(normal(1, 3), normal(1))]
