"""Checks on the files that a command will write, made before it does any work."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from lossdsl.errors import InputError
from lossdsl.files import check_writable

Kind = Literal["model", "table", "picture", "text"]

_TABLE_SUFFIXES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".xls")
_PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check_output(option: str, path: str | None, kind: Kind, others: Sequence[str | None]) -> None:
    """`others` are the files that the command reads or also writes."""
    if path is None:
        return
    check_writable(path)
    target = Path(path).expanduser()
    if any(other and _is_same(target, Path(other).expanduser()) for other in others):
        raise InputError(
            f"{option} {path} would overwrite a file that this command uses. Choose another name."
        )
    suffix = target.suffix.lower()
    for folder in (Path(other).expanduser().resolve() for other in others if other):
        if folder in target.resolve().parents and _is_shard(target):
            raise InputError(
                f"{option} {path} would be part of the table in {folder}. Choose another folder."
            )
    if kind == "picture" and suffix not in _PICTURE_SUFFIXES:
        raise InputError(f"{option} {path}: the name must end in one of {', '.join(_PICTURE_SUFFIXES)}.")
    if kind == "table" and suffix in (".xlsx", ".xls"):
        raise InputError(f"{option} {path}: workbooks can't be written. Use .csv, .tsv or .parquet.")
    if kind != "table" and suffix in _TABLE_SUFFIXES:
        raise InputError(
            f"{option} {path} is the name of a table, but a {kind} file goes here. Choose another."
        )
    if kind != "model" and _is_model(target):
        raise InputError(f"{option} {path} would overwrite a model. Choose another name.")


def _is_same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


def _is_shard(path: Path) -> bool:
    # This loads NumPy, which a sweep must not do before it has started its workers.
    from lossdsl.data.parquet import is_shard

    return is_shard(path)


def _is_model(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        # A safetensors file starts with the length of its JSON header, in eight bytes.
        return file.read(9)[5:] == b"\0\0\0{"
