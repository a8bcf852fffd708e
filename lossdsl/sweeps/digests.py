"""Names for data, formulas and settings, that change whenever their content does."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import lossdsl
from lossdsl.data import Table
from lossdsl.loss import Loss


def digest(*values: Any) -> str:
    hasher = hashlib.sha256()
    for piece in _pieces(values):
        hasher.update(piece)
    return hasher.hexdigest()[:32]


@cache
def code_digest() -> str:
    """Of the sources, since a checkout changes without a new version number."""
    root = Path(lossdsl.__file__).parent
    files = sorted(file for file in root.rglob("*") if file.suffix in (".py", ".loss"))
    return digest([file.read_bytes() for file in files], version_of("numpy"), version_of("numba"))


def version_of(library: str) -> str | None:
    """None unless it is imported."""
    return getattr(sys.modules.get(library), "__version__", None)


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, Table):
        # Where the rows came from doesn't change a score.
        value = [value.names, value.named, sorted(value.wanted), value.columns]
    elif isinstance(value, Loss):
        value = [value.formula, value.output, value.defaults]
    elif is_dataclass(value) and not isinstance(value, type):
        value = [type(value).__name__, *(getattr(value, field.name) for field in fields(value))]
    elif isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: item[0])
    elif hasattr(value, "to_list"):  # a polars Series, whose repr leaves rows out
        value = repr(value.to_list())
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        # A table's matrix is held transposed, and need not be copied.
        yield np.ascontiguousarray(value if value.flags.c_contiguous else value.T).reshape(-1).view(np.uint8)
        yield b"C" if value.flags.c_contiguous else b"F"
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _pieces(item)
    else:
        content = value if isinstance(value, bytes) else ascii(value).encode()
        yield f"<{len(content)}>".encode() + content
