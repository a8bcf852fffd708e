import pickle
from contextlib import suppress

import lark
import numpy as np
import pytest
from formulas import ACROSS_OUTPUTS, ACROSS_ROWS, KINKED, PARTIAL, SMOOTH, formulas
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracle import Oracle

import lossdsl
from lossdsl import FormulaError
from lossdsl.functions import PUBLIC
from lossdsl.syntax import parse, parse_value
from lossdsl.syntax.printing import formula_text


def value(formula, **inputs):
    return lossdsl.compile(formula).trace([3.0], [1.0], inputs=inputs)["loss"].item()


@pytest.mark.parametrize(
    ("formula", "right"),
    [
        ("-pred^2", -9),
        ("2^3^2", 512),
        ("2**3**2", 512),
        ("pred^-1", 1 / 3),
        ("2*-pred", -6),
        ("8/4/2", 1),
        ("8 - 4 - 2", 2),
        (".5 + 1e-3 + 2. + 1E2", 102.501),
        ("1 < pred < 2", 0),
        ("1 < pred <= 3", 1),
        ("pred > 1 and not label > 1 or 0", 1),
        ("(pred == 3) + (label != 1) + (pred >= 3)", 2),
        ("y_pred - y_true", 2),
        ("pred − label × 2 · 3", -3),
        ("pred\u00a0+\u202flabel", 4),
        ("(pred − label)² ÷ 8 + (pred ≥ 3)", 1.5),
        ("δ = 2; δ*π", 2 * np.pi),
        ("# a comment\r\n\r\nr = pred -  # goes on\r\n label\r\n(r\n*r);;\n", 4),
        ("f(x, y) = x - y; g(x) = f(x, 1)^2; g(pred) + f(y=1, x=label)", 4),
        ("mean = pred; gamma = 2; lambda = 3; mean(mean) + gamma*lambda", 9),
        ("param = 2; learn = 3; param*learn", 6),
        ("param a = -log2(8); learn b = 2*2; a + b", 1),
        ("pred = 2*pred; pi = 1; pred + pi", 7),
        ("loss = (pred - label)^2", 4),
        ("abs(x) = 7; mse(x) = 1; abs(pred) + mse(pred)", 8),
        ("delta = 100; huber() + huber(delta=5) + mae(label, 4)", 1.5 + 2 + 3),
        ("min(pred, 5, label) + max(pred, 5, label) + clip(pred, 0, inf)", 9),
        ("\ufeff\tpred", 3),
    ],
)
def test_meaning(formula, right):
    assert value(formula) == pytest.approx(right, rel=1e-15)


def test_names_are_normalised_as_python_keywords_are():
    assert lossdsl.compile("\u00b5*pred", inputs={"\u03bc": 2.0}).trace([3.0])["loss"] == 6


@pytest.mark.parametrize(
    ("formula", "line", "column", "words"),
    [
        ("sqr(pred)", 1, 1, "Did you mean 'sqrt'?"),
        ("r = pred\nLog(r)", 2, 1, "Did you mean 'log'?"),
        ("arctan(pred)", 1, 1, "Did you mean 'atan'?"),
        ("(pred - label", 1, 1, "never closed"),
        ("pred - label)", 1, 13, "closes nothing"),
        ("abs(pred]", 1, 9, "Did you mean ')'?"),
        ("pred +", 1, 7, "A value is missing"),
        ("pred * * label", 1, 8, "A value is missing"),
        ("2pred", 1, 2, "2*x"),
        ("2(pred)", 1, 2, "2*x"),
        ("label(1 - pred)", 1, 1, "label*(…)"),
        ("|pred - label|", 1, 1, "abs(x)"),
        ("np.log(pred)", 1, 3, "not np.log"),
        ("pred if label else 0", 1, 9, "where("),
        ("0,5*pred", 1, 2, "Decimals take a point"),
        ("pred^2\n+ label", 1, 1, "Only the last line"),
        ("a = b\nb = 2\na", 1, 5, "used before it is defined"),
        ("f(x) = f(x); f(pred)", 1, 8, "recursion"),
        ("f(x) = x; f(pred, label)", 1, 11, "f(x)"),
        ("where(pred, 1)", 1, 1, "where(c, a, b)"),
        ("huber(detla=1)", 1, 1, "huber(pred, label, delta)"),
        ("pred + 1 = 2", 1, 1, "=="),
        ("parm a = 1; a", 1, 1, "Did you mean 'param'?"),
        ("param a = pred; a", 1, 11, "must be a number"),
        ("param a = 1", 1, 1, "last line must be the loss"),
        ("pred*sample_weight", 1, 6, "reserved"),
        ("pred[0:label]", 1, 8, "whole numbers"),
        ("pred + net_weights", 1, 8, "inside sum or mean"),
        ("sum(pred*net_weights)", 1, 1, "only elementwise"),
    ],
)
def test_error_points_at_the_fault_and_says_what_to_do(formula, line, column, words):
    with pytest.raises(FormulaError) as caught:
        lossdsl.compile(formula)
    assert not isinstance(caught.value.__context__, lark.LarkError)  # Dask would try to pickle it.
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.line, error.column) == (line, column)
    assert words in str(error)
    assert f"\n{' ' * (column + 3)}^" in str(error)


DOUBLING = "f0(x) = x + x\n" + "".join(f"f{n + 1}(x) = f{n}(f{n}(x))\n" for n in range(40)) + "f40(pred)"


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        ("pred" + " " * 20_000, "20,000"),
        ("(" * 201 + "pred" + ")" * 201, "200 levels"),
        ("-" * 5000 + "pred", "200 levels"),
        ("pred" + "^2" * 5000, "200 levels"),
        (DOUBLING, "20,000 operations"),
    ],
    ids=["characters", "brackets", "signs", "powers", "operations"],
)
def test_limit_is_named(formula, limit):
    with pytest.raises(FormulaError, match=limit):
        lossdsl.compile(formula)


@pytest.mark.parametrize(
    ("formula", "right"),
    [
        ("sin(" * 199 + "0*pred" + ")" * 199, 0),
        ("(1 + " * 199 + "pred" + ")" * 199, 202),
        ("+".join(["pred"] * 3000), 9000),
        ("x0 = pred\n" + "".join(f"x{n + 1}=abs(x{n})+1\n" for n in range(900)) + "x900", 903),
    ],
    ids=["calls", "brackets", "terms", "definitions"],
)
def test_formula_within_the_limits_works(formula, right):
    assert value(formula) == right
    assert lossdsl.compile(formula).derivative()


@pytest.mark.parametrize("layer", ["1 - sigmoid({0})", "sqrt(1 + {0}^2) - 1"])
def test_long_chain_has_its_second_derivative(layer):
    formula = "x0 = pred; " + "".join(f"x{n + 1} = {layer.format(f'x{n}')}; " for n in range(9)) + "x9*pred"
    (_, _, right), _ = Oracle(formula, digits=200)({"pred": [3.0]}, exact=["pred"])
    assert lossdsl.compile(formula).grad_and_hess([3.0])[1] == pytest.approx(right.item(), rel=1e-9)


def test_values_for_the_command_line():
    assert parse_value("-1e-3") == -0.001
    assert parse_value("[0.1, 1/2]") == [0.1, 0.5]
    with pytest.raises(FormulaError, match="not a number"):
        parse_value("two")


@settings(max_examples=150)
@given(formulas(SMOOTH + KINKED + PARTIAL + ACROSS_OUTPUTS + ACROSS_ROWS, depth=4))
@example(
    "(-2)^-pred^2 - -(pred - (label - 1))/(2/pred*3) + (not 1 < pred <= 2 or label)*[1, -2.5e-30][0:-1][0]"
)
def test_printed_text_parses_to_the_same_graph(formula):
    graph = parse(formula).root
    assert parse(formula_text(graph)).root is graph


WORDS = [*"()()[],,;\n=:^^*/+--<#é²", *PUBLIC, "huber", "==", "and", "not", "param", "learn", "f", "x"]
WORDS += ["pred", "label", "net_weights", "0", "1", "1e999", "inf", ".5", "(pred)", "[1, 2]", "f(x) = "] * 5


@settings(max_examples=1500)
@given(st.text() | st.lists(st.sampled_from(WORDS), max_size=9).map(" ".join))
def test_any_text_compiles_or_raises_formula_error(text):
    try:
        loss = lossdsl.compile(text)
    except FormulaError as error:
        assert error.reason in str(error)
    else:
        with suppress(lossdsl.LossError):  # its shapes may not fit together
            assert loss.derivative(2)
