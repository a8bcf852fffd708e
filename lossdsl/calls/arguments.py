"""Checks a call's arguments against the formula, and finds their shapes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lossdsl.errors import InputError, did_you_mean
from lossdsl.ir import PER_ROW, SCALAR, WEIGHT, Shape
from lossdsl.syntax import Formula
from lossdsl.syntax.formula import NET_WEIGHTS

Array = NDArray[Any]
Value = float | Array


def as_value(name: str, value: Any) -> Value:
    """A float, or a NumPy array of numbers. An array is not copied."""
    if type(value) is int:
        return float(value)
    try:
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value)
        if (
            array.dtype.kind == "O"
            and value is not None
            and not any(isinstance(item, str) for item in array.flat)
        ):
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in rows of one length: {error}") from None
    if array.dtype.kind not in "biuf":
        found = "None" if value is None else "text" if array.dtype.kind in "OSU" else array.dtype
        raise InputError(f"{name} must be real numbers, not {found}")
    return float(array) if array.ndim == 0 else array


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise InputError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")


def check_known(formula: Formula, names: Collection[str]) -> None:
    known = [*formula.names, *formula.defaults]
    for name in names:
        if name not in (*known, "pred", "label", WEIGHT):
            others = ", ".join(dict.fromkeys(n for n in known if n not in ("pred", "label"))) or "none"
            raise InputError(
                f"The formula has no input '{name}'. {did_you_mean(name, known) or f'Its inputs: {others}.'}"
            )


def _check_given(formula: Formula, names: Collection[str]) -> None:
    for name in formula.names:
        if name not in names and name != NET_WEIGHTS:
            hint = "For the constant, write exp(x), not e^x." if name == "e" else did_you_mean(name, names)
            raise InputError(f"The formula needs the input '{name}': pass {name}=…. {hint}".strip())


@dataclass(frozen=True)
class Arguments:
    """`like` is the shape of `pred`, or of the input that stands for it."""

    shapes: dict[str, Shape]
    like: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def rows(self) -> int:
        return self.like[0]

    def array_shape(self, shape: Shape) -> tuple[int, ...]:
        """How a user gets a value of this shape."""
        if shape.width == prod(self.like[1:]) and (shape.rows or shape.width > 1):
            return self.like[not shape.rows :]
        return (self.rows,) * shape.rows + (shape.width,) * (shape.width > 1)

    def matrices(self, values: Mapping[str, Value], rows: slice = slice(None)) -> dict[str, Array]:
        """The inputs with two axes each."""
        return {
            name: np.reshape(
                np.asarray(values[name])[rows] if shape.rows else values[name], (-1, shape.width)
            )
            for name, shape in self.shapes.items()
        }


def checked_arguments(formula: Formula, values: Mapping[str, Value], also: Collection[str] = ()) -> Arguments:
    shapes, leader = checked_shapes(formula, {name: np.shape(x) for name, x in values.items()}, also)
    like = np.asarray(values[leader])
    return Arguments(shapes, like.shape, np.dtype(np.float32 if like.dtype.str[1:] == "f4" else np.float64))


def checked_shapes(
    formula: Formula, sizes: Mapping[str, tuple[int, ...]], also: Collection[str] = ()
) -> tuple[dict[str, Shape], str]:
    """The shapes of the inputs that the formula reads or `also` names, and which one stands for `pred`."""
    check_known(formula, sizes.keys() - formula.penalties.keys() - set(also))
    _check_given(formula, sizes)
    arrays = {name: prod(size) for name, size in sizes.items() if size and name != WEIGHT}
    leader = "pred" if "pred" in sizes else max(arrays, key=arrays.__getitem__, default="pred")
    if arrays.get(leader, 0) == 0:
        raise InputError(
            f"{leader} must have the shape (rows,) or (rows, outputs), with at least one row; "
            f"it is {sizes.get(leader, 'missing')}"
        )
    picks = formula.picks_outputs
    needed = ["pred", *formula.names, *formula.penalties, *also, WEIGHT]
    shapes = {
        name: _shape(name, sizes[name], leader, sizes[leader], picks) for name in needed if name in sizes
    }
    return shapes, leader


def _shape(name: str, given: tuple[int, ...], leader: str, like: tuple[int, ...], any_width: bool) -> Shape:
    """A formula that picks outputs may take inputs of any width: it says how they fit together."""
    rows, outputs, width = like[0], prod(like[1:]), prod(given[1:])
    if not given:
        return SCALAR
    if given[0] == rows and width == 1:
        return PER_ROW
    if name == WEIGHT:
        raise InputError(
            f"{WEIGHT} has the shape {given}, but must have one value for each of {leader}'s {rows} rows"
        )
    axes = [[size for size in shape[1:] if size != 1] for shape in (given, like)]
    fits = (width == outputs and (axes[0] == axes[1] or min(map(len, axes)) < 2)) or (any_width and width > 1)
    if len(given) > 1 and given[0] in (rows, 1) and fits:
        return Shape(given[0] == rows, width)
    allowed = dict.fromkeys(
        [(rows,), (rows, 1), (1, *like[1:]), like] if outputs > 1 else [(rows,), (rows, 1)]
    )
    raise InputError(
        f"{name} has the shape {given}, which doesn't fit {leader}'s {like}. "
        f"It must be a scalar, or have the shape {' or '.join(map(str, allowed))}"
    )
