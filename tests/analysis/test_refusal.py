"""Training refuses what can't be trained, in the words of `check`, and nothing else."""

import numpy as np
import pytest

import lossdsl

X = np.random.default_rng(0).normal(size=(40, 2))
REAL, BINARY, CLASSES = 3 * X[:, 0], X[:, 0] > 0, np.arange(40) % 3
COUNTS = np.floor(np.exp(X[:, 0]))


def fit(formula, y, output="auto", **inputs):
    return lossdsl.MLP(formula, output=output, hidden=(), epochs=0).fit(X, y, **inputs)


@pytest.mark.parametrize(
    ("formula", "y"),
    [
        ("-(label*log(pred) + (1 - label)*(1 - log(pred)))", BINARY),
        ("-where(label == 0, 1 - log(pred), log(pred))", BINARY),
        ("label^2", REAL),
        ("(round(pred) - label)^2", REAL),
        ("pred - label", REAL),
        ("log((pred - label)^2)", REAL),
        ("log(pred[label])", CLASSES),
        ("-sqrt(batch_mean((pred - label)^2))", REAL),
    ],
)
def test_a_faulty_loss_is_refused_with_the_message_of_check(formula, y):
    with pytest.raises(lossdsl.InputError) as error:
        fit(formula, y)
    assert lossdsl.check(formula).faults[0].message in str(error.value)


def test_a_sound_formula_is_refused_for_inputs_that_make_it_fall():
    with pytest.raises(lossdsl.InputError, match="falls without limit"):
        fit("w*(pred - label)^2", REAL, w=X[:, 1])


@pytest.mark.parametrize(
    ("formula", "y", "keywords"),
    [
        ("log(pred) + label/pred", COUNTS, {}),  # a likelihood may collapse at a label of 0
        ("log(pred) + label/pred", BINARY * 1.0, {"output": "exp"}),
        ("gaussian_nll", np.zeros(40), {}),
        ("tukey", 1e6 + 1e4 * REAL, {}),  # no gradient anywhere near 0
        ("exp(pred) - label*pred", 1e12 * COUNTS, {}),
        ("label*(pred - 1)^2", np.zeros(40), {}),
        ("-label*pred + sum(net_weights^2)", REAL, {}),
        ("min((pred - label)^2, 4)", REAL, {}),
    ],
)
def test_what_can_be_trained_is_not_refused(formula, y, keywords):
    assert fit(formula, y, **keywords).is_fitted
