"""Run by `test_keras.py`, once on each back end."""

import subprocess
import sys

import keras
import numpy as np
import pytest
from adapters.native import run_example
from keras import ops
from keras.src.backend.common.masking import set_keras_mask
from numpy.testing import assert_allclose

import lossdsl
from lossdsl import InputError

RANDOM = np.random.default_rng(0)
PRED, LABEL = RANDOM.normal(size=(2, 4, 3)).astype(np.float32)
WEIGHT = np.float32([2, 0.5, 0, 1])


def close(found, expected):
    found, expected = ops.convert_to_numpy(found), ops.convert_to_numpy(expected)
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=2e-5, atol=1e-6, equal_nan=False)


def gradient_in_a_training_step(loss, pred, label):
    """The model's one weight is `pred`, so a step of size 1 takes the gradient off it."""
    layer = keras.layers.Dense(pred.shape[1], use_bias=False)
    model = keras.Sequential([keras.Input((len(pred),)), layer])
    layer.set_weights([pred])
    model.compile(keras.optimizers.SGD(1.0), loss)
    model.fit(np.eye(len(pred), dtype=np.float32), label, shuffle=False, verbose=0)
    return pred - layer.get_weights()[0]


def test_rows_pair_with_rows():
    loss = lossdsl.compile("mse").to_keras()
    assert isinstance(loss, keras.Loss)
    close(loss(PRED[:, 0], PRED[:, :1]), 0.0)
    close(loss.call(*map(ops.convert_to_tensor, (LABEL, PRED))), np.mean((PRED - LABEL) ** 2, axis=1))


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean_with_sample_weight", "sum", "none"])
@pytest.mark.parametrize("weight", [None, 2.0, WEIGHT, WEIGHT[:, None]])
def test_weights_and_reductions_are_those_of_keras(reduction, weight):
    ours, theirs = (
        lossdsl.compile("mse").to_keras(reduction=reduction),
        keras.losses.MeanSquaredError(reduction),
    )
    expected = theirs(LABEL, PRED, weight)
    close(ours(LABEL, PRED, weight), ops.reshape(expected, (-1,)) if reduction == "none" else expected)


def test_a_row_of_weight_zero_may_hold_nan():
    loss = lossdsl.compile("mse").to_keras()
    close(loss(np.where(WEIGHT[:, None] == 0, np.nan, LABEL), PRED, WEIGHT), loss(LABEL, PRED, WEIGHT))


def test_weights_and_masks_for_each_step_of_a_sequence():
    pred, label = RANDOM.normal(size=(2, 4, 4, 3)).astype(np.float32)
    weight = np.abs(label[..., 0])

    def masked():
        tensor = ops.convert_to_tensor(pred)
        set_keras_mask(tensor, ops.convert_to_tensor(weight > 0.5))
        return tensor

    ours, theirs = lossdsl.compile("mse").to_keras(), keras.losses.MeanSquaredError()
    close(ours(label, pred, weight), theirs(label, pred, weight))
    close(ours(label, masked()), theirs(label, masked()))
    close(ours(label, masked(), WEIGHT), theirs(label, masked(), WEIGHT[:, None]))
    with pytest.raises(InputError, match="one value for each row"):
        lossdsl.compile("cosine").to_keras()(label, pred, weight)


@pytest.mark.parametrize("formula", ["dice", "(pred - label)^2 + batch_mean(pred)^2"])
def test_weights_act_inside_a_batch_level_loss(formula):
    loss, pred, label = lossdsl.compile(formula), np.abs(PRED), np.abs(LABEL)
    for weight in (None, WEIGHT):
        close(loss.to_keras()(label, pred, weight), loss(pred, label, sample_weight=weight))
    close(ops.mean(loss.to_keras(reduction="none")(label, pred)), loss(pred, label))
    assert loss.to_keras(reduction="none")(label, pred).shape == (4,)


@pytest.mark.parametrize(
    "formula",
    [
        "p = sigmoid(800*pred); (-(label > 0)*log(p) - (label <= 0)*log(1 - p))/800",
        "where(pred > 0, sqrt(pred), abs(pred - pred[0])) - log(normal_cdf(pred)) + lgamma(4 + pred)",
        "-log(softmax(pred))[label[0] > 0] + sum(cumsum(pred)[1:3]*[1, 2]) + norm(pred) + hypot(pred, label)",
        "rmse",
    ],
)
def test_training_follows_our_gradient(formula):
    loss = lossdsl.compile(formula)
    close(gradient_in_a_training_step(loss.to_keras(), PRED, LABEL), loss.grad(PRED, LABEL))


def test_it_reloads_with_its_own_values(tmp_path):
    loss = lossdsl.compile("w*huber(delta=delta)", "softplus", w=[1, 2, 3], delta=5)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    model.compile("adam", loss.to_keras("costly", "sum", delta=0.25))
    model.fit(PRED, LABEL, sample_weight=WEIGHT, batch_size=3, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.loss.name, loaded.loss.reduction) == ("costly", "sum")
    close(
        loaded.evaluate(PRED, LABEL, verbose=0), 4 * loss(model.predict(PRED, verbose=0), LABEL, delta=0.25)
    )


def test_a_new_process_needs_only_the_import(tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    model.compile("sgd", lossdsl.compile("huber").to_keras(delta=3))
    model.save(tmp_path / "model.keras")
    script = "import keras, lossdsl; print(keras.saving.load_model('model.keras').loss.loss)"
    assert "delta=3" in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)


def test_half_precision_is_summed_in_float32():
    ones = ops.ones((1, 512, 512), "float16")
    close(lossdsl.compile("dice").to_keras(dtype="mixed_float16")(ones, ones), 0.0)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("cost*pred", r"to_keras\(cost=…\)"),
        ("pred + sum(net_weights)", "kernel_regularizer"),
        ("triplet", "as pred"),
    ],
)
def test_what_keras_cannot_supply_is_an_error(formula, message):
    with pytest.raises(InputError, match=message):
        lossdsl.compile(formula).to_keras()


def test_the_focal_example_finds_the_rare_class_and_reloads():
    result = run_example("keras_focal")
    assert result["recall"] > 0.9
    assert result["precision"] > 0.9
    close(result["loss_after_reloading"], result["loss_before_saving"])


if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    def test_nested_tapes_give_our_curvature():
        loss, pred = lossdsl.compile("relu(pred) + log(1 + exp(-abs(pred)))").to_keras(), tf.zeros(1)
        with tf.GradientTape() as outer:
            outer.watch(pred)
            with tf.GradientTape() as inner:
                inner.watch(pred)
                value = loss(pred, pred)
            slope = inner.gradient(value, pred)
        close([slope, outer.gradient(slope, pred)], [[0.5], [0.25]])

    @pytest.mark.parametrize("jit_compile", [False, True])
    def test_a_graph_may_leave_the_batch_size_open(jit_compile):
        loss, spec = lossdsl.compile("rmse"), tf.TensorSpec((None, 3))
        graph = tf.function(loss.to_keras().__call__, input_signature=[spec, spec], jit_compile=jit_compile)
        for rows in (1, 4):
            close(graph(LABEL[:rows], PRED[:rows]), loss(PRED[:rows], LABEL[:rows]))
