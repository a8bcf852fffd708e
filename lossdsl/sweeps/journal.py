"""Keeps the score of each finished fit on disk, so that a sweep can resume."""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lossdsl.backends.numba.cache.folder import cache_folder
from lossdsl.errors import InputError

Checkpoint = bool | str | os.PathLike[str]

SIZE_CAP = 16 * 2**20
_LEAST_FILE_SIZE = 4096
_SUFFIX = ".scores"


def checkpoint_folder(checkpoint: Checkpoint, tell: Callable[[str], None]) -> Path | None:
    """The folder that was named, or for True a private one in the cache."""
    if checkpoint is False or checkpoint is None:
        return None
    if checkpoint is not True:
        folder = Path(checkpoint).expanduser()
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            why = "it is a file" if folder.is_file() else error.strerror
            raise InputError(f"Can't keep finished fits in the folder {checkpoint}: {why}.") from None
        return folder
    with suppress(OSError):
        if cache := cache_folder():
            (cache / "sweeps").mkdir(0o700, exist_ok=True)
            _trim(cache / "sweeps")
            return cache / "sweeps"
    tell("There is no cache folder to write to, so this sweep can't resume. Name a checkpoint folder.")
    return None


class Journal:
    """One file for a study, with a line of JSON for each fit. Lines are only ever appended, each at once."""

    def __init__(self, folder: Path, study: str, fresh: bool) -> None:
        self.folder, path = folder, folder / f"{study}{_SUFFIX}"
        try:
            path.touch(0o600)  # Also marks it as used, since the oldest files are dropped first.
            self._file = path.open("a+b", buffering=0)
        except OSError as error:
            raise InputError(f"Can't keep finished fits in the folder {folder}: {error.strerror}.") from None
        if fresh:
            self._file.truncate(0)
        self._file.seek(0)
        self.scores = _scores(self._file.read())

    def add(self, key: str, score: float) -> None:
        # The line break comes first, to part this record from one that was torn.
        self._file.write(b"\n" + json.dumps({key: score}).encode())

    def close(self) -> None:
        self._file.close()


def _scores(content: bytes) -> dict[str, float]:
    scores: dict[str, float] = {}
    for line in content.splitlines():
        with suppress(ValueError, AttributeError):
            scores |= {k: x for k, x in json.loads(line).items() if isinstance(x, float) and math.isfinite(x)}
    return scores


def _trim(folder: Path) -> None:
    with suppress(FileNotFoundError):  # Another sweep is trimming too.
        files = [(file.stat(), file) for file in folder.glob(f"*{_SUFFIX}")]
        total = 0
        for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime_ns):
            total += max(status.st_size, _LEAST_FILE_SIZE)
            if total > SIZE_CAP:
                file.unlink()
