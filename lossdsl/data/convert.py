"""Arrays and data frames as tables."""

import datetime
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from lossdsl.data.table import FORMULA_START, Array, Column, Table, quoted
from lossdsl.errors import InputError

if TYPE_CHECKING:
    import polars as pl


def as_table(data: Any) -> Table:
    """A table over an array, a list of rows, or a pandas or polars frame or series. Numbers aren't copied."""
    if isinstance(data, Table):
        return data
    if _is_from("polars", data, "LazyFrame"):
        data = data.collect()
    if _is_from("polars", data, "Series") or _is_from("pandas", data, "Series"):
        return replace(as_table(data.to_frame()), named=isinstance(data.name, str) and data.name != "")
    if _is_from("polars", data, "DataFrame"):
        return Table(column_names(data.columns), [from_polars(series) for series in data], data.height)
    if _is_from("pandas", data, "DataFrame"):
        return Table(
            column_names(data.columns), [_from_pandas(series) for _, series in data.items()], len(data)
        )
    return _from_array(data)


def is_dask(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_lazy(data: object) -> bool:
    """Whether it is to be read a part at a time."""
    return is_dask(data) or _is_from("lossdsl.data.parquet", data, "ParquetTable")


def refuse_lazy(data: object) -> None:
    if is_lazy(data):
        what, way = (
            ("a Dask collection", "call its compute()")
            if is_dask(data)
            else ("scanned Parquet", "use read_table")
        )
        raise InputError(f"This needs rows in memory, but got {what}. If they fit, {way}. See docs/scale.md.")


def column_names(header: Iterable[object], place: str = "The table") -> tuple[str, ...]:
    """Trimmed names, with one made up for each empty heading."""
    trimmed = (
        " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split()) for name in header
    )
    unguarded = (re.sub(f"^'(?={FORMULA_START})", "", name) for name in trimmed)
    names = tuple(name or f"unnamed_{position}" for position, name in enumerate(unguarded, 1))
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{place} has {count} columns called {quoted(name)}. Give each its own name.")
    return names


def from_polars(series: "pl.Series") -> Column:
    import polars as pl

    from lossdsl.data.text import TextColumn

    dtype = series.dtype
    categorical = dtype in (pl.Categorical, pl.Enum)
    if categorical or dtype in (pl.String, pl.Time):
        return TextColumn.from_series(series.cast(pl.String), categorical)
    if dtype == pl.Datetime:
        return series.dt.replace_time_zone(None).to_numpy()
    if (
        dtype == pl.Null
        or dtype.is_decimal()
        or dtype == pl.Int128
        or (series.has_nulls() and dtype.is_integer())
    ):
        return series.cast(pl.Float64).to_numpy()
    if dtype.is_nested():
        return _from_objects(series.to_list())
    return _from_values(series.to_numpy(), series.name)


def _is_from(library: str, data: object, class_name: str) -> bool:
    return library in sys.modules and isinstance(data, getattr(sys.modules[library], class_name))


def _from_pandas(series: Any) -> Column:
    categorical = series.dtype.name == "category"
    if categorical or sys.modules["pandas"].api.types.infer_dtype(series) == "string":
        from lossdsl.data.text import TextColumn

        codes, distinct = sys.modules["pandas"].factorize(series.array)
        return TextColumn.from_codes(map(_as_text, distinct.tolist()), codes, categorical)
    if getattr(series.dtype, "tz", None) is not None:
        series = series.dt.tz_localize(None)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return _from_values(series.to_numpy(), series.name)
    if series.dtype.kind in "iuf":
        return _from_values(series.to_numpy(dtype=np.float64, na_value=np.nan), series.name)
    return _from_objects(series.to_numpy(dtype=object, na_value=None).tolist())


def _from_array(data: Any) -> Table:
    refuse_lazy(data)
    if hasattr(data, "toarray"):
        raise InputError("X is a sparse matrix, which isn't supported. Pass X.toarray().")
    if _is_from("numpy.ma", data, "MaskedArray"):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("The rows of X differ in length.") from None
    if array.ndim == 0:
        raise InputError(f"Expected an array or a data frame, not {type(data).__name__}.")
    if array.ndim == 1 and len(array) and isinstance(array[0], Mapping | list):
        raise InputError("X holds a list or a dict for each row. Make it an array or a data frame first.")
    if array.dtype.names:
        columns = [_from_values(array[name], name) for name in array.dtype.names]
        return Table(column_names(array.dtype.names), columns, len(array))
    if array.ndim != 2:
        array = array.reshape(len(array), int(np.prod(array.shape[1:])))
    names = _positional_names(array.shape[1])
    if array.dtype.kind in "biuf":
        return Table(names, array.T, len(array), named=False)
    return Table(names, list(map(_from_values, array.T, names)), len(array), named=False)


@lru_cache(maxsize=8)
def _positional_names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _from_values(values: Array, name: object) -> Column:
    if values.dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {quoted(str(name))} holds complex numbers.")
    if values.dtype.kind == "m":
        seconds: Array = values / np.timedelta64(1, "s")
        return seconds
    return values if values.dtype.kind in "biufM" else _from_objects(values.tolist())


def _from_objects(values: list[Any]) -> Column:
    kinds = set(map(type, values)) - {type(None)}
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return np.array(values, dtype=np.float64)
    if all(issubclass(kind, datetime.timedelta) for kind in kinds):
        return np.array([np.nan if value is None else value.total_seconds() for value in values])
    from lossdsl.data.text import TextColumn

    return TextColumn.from_objects(values if kinds == {str} else list(map(_as_text, values)))


def _as_text(value: object) -> str | None:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return str(value.replace(tzinfo=None))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)
