"""The cache's files. Whatever goes wrong with them, the worst outcome is a compilation."""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

SIZE_CAP = 64 * 2**20
_LOCK_SECONDS = 30
# The folder may be one that holds other files too.
_OWN_FILE = re.compile(r"[0-9a-f]{32}\.(kernel|\w+\.partial)")
_HAS_OWNERS = hasattr(os, "geteuid")


def _candidates() -> Iterator[Path]:
    if chosen := os.environ.get("LOSSDSL_CACHE_DIR"):
        yield Path(chosen)
    import platformdirs

    with suppress(RuntimeError):  # There may be no home folder.
        yield platformdirs.user_cache_path("lossdsl", appauthor=False)
    with suppress(OSError):
        yield Path(tempfile.gettempdir(), f"lossdsl-{os.geteuid() if _HAS_OWNERS else 'cache'}")


def _is_private(status: os.stat_result) -> bool:
    """Whoever can write to the cache can run code in this process."""
    others_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return not _HAS_OWNERS or (status.st_uid == os.geteuid() and not others_write)


def cache_folder() -> Path | None:
    """The first candidate that this user, and no other, can write to."""
    for candidate in _candidates():
        with suppress(OSError, RuntimeError):
            folder = candidate.expanduser()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if (
                _is_private(folder.stat())
                and _is_private_link(folder)
                and os.access(folder, os.W_OK | os.X_OK)
            ):
                return folder
    return None


def _is_private_link(folder: Path) -> bool:
    """In a shared temporary folder, anyone may have left a link under our name."""
    return not _HAS_OWNERS or folder.lstat().st_uid in (0, os.geteuid())


class Entry:
    """The file of one key: a checksum, then the content."""

    def __init__(self, folder: Path, key: str) -> None:
        self.folder = folder
        self.key = key
        self.path = folder / f"{key}.kernel"

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self.key.encode() + content).digest()

    def read(self) -> bytes | None:
        """The content, unless the file is missing, damaged or open to others."""
        with suppress(OSError), self.path.open("rb") as file:
            checksum, content = file.read(32), file.read()
            if _is_private(os.fstat(file.fileno())) and checksum == self._checksum(content):
                with suppress(OSError):
                    os.utime(self.path)  # The least recently used files are dropped first.
                return content
        return None

    def write(self, content: bytes) -> None:
        with suppress(OSError):
            descriptor, name = tempfile.mkstemp(".partial", f"{self.key}.", self.folder)
            try:
                with os.fdopen(descriptor, "wb") as draft:
                    draft.write(self._checksum(content) + content)
                Path(name).replace(self.path)
            finally:
                Path(name).unlink(missing_ok=True)
            _trim(self.folder)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make other processes wait for one compilation. Writes are atomic, so going without is safe."""
        with ExitStack() as scope:
            with suppress(OSError, NotImplementedError):
                # Keys share 256 locks, because a lock's file can never be removed safely.
                scope.enter_context(filelock.FileLock(self.folder / f"{self.key[:2]}.lock", _LOCK_SECONDS))
            yield


def _trim(folder: Path) -> None:
    files = []
    for file in os.scandir(folder):
        if _OWN_FILE.fullmatch(file.name):
            with suppress(FileNotFoundError):
                files.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > SIZE_CAP:
            Path(path).unlink(missing_ok=True)
