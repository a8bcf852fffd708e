"""The maths functions in mpmath, with the error that each vector version may have."""

from collections.abc import Callable
from math import inf, log, nan, pi, sqrt
from typing import NamedTuple

import mpmath as mp


class Case(NamedTuple):
    exact: Callable
    ulps: float
    limits: tuple  # at -inf, -0.0, 0.0 and inf
    landmarks: tuple = ()  # zeros, poles and places where the method changes
    # Where terms cancel, the size in whose ulps the error is counted, if the result is smaller.
    floor: Callable = lambda x: 0


def bounded(x):
    """Far enough to overflow any float, near enough for mpmath to be quick."""
    return max(-2000, min(x, 2000))


def cancelling(function):
    """For a function of order x^2 that is written as a difference of larger terms."""

    def careful(x):
        with mp.extraprec(2 * max(0, -mp.mag(x))):
            return function(x)

    return careful


def hazard_excess(x):
    if x < 30:
        return hazard(x) - x
    fraction = 0
    for k in range(40, 0, -1):
        fraction = k / (x + fraction)
    return fraction


def hazard(x):
    return mp.npdf(bounded(x)) / mp.ncdf(-bounded(x)) if x < 30 else x + hazard_excess(x)


def log_normal_cdf(x):
    if x > 0:
        return mp.log1p(-mp.ncdf(-bounded(x)))
    return mp.log(mp.ncdf(x)) if x > -30 else -x * x / 2 - mp.log(hazard(-x) * mp.sqrt(2 * mp.pi))


def logcosh(x):
    return mp.log1p(2 * mp.sinh(x / 2) ** 2) if abs(x) < 100 else abs(x) - mp.ln2


def lgamma(x):
    return mp.inf if x <= 0 and mp.isint(x) else mp.loggamma(x).real


def polygamma(n, x):
    if x > 0:
        return (
            mp.polygamma(n, x)
            if x < 1e15 or n == 0
            else -((-1) ** n) * mp.fac(n - 1) * (1 + n / (2 * x)) / x**n
        )
    if mp.isint(x):
        return mp.inf if n % 2 else mp.nan
    if x > -30:
        return polygamma(n, x + 31) - (-1) ** n * mp.fac(n) * mp.fsum((x + k) ** -(n + 1) for k in range(31))
    # The reflection's trigonometric term has period 1, so a nearer argument gives it.
    near = x - mp.ceil(x)
    return polygamma(n, near) + (-1) ** n * (polygamma(n, 1 - x) - polygamma(n, 1 - near))


def polygamma_case(n, ulps):
    return Case(
        lambda x: polygamma(n, x),
        ulps,
        (nan, inf, inf if n % 2 else -inf, inf if n == 0 else 0.0 if n % 2 else -0.0),
        (1, 1.4616321449683623, 3, 4, -1, -2.5),
        lambda x: 0 if x > 0 else 1 + abs(polygamma(n, 1 - x)),
    )


ODD = (-inf, -0.0, 0.0, inf)
EXP_RANGE = (88.3, 88.7228, 89.4159, -87.3365, -103.97, 709.3, 709.7827, 710.4758, -708.3964, -745.13)
HALF_TURNS = tuple(k * pi / 2 for k in (0.5, 1, 2, 3, 161, 2607, 29327, 667544))
LOG_BREAKS = (sqrt(0.5), 1, sqrt(2))
NORMAL_BREAKS = (0.5, 0.7, 1, 9.2, 10, 13, 14.1, 26.5, 27.2, 37.5, 38.5)
NORMAL_LANDMARKS = (*NORMAL_BREAKS, *(-x for x in NORMAL_BREAKS))

CASES = {
    "exp(a)": Case(lambda x: mp.exp(bounded(x)), 3, (0.0, 1, 1, inf), EXP_RANGE),
    "expm1(a)": Case(lambda x: mp.expm1(bounded(x)), 2.5, (-1, -0.0, 0.0, inf), (log(2) / 2, *EXP_RANGE)),
    "expm1_minus_x(a)": Case(
        cancelling(lambda x: mp.expm1(bounded(x)) - x if x < 2000 else mp.inf),
        4,
        (inf, 0.0, 0.0, inf),
        (-1.5, 1.5),
    ),
    "log(a)": Case(mp.log, 2, (nan, -inf, -inf, inf), LOG_BREAKS),
    "log1p(a)": Case(mp.log1p, 2, (nan, -0.0, 0.0, inf), (-1, *(x - 1 for x in LOG_BREAKS))),
    "log1p_minus_x(a)": Case(
        cancelling(lambda x: mp.log(1 + x) - x), 4, (nan, -0.0, -0.0, -inf), (-1, -2 / 3, 2)
    ),
    "sin(a)": Case(mp.sin, 3, (nan, -0.0, 0.0, nan), HALF_TURNS),
    "cos(a)": Case(mp.cos, 3, (nan, 1, 1, nan), HALF_TURNS),
    "atan(a)": Case(mp.atan, 2.5, (-pi / 2, -0.0, 0.0, pi / 2), (1,)),
    "sinh(a)": Case(lambda x: mp.sinh(bounded(x)), 4, ODD, (1, *EXP_RANGE)),
    "cosh(a)": Case(lambda x: mp.cosh(bounded(x)), 4, (inf, 1, 1, inf), EXP_RANGE),
    "tanh(a)": Case(mp.tanh, 3.5, (-1, -0.0, 0.0, 1), (log(2) / 4, 9, 19)),
    "asinh(a)": Case(mp.asinh, 3, ODD, (2**23, 2**52)),
    "atanh(a)": Case(mp.atanh, 3, (nan, -0.0, 0.0, nan), (-1, 1)),
    "logcosh(a)": Case(logcosh, 3, (inf, 0.0, 0.0, inf), (1, 20)),
    "erf(a)": Case(lambda x: mp.erf(bounded(x)), 2, (-1, -0.0, 0.0, 1), (1, 4, 6)),
    "erfc(a)": Case(lambda x: mp.erfc(bounded(x)), 7, (2, 1, 1, 0.0), NORMAL_LANDMARKS),
    "normal_cdf(a)": Case(lambda x: mp.ncdf(bounded(x)), 7, (0.0, 0.5, 0.5, 1), NORMAL_LANDMARKS),
    "log_normal_cdf(a)": Case(log_normal_cdf, 9, (-inf, -log(2), -log(2), -0.0), NORMAL_LANDMARKS),
    "normal_hazard(a)": Case(hazard, 9, (0.0, sqrt(2 / pi), sqrt(2 / pi), inf), NORMAL_LANDMARKS),
    "normal_hazard_excess(a)": Case(
        hazard_excess, 9, (inf, sqrt(2 / pi), sqrt(2 / pi), 0.0), NORMAL_LANDMARKS
    ),
    "lgamma(a)": Case(
        lgamma,
        5,
        (inf, inf, inf, inf),
        (1, 2, 3, 4, -1, -2.457),
        lambda x: 0 if x > 0 else 1 + abs(lgamma(-x)),
    ),
    **{f"polygamma({n}, a)": polygamma_case(n, ulps) for n, ulps in enumerate((9, 10, 14, 18, 22, 26))},
}
