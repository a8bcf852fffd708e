"""Powers, logs and trigonometry."""

from math import log
from typing import Any

import numpy as np

from lossdsl.functions.record import Function
from lossdsl.ir import ONE, F, Node
from lossdsl.ir.ranges import NONNEGATIVE, POSITIVE, SIGNED_UNIT, Range


def odd_rising(name: str, about: str, numpy: Any, slope: Any, **more: Any) -> Function:
    """A function that runs through the origin like `x`."""
    more.setdefault("fades", lambda x: (x, 0.0))
    return Function(name, about, numpy=numpy, slopes=slope, parity=-1, keeps_sign=True, **more)


def _series_or(x: Any, coefficients: list[float], direct: Any) -> Any:
    """x^2 times a power series near 0, where `direct` cancels."""
    return np.where(np.abs(x) < 0.1, x * x * np.polynomial.polynomial.polyval(x, coefficients), direct)


def _expm1_minus_x(x: Any) -> Any:
    return _series_or(x, list(1 / np.cumprod(np.arange(2.0, 14))), np.expm1(x) - x)


def _log1p_minus_x(x: Any) -> Any:
    return _series_or(x, [(-1) ** (n + 1) / n for n in range(2, 19)], np.log1p(x) - x)


def _tanh_ends(x: Node) -> tuple[float, float, Node, Node]:
    return -1, 1, F.sigmoid(-2 * x), F.sigmoid(2 * x)


ELEMENTARY = [
    Function("square", "x^2", means=lambda x: x**2),
    Function("sqrt", "the square root", means=lambda x: x**0.5, numpy=np.sqrt, domain=NONNEGATIVE),
    Function("hypot", "sqrt(a^2 + b^2)", "a, b", means=lambda a, b: (a**2 + b**2) ** 0.5, numpy=np.hypot),
    Function(
        "exp",
        "e to the power x",
        numpy=np.exp,
        slopes=F.exp,
        range=POSITIVE,
        rising=True,
        scaled=lambda x: (ONE, x),
        near_zero=lambda x: (ONE, F.expm1(x)),
    ),
    Function(
        "expm1",
        "exp(x) - 1",
        means=lambda x: F.exp(x) - 1,
        numpy=np.expm1,
        slopes=F.exp,
        keeps_sign=True,
        near_zero=lambda x: (x, F.expm1_minus_x(x)),
    ),
    Function(
        "log", "the natural logarithm", numpy=np.log, slopes=lambda x: 1 / x, domain=NONNEGATIVE, rising=True
    ),
    Function("ln", "log(x)", means=F.log),
    Function(
        "log1p",
        "log(1 + x)",
        means=lambda x: F.log(1 + x),
        numpy=np.log1p,
        domain=Range(-1.0),
        keeps_sign=True,
        near_zero=lambda x: (x, F.log1p_minus_x(x)),
    ),
    Function("log2", "the logarithm to base 2", means=lambda x: F.log(x) * (1 / log(2))),
    Function("log10", "the logarithm to base 10", means=lambda x: F.log(x) * (1 / log(10))),
    Function("expm1_minus_x", numpy=_expm1_minus_x, shown=lambda x: F.expm1(x) - x),
    Function("log1p_minus_x", numpy=_log1p_minus_x, shown=lambda x: F.log1p(x) - x, domain=Range(-1.0)),
    Function("sin", "the sine, of radians", numpy=np.sin, slopes=F.cos, range=SIGNED_UNIT, parity=-1),
    Function(
        "cos",
        "the cosine, of radians",
        numpy=np.cos,
        slopes=lambda x: -F.sin(x),
        range=SIGNED_UNIT,
        parity=1,
        near_zero=lambda x: (ONE, -2 * F.sin(x / 2) ** 2),
    ),
    odd_rising("atan", "the inverse tangent", np.arctan, lambda x: 1 / (1 + x**2), rising=True),
    odd_rising("sinh", "the hyperbolic sine", np.sinh, F.cosh, scaled=lambda x: (F.tanh(x), F.logcosh(x))),
    Function(
        "cosh",
        "the hyperbolic cosine",
        numpy=np.cosh,
        slopes=F.sinh,
        range=Range(1.0),
        parity=1,
        scaled=lambda x: (ONE, F.logcosh(x)),
        near_zero=lambda x: (ONE, 2 * F.sinh(x / 2) ** 2),
    ),
    odd_rising(
        "tanh",
        "the hyperbolic tangent",
        np.tanh,
        lambda x: 4 * F.sigmoid(2 * x) * F.sigmoid(-2 * x),
        range=SIGNED_UNIT,
        ends=_tanh_ends,
    ),
    odd_rising("asinh", "the inverse of sinh", np.arcsinh, lambda x: (1 + x**2) ** -0.5),
    odd_rising(
        "atanh", "the inverse of tanh", np.arctanh, lambda x: 1 / (1 - x) / (1 + x), domain=SIGNED_UNIT
    ),
]
