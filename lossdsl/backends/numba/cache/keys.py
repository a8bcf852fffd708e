"""Names a kernel by everything that its machine code depends on."""

import hashlib
import re
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import numba
import numpy as np

from lossdsl.backends.numba.target import identity

# Parsing the files would cost more than loading the kernel.
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_STARTED = time.time()


class Key(NamedTuple):
    digest: str
    is_trusted: bool
    """False if a file changed while this process ran, which may then hold other code than the file does."""


class _Source(NamedTuple):
    digest: bytes
    imports: tuple[str, ...]
    is_changed: bool


def _imports(text: str) -> Iterator[str]:
    """Every name in a top-level import that could be a module."""
    for package, names in _IMPORT.findall(text):
        if package:
            yield package
        yield from (f"{package}.{name}" if package else name for name in re.findall(r"[\w.]+", names))


@cache
def _source_of(module: str) -> _Source | None:
    """None for what isn't a module, and for other libraries, which their versions stand for."""
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    if file is None or package in sys.stdlib_module_names:
        return None
    path = Path(file)
    if package != "lossdsl" and _LIBRARY_FOLDERS.intersection(path.parts):
        return None
    try:
        content, modified = path.read_bytes(), path.stat().st_mtime
    except OSError:
        return _Source(b"", (), is_changed=True)
    imports = tuple(_imports(content.decode(errors="replace")))
    return _Source(hashlib.sha256(content).digest(), imports, _STARTED < modified <= time.time())


@cache
def _sources_behind(modules: tuple[str, ...]) -> list[_Source]:
    found: dict[str, _Source | None] = {}
    pending = list(modules)
    while pending:
        module = pending.pop()
        if module not in found:
            source = found[module] = _source_of(module)
            pending += source.imports if source else ()
    return [source for source in found.values() if source]


def key_of(source: str, *settings: object) -> Key:
    """The key of a module's text, which has been run, so that all that it imports is loaded."""
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    options = (int(numba.config.OPT), numba.config.BOUNDSCHECK)
    files = _sources_behind((__package__, *_imports(source)))
    text = repr((source, settings, versions, options, identity())).encode()
    digest = hashlib.sha256(b"".join([text, *(file.digest for file in files)])).hexdigest()
    return Key(digest[:32], is_trusted=not any(file.is_changed for file in files))
