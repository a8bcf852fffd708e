"""The sigmoid and its relatives."""

from math import log
from typing import Any

import numpy as np

from lossdsl.functions.record import Function
from lossdsl.ir import ONE, F, Node, const
from lossdsl.ir.ranges import NONNEGATIVE, POSITIVE, PROBABILITY


def _decay(x: Node) -> Node:
    """exp(-|x|): the one exponential that sigmoid(±x) and softplus(±x) share."""
    return F.exp(-F.abs(x))


def _softplus_near_zero(x: Node) -> tuple[Node, Node]:
    return const(log(2)), F.where(x > -2, x / 2 + F.logcosh(x / 2), F.softplus(x) - log(2))


def _logaddexp(a: Node, b: Node) -> Node:
    return F.max(a, b) + F.log1p(F.where(F.equal(a, b), 1, _decay(a - b)))


def _logcosh(x: Any) -> Any:
    return np.where(np.abs(x) < 20, np.log1p(2 * np.sinh(x / 2) ** 2), np.abs(x) - log(2))


LOGISTIC = [
    Function(
        "sigmoid",
        "1/(1 + exp(-x))",
        numpy=lambda x: np.exp(-np.logaddexp(0, -x)),
        slopes=lambda x: F.sigmoid(x) * F.sigmoid(-x),
        computed=lambda x: F.where(x >= 0, 1, _decay(x)) * F.reciprocal(1 + _decay(x)),
        range=PROBABILITY,
        rising=True,
        scaled=lambda x: (ONE, -F.softplus(-x)),
        ends=lambda x: (0, 1, F.sigmoid(-x), F.sigmoid(x)),
        near_zero=lambda x: (const(0.5), F.tanh(x / 2) / 2),
    ),
    Function("reciprocal", numpy=lambda x: 1 / x, kernel="1.0 / {0}", shown=lambda x: 1 / x, range=POSITIVE),
    Function("logit", "log(x/(1 - x))", means=lambda x: F.log(x) - F.log(1 - x)),
    Function(
        "softplus",
        "log(1 + exp(x))",
        numpy=lambda x: np.logaddexp(0, x),
        slopes=F.sigmoid,
        computed=lambda x: F.where(x >= 0, x, 0) + F.log1p(_decay(x)),
        range=POSITIVE,
        rising=True,
        fades=lambda x: (F.exp(x), -0.5),
        near_zero=_softplus_near_zero,
    ),
    Function("log_sigmoid", "log(sigmoid(x))", means=lambda x: -F.softplus(-x)),
    Function("logcosh", "log(cosh(x))", numpy=_logcosh, slopes=F.tanh, range=NONNEGATIVE, parity=1),
    Function(
        "logaddexp",
        "log(exp(a) + exp(b))",
        "a, b",
        numpy=np.logaddexp,
        slopes=lambda a, b: (F.sigmoid(a - b), F.sigmoid(b - a)),
        computed=_logaddexp,
    ),
    Function("xlogy", "x*log(y)", "x, y", means=lambda x, y: Node("mul", x, F.yielding(F.log(y)))),
    # exp(a - m), where m is the largest exponent in a sum. The sum is then of moderate size.
    Function(
        "softmax_exp", numpy=np.exp, slopes=F.softmax_exp, kernel="exp({0})", shown=F.exp, range=PROBABILITY
    ),
    # The same, where m passes over terms whose coefficient is 0. Those may overflow, and yield to the 0.
    Function(
        "mixture_exp", numpy=np.exp, slopes=F.mixture_exp, kernel="exp({0})", shown=F.exp, range=POSITIVE
    ),
]
