"""A formula's true value and derivatives, from Python's parser and mpmath. It shares no code with lossdsl.

Values are arrays of mpmath numbers with two axes: rows and outputs.
"""

import re
from functools import reduce
from operator import eq, ge, gt, le, lt, mul, ne

import mpmath as mp
import numpy as np

STEP = mp.mpf(10) ** -25
NUDGE = mp.mpf(10) ** -15


def real(function):
    def safe(*args):
        try:
            result = mp.nan if any(map(mp.isnan, args)) else function(*map(mp.mpf, args))
        except (ZeroDivisionError, ValueError):
            return mp.nan
        return mp.nan if isinstance(result, mp.mpc) else mp.mpf(result)

    return lambda *args: Values(np.frompyfunc(safe, len(args), 1)(*(Values(arg).array for arg in args)))


def flipped(method):
    return lambda a, b: method(b, a)


def divide(a, b):
    return a / b if b else a * mp.inf


def where(test, a, b):
    return Values(np.where(Values(test).array != 0, Values(a).array, Values(b).array))


def times(a, b):
    for x, y in ((a, b), (b, a)):
        if isinstance(x, Tests):
            return where(x, y, mp.mpf(0))
        if isinstance(x, Logs):
            return real(lambda factor, log: factor * log if factor else 0)(y, x)
    return real(mul)(a, b)


def comparison(holds):
    return lambda a, b: Tests(np.frompyfunc(lambda x, y: mp.mpf(holds(x, y)), 2, 1)(a.array, Values(b).array))


class Values:
    def __init__(self, x):
        self.array = x.array if isinstance(x, Values) else np.array(x, object, ndmin=2)

    def __getitem__(self, index):
        if isinstance(index, slice):
            return Values(self.array[:, index])
        columns = np.broadcast_to(Values(index).array.astype(int), (len(self.array), 1))
        return Values(np.take_along_axis(self.array, columns, 1))

    __add__ = __radd__ = real(lambda a, b: a + b)
    __sub__ = real(lambda a, b: a - b)
    __rsub__ = flipped(__sub__)
    __mul__ = __rmul__ = times
    __truediv__ = real(divide)
    __rtruediv__ = flipped(__truediv__)
    __pow__ = real(lambda a, b: a**b if a or b >= 0 else mp.inf)
    __rpow__ = flipped(__pow__)
    __neg__ = real(lambda a: -a)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(comparison, (lt, le, gt, ge, eq, ne))


class Logs(Values):
    """0 times one of these is 0."""


class Tests(Values):
    """A product with one of these is a choice."""


def along(axis, function):
    def reduced(x):
        lines = np.moveaxis(Values(x).array, axis, -1)
        return Values(np.expand_dims(np.array([function(line) for line in lines], object), axis))

    return reduced


def extreme(pick):
    return lambda *args: along(1, pick)(*args) if len(args) == 1 else reduce(real(pick), args)


def namespace(rows, outputs, weight):
    names = "exp expm1 log1p sqrt sin cos atan sinh cosh tanh asinh atanh hypot erf erfc digamma sign floor"
    f = {name: real(getattr(mp, name)) for name in names.split()}
    exp, total = f["exp"], along(1, mp.fsum)

    def log(x):
        return Logs(real(mp.log)(x))

    def batch_sum(x):
        return along(0, mp.fsum)(weight * x + np.zeros((rows, 1)))

    return f | {
        "pi": Values(+mp.pi),
        "inf": Values(mp.inf),
        "number": lambda text: Values(mp.mpf(text)),
        "log": log,
        "ln": log,
        "log2": lambda x: log(x) / mp.log(2),
        "log10": lambda x: log(x) / mp.log(10),
        "abs": real(abs),
        "square": lambda x: x**2,
        "pow": lambda x, y: x**y,
        "round": real(mp.nint),
        "sigmoid": lambda x: 1 / (1 + exp(-x)),
        "logit": lambda x: log(x / (1 - x)),
        "softplus": lambda x: f["log1p"](exp(x)),
        "log_sigmoid": lambda x: -f["log1p"](exp(-x)),
        "logcosh": lambda x: log(f["cosh"](x)),
        "logaddexp": lambda a, b: log(exp(a) + exp(b)),
        "xlogy": lambda x, y: x * log(y),
        "normal_cdf": real(mp.ncdf),
        "log_normal_cdf": lambda x: log(real(mp.ncdf)(x)),
        "normal_hazard": real(lambda x: mp.npdf(x) / mp.ncdf(-x)),
        "normal_hazard_excess": real(lambda x: mp.npdf(x) / mp.ncdf(-x) - x),
        "lgamma": real(lambda x: mp.loggamma(x).real),
        "trigamma": real(lambda x: mp.psi(1, x)),
        "polygamma": real(lambda n, x: mp.psi(int(n), x)),
        "where": where,
        "isnan": lambda x: Values(np.frompyfunc(mp.isnan, 1, 1)(x.array)),
        "min": extreme(min),
        "max": extreme(max),
        "minimum": real(min),
        "maximum": real(max),
        "clip": real(lambda x, low, high: min(max(x, low), high)),
        "relu": real(lambda x: max(x, 0)),
        "sum": total,
        "mean": lambda x: total(x) / x.array.shape[1],
        "logsumexp": lambda x: log(total(exp(x))),
        "softmax": lambda x: exp(x) / total(exp(x)),
        "log_softmax": lambda x: log(exp(x) / total(exp(x))),
        "norm": lambda x: total(x**2) ** 0.5,
        "dot": lambda a, b: total(a * b),
        "cumsum": lambda x: Values(np.cumsum(x.array, axis=1)),
        "onehot": lambda x: x == Values(np.arange(outputs).tolist()),
        "batch_sum": batch_sum,
        "batch_mean": lambda x: batch_sum(x) / batch_sum(Values(1)),
    }


def python_code(formula):
    text = re.sub(
        r"(?<![\w.\[:])(\d+\.?\d*(?:e-?\d+)?)(?![\w.:])", r"number('\1')", formula.replace("^", "**")
    )
    lines = [
        re.sub(r"^(\w+)\(([\w, ]*)\) = ", r"\1 = lambda \2: ", line.strip())
        for line in re.split("[;\n]", text)
    ]
    return compile("\n".join([*lines[:-1], f"result = {lines[-1]}"]), "formula", "exec")


def as_matrix(x):
    x = np.asarray(x, float)
    return np.frompyfunc(mp.mpf, 1, 1)(x.reshape(len(x) if x.ndim else 1, -1))


class Oracle:
    """The loss under reduction="sum". A formula with no batch function has one value for each row."""

    def __init__(self, formula, digits=150):
        self.code, self.digits, self.by_row = python_code(formula), digits, "batch_" not in formula

    def _loss(self, inputs):
        weight = Values(inputs.get("sample_weight", 1))
        names = namespace(*inputs["pred"].shape, weight) | {name: Values(x) for name, x in inputs.items()}
        exec(self.code, names)
        result = along(1, mp.fsum)(names["result"])
        if self.by_row or len(result.array) > 1:
            result = weight * result + np.zeros((len(inputs["pred"]), 1))
        return result.array if self.by_row else along(0, mp.fsum)(result).array

    def value(self, inputs):
        with mp.workdps(self.digits):
            return self._loss({name: as_matrix(x) for name, x in inputs.items()}).astype(float)

    def _places(self, x):
        """Independent rows can all be moved at once."""
        return [(slice(None), k) for k in range(x.shape[1])] if self.by_row else list(np.ndindex(x.shape))

    def _derivatives(self, inputs, wrt):
        x, value = inputs[wrt], self._loss(inputs)
        gradient, hessian = (
            np.empty((len(value) if self.by_row else len(x), x.shape[1]), object) for _ in "gh"
        )
        for place in self._places(x):
            step = np.zeros(x.shape, object)
            step[place] = STEP * np.where((x == 0) | (abs(x) > 1), 1, abs(x))[place]
            above, below = (self._loss(inputs | {wrt: x + sign * step})[:, 0] for sign in (1, -1))
            shape = np.shape(gradient[place])
            gradient[place] = ((above - below) / (2 * step[place])).reshape(shape)[()]
            hessian[place] = ((above + below - 2 * value[:, 0]) / step[place] ** 2).reshape(shape)[()]
        return value, gradient, hessian

    def __call__(self, inputs, wrt="pred", exact=()):
        """(value, gradient, Hessian), and for each its size plus its sensitivity to rounding the inputs."""
        with mp.workdps(self.digits):
            inputs = {name: as_matrix(x) for name, x in inputs.items()}
            right = self._derivatives(inputs, wrt)
            scales = [abs(part) for part in right]
            for name, x in inputs.items():
                for place in self._places(x) if name not in exact else ():
                    moved = x.copy()
                    moved[place] *= 1 - NUDGE
                    for scale, old, new in zip(
                        scales, right, self._derivatives(inputs | {name: moved}, wrt), strict=True
                    ):
                        scale += (
                            np.frompyfunc(lambda change: 0 if mp.isnan(change) else abs(change), 1, 1)(
                                new - old
                            )
                            / NUDGE
                        )
            return [[part.astype(float) for part in parts] for parts in (right, scales)]


def faults(name, got, right, scale, dtype, ulps=64):
    """A description of each element that is further off than `ulps` roundings allow."""
    limits = np.finfo(dtype)
    got = np.reshape(got, right.shape).astype(float)
    with np.errstate(invalid="ignore"):
        close = np.abs(got - right) <= ulps * (float(limits.eps) * scale + float(limits.tiny))
    judged = np.abs(right) < float(limits.max) / 1e4
    return [
        f"{name} in {dtype.__name__} at {tuple(map(int, place))}: {got[place]:.9g}, right {right[place]:.9g}"
        for place in zip(*np.nonzero(judged & ~close), strict=True)
    ]
