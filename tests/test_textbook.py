import numpy as np
import pytest
from oracle import Oracle, faults
from textbook import CASES

import lossdsl


@pytest.mark.parametrize("name", CASES)
def test_textbook_form_is_right_at_extreme_inputs(name):
    formula, inputs, unit, digits = CASES[name]
    oracle, loss = Oracle(formula, digits), lossdsl.compile(formula)
    # A class and a flag are exact, so rounding them excuses nothing.
    exact = [key for key, x in inputs.items() if key != "pred" and np.isin(x, [-1, 0, 1, 2]).all()]
    right, scales = oracle(inputs, exact=exact)
    found = []
    for dtype in (np.float32, np.float64):
        given = inputs | {"pred": inputs["pred"].astype(dtype)}
        answers = list(enumerate(loss.grad_and_hess(inputs=given, reduction="sum"), 1))
        if dtype is np.float32:
            value, gradient = loss.value_and_grad(inputs=given, reduction="none")
            answers.append((1, gradient))
        else:
            value = loss.trace(inputs=given)["loss"]
        answers.append((0, value if oracle.by_row else np.sum(value)))
        for order, got in answers:
            found += faults(
                ["value", "gradient", "Hessian"][order], got, right[order], scales[order] + unit, dtype
            )
    assert not found, "\n".join(found)
