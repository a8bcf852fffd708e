"""How each array library spells the primitive operations. Every array has two axes, rows and outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lossdsl.functions import FUNCTIONS


@dataclass(frozen=True, eq=False)
class Library:
    """What is not in `calls` is an operator, or is made of other operations in `composites`."""

    name: str
    imports: str
    module: str
    calls: Mapping[str, str]
    where_takes_numbers: bool = True
    # XLA moves arithmetic into a sum's own kernel, and stores each operand of it. `rounded` stops that.
    splits_summands: bool = False
    # torch.compile moves a gradient's tests into the forward pass, and is very slow to store them.
    # It can't move a test against a multiple of this 1, which depends on the cotangent.
    late_one: str = ""


def _numpy_like(module: str) -> dict[str, str]:
    """A record that names a NumPy ufunc needs no entry, as the others have copied those names."""
    ufuncs = {
        name: f"{module}.{record.numpy.__name__}({', '.join(['{0}', '{1}'][: record.numpy.nin])})"
        for name, record in FUNCTIONS.items()
        if isinstance(record.numpy, np.ufunc)
    }
    return ufuncs | {
        "where": f"{module}.where({{0}}, {{1}}, {{2}})",
        "min": f"{module}.minimum({{0}}, {{1}})",
        "max": f"{module}.maximum({{0}}, {{1}})",
        "one": f"{module}.ones((1, 1), {{0}}.dtype)",
        "rows": "{0}.shape[0]",
        "count": "(rows * one)",
        "list": f"{module}.array([{{0}}], one.dtype)",
        "position": f"{module}.arange({{0}}, dtype=one.dtype)[None]",
        "broadcast": f"{module}.broadcast_to({{0}}, ({{1}}, {{2}}))",
        "sum": f"{module}.sum({{0}}, axis={{1}}, keepdims=True)",
        "largest": f"{module}.max({{0}}, axis={{1}}, keepdims=True)",
        "cumsum": f"{module}.cumsum({{0}}, axis=1)",
        "flip": f"{module}.flip({{0}}, axis=1)",
        "pad": f"{module}.pad({{0}}, ((0, 0), ({{1}}, {{2}})))",
    }


def _without(calls: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: call for name, call in calls.items() if name not in names}


NUMPY = Library(
    "numpy",
    "import numpy as np",
    "np",
    # Down the rows NumPy adds one at a time, which loses digits in float32.
    _numpy_like("np") | {"sum": "np.sum({0}, axis={1}, keepdims=True, dtype=float).astype(one.dtype)"},
)

JAX = Library(
    "jax",
    "import jax\nimport jax.numpy as jnp",
    "jnp",
    # XLA's log1p takes twice as long as the composite.
    _without(_numpy_like("jnp"), "log1p") | {"erf": "jax.lax.erf({0})"},
    splits_summands=True,
)

TORCH = Library(
    "torch",
    "import torch",
    "torch",
    # torch.sign makes 0 of NaN, and torch.polygamma has only nine digits.
    # Compiled for a CPU, expm1, atanh and erf lose their digits near 0.
    _without(_numpy_like("torch"), "sign", "side", "expm1", "atanh")
    | {
        "pow": "torch.pow({0}, {1})",
        "round": "torch.round({0})",
        "lgamma": "torch.lgamma({0})",
        "one": "{0}.new_ones((1, 1))",
        "list": "torch.tensor([{0}], dtype=one.dtype, device=one.device)",
        "position": "torch.arange({0}, dtype=one.dtype, device=one.device)[None]",
        "sum": "torch.sum({0}, {1}, keepdim=True)",
        "largest": "torch.amax({0}, {1}, keepdim=True)",
        "cumsum": "torch.cumsum({0}, 1)",
        "flip": "torch.flip({0}, [1])",
        "pad": "torch.nn.functional.pad({0}, ({1}, {2}))",
    },
    late_one="{0}[0, 0] ** 0",
)

TENSORFLOW = Library(
    "tensorflow",
    "import tensorflow as tf",
    "tf",
    _without(_numpy_like("tf.math"), "hypot")
    | {name: f"tf.math.{name}({{0}})" for name in ("abs", "atan", "asinh", "atanh", "erf")}
    | {
        "isnan": "tf.math.is_nan({0})",
        "pow": "tf.pow({0}, {1})",
        "where": "tf.where({0}, {1}, {2})",
        "one": "tf.ones((1, 1), {0}.dtype)",
        "rows": "tf.shape({0})[0]",
        "count": "(tf.cast(rows, one.dtype) * one)",
        "list": "tf.constant([{0}], one.dtype)",
        "position": "tf.range({0}, dtype=one.dtype)[None]",
        "broadcast": "tf.broadcast_to({0}, ({1}, {2}))",
        "sum": "tf.reduce_sum({0}, {1}, keepdims=True)",
        "largest": "tf.reduce_max({0}, {1}, keepdims=True)",
        "cumsum": "tf.cumsum({0}, 1)",
        "flip": "tf.reverse({0}, [1])",
        "pad": "tf.pad({0}, ((0, 0), ({1}, {2})))",
    },
    where_takes_numbers=False,
)

LIBRARIES = {library.name: library for library in (NUMPY, TORCH, JAX, TENSORFLOW)}
