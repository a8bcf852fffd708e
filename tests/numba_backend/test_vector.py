import ctypes
import mmap
import os
import platform
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numba.core.errors import TypingError
from numba_backend.harness import (
    all_pairs,
    assert_identical,
    both_precisions,
    evaluate,
    kernel,
    special_values,
)

from lossdsl.backends.numba.vector import lanes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

GUARD = -77
COLUMN_COUNTS = [1, 2, 3, 4, 5, 6, 7, 10, 15, 16, 17]


def run_expressions(expressions, a, b):
    """One row of results for each expression. The arrays are one vector long or more."""
    body = ["for i in range(0, count, WIDTH):", "    a, b = load(x, i, count - i), load(y, i, count - i)"]
    body += [f"    store(out, {k}*count + i, {text}, count - i)" for k, text in enumerate(expressions)]
    out = np.empty((len(expressions), len(a)), a.dtype)
    kernel(body, a.dtype.type)(a, b, out.ravel(), len(a))
    return out


def assert_like_numpy(expressions, dtype):
    a, b = all_pairs(special_values(dtype))
    for text, actual in zip(expressions, run_expressions(expressions, a, b), strict=True):
        assert_identical(actual, eval(text, {"a": a, "b": b, "where": np.where}))


@both_precisions
def test_arithmetic_matches_numpy_and_never_promotes(dtype):
    shapes = ["a {} b", "a {} 0.1", "0.1 {} a", "3 {} a"]
    assert_like_numpy(["-a", *(shape.format(symbol) for shape in shapes for symbol in "+-*/")], dtype)


@both_precisions
def test_masks_match_numpy(dtype):
    masks = [f"{left} {symbol} b" for left in ("a", "0.5") for symbol in ("<", "<=", ">", ">=", "==", "!=")]
    masks += ["(a < b) & (b < 2)", "(a < b) | (b < 2)", "~(a < b)"]
    assert_like_numpy(
        [*(f"where({mask}, 1, 0)" for mask in masks), "where(a < b, a, b)", "where(a < b, 2, b)"], dtype
    )


@both_precisions
def test_in_place_operators(dtype):
    body = ["a = load(x, 0)", "a += 3", "a *= a", "a -= count", "a /= 2", "mask = a > 5", "mask &= a < 20"]
    body += ["mask |= a == 4", "store(out, 0, where(mask, a, 0))"]
    x = np.arange(lanes(dtype), dtype=dtype)
    out = np.empty_like(x)
    kernel(body, dtype, "x, out")(x, out, 1)
    assert out.tolist() == [4, 7.5, 12, 17.5, *[0] * len(x)][: len(x)]


@both_precisions
def test_fma_rounds_once_or_twice(dtype):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 50)).astype(dtype)
    once = [float(Fraction(x) * Fraction(y) - 2) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert evaluate("fma(a, b, -2)", a, b).tolist() in (np.array(once, dtype).tolist(), (a * b - 2).tolist())


@both_precisions
def test_constructors_for_any_count(dtype):
    width = lanes(dtype)
    body = [
        "store(out, 0, where(first_lanes(dtype, count), iota(dtype), splat(dtype, -1)))",
        "return any_lane(first_lanes(dtype, count))",
    ]
    out = np.empty(width, dtype)
    for count in [-(2**40), -1, *range(width + 2), 2**32, 2**40 + 1]:
        assert kernel(body, dtype, "out")(out, count) == (count > 0)
        assert out.tolist() == [lane if lane < count else -1 for lane in range(width)]


@both_precisions
def test_reductions_see_every_lane(dtype):
    reduce = kernel(["a = load(x, 0)", "return lane_sum(a), lane_max(a), any_lane(a != a)"], dtype, "x")
    width = lanes(dtype)
    for lane in range(width):
        x = -np.ones(width, dtype)
        x[lane] = 2**30
        assert reduce(x, 0) == (2**30 - width + 1, 2**30, False)
        x[lane] = np.nan
        np.testing.assert_array_equal(reduce(x, 0), (np.nan, np.nan, True))


@both_precisions
def test_pointers(dtype):
    body = [
        "room = stack(dtype, 40)",
        "store(room, 3, load(offset(pointer_at(dtype, count), 2), -1))",
        "room[4] += x[0]",
        "store(out, 1, load(room, 3))",
    ]
    x = np.arange(10, 12 + lanes(dtype), dtype=dtype)
    out = np.zeros_like(x)
    kernel(body, dtype, "x, out")(x, out, x.ctypes.data)
    assert out.tolist() == [0, 11, 22, *x[3:-1], 0]


def copy_kernel(dtype):
    return kernel(
        ["a = load(x, 0, count)", "store(seen, 0, a)", "store(out, 0, a, count)"], dtype, "x, seen, out"
    )


def transpose_kernel(dtype, columns):
    body = [f"split_columns(x, 0, {columns}, count, seen)", f"join_columns(seen, {columns}, count, out, 0)"]
    return kernel(body, dtype, "x, seen, out")


def assert_moves_only_the_rows(move, dtype, columns):
    width = lanes(dtype)
    x = np.arange(1, (width + 2) * columns + 2, dtype=dtype)[1:]
    for count in range(-1, width + 3):
        seen, out = np.full(width * columns + 1, GUARD, dtype), np.full(len(x) + 1, GUARD, dtype)
        move(x, seen, out[1:], count)
        size = min(max(count, 0), width) * columns
        rows = np.append(x[:size], np.zeros(width * columns - size)).reshape(width, columns)
        assert seen.tolist() == [*rows.T.ravel(), GUARD]
        assert out.tolist() == [GUARD, *x[:size], *[GUARD] * (len(x) - size)]


@both_precisions
def test_load_and_store_for_every_count(dtype):
    assert_moves_only_the_rows(copy_kernel(dtype), dtype, 1)


@both_precisions
@pytest.mark.parametrize("columns", COLUMN_COUNTS)
def test_split_and_join_for_every_count(dtype, columns):
    assert_moves_only_the_rows(transpose_kernel(dtype, columns), dtype, columns)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@both_precisions
def test_partial_access_stops_short_of_an_unreadable_page(dtype):
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype)
    readable, forbidden = np.split(memory, 2)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(forbidden.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0)
        == 0
    )
    readable[:] = 1
    for columns, move in [(1, copy_kernel(dtype)), (3, transpose_kernel(dtype, 3))]:
        for count in range(1, lanes(dtype)):
            last, seen = readable[-count * columns :], np.empty(lanes(dtype) * columns, dtype)
            move(last, seen, last, count)
            assert seen.sum() == count * columns


@pytest.mark.parametrize(
    "misuse",
    [
        "load(x, 0) + splat(np.float64, 1)",
        "store(x, 0, splat(np.float64, 1))",
        "where(iota(np.float64) > 1, load(x, 0), 0)",
        "load(x, 0.5)",
        "stack(dtype, count)",
        "split_columns(x, 0, count, 1, x)",
        "polygamma(6, load(x, 0))",
    ],
)
def test_misuse_is_a_typing_error(misuse):
    with pytest.raises(TypingError):
        kernel([misuse], np.float32, "x")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 CPUs")
@pytest.mark.parametrize(("cpu", "width"), [("skylake-avx512", 16), ("haswell", 8), ("generic", 4)])
def test_width_follows_the_target_cpu(cpu, width):
    script = "from lossdsl.backends.numba.target import lanes; print(lanes('float32'), lanes('float64'))"
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == [str(width), str(width // 2)]
