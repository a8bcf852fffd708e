"""Each standard loss against PyTorch, scikit-learn or SciPy, or its definition where they lack it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Oracle, faults
from scipy import special, stats
from sklearn import metrics
from textbook import LOGITS, RESIDUALS, SCORES, case
from torch.nn import functional

import lossdsl
from lossdsl.backends.arrays import evaluate
from lossdsl.calls.arguments import checked_arguments
from lossdsl.ir import F, Node
from lossdsl.library import LIBRARY
from lossdsl.passes.pipeline import MEAN, SHARE, Request, build_program
from lossdsl.syntax.printing import expression_text

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 12)) * 3
MEANS, AMOUNTS = RANDOM.gamma(2, size=(2, 12))
COUNTS, FLAGS, CLASSES = RANDOM.poisson(1.5, 12), np.arange(12) % 2, np.arange(12) % 4
A, B, C = RANDOM.normal(size=(3, 12, 4))
P, Q, CHANCES = special.softmax(A, axis=1), special.softmax(B, axis=1), special.expit(X)
R, SIDES = X - Y, np.arange(12) % 3 - 1


def in_torch(function, *arrays, **options):
    tensors = (torch.tensor(x if x is CLASSES else np.asarray(x, float)) for x in arrays)
    return function(*tensors, **options).item()


def focal(p):
    true = np.where(FLAGS, p, 1 - p)
    return np.mean(-np.where(FLAGS, 0.25, 0.75) * (1 - true) ** 2 * np.log(true))


def pair(pred, label, **inputs):
    return {"pred": pred, "label": label, **inputs}


DISTANCES = np.linalg.norm(A - B, axis=1)
TOBIT = [stats.norm(X, 2).logcdf(Y), stats.norm(X, 2).logpdf(Y), stats.norm(X, 2).logsf(Y)]
REFERENCES = [
    ("mse", pair(X, Y), metrics.mean_squared_error(Y, X)),
    ("mae", pair(X, Y), metrics.mean_absolute_error(Y, X)),
    ("rmse", pair(A, B), metrics.root_mean_squared_error(B, A)),
    ("mape", pair(X, Y), metrics.mean_absolute_percentage_error(Y, X)),
    ("smape", pair([0, 1, 4], [0, 3, 4]), 1 / 3),
    ("msle", pair(MEANS, AMOUNTS), metrics.mean_squared_log_error(AMOUNTS, MEANS)),
    ("huber", pair(X, Y, delta=2), in_torch(functional.huber_loss, X, Y, delta=2.0)),
    ("pseudo_huber", pair(X, Y, delta=2), special.pseudo_huber(2, R).mean()),
    ("log_cosh", pair(X, Y), np.log(np.cosh(R)).mean()),
    ("quantile", pair(X, Y, q=0.8), metrics.mean_pinball_loss(Y, X, alpha=0.8)),
    ("expectile", pair(X, Y, q=0.8), np.mean(abs(0.8 - (Y < X)) * R**2)),
    ("cauchy", pair(X, Y, c=2), -2 * np.mean(stats.cauchy.logpdf(R / 2) + np.log(np.pi))),
    ("tukey", pair([1, 9], [0, 0], c=2), 4 / 6 * (1 - 0.75**3 + 1) / 2),
    ("fair", pair([-6], [0], c=2), 4 * (3 - np.log(4))),
    ("barron", pair(X, Y), special.pseudo_huber(1, R).mean()),
    ("barron", pair(X, Y, alpha=2), np.mean(R**2) / 2),
    ("barron", pair(X, Y, alpha=0), np.log1p(R**2 / 2).mean()),
    ("barron", pair(X, Y, alpha=-np.inf), -np.expm1(-(R**2) / 2).mean()),
    ("poisson", pair(MEANS, COUNTS), metrics.mean_poisson_deviance(COUNTS, MEANS)),
    ("gamma_deviance", pair(MEANS, AMOUNTS), metrics.mean_gamma_deviance(AMOUNTS, MEANS)),
    *(
        ("tweedie", pair(MEANS, y, power=power), metrics.mean_tweedie_deviance(y, MEANS, power=power))
        for power, y in [(-1, Y), (0, Y), (1, COUNTS), (1.5, COUNTS), (2, AMOUNTS), (3, AMOUNTS)]
    ),
    ("negative_binomial", pair(MEANS, COUNTS, k=3), -stats.nbinom.logpmf(COUNTS, 3, 3 / (3 + MEANS)).mean()),
    (
        "gaussian_nll",
        pair(A[:, :2], Y),
        in_torch(functional.gaussian_nll_loss, A[:, 0], Y, np.exp(2 * A[:, 1])),
    ),
    ("laplace_nll", pair(A[:, :2], Y), -stats.laplace.logpdf(Y, A[:, 0], np.exp(A[:, 1])).mean()),
    ("tobit", pair(X, Y, censored=SIDES, sigma=2), -np.choose(SIDES + 1, TOBIT).mean()),
    ("bce", pair(CHANCES, FLAGS), metrics.log_loss(FLAGS, CHANCES)),
    (
        "bce_logits",
        pair(X, FLAGS, pos_weight=3),
        in_torch(functional.binary_cross_entropy_with_logits, X, FLAGS, pos_weight=torch.tensor(3.0)),
    ),
    ("focal", pair(CHANCES, FLAGS), focal(CHANCES)),
    ("focal_logits", pair(X, FLAGS), focal(CHANCES)),
    ("hinge", pair(X, FLAGS), metrics.hinge_loss(FLAGS, X)),
    ("hinge", pair(X, 2 * FLAGS - 1), metrics.hinge_loss(FLAGS, X)),
    ("squared_hinge", pair(X, FLAGS), np.mean(np.maximum(1 - (2 * FLAGS - 1) * X, 0) ** 2)),
    ("cross_entropy", pair(P, CLASSES), metrics.log_loss(CLASSES, P)),
    ("cross_entropy_logits", pair(A, CLASSES), in_torch(functional.cross_entropy, A, CLASSES)),
    ("categorical_cross_entropy", pair(P, Q), in_torch(functional.cross_entropy, A, Q)),
    ("categorical_focal", pair(P, Q), -0.25 * np.sum(Q * (1 - P) ** 2 * np.log(P)) / 12),
    ("kl", pair(P, np.eye(4)[CLASSES]), stats.entropy(np.eye(4)[CLASSES], P, axis=1).mean()),
    ("cosine", pair(A, B), in_torch(functional.cosine_embedding_loss, A, B, np.ones(12))),
    ("dice", pair(X > 0, FLAGS, smooth=0), 1 - metrics.f1_score(FLAGS, X > 0)),
    (
        "tversky",
        pair(X > 0, FLAGS, alpha=0.2, beta=0.8, smooth=0),
        1 - metrics.fbeta_score(FLAGS, X > 0, beta=2),
    ),
    (
        "triplet",
        {"anchor": A, "positive": B, "negative": C},
        in_torch(functional.triplet_margin_loss, A, B, C, eps=0),
    ),
    (
        "contrastive",
        {"left": A, "right": B, "label": FLAGS, "margin": 3},
        np.mean(np.where(FLAGS, DISTANCES, np.maximum(3 - DISTANCES, 0)) ** 2),
    ),
    ("ranknet", {"left": X, "right": Y, "label": FLAGS}, metrics.log_loss(FLAGS, special.expit(R))),
]


def test_every_loss_has_a_reference():
    assert {name for name, _, _ in REFERENCES} == LIBRARY.keys()


@pytest.mark.parametrize(("name", "inputs", "right"), REFERENCES, ids=[name for name, _, _ in REFERENCES])
def test_value_and_gradient(name, inputs, right):
    loss, wrt = lossdsl.compile(name), next(iter(inputs))
    value, gradient = loss.value_and_grad(**inputs, wrt=wrt)
    assert value == pytest.approx(right, rel=1e-12)
    direction = np.cos(np.arange(gradient.size)).reshape(gradient.shape) * inputs[wrt]
    above, below = (
        np.mean(loss.trace(**inputs | {wrt: inputs[wrt] + h * direction})["loss"]) for h in (1e-7, -1e-7)
    )
    assert np.sum(gradient * direction) == pytest.approx((above - below) / 2e-7, rel=1e-5, abs=1e-7)


def respelled(node, random):
    """The same real function: reordered, with signs moved and functions written out."""
    args = [respelled(arg, random) for arg in node.args]
    a, b = (*args, None, None)[:2]
    ways = {
        "plus": lambda: [F.plus(b, a), F.sub(a, F.neg(b)), F.neg(F.sub(F.neg(a), b))],
        "sub": lambda: [F.plus(F.neg(b), a), F.neg(F.sub(b, a))],
        "times": lambda: [F.times(b, a), F.times(F.neg(a), F.neg(b))],
        "div": lambda: [F.times(a, F.pow(b, -1)), F.times(F.div(1, b), a)],
        "neg": lambda: [F.times(-1, a), F.sub(0, a)],
        "sqrt": lambda: [F.pow(a, 0.5)],
        "cosh": lambda: [F.div(F.plus(F.exp(a), F.exp(F.neg(a))), 2)],
        "softmax": lambda: [F.div(F.exp(a), F.sum(F.exp(a))), F.exp(F.sub(a, F.logsumexp(a)))],
        "sigmoid": lambda: [
            F.div(1, F.plus(1, F.exp(F.neg(a)))),
            F.div(F.exp(a), F.plus(F.exp(a), 1)),
            F.div(F.plus(1, F.tanh(F.div(a, 2))), 2),
        ],
    }.get(node.op, list)()
    if node.op == "times" and b.op in ("plus", "sub") and a.op == "const":
        ways.append(Node(b.op, *(F.times(a, term) for term in b.args)))
    return random.choice([node.with_args(args), *ways])


TAILS = {
    **{
        name: case(name, pred=RESIDUALS, label=[0])
        for name in ("pseudo_huber", "log_cosh", "cauchy", "fair", "tukey")
    },
    **{name: case(name, 1, pred=LOGITS, label=[0, 1]) for name in ("bce_logits", "focal_logits")},
    "cross_entropy_logits": case("cross_entropy_logits", 1, pred=SCORES, label=[0, 2]),
    "gaussian_nll": case("gaussian_nll", 1, pred=[[1, 120], [0.5, -15], [3, 800]], label=[0]),
    "tobit": case("tobit", 1, pred=[-40, 0.3, 40], label=[0], censored=[-1, 0, 1]),
}


@pytest.mark.parametrize("name", TAILS)
def test_any_spelling_is_accurate_in_the_tails(name):
    _, inputs, unit, digits = TAILS[name]
    graph = lossdsl.compile(name).graph
    inputs = inputs | {key: float(np.float32(x)) for key, x in LIBRARY[name].defaults.items()}
    right, scales = Oracle(expression_text(graph), digits)(inputs, exact=["label", "censored"])

    @settings(max_examples=25)
    @given(st.randoms(use_true_random=False))
    def check(random):
        formula = lossdsl.compile(expression_text(respelled(graph, random))).parsed
        arguments = checked_arguments(formula, inputs)
        program = build_program(formula, Request(tuple(arguments.shapes.items()), ("pred",), True, True))
        given = arguments.matrices(inputs) | {SHARE: 1, MEAN: 0}
        found = evaluate([result.node for result in program.results], given, arguments.rows, np.float32)
        for got, true, scale in zip(found, right, scales, strict=True):
            assert not faults(name, np.broadcast_to(got, true.shape), true, scale + unit, np.float32)

    check()
