"""The model file: safetensors, with a JSON description in its metadata. See docs/model-file.md."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.files import replacing

FORMAT_VERSION = 1
_KEY = "lossdsl"

FilePath = str | os.PathLike[str]


def write(path: FilePath, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    import safetensors.numpy

    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    content = json.loads(json.dumps({"format_version": FORMAT_VERSION, **description}, default=_plain))
    content["checksum"] = _checksum(content, arrays)
    data = safetensors.numpy.save(arrays, metadata={_KEY: json.dumps(content)})
    with replacing(path) as draft:
        draft.write_bytes(data)


def read(path: FilePath) -> tuple[dict[str, Any], dict[str, Array]]:
    import safetensors.numpy

    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Can't read the model {path}: {error.strerror or error}.") from None
    if _KEY.encode() not in data[8 : 8 + int.from_bytes(data[:8], "little")] or data[8:9] != b"{":
        raise InputError(f"{path} is not a lossdsl model file, or it is damaged.")
    with reading(path):
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        content: dict[str, Any] = json.loads(header["__metadata__"][_KEY])
        version = content["format_version"]
        is_newer = version > FORMAT_VERSION
    if is_newer:
        raise InputError(
            f"{path} has format version {version}, from a newer lossdsl; this one reads up to version "
            f"{FORMAT_VERSION}. Upgrade lossdsl to load it."
        )
    with reading(path):
        arrays = safetensors.numpy.load(data)
        if content.pop("checksum") != _checksum(content, arrays):
            raise ValueError("its content doesn't match its checksum")
    return content, arrays


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Reports whatever is wrong with a file's content as damage."""
    from safetensors import SafetensorError

    try:
        yield
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"The model file {path} is damaged ({cause}). Copy or train it again.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} can't be saved")


def _checksum(content: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([content, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
