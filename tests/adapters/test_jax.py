import numpy as np
import pytest
from numpy.testing import assert_allclose

import lossdsl

jax = pytest.importorskip("jax")
jnp = jax.numpy

PRED, LABEL = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
LOSS = lossdsl.compile("log(cosh((pred - label)/delta))", delta=2).to_jax()
SLOPE = np.tanh((PRED - LABEL) / 2) / 2 / PRED.size


def test_it_lowers_to_plain_operations():
    text = jax.jit(jax.value_and_grad(LOSS)).lower(PRED, LABEL).as_text()
    assert "stablehlo.tanh" in text
    assert "custom_call" not in text


def test_float64_arrays_become_float32_as_everywhere_in_jax():
    value = LOSS(PRED.astype(float), LABEL.astype(float))
    assert value.dtype == jnp.float32
    assert_allclose(value, np.log(np.cosh((PRED - LABEL) / 2)).mean(), rtol=1e-6)


def test_scan_checkpoint_and_a_traced_scalar():
    def total(pred):
        step = jax.checkpoint(lambda carried, delta: (carried + LOSS(pred, LABEL, delta=delta), None))
        return jax.lax.scan(step, 0.0, jnp.full(3, 2.0))[0]

    assert_allclose(jax.jit(jax.grad(total))(PRED), 3 * SLOPE, rtol=1e-5)


def test_a_linearised_loss_transposes_both_ways():
    _, linear = jax.linearize(lambda x: LOSS(x, LABEL), PRED)
    transposed = jax.linear_transpose(linear, PRED)
    assert_allclose(transposed(1.0)[0], SLOPE, rtol=1e-5)
    assert_allclose(jax.linear_transpose(transposed, 1.0)((LABEL,))[0], (SLOPE * LABEL).sum(), rtol=1e-5)


def test_shard_map():
    mesh, spec = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,)), jax.sharding.PartitionSpec
    mean = jax.shard_map(
        lambda pred, label, delta: jax.lax.pmean(LOSS(pred, label, delta=delta), "rows"),
        mesh=mesh,
        in_specs=(spec("rows"), spec("rows"), spec()),
        out_specs=spec(),
    )
    by_pred, by_delta = jax.jit(jax.grad(mean, (0, 2)))(PRED, LABEL, 2.0)
    assert_allclose(by_pred, SLOPE, rtol=1e-5)
    assert_allclose(by_delta, -(SLOPE * (PRED - LABEL)).sum() / 2, rtol=1e-5)
