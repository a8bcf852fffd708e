"""Fits the polynomials of the vector maths: `python tests/numba_backend/fit_coefficients.py`.

Each gets the fewest terms whose minimax error is within its tolerance, by Remez exchange on a grid.
"""

import itertools
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

TABLE = Path(__file__).parents[2] / "lossdsl/backends/numba/maths/coefficients.py"
GRID_POINTS = 600


class Fit(NamedTuple):
    """`function` on `interval`. An error in it, times `weight`, is the caller's relative error."""

    function: Callable
    interval: tuple
    weight: Callable | None = None  # 1/function if left out
    tolerance: float = 0.25  # in machine epsilons


def of_square(function):
    return lambda square: function(mp.sqrt(square))


def of_reciprocal_square(function):
    return lambda square: function(1 / mp.sqrt(square))


def hazard_excess(u):
    x = 4 * (1 + u) / (1 - u)
    return (x + 4) * (mp.npdf(x) / mp.ncdf(-x) - x)


def stirling(x):
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def polygamma_tail(n):
    def remainder(x):
        return x * x * (mp.zeta(n + 1, x) * x**n * n - 1 - n / (2 * x))

    return Fit(of_reciprocal_square(remainder), (0, 1 / 16), lambda square: square, 0.5)


def fits():
    half_ln2 = 0.3467
    atanh_series = of_square(lambda s: (2 * mp.atanh(s) / s - 2) / s**2)
    digamma_root = mp.findroot(mp.digamma, 1.46)
    return {
        "exp": Fit(lambda r: mp.expm1(r) / r, (-half_ln2, half_ln2), lambda r: abs(r) / mp.exp(r), 1),
        "expm1": Fit(lambda r: (mp.expm1(r) - r) / r**2, (-half_ln2, half_ln2), abs),
        "expm1_minus_x": Fit(lambda x: (mp.expm1(x) - x) / x**2, (-1.5, 1.5)),
        "log1p": Fit(lambda f: (mp.log1p(f) - f) / f**2, (-0.293, 0.4143), abs, 0.3),
        "atanh_narrow": Fit(atanh_series, (0, 0.02944), lambda square: square / 2),
        "atanh_wide": Fit(atanh_series, (0, 0.25), lambda square: mp.sqrt(square) / 2),
        "x_coth_x": Fit(of_square(lambda r: (r * mp.coth(r) - 1) / r**2), (0, 0.0301), abs),
        "sinh": Fit(of_square(lambda x: (mp.sinh(x) - x) / x**3), (0, 1), abs),
        "logcosh": Fit(of_square(lambda x: (mp.log(mp.cosh(x)) / x**2 - 0.5) / x**2), (0, 1), abs),
        "logcosh_tail": Fit(lambda w: mp.log1p(w) / w, (0, 0.1354), lambda w: 2 * w),
        "sin": Fit(of_square(lambda r: (mp.sin(r) - r) / r**3), (0, 0.618), abs),
        "cos": Fit(of_square(lambda r: (mp.cos(r) - 1) / r**2), (0, 0.618), abs),
        "atan": Fit(of_square(lambda x: (mp.atan(x) - x) / x**3), (0, 1), abs),
        "erf": Fit(of_square(lambda x: mp.erf(x) / x - 1), (0, 1), lambda _: 1),
        "hazard_excess": Fit(hazard_excess, (-1, 1), tolerance=0.5),
        "lgamma": Fit(lambda t: mp.loggamma(2 + t) / (t * (t + 1)), (-1, 1), tolerance=0.5),
        "stirling": Fit(of_reciprocal_square(stirling), (0, 1 / 16), lambda _: 0.25, 0.1),
        "digamma": Fit(lambda t: mp.digamma(2 + t) * (2 + t) / (2 + t - digamma_root), (-1, 1)),
        "digamma_tail": Fit(
            of_reciprocal_square(lambda x: x * x * (mp.log(x) - 1 / (2 * x) - mp.digamma(x))),
            (0, 1 / 16),
            abs,
        ),
        **{f"polygamma{n}_tail": polygamma_tail(n) for n in range(1, 6)},
    }


def chebyshev_grid(low, high):
    """Crowded towards the ends, and with neither them nor the middle, where functions are often 0/0."""
    return [low + (high - low) * mp.sinpi(mp.mpf(k + 0.5) / GRID_POINTS / 2) ** 2 for k in range(GRID_POINTS)]


def alternating_peaks(errors, count):
    runs = itertools.groupby(range(len(errors)), key=lambda k: errors[k] > 0)
    peaks = [max(run, key=lambda k: abs(errors[k])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(grid, values, weights, terms):
    """Coefficients from the constant up, and their largest weighted error."""
    reference = [int((k + 0.3) * GRID_POINTS / (terms + 1)) for k in range(terms + 1)]
    while True:
        rows = [
            [grid[k] ** p for p in range(terms)] + [(-1) ** j / weights[k]] for j, k in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [values[k] for k in reference])
        errors = [
            (sum_of_powers(coefficients, x) - value) * weight
            for x, value, weight in zip(grid, values, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        if worst < 1.01 * abs(level):
            return coefficients, worst
        reference = alternating_peaks(errors, terms + 1)


def sum_of_powers(coefficients, x):
    total = 0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def shortest_polynomial(fit, dtype):
    grid = chebyshev_grid(*fit.interval)
    values = [fit.function(x) for x in grid]
    weights = [fit.weight(x) for x in grid] if fit.weight else [1 / abs(value) for value in values]
    attempts = (remez(grid, values, weights, terms) for terms in itertools.count(2))
    coefficients = next(
        found for found, error in attempts if error < fit.tolerance * float(np.finfo(dtype).eps)
    )
    return [str(dtype(float(coefficient))) for coefficient in coefficients]


def table_lines(dtype):
    # float64 takes its logarithm through a division, which saves 13 terms; float32 would save only 5.
    unused = "atanh_narrow" if dtype is np.float32 else "log1p"
    yield f"FLOAT{np.finfo(dtype).bits} = {{"
    for name, fit in fits().items():
        if name != unused:
            entry = f'"{name}": ({", ".join(shortest_polynomial(fit, dtype))}),'
            yield textwrap.fill(entry, 110, initial_indent=" " * 4, subsequent_indent=" " * 8)
    yield "}"


if __name__ == "__main__":
    mp.mp.dps = 80
    header = (
        '"""Polynomials, from the constant term up. Written by tests/numba_backend/fit_coefficients.py."""'
    )
    TABLE.write_text(
        "\n".join([header, "", "# fmt: off", *table_lines(np.float32), *table_lines(np.float64), ""])
    )
