import mpmath as mp
import numpy as np
import pytest
from numba_backend.harness import (
    all_pairs,
    assert_identical,
    both_precisions,
    edge_values,
    evaluate,
    kernel,
    special_values,
)
from numba_backend.references import CASES, lgamma

from lossdsl.backends.numba.vector import lanes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def log_uniform(random, low, high, count):
    return np.exp2(random.uniform(low, high, count))


def any_size(random, dtype, count):
    limits = np.finfo(dtype)
    return log_uniform(random, limits.minexp - limits.nmant, limits.maxexp, count) * random.choice(
        [-1, 1], count
    )


def samples(dtype, landmarks, count=100):
    random = np.random.default_rng(0)
    digits = np.finfo(dtype).nmant
    nearby = [
        x * (1 + log_uniform(random, -digits, -2, count // 8) * side) for x in landmarks for side in (-1, 1)
    ]
    ordinary = [random.uniform(-limit, limit, count) for limit in (1, 5, 40)]
    moderate = log_uniform(random, -30, 30, count) * random.choice([-1, 1], count)
    x = np.concatenate(
        [edge_values(dtype), landmarks, any_size(random, dtype, count), moderate, *ordinary, *nearby]
    )
    return random.permutation(x[x != 0].astype(dtype))


def error_in_ulps(actual, exact, floor=0):
    limits = np.finfo(actual.dtype)
    if isinstance(exact, mp.mpc) or mp.isnan(exact):
        return 0 if np.isnan(actual) else np.inf
    if np.isnan(actual):
        return np.inf
    # Infinity counts as the next number after the largest.
    beyond = mp.ldexp(1, limits.maxexp)
    actual, exact = (max(-beyond, min(value, beyond)) for value in (mp.mpf(float(actual)), exact))
    size = min(max(abs(exact), floor, mp.mpf(float(limits.tiny))), beyond)
    return float(mp.ldexp(abs(actual - exact), limits.nmant + 1 - mp.frexp(size)[1]))


def errors_of(expression, exact, *arguments, floor=lambda *_: 0):
    results = evaluate(expression, *arguments)
    with mp.workprec(100):
        points = [[mp.mpf(float(x)) for x in point] for point in zip(*arguments, strict=True)]
        return np.array(
            [error_in_ulps(y, exact(*p), floor(*p)) for y, p in zip(results, points, strict=True)]
        )


def assert_within(errors, bounds, *arguments):
    worst = np.argmax(errors / bounds)
    assert np.all(errors <= bounds), f"{errors[worst]} ulp at {[x[worst] for x in arguments]}"


@both_precisions
@pytest.mark.parametrize("expression", CASES)
class TestOneArgument:
    def test_error_over_the_whole_range(self, expression, dtype):
        case = CASES[expression]
        x = samples(dtype, case.landmarks)
        assert_within(errors_of(expression, case.exact, x, floor=case.floor), case.ulps, x)

    def test_infinities_zeros_and_nan(self, expression, dtype):
        case = CASES[expression]
        actual = evaluate(expression, np.array([-np.inf, -0.0, 0.0, np.inf, np.nan, -np.nan], dtype))
        expected = np.array([*case.limits, np.nan, np.nan], dtype)
        exact = ~(expected * 2 % 1 > 0)
        assert_identical(actual[exact], expected[exact])
        np.testing.assert_array_max_ulp(actual[~exact], expected[~exact], case.ulps)

    def test_a_lane_ignores_its_neighbours(self, expression, dtype):
        x = np.concatenate([special_values(dtype), samples(dtype, CASES[expression].landmarks)])
        alone = evaluate(expression, np.repeat(x, lanes(dtype)))[:: lanes(dtype)]
        assert_identical(evaluate(expression, x), alone)


@both_precisions
@pytest.mark.parametrize("name", ["absolute", "sqrt", "floor", "rint"])
def test_exact_functions_match_numpy(name, dtype):
    x = np.concatenate([special_values(dtype), samples(dtype, (1.5, -2.5))])
    assert_identical(evaluate(f"{name}(a)", x), getattr(np, name)(x))


@both_precisions
@pytest.mark.parametrize("expression", ["sign(a)", "minimum(a, b)", "maximum(a, b)", "maximum(0, a)"])
def test_choices_match_numpy(expression, dtype):
    a, b = all_pairs(special_values(dtype))
    np.testing.assert_array_equal(evaluate(expression, a, b), eval(expression, vars(np), {"a": a, "b": b}))


@both_precisions
@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_bounded_functions_never_pass_one(name, dtype):
    assert np.abs(evaluate(f"{name}(a)", np.linspace(-25, 25, 200_001, dtype=dtype))).max() <= 1


def power_samples(dtype, count=300):
    random = np.random.default_rng(0)
    reach = np.finfo(dtype).maxexp
    x = np.concatenate([np.abs(any_size(random, dtype, count)), random.uniform(0, 3, 3 * count)]).astype(
        dtype
    )
    any_result = random.uniform(-1.2 * reach, 1.1 * reach, 2 * count) / np.log2(x[: 2 * count])
    y = np.concatenate([any_result, random.uniform(-5, 5, count), random.integers(-10, 11, count) / 2])
    negative, whole = -log_uniform(random, -40, 40, count), random.integers(-9, 10, count)
    order = random.permutation(5 * count)
    return np.append(x, negative).astype(dtype)[order], np.append(y, whole).astype(dtype)[order]


def lgamma_difference_samples(dtype, count=150):
    random = np.random.default_rng(0)
    x = np.concatenate([log_uniform(random, -60, 60, 2 * count), random.uniform(0, 10, 2 * count)])
    steps = [log_uniform(random, -60, 60, count), -x[count : 2 * count] * log_uniform(random, -30, 0, count)]
    steps += [random.uniform(0, 20, count), log_uniform(random, -40, 0, count)]
    return x.astype(dtype), np.concatenate(steps).astype(dtype)


@both_precisions
class TestTwoArguments:
    def test_power_error_grows_only_with_the_logarithm_of_the_result(self, dtype):
        x, y = power_samples(dtype)
        assert_within(errors_of("power(a, b)", mp.power, x, y), 4 + 1.5 * np.abs(y * np.log(np.abs(x))), x, y)

    @pytest.mark.parametrize("name", ["power", "hypot"])
    def test_special_values_match_c(self, name, dtype):
        x, y = all_pairs(special_values(dtype))
        expected = getattr(np, name)(x.astype(np.longdouble), y.astype(np.longdouble)).astype(dtype)
        actual = evaluate(f"{name}(a, b)", x, y)
        exact = ~np.isfinite(expected) | (expected == 0) | (np.abs(expected) == 1)
        assert_identical(actual[exact], expected[exact])
        np.testing.assert_array_max_ulp(actual[~exact], expected[~exact], 4)

    def test_small_powers_of_whole_numbers_are_exact(self, dtype):
        x, y = all_pairs(np.arange(5, dtype=dtype))
        assert_identical(
            evaluate("power(a, b)", x - 7, y), [int(a - 7) ** int(b) for a, b in zip(x, y, strict=True)]
        )

    def test_hypot_error_over_the_whole_range(self, dtype):
        x = samples(dtype, ())
        y = (x * log_uniform(np.random.default_rng(1), -12, 0, len(x))).astype(dtype)
        assert_within(errors_of("hypot(a, b)", mp.hypot, x, y), 1.5, x, y)

    def test_log1p_of_a_fraction(self, dtype):
        x = np.r_[np.linspace(0, 1, 300), log_uniform(np.random.default_rng(0), -140, 0, 100)].astype(dtype)
        assert_within(errors_of("log1p_of_fraction(a)", mp.log1p, x), 2, x)

    def test_lgamma_difference_does_not_cancel(self, dtype):
        def exact(x, d):
            with mp.workprec(240):
                return lgamma(x + d) - lgamma(x)

        x, d = lgamma_difference_samples(dtype)
        errors = errors_of("lgamma_difference(a, b)", exact, x, d, floor=lambda x, d: 2 * abs(d))
        assert_within(errors, 8, x, d)

    @pytest.mark.parametrize("order", [0, 1])
    def test_polygamma_difference_does_not_cancel(self, order, dtype):
        def exact(x, d):
            with mp.workprec(240):
                return mp.psi(order, x + d) - mp.psi(order, x)

        random = np.random.default_rng(order)
        x = log_uniform(random, -10, 20, 100).astype(dtype)
        d = (x * np.r_[log_uniform(random, -20, 8, 70), -log_uniform(random, -20, -1, 30)]).astype(dtype)
        assert_within(errors_of(f"polygamma_difference({order}, a, b)", exact, x, d), 12, x, d)

    def test_lgamma_difference_at_the_edges(self, dtype):
        limits = np.finfo(dtype)
        x = np.array([-2.5, 3, 0, 2, 5, np.nan, 1, 1, limits.tiny, limits.max / 2], dtype)
        d = np.array([4, -3.5, 1, -2, 0, 1, np.nan, np.inf, 100, 1e-30], dtype)
        expected = [
            float(lgamma(a + b) - lgamma(a)) for a, b in zip(x[:5].tolist(), d[:5].tolist(), strict=True)
        ]
        expected += [np.nan, np.nan, np.inf, float(lgamma(100)) + np.log(x[8]), d[9] * np.log(x[9])]
        np.testing.assert_allclose(evaluate("lgamma_difference(a, b)", x, d), expected, rtol=64 * limits.eps)

    @pytest.mark.parametrize("name", ["power", "hypot", "lgamma_difference"])
    def test_a_lane_ignores_its_neighbours(self, name, dtype):
        x, y = np.concatenate([all_pairs(special_values(dtype)), power_samples(dtype)], axis=1)
        width = lanes(dtype)
        alone = evaluate(f"{name}(a, b)", np.repeat(x, width), np.repeat(y, width))[::width]
        assert_identical(evaluate(f"{name}(a, b)", x, y), alone)


def test_many_uses_call_one_copy_that_gives_the_same_bits():
    width, uses = lanes(np.float32), 12
    body = [f"store(out, {k * width}, lgamma(load(x, {k * width})))" for k in range(uses)]
    x = np.linspace(-9, 9, uses * width, dtype=np.float32)
    out = np.empty_like(x)
    kernel(body, np.float32, "x, out")(x, out, 0)
    assert_identical(out, evaluate("lgamma(a)", x))
