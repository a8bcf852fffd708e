"""One test over every rewrite rule, and one over every function."""

import numpy as np
import pytest
from oracle import Oracle, faults

import lossdsl
from lossdsl.backends.arrays import evaluate
from lossdsl.functions import FUNCTIONS, MIXING, PUBLIC, applied
from lossdsl.ir import PER_ROW, F, Node, Shape, input_names, rewrite, variable
from lossdsl.passes.canonical.matcher import parse_rule, rewrites
from lossdsl.passes.canonical.rules import IDENTITIES, RULES
from lossdsl.passes.canonical.simplify import simplify
from lossdsl.passes.lowering import lower
from lossdsl.passes.stability.softmax import Shift, spell_out_softmax

RANDOM = np.random.default_rng(0)
SAMPLES = {name: RANDOM.normal(size=(200, 3)) * 2 for name in "xyz"} | {"c": RANDOM.integers(0, 2, (200, 3))}


def literally(node, samples=SAMPLES):
    """The node's values with no rule applied."""
    if node.op == "input":
        return samples[node.value].astype(float)
    args = [literally(arg, samples) for arg in node.args]
    with np.errstate(all="ignore"):
        total = args and np.exp(args[0]).sum(axis=1, keepdims=True) if node.op in MIXING else None
        by_definition = {
            "const": lambda: node.value,
            "masked": np.where,
            "logsumexp": lambda x: np.log(total),
            "softmax": lambda x: np.exp(x) / total,
            "log_softmax": lambda x: x - np.log(total),
        }
        return np.asarray((by_definition.get(node.op) or FUNCTIONS[node.op].numpy)(*args), float)


@pytest.mark.parametrize("line", (RULES + IDENTITIES).replace("\n\n", "\n").strip().splitlines())
def test_rule_keeps_values_and_keeps_undefined_things_undefined(line):
    pattern, result, fact, same_domain = parse_rule(line)
    left, right = np.broadcast_arrays(literally(pattern), literally(result))
    judged = ~np.isnan(left) & (literally(fact) if fact else np.ones(left.shape)).astype(bool)
    assert judged.sum() > 100
    np.testing.assert_allclose(right[judged], left[judged], rtol=1e-12, atol=1e-13)
    if (np.isnan(left) & ~np.isnan(right)).any():
        typed = rewrite(pattern, lambda node: variable(node.value, PER_ROW) if node.op == "input" else node)
        assert not same_domain
        assert not list(rewrites(line, typed, simplify))


def is_tiny(function, x):
    return function.domain.low <= x <= function.domain.high and abs(function.numpy(x)) < 2e-5


def computed(node, x):
    [stable] = spell_out_softmax([simplify(node)], Shift.CONSTANT)
    return evaluate(lower([stable]), {"x": x}, len(x), np.float64)[0]


@pytest.mark.parametrize("name", [name for name, f in FUNCTIONS.items() if f.parameters == "x" and f.numpy])
def test_record_agrees_with_its_function(name):
    function, call = FUNCTIONS[name], Node(name, variable("x", Shape(True, 1)))
    x = np.linspace(-4.03, 4, 90)[:, None]
    x = {"positive": abs(x), "reciprocal": abs(x), "softmax_exp": -abs(x)}.get(name, x)
    x = {"share": abs(x) / 5, "not": x > 0}.get(name, x)
    x = x[(x >= function.domain.low) & (x <= function.domain.high)][:, None].astype(float)
    right = np.asarray(function.numpy(x), float)
    assert function.range.low <= right.min() and right.max() <= function.range.high
    assert not function.rising or (np.diff(right[:, 0]) * np.diff(x[:, 0]) >= 0).all()
    assert not function.keeps_sign or (np.sign(right) == np.sign(x)).all()
    assert not function.parity or np.allclose(function.numpy(-x), function.parity * right)
    forms = [call]
    if function.scaled:
        c, a = applied(function.scaled, call)
        forms.append(c * F.exp(a))
    if function.ends:
        low, high, down, up = applied(function.ends, call)
        forms += [low * down + high * up, call * (down + up)]
    if function.near_zero:
        forms.append(sum(applied(function.near_zero, call)))
    for form in forms:
        np.testing.assert_allclose(computed(form, x), right, rtol=1e-12, atol=1e-14)
    if function.fades:
        u, k = applied(function.fades, call)
        tiny = np.array([[point] for point in (1e-5, -12, 4.5) if is_tiny(function, point)])
        assert input_names(u) == {"x"} and len(tiny)
        np.testing.assert_allclose(computed(u * F.exp(k * u), tiny), function.numpy(tiny), rtol=1e-9)


ARGUMENTS = {"polygamma": "3, pred", "where": "label > 0.5, pred^3, -pred", "clip": "pred^2, label/4, 0.6"}
ARGUMENTS |= {"onehot": "1", "isnan": "label", "min": "pred, label", "max": "pred, label, pred^3 + 0.2"}


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"stop_gradient"}))
def test_function_and_its_derivatives_are_right_in_a_kernel(name):
    arguments = ARGUMENTS.get(name) or ("pred, label + pred^2" if PUBLIC[name].arity[0] == 2 else "pred")
    formula = f"({name}({arguments}) + label*pred)^2"
    random = np.random.default_rng(1)
    inputs = {key: random.uniform(0.05, 0.95, (5, 3 if name in MIXING else 1)) for key in ("pred", "label")}
    (value, *derivatives), _ = Oracle(formula, digits=80)(inputs, exact=inputs)
    loss = lossdsl.compile(formula)
    assert loss.trace(**inputs)["loss"].sum() == pytest.approx(value.sum(), rel=1e-13)
    for got, right in zip(loss.grad_and_hess(**inputs, reduction="sum"), derivatives, strict=True):
        assert not faults(name, got, right, abs(right).max() + 1, np.float64)


def test_stop_gradient():
    loss = lossdsl.compile("stop_gradient(pred)*pred^2")
    assert np.ravel(loss.grad_and_hess([3.0])).tolist() == [18, 6]
