"""Runs vector code on arrays."""

import numba
import numpy as np
import pytest

from lossdsl.backends.numba.cache import compile_source
from lossdsl.backends.numba.vector import lanes

both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def kernel(body, dtype, arrays="x, y, out"):
    """Compile `body`, which sees pointers named `arrays`, an integer `count`, `dtype` and `WIDTH`."""
    names = arrays.split(", ")
    lines = [
        "import numpy as np",
        "from lossdsl.backends.numba.maths import *",
        "from lossdsl.backends.numba.vector import *",
        f"dtype, WIDTH = np.{dtype.__name__}, {lanes(dtype)}",
        f"def run({', '.join(f'{name}_array' for name in names)}, count):",
        *(f"    {name} = pointer({name}_array)" for name in names),
        *(f"    {line}" for line in body),
    ]
    array = numba.from_dtype(dtype)[::1]
    return compile_source("\n".join(lines), "run", (*[array] * len(names), numba.intp))


def evaluate(expression, x, y=None):
    """`expression` of the vectors `a` and `b`, along the arrays `x` and `y`."""
    body = [
        "for i in range(0, count, WIDTH):",
        "    a, b = load(x, i, count - i), load(y, i, count - i)",
        f"    store(out, i, {expression}, count - i)",
    ]
    out = np.empty_like(x)
    kernel(body, x.dtype.type)(x, x if y is None else y, out, len(x))
    return out


def assert_identical(actual, expected):
    """Equal, with the same signs of zeros and NaN in the same places."""
    expected = np.asarray(expected, actual.dtype)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


def edge_values(dtype):
    """Both signs of the smallest and largest denormal and normal numbers, and of 1."""
    limits = np.finfo(dtype)
    sizes = [limits.smallest_subnormal, limits.tiny - limits.smallest_subnormal, limits.tiny, 1, limits.max]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def special_values(dtype):
    return np.array(
        [*edge_values(dtype), 0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, -0.5, 2, -2, 3, -3, 2.5], dtype
    )


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))
