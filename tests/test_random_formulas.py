"""Random formulas, compiled, against mpmath."""

import re

import numpy as np
import pytest
from formulas import ACROSS_OUTPUTS, ACROSS_ROWS, KINKED, PARTIAL, SMOOTH, formulas
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from oracle import Oracle

import lossdsl
from lossdsl.backends.arrays import evaluate
from lossdsl.ir import PER_ROW, walk
from lossdsl.passes.canonical.facts import bounds
from lossdsl.passes.lowering import lower
from lossdsl.passes.specialise import specialise
from lossdsl.passes.stability.cancellation import without_cancellation
from lossdsl.passes.stability.stabilise import stabilise


def random_inputs(formula, rows, outputs, weighted):
    random = np.random.default_rng(rows * outputs)
    inputs = {name: random.normal(size=(rows, outputs)) for name in ("pred", "label")}
    extras = {"a": 1.3, "k": random.integers(0, outputs, rows)}
    inputs |= {name: x for name, x in extras.items() if re.search(rf"\b{name}\b", formula)}
    return inputs | ({"sample_weight": np.arange(rows) / 2} if weighted else {})


def assert_close(got, right, tolerance):
    np.testing.assert_allclose(np.reshape(got, right.shape), right, rtol=tolerance, atol=tolerance)


def true_values(formula, inputs):
    right, _ = Oracle(formula, digits=80)(inputs, exact=inputs)
    assume(all((abs(part) < 1e6).all() for part in right))
    return right


@settings(max_examples=25)
@given(formulas(), st.sampled_from([np.float32, np.float64]))
def test_value_and_gradient(formula, dtype):
    inputs = random_inputs(formula, 19, 1, weighted=False)
    inputs |= {name: inputs[name].astype(dtype) for name in ("pred", "label")}
    value, gradient, _ = true_values(formula, inputs)
    got = lossdsl.compile(formula).value_and_grad(**inputs, reduction="none")
    for pair in zip(got, (value, gradient), strict=True):
        assert_close(*pair, 1000 * np.finfo(dtype).eps)


@settings(max_examples=20)
@given(formulas(ACROSS_OUTPUTS + ACROSS_ROWS + SMOOTH[:8], depth=2), st.sampled_from([3, 21]), st.booleans())
def test_reductions_hessians_and_weights(formula, outputs, weighted):
    formula = f"atan({formula})"  # so that no batch-level term stands alone, to count once
    inputs = random_inputs(formula, 3 if outputs == 3 else 2, outputs, weighted)
    value, *derivatives = true_values(formula, inputs)
    loss = lossdsl.compile(formula)
    assert loss(**inputs, reduction="sum") == pytest.approx(value.sum(), rel=1e-10, abs=1e-10)
    for pair in zip(loss.grad_and_hess(**inputs, reduction="sum"), derivatives, strict=True):
        assert_close(*pair, 1e-10)


@settings(max_examples=200)
@given(formulas(SMOOTH + KINKED + PARTIAL * 3))
def test_rewrites_keep_values_and_keep_undefined_things_undefined(formula):
    inputs = random_inputs(formula, 8, 1, weighted=False)
    right = Oracle(formula, digits=60).value(inputs)
    assume(not (abs(right) > 1e6).any())
    assert_close(lossdsl.compile(formula).trace(**inputs)["loss"], right, 1e-10)


@settings(max_examples=300)
@given(formulas([*SMOOTH, *KINKED, *PARTIAL, "(1/{})", "(1/{})", "(1 - exp(-abs({})))", "{}^-3"], depth=4))
@example("1/(1 - exp(-abs(pred)))")
def test_every_value_lies_within_its_proven_bounds(formula):
    parsed = lossdsl.compile(formula).parsed
    root = specialise(parsed, {"pred": PER_ROW, "label": PER_ROW})[parsed.root]
    nodes = walk(without_cancellation(*stabilise(root)))
    inputs = {"a": 1.3} | random_inputs(formula, 50, 1, weighted=False)
    for node, values in zip(nodes, evaluate(lower(nodes), inputs, 50, np.float64), strict=True):
        finite, known = values[np.isfinite(values)], bounds(node)
        slack = 1e-12 * abs(finite)
        assert ((finite >= known.low - slack) & (finite <= known.high + slack)).all(), node
