"""A PyTorch module and a JAX function behind one interface, so that a test runs against both."""

import os
import runpy
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

LIBRARIES = ["torch", "jax"]


@contextmanager
def framework(name):
    """The framework's own transforms, with float64 allowed."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    library = pytest.importorskip(name)
    transforms = library.func if name == "torch" else library
    own = {
        key: getattr(transforms, key) for key in ("grad", "jacrev", "jacfwd", "hessian", "vmap", "jvp", "vjp")
    }
    found = SimpleNamespace(name=name, library=library, of=lambda loss: getattr(loss, f"to_{name}")(), **own)
    if name == "torch":
        found.array, found.types = lambda x: library.tensor(np.asarray(x)), library
        found.cast, found.fast = lambda x, dtype: x.to(dtype), lambda function: function
        yield found
        return
    found.array, found.types = library.numpy.asarray, library.numpy
    found.cast, found.fast = lambda x, dtype: x.astype(dtype), library.jit
    with library.enable_x64(True):
        yield found


def to_the_second_order(native, function, pred):
    """The values, and the gradient and the full Hessian of their sum, as NumPy arrays."""

    def total(x):
        return function(x).sum()

    found = native.fast(lambda x: (function(x), native.grad(total)(x), native.hessian(total)(x)))(
        native.array(pred)
    )
    return [np.asarray(array) for array in found]


def diagonal(hessian, pred):
    return np.diagonal(np.reshape(hessian, (pred.size, pred.size))).reshape(pred.shape)


def run_example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
