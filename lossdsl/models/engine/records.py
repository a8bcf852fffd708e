"""Objects whose fields Python and compiled code both read and write, by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import get_annotations
from types import UnionType
from typing import Annotated, Any, ClassVar, TypeAlias, dataclass_transform, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.datamodel import models, register_default
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr

from lossdsl.backends.numba.vector import lanes
from lossdsl.backends.numba.vector.binding import Argument
from lossdsl.models.engine.layout import address, aligned_zeros

# An array in Python, and a raw pointer to its first element in compiled code.
Floats: TypeAlias = Annotated[Any, "the record's dtype"]
Doubles: TypeAlias = Annotated[Any, types.float64]
Words: TypeAlias = Annotated[Any, types.int64]
RowNumbers: TypeAlias = Annotated[Any, types.uint32]

_NOT_FIELDS = ("dtype", "is_constant")


@dataclass(frozen=True)
class _Field:
    """One 64-bit word of a record."""

    index: int
    annotation: Any

    def __get__(self, record: "Record", _: type) -> Any:
        if self.annotation is int:
            return int(record.words[self.index])
        if self.annotation is float:
            return float(record.words.view(np.float64)[self.index])
        return record.referents[self.index][0]

    def __set__(self, record: "Record", value: Any) -> None:
        if self.annotation is int:
            record.words[self.index] = value
        elif self.annotation is float:
            record.words.view(np.float64)[self.index] = value
        elif value is None:
            record.words[self.index] = 0
        else:
            target = (
                np.array([item.address for item in value], np.int64) if isinstance(value, list) else value
            )
            record.referents[self.index] = value, target
            record.words[self.index] = target.address if isinstance(target, Record) else address(target)

    def numba_type(self, element: Any) -> Any:
        origin, arguments = get_origin(self.annotation), get_args(self.annotation)
        if origin is Annotated:
            return types.CPointer(element if isinstance(arguments[1], str) else arguments[1])
        if origin is list:
            return types.CPointer(RecordType(arguments[0], element))
        if isinstance(self.annotation, UnionType):
            return RecordType(arguments[0], element)
        scalars = {int: types.int64, float: types.float64}
        return scalars.get(self.annotation) or RecordType(self.annotation, element)


@dataclass_transform(kw_only_default=True)
class Record:
    """Each annotation of a subclass is a field: int, float, an array, a record or a list of records.

    A record keeps alive what it points to. Compiled code also sees `dtype` and `lanes`, as constants.
    """

    fields: ClassVar[dict[str, _Field]] = {}
    defaults: ClassVar[dict[str, Any]] = {}
    lanes: ClassVar[int]
    is_constant: ClassVar[bool] = False
    """Whether compiled code may assume that no field changes while it runs."""

    def __init_subclass__(cls) -> None:
        cls.fields, cls.defaults = dict(cls.fields), dict(cls.defaults)
        for name, annotation in get_annotations(cls).items():
            if name in _NOT_FIELDS:
                continue
            if name in vars(cls):
                cls.defaults[name] = vars(cls)[name]
            cls.fields[name] = _Field(len(cls.fields), annotation)
            setattr(cls, name, cls.fields[name])

    def __init__(self, **values: Any) -> None:
        self.words = aligned_zeros(len(self.fields), np.int64)
        self.address = address(self.words)
        self.referents: dict[int, Sequence[Any]] = {}
        for name, value in (self.defaults | values).items():
            setattr(self, name, value)
        self.__post_init__()

    def __post_init__(self) -> None:
        pass


class RecordType(types.Type):  # type: ignore[misc]
    """The address of a record, in code compiled for floats of type `element`."""

    def __init__(self, record: type[Record], element: Any) -> None:
        self.record = record
        self.element = element
        super().__init__(f"{record.__name__}[{element}]")

    def attribute(self, name: str) -> Any:
        if name == "dtype":
            return types.NumberClass(self.element)
        if name == "lanes":
            return types.IntegerLiteral(lanes(self.element.name))
        return self.record.fields[name].numba_type(self.element) if name in self.record.fields else None


def record_type(record: type[Record], dtype: np.dtype[Any]) -> RecordType:
    return RecordType(record, getattr(types, dtype.name))


def _model(manager: Any, numba_type: RecordType) -> Any:
    return models.PrimitiveModel(manager, numba_type, ir.IntType(64).as_pointer())


def field_address(record: Argument, name: str) -> Any:
    word = record.builder.gep(record.value, [ir.IntType(64)(record.type.record.fields[name].index)])
    return record.builder.bitcast(
        word, record.context.get_value_type(record.type.attribute(name)).as_pointer()
    )


def read_field(record: Argument, name: str) -> Argument:
    """`record.name`, for an operation that is being lowered."""
    context, builder, numba_type = record.context, record.builder, record.type.attribute(name)
    if name == "dtype":
        value = context.get_dummy_value()
    elif name == "lanes":
        value = context.get_constant(types.intp, numba_type.literal_value)
    else:
        value = builder.load(field_address(record, name))
        if record.type.record.is_constant:
            value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return Argument(context, builder, numba_type, value)


def _get(context: Any, builder: Any, numba_type: RecordType, record: Any, name: str) -> Any:
    return read_field(Argument(context, builder, numba_type, record), name).value


def _set(context: Any, builder: Any, call: Any, arguments: Any, name: str) -> None:
    record, value = (Argument(context, builder, *pair) for pair in zip(call.args, arguments, strict=True))
    builder.store(value.cast(record.type.attribute(name)), field_address(record, name))


class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, numba_type: RecordType, name: str) -> Any:
        return numba_type.attribute(name)


register_default(RecordType)(_model)
infer_getattr(_Attributes)
lower_getattr_generic(RecordType)(_get)
lower_setattr_generic(RecordType)(_set)
