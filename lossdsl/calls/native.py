"""One call of a loss on a framework's own arrays. Only shapes are read, so it can be traced."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf, nan
from typing import Any

import numpy as np

from lossdsl.backends.arrays.libraries import Library
from lossdsl.backends.arrays.operation import operation
from lossdsl.calls.arguments import Arguments, as_value, check_reduction, checked_shapes
from lossdsl.errors import InputError
from lossdsl.ir import WEIGHT
from lossdsl.passes.products import Call
from lossdsl.syntax import Formula
from lossdsl.syntax.formula import NET_WEIGHTS


@dataclass(frozen=True)
class Framework:
    """`functions` has NumPy's `reshape`, `concatenate`, `where` and `ones_like`.

    `cast(value, like)` gives an array on the device of `like`, in float64 if that is and else in float32.
    """

    library: Library
    attached: Callable[..., Any]
    functions: Any
    is_array: Callable[[Any], bool]
    cast: Callable[[Any, Any], Any]
    size: Callable[[Any], tuple[int, ...]] = lambda array: tuple(array.shape)


def call_natively(
    framework: Framework,
    formula: Formula,
    constants: Mapping[str, float],
    given: Mapping[str, Any],
    reduction: str,
) -> Any:
    """The loss, with its derivatives attached. `constants` are compiled in, unless `given` has them too."""
    check_reduction(reduction)
    given = dict(given)
    matrices = given.pop(NET_WEIGHTS, None) if formula.penalties else None
    values = {name: _checked(framework, name, value) for name, value in given.items()}
    if formula.penalties:
        values |= _penalties(framework, formula, constants, values, matrices)
    return _reduced(framework, formula, constants, values, reduction)


def _checked(framework: Framework, name: str, value: Any) -> Any:
    if not framework.is_array(value):
        return np.asarray(as_value(name, value))
    if "complex" in str(value.dtype):
        raise InputError(f"{name} must be real numbers, not {value.dtype}")
    return value


def _penalties(
    framework: Framework,
    formula: Formula,
    constants: Mapping[str, float],
    values: Mapping[str, Any],
    matrices: Any,
) -> dict[str, Any]:
    if not isinstance(matrices, list | tuple) or not matrices:
        raise InputError("This formula needs the network's weight matrices: pass net_weights=[W1, W2, …]")
    matrices = [_checked(framework, NET_WEIGHTS, matrix) for matrix in matrices]
    columns = [framework.functions.reshape(framework.cast(x, matrices[0]), (-1,)) for x in matrices]
    available = {**values, NET_WEIGHTS: framework.functions.concatenate(columns)}
    found = {}
    for name in formula.penalties:
        penalty, reduction = formula.penalty(name)
        inputs = {key: value for key, value in available.items() if key in penalty.names}
        found[name] = _reduced(framework, penalty, constants, inputs, reduction)
    return found


def _reduced(
    framework: Framework,
    formula: Formula,
    constants: Mapping[str, float],
    values: Mapping[str, Any],
    reduction: str,
) -> Any:
    functions = framework.functions
    fixed = {name: constants[name] for name in formula.names if name in constants and name not in values}
    sizes = {name: framework.size(value) for name, value in values.items()}
    shapes, leader = checked_shapes(formula, dict.fromkeys(fixed, ()) | sizes)
    arrays = {}
    for name in sorted(shapes.keys() - fixed.keys(), key=lambda name: (name != leader, name)):
        rows, width = shapes[name] = shapes[name]._replace(
            rows=bool(shapes[name].rows), width=int(shapes[name].width)
        )
        arrays[name] = functions.reshape(
            framework.cast(values[name], values[leader]), (-1 if rows else 1, width)
        )
    if WEIGHT in arrays:
        weight, shapes[WEIGHT] = arrays[WEIGHT], shapes[leader]._replace(width=1)
        # Traced code can't raise, so a weight that isn't allowed makes the loss NaN.
        arrays[WEIGHT] = weight * functions.where(
            (weight >= 0) & (weight < inf), functions.ones_like(arrays[leader][:, :1]), nan
        )
    call = Call(formula, tuple((name, shapes[name]) for name in arrays), reduction, tuple(fixed.items()))
    loss = operation(framework.library, call)
    [result], [(_, shape)] = framework.attached(loss, *arrays.values()), loss.product.results
    wanted = Arguments(shapes, sizes[leader], np.dtype(float)).array_shape(shape)
    return functions.reshape(result, (-1, *wanted[1:]) if shape.rows else wanted)
