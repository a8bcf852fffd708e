"""Each primitive function in each library's code, beside its record."""

import numpy as np
import pytest
from adapters.native import framework

from lossdsl.backends.arrays import evaluate
from lossdsl.backends.arrays.emitter import Emitter, identifiers
from lossdsl.backends.arrays.libraries import LIBRARIES
from lossdsl.functions import FUNCTIONS
from lossdsl.ir import PER_ROW, F, Node, variable

PRIMITIVES = [name for name, record in FUNCTIONS.items() if record.numpy and not record.computed]
SIZES = np.float32(
    [1e-6, 0.003, 0.11, 0.24, 0.37, 0.6, 0.93, 1.2, 1.7, 2.3, 3.6, 7.7, 8.4, 21.3, 300.7, 1e5 + 0.3]
)
X = np.concatenate([SIZES, -SIZES[1:-2], [np.nan]])


def in_library(name, nodes, x, y):
    emitter = Emitter(LIBRARIES[name])
    emitter.add("run", ["a", "b"], [(node, PER_ROW) for node in nodes])
    if name == "numpy":
        with np.errstate(all="ignore"):
            return emitter.load("run")(x, y)
    with framework(name) as native:
        return [np.asarray(z) for z in native.fast(emitter.load("run"))(native.array(x), native.array(y))]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_functions_are_accurate(library, dtype):
    a, b = variable("a", PER_ROW), variable("b", PER_ROW)
    nodes = [
        Node(name, *[a, b, a][: 2 if name in ("min", "max") else FUNCTIONS[name].arity[0]])
        for name in PRIMITIVES
    ]
    # Where an argument is negative, a difference is only a subtraction.
    nodes = [node.with_args([F.abs(a), b]) if node.op.endswith("_difference") else node for node in nodes]
    x, y = (grid.reshape(-1, 1) for grid in np.meshgrid(X, np.float32([1e-5, 0.75, -0.0625, 30])))
    right, *nudged = (
        evaluate(nodes, {"a": x * (1 + i * 1e-9), "b": y.astype(float) * (1 + j * 1e-9)}, len(x), float)
        for i, j in [(0, 0), (1, 0), (0, 1)]
    )
    limits, wrong = np.finfo(dtype), []
    found = in_library(library, nodes, x.astype(dtype), y.astype(dtype))
    with np.errstate(all="ignore"):
        for name, got, exact, *moved in zip(PRIMITIVES, found, right, *nudged, strict=True):
            assert got.dtype == dtype
            scale = np.abs(exact) + (
                0 if FUNCTIONS[name].jumps else np.nansum(np.abs(moved - exact), axis=0) / 1e-9
            )
            close = np.abs(got - exact) <= 32 * (limits.eps * scale + limits.tiny)
            close |= (got == exact.astype(dtype)) | (np.isnan(got) & np.isnan(exact))
            wrong += [
                f"{name}({x[i, 0]}, {y[i, 0]}) = {got[i, 0]}, not {exact[i, 0]}"
                for i in np.flatnonzero(~close)[:2]
            ]
    assert not wrong, "\n".join(wrong)


def test_only_safe_names_reach_the_source():
    names = ["lambda", "np", "δ", "ｏne", "v1", "_x", "a'); print('", "exp", "exp_", "row count"]
    assert list(identifiers(names).values()) == [
        *("lambda_", "np_", "δ", "one_", "v1_", "x", "x_", "exp_", "exp__", "row_count")
    ]
