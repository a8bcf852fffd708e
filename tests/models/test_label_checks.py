import numpy as np
import pandas as pd
import pytest

from lossdsl import MLP, InputError


def test_a_label_outside_the_domain_is_named_with_a_dict_as_x(X):
    label = np.where(np.arange(len(X)) == 7, -3.0, 2.0)
    with pytest.raises(InputError, match=r"row 7 has label = -3.*log\(label\)"):
        MLP("(a - b - log(label))^2").fit({"a": X, "b": X[::-1]}, label)


def test_classes_1_and_2_are_refused_with_a_dict_as_x(X, y):
    with pytest.raises(InputError, match=r"label = 2.*fall without limit"):
        MLP("bce_logits(a - b, label)").fit({"a": X, "b": X[::-1]}, 1 + (y > 0))


@pytest.mark.parametrize(
    "formula",
    [
        "(log(norm(a - b)) - label)^2",
        "(norm(a - b)/norm(b - c) - label)^2",
        "(dot(a, b)/(norm(a)*norm(b)) - label)^2",
        "-label*dot(a, b)/(norm(a)*norm(b))",
        "bce(exp(-norm(a - b)), label)",
    ],
)
def test_labels_inside_the_domain_pass_with_a_dict_as_x(X, y, formula):
    arrays = {name: np.roll(X, shift, axis=0) for shift, name in enumerate("abc") if f" {name})" in formula}
    model = MLP(formula, epochs=0).fit({"a": X, **arrays}, 1 / (1 + np.exp(y)))
    assert model.predict(X).shape == (len(X), 8)


@pytest.mark.parametrize("term", ["relu(1 - label[1]*pred[1])", "log(1 + exp(-label[1]*pred[2]))"])
def test_one_target_of_several_that_needs_signs_refuses_zeros(X, y, term):
    model = MLP(f"mse(pred[0], label[0]) + {term}", epochs=0)
    with pytest.raises(InputError, match=r"-1 and 1.*2\*label\[1\] - 1"):
        model.fit(X, np.column_stack([y, y > 0]))
    assert model.fit(X, np.column_stack([y, np.sign(y)])).is_fitted


@pytest.mark.parametrize(
    "formula",
    [
        "label[1]*(pred[0] - label[0])^2 + bce_logits(pred[1], label[1])",
        "mse(pred[0], label[0]) + hinge(pred[1], label[1])",
        "exp(pred[0])*abs(label[0]) - label[1]*pred[0]",
    ],
)
def test_a_target_that_is_a_switch_may_be_zero(X, y, formula):
    assert MLP(formula, epochs=0).fit(X, np.column_stack([y, y > 0])).is_fitted


def test_y_may_list_columns_of_x(X, y):
    frame = pd.DataFrame({"a": X[:, 0], "up": y, "down": -y})
    named = MLP("mse", epochs=2).fit(frame, ["up", "down"])
    apart = MLP("mse", epochs=2).fit(frame[["a"]], frame[["up", "down"]])
    assert named.evaluate(frame, ["up", "down"]) == apart.evaluate(frame, frame[["up", "down"]])
