"""The vector and mask types, and the way a Python function becomes an operation on them.

Each operation is one typing template and one lowering, so using it never runs Numba's pipeline.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from llvmlite import ir
from numba.core import types
from numba.core.datamodel import models, register_default
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AbstractTemplate, infer_global, signature

from lossdsl.backends.numba.vector.values import Lanes, broadcast, float_vector

Function = TypeVar("Function", bound=Callable[..., Any])
Typer = Callable[..., Any]

SCALARS = (types.Float, types.Integer, types.Boolean)


class Vector(types.Type):  # type: ignore[misc]
    """One register of float32 or float64."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


class Mask(types.Type):  # type: ignore[misc]
    """One boolean for each lane of a `Vector` of `element`."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Mask({element})")


def _model(manager: Any, numba_type: Vector | Mask) -> Any:
    vector = float_vector(numba_type.element.bitwidth)
    layout = vector if isinstance(numba_type, Vector) else ir.VectorType(ir.IntType(1), vector.count)
    return models.PrimitiveModel(manager, numba_type, layout)


register_default(Vector)(_model)
register_default(Mask)(_model)


@dataclass(frozen=True)
class Argument:
    """An argument of an operation that is being lowered."""

    context: Any
    builder: Any
    type: Any
    value: Any

    def cast(self, numba_type: Any) -> Any:
        return self.context.cast(self.builder, self.value, self.type, numba_type)

    @property
    def index(self) -> Any:
        return self.cast(types.intp)

    @property
    def lanes(self) -> Lanes:
        return Lanes(self.builder, self.value)

    def as_lanes(self, element: Any) -> Lanes:
        """This vector, or this scalar converted to `element` in every lane."""
        if isinstance(self.type, Vector):
            return self.lanes
        return broadcast(self.builder, self.cast(element), float_vector(element.bitwidth).count)


def common_vector(*arguments: Any) -> Vector | None:
    """The one vector type among `arguments`, if the rest are scalars."""
    others = {argument for argument in arguments if not isinstance(argument, SCALARS)}
    only = others.pop() if len(others) == 1 else None
    return only if isinstance(only, Vector) else None


def common_lanes(*arguments: Argument) -> list[Lanes]:
    element = next(argument.type.element for argument in arguments if isinstance(argument.type, Vector))
    return [argument.as_lanes(element) for argument in arguments]


def register(key: Any, typer: Typer, emit: Callable[..., Any]) -> None:
    """Make `key(...)` work in jitted code.

    `typer` maps argument types to the result's type, or to None to refuse them. `emit` maps
    `Argument`s to `Lanes`, an LLVM value or None.
    """

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        result = emit(*(Argument(context, builder, *pair) for pair in zip(call.args, values, strict=True)))
        if result is None:
            return context.get_dummy_value()
        return result.value if isinstance(result, Lanes) else result

    def generic(_: Any, arguments: Any, keywords: Any) -> Any:
        result = None if keywords else typer(*arguments)
        return None if result is None else signature(result, *arguments)

    members = {
        "key": key,
        "generic": generic,
        "prefer_literal": True,
        # These two spare Numba a search through its own typings and lowerings of, say, `operator.add`.
        "metadata": {"target": "cpu"},
        "get_impl_key": lambda *_: lower,
    }
    infer_global(key, types.Function(type(key.__name__, (AbstractTemplate,), members)))
    lower_builtin(lower, types.VarArg(types.Any))(lower)


def operation(typer: Typer) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a function of `Argument`s, so that jitted code can call it."""

    def decorate(emit: Callable[..., Any]) -> Any:
        register(emit, typer, emit)
        return emit

    return decorate


def lanewise(function: Function) -> Function:
    """Decorate a function from `Lanes` to `Lanes`, so that jitted code can call it on vectors."""
    register(function, common_vector, lambda *arguments: function(*common_lanes(*arguments)))
    return function


def is_index(*arguments: Any) -> bool:
    return all(isinstance(argument, types.Integer) for argument in arguments)


def named_type(argument: Any) -> Any:
    """The Numba type that an argument such as `np.float32` names, else None."""
    return argument.dtype if isinstance(argument, types.DTypeSpec) else None


def named_vector(argument: Any) -> Vector | None:
    element = named_type(argument)
    return Vector(element) if isinstance(element, types.Float) else None
