"""The functions that an array library lacks or gets wrong, written once, in the loss language.

These are computed just as they are written. Nothing differentiates them: their records hold their slopes.
"""

from collections.abc import Iterable
from functools import cache
from math import factorial, log, pi, sqrt

from numpy.polynomial import Polynomial

from lossdsl.functions import FUNCTIONS
from lossdsl.ir import Node
from lossdsl.syntax.builder import Builder

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_BERNOULLI |= {16: -3617 / 510, 18: 43867 / 798}
_STEPS = 8  # of the gamma function's recurrence, after which its asymptotic series is exact in float64
_HIGHEST_POLYGAMMA = 5


def _horner(x: str, terms: Iterable[float]) -> str:
    first, *rest = map(float, terms)
    return f"({first!r} + {x}*{_horner(x, rest)})" if rest else f"({first!r})"


def _series_or(terms: Iterable[float], direct: str) -> str:
    return f"where(abs(x) < 0.25, x*x*{_horner('x', terms)}, {direct})"


def _elementary() -> dict[str, str]:
    sign = "where(x > 0, 1, where(x < 0, -1, x))"
    return {
        "sign": sign,
        "side": sign,
        # The choice keeps a compiler from fusing the product before it with the difference after it.
        "rounded": "where(x == x, x, inf - inf)",
        "hypot": """
            big = max(abs(a), abs(b))
            where(big == 0 or big == inf, big, big*sqrt(1 + (min(abs(a), abs(b))/big)^2))
        """,
        "hypot_with_moderate": "where(abs(b) < 1e18, sqrt(a*a + b*b), abs(b))",
        # The quotient undoes the rounding of 1 + x. The max keeps a compiler from cancelling the ones.
        "log1p": "u = max(1 + x, -1); where(u == 1 or u == inf, x, log(u)*(x/(u - 1)))",
        "logcosh": f"""
            square = x*x
            cosh_less_one = square*{_horner("square", [1 / factorial(n) for n in range(2, 20, 2)])}
            near = abs(x) < 1
            log1p(where(near, cosh_less_one, exp(-2*abs(x)))) + where(near, 0, abs(x) - {log(2)})
        """,
        "expm1": "t = tanh(0.5*x); where(abs(x) < 1, 2*t/(1 - t), exp(x) - 1)",
        "atanh": "size = abs(x); sign(x)*0.5*log1p(2*size/(1 - size))",
        "expm1_minus_x": _series_or([1 / factorial(n) for n in range(2, 14)], "expm1(x) - x"),
        # log1p(x) is 2*atanh(s), whose series converges much faster.
        "log1p_minus_x": f"""
            s = x/(x + 2)
            square = s*s
            series = s*(square*{_horner("square", [2 / n for n in range(3, 27, 2)])} - x)
            where(abs(s) < 0.2, series, where(x == inf, -x, log1p(x) - x))
        """,
    }


def _normal() -> dict[str, str]:
    """Every tail comes from the kernels' approximation of hazard(x) - x for x >= 0."""
    from lossdsl.backends.numba.maths.coefficients import FLOAT64

    excess = f"""
        size = abs(x)
        t = 1 - 8/(size + 4)
        excess = {_horner("t", FLOAT64["hazard_excess"])}/(size + 4)
    """
    tail = f"""
        size = abs(x)
        hazard = size + normal_hazard_excess(size)
        density = exp(-0.5*size*size)*{1 / sqrt(2 * pi)}
        tail = density/hazard
    """
    return {
        "normal_hazard_excess": f"""{excess}
            density = exp(-0.5*size*size)*{1 / sqrt(2 * pi)}
            where(x < 0, density/(1 - density/(size + excess)) + size, excess)
        """,
        "normal_hazard": f"{tail}; where(x < 0, density/(1 - tail), hazard)",
        "normal_cdf": f"{tail}; where(x < 0, tail, 1 - tail)",
        "log_normal_cdf": f"{tail}; where(x < 0, -0.5*size*size - log(hazard*{sqrt(2 * pi)}), log1p(-tail))",
        "erf": f"""
            square = x*x
            central = x + x*{_horner("square", FLOAT64["erf"])}
            where(abs(x) < 1, central, sign(x)*(1 - 2*normal_cdf(-{sqrt(2)}*abs(x))))
        """,
    }


def _asymptotic_terms(order: int) -> dict[int, float]:
    """The coefficient of each power of 1/x in polygamma's series. Order -1 stands for lgamma."""
    terms = {k + order: b * factorial(k + order - 1) / factorial(k) for k, b in _BERNOULLI.items()}
    if order >= 0:
        terms[order + 1] = factorial(order) / 2
    if order > 0:
        terms[order] = factorial(order - 1)
    return {power: term * (-1) ** (order + 1) for power, term in terms.items()}


def _asymptotic_series(order: int) -> str:
    """In `u`, which is 1/x."""
    terms = _asymptotic_terms(order)
    text, last = "", max(terms)
    for power in sorted(terms, reverse=True):
        text = f"({terms[power]!r} + u^{last - power}*{text})" if text else f"({terms[power]!r})"
        last = power
    return f"u^{last}*{text}".replace("u^1*", "u*")


def _polygamma(order: int) -> str:
    factor = (-1) ** (order + 1) * factorial(order)
    steps = " + ".join(f"(1/(z + {k}))^{order + 1}" for k in reversed(range(_STEPS)))
    cotangent_slope = Polynomial([0, 1])
    for _ in range(order):
        cotangent_slope = -cotangent_slope.deriv() * Polynomial([1, 0, 1])
    return f"""
        z = where(x < 0, 1 - x, x)
        u = 1/(z + {_STEPS})
        mirrored = {_asymptotic_series(order)} + {factor}*({steps}) {"- log(u)" * (order == 0)}
        angle = pi*(x - round(x))
        cotangent = cos(angle)/sin(angle)
        slope = {_horner("cotangent", cotangent_slope.coef)}
        reflected = {(-1) ** order}*mirrored - {pi ** (order + 1)}*slope
        where(x < 0, where(angle == 0, {"inf" if order % 2 else "inf - inf"}, reflected), mirrored)
    """


def _rise(order: int) -> str:
    """Defines `rise`, the function's growth from `start` > 0 to `start + run`, term by term."""
    terms = _asymptotic_terms(order)
    lines = [f"u = 1/(start + {_STEPS}); v = 1/(start + {_STEPS} + run); growth = log1p(run*u)"]
    lines += ["gap1 = -(run*v)*u; u1 = u"]  # gapN is v^N - u^N
    lines += [f"gap{n + 1} = v*gap{n} + u{n}*gap1; u{n + 1} = u{n}*u" for n in range(1, max(terms))]
    series = " + ".join(f"({terms[power]!r})*gap{power}" for power in sorted(terms, reverse=True))
    places = [f"(start + {k})" for k in reversed(range(_STEPS))]
    if order < 0:
        steps = " + ".join(f"log1p(run/{at})" for at in places)
        rest = f"(start + {_STEPS - 0.5})*growth - run*(log(v) + 1) - ({steps})"
    elif order == 0:
        rest = " + ".join(["growth", *(f"run/({at} + run)/{at}" for at in places)])
    else:
        rest = " + ".join(f"-run/({at} + run)/{at}*(1/{at} + 1/({at} + run))" for at in places)
    return "\n".join([*lines, f"rise = {series} + {rest}"])


def _difference(name: str, order: int) -> str:
    return f"""
        start = where(d < 0, x + d, x); run = abs(d)
        {_rise(order)}
        where(start > 0 and abs(rise) < inf, where(d < 0, -rise, rise), {name}(x + d) - {name}(x))
    """


def _gamma() -> dict[str, str]:
    # The rise from the root at 1 or 2 keeps its relative accuracy there, which Stirling's series can't.
    lgamma = f"""
        z = abs(x)
        d = z - where(z < 0.5, 0, where(z < 1.5, 1, 2))
        start = where(d < 0, z, where(z < 1.5, 1, 2)); run = abs(d)
        {_rise(-1)}
        small = where(d < 0, -rise, rise) - where(z < 0.5, log(z), 0)
        w = 1/z
        large = (z - 0.5)*(log(z) - 1) + {(log(2 * pi) - 1) / 2} + {_asymptotic_series(-1).replace("u", "w")}
        mirrored = where(z < {_STEPS}, small, large)
        reflected = -log(z) - log(abs(sin(pi*(x - round(x))))/pi) - mirrored
        where(x < 0, reflected, mirrored)
    """
    return {
        "lgamma": lgamma,
        "lgamma_difference": _difference("lgamma", -1),
        **{f"polygamma{n}": _polygamma(n) for n in range(_HIGHEST_POLYGAMMA + 1)},
        **{f"polygamma{n}_difference": _difference(f"polygamma{n}", n) for n in (0, 1)},
    }


@cache
def composite(name: str) -> tuple[Node, dict[Node, str]]:
    """A function's graph in terms of its record's parameters, and names for its parts."""
    text = next((texts[name] for group in (_elementary, _gamma, _normal) if name in (texts := group())), None)
    assert text, f"{name} is not lowered, or needs an entry here or in each library's table"
    formula = Builder(text, {}, FUNCTIONS).formula()
    return formula.root, {node: part for part, node in formula.definitions.items()}
