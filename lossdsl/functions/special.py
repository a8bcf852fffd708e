"""The normal distribution and the gamma function."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import numpy as np

from lossdsl.errors import FormulaError
from lossdsl.functions.elementary import odd_rising
from lossdsl.functions.record import Function, scipy_special
from lossdsl.ir import ONE, F, Node, const
from lossdsl.ir.ranges import POSITIVE, PROBABILITY, SIGNED_UNIT

_HIGHEST_POLYGAMMA = 3  # that a formula may call; its Hessian needs two more


def _hazard(x: Any) -> Any:
    return sqrt(2 / pi) / scipy_special("erfcx")(x / sqrt(2))


def _hazard_excess(x: Any) -> Any:
    fraction = 0.0 * x
    for n in range(60, 0, -1):  # Laplace's continued fraction
        fraction = n / (x + fraction)
    return np.where(x > 4, fraction, _hazard(x) - x)


def _hazard_slope(x: Node) -> Node:
    return F.normal_hazard(x) * F.normal_hazard_excess(x)


def _polygamma(order: Node, x: Node) -> Node:
    if order.op != "const" or order.value not in range(_HIGHEST_POLYGAMMA + 1):
        raise FormulaError(f"The order of polygamma must be a whole number from 0 to {_HIGHEST_POLYGAMMA}")
    return Node(f"polygamma{order.value:.0f}", x)


def _polygamma_of_order(n: int) -> Function:
    name = {0: "digamma", 1: "trigamma"}.get(n)
    return Function(
        f"polygamma{n}",
        numpy=scipy_special("polygamma", n),
        slopes=lambda x: Node(f"polygamma{n + 1}", x),
        kernel=f"polygamma({n}, {{0}})",
        shown=lambda x: Node(name, x) if name else F.polygamma(n, x),
    )


def _difference(
    name: str, numpy: Callable[..., Any], slope: Callable[..., Any], kernel: str = ""
) -> Function:
    """f(x + d) - f(x), which cancels if taken as written where d is small beside x."""
    nodes, weights = np.polynomial.legendre.leggauss(8)

    def difference(x: Any, d: Any) -> Any:
        integral = d / 2 * sum(w * slope(x + d * (1 + t) / 2) for t, w in zip(nodes, weights, strict=True))
        return np.where(np.abs(d) < x / 4, integral, numpy(x + d) - numpy(x))

    def shown(x: Node, d: Node) -> Node:
        return Node(name, x + d) - Node(name, x)

    return Function(f"{name}_difference", parameters="x, d", numpy=difference, kernel=kernel, shown=shown)


SPECIAL = [
    odd_rising(
        "erf",
        "the error function",
        scipy_special("erf"),
        lambda x: 2 / sqrt(pi) * F.exp(-(x**2)),
        range=SIGNED_UNIT,
        fades=lambda x: (2 / sqrt(pi) * x, 0.0),
        ends=lambda x: (-1, 1, F.normal_cdf(-sqrt(2) * x), F.normal_cdf(sqrt(2) * x)),
    ),
    Function("erfc", "1 - erf(x)", means=lambda x: 2 * F.normal_cdf(-sqrt(2) * x)),
    Function(
        "normal_cdf",
        "the standard normal distribution function",
        numpy=scipy_special("ndtr"),
        slopes=lambda x: 1 / sqrt(2 * pi) * F.exp(-0.5 * x**2),
        range=PROBABILITY,
        scaled=lambda x: (ONE, F.log_normal_cdf(x)),
        ends=lambda x: (0, 1, F.normal_cdf(-x), F.normal_cdf(x)),
        near_zero=lambda x: (const(0.5), F.erf(sqrt(0.5) * x) / 2),
    ),
    Function(
        "log_normal_cdf",
        "log(normal_cdf(x))",
        numpy=scipy_special("log_ndtr"),
        slopes=lambda x: F.normal_hazard(-x),
        range=-POSITIVE,
        fades=lambda x: (-F.normal_cdf(-x), -0.5),
    ),
    Function(
        "normal_hazard",
        "the normal density over normal_cdf(-x): the inverse Mills ratio",
        numpy=_hazard,
        slopes=_hazard_slope,
        range=POSITIVE,
    ),
    Function(
        "normal_hazard_excess",
        "normal_hazard(x) - x",
        numpy=_hazard_excess,
        slopes=lambda x: _hazard_slope(x) - 1,
        range=POSITIVE,
    ),
    Function("lgamma", "log(abs(Γ(x)))", numpy=scipy_special("gammaln"), slopes=F.polygamma0),
    Function("digamma", "the derivative of lgamma", means=F.polygamma0),
    Function("trigamma", "the derivative of digamma", means=F.polygamma1),
    Function(
        "polygamma", f"the nth derivative of digamma, up to {_HIGHEST_POLYGAMMA}", "n, x", means=_polygamma
    ),
    *map(_polygamma_of_order, range(_HIGHEST_POLYGAMMA + 3)),
    _difference("lgamma", scipy_special("gammaln"), scipy_special("polygamma", 0)),
    *(
        _difference(
            f"polygamma{n}",
            scipy_special("polygamma", n),
            scipy_special("polygamma", n + 1),
            f"polygamma_difference({n}, {{0}}, {{1}})",
        )
        for n in (0, 1)
    ),
]
