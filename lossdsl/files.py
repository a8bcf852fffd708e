"""Reading and writing the user's files. A file is either wholly replaced or left as it was."""

import codecs
import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lossdsl.errors import InputError, did_you_mean

# Other one-byte and East Asian encodings can't be told from Windows-1252 by a table's few words.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_file(path: str | os.PathLike[str]) -> bytes:
    given = Path(path).expanduser()
    try:
        return given.read_bytes()
    except FileNotFoundError:
        hint = did_you_mean(given.name, (file.name for file in given.parent.glob("*")))
        raise InputError(f"There is no file {path}. {hint}".strip()) from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}.") from None


def as_utf8(content: bytes, source: str, encoding: str | None = None) -> tuple[bytes, str]:
    """The text in UTF-8 with no byte-order mark, and the encoding that it was in."""
    import charset_normalizer

    try:
        encodings = [codecs.lookup(encoding).name] if encoding else _ENCODINGS
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Examples: utf-8, cp1251, cp932.") from None
    # Columns of figures look like noise to the detector, so its limit on noise is lifted.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False
    )
    # Its ranking goes by language, and would turn a minus sign in valid UTF-8 into three letters.
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None:
        tried = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(
            f"{source} is not text in {tried}. For a table in another encoding, give --encoding."
        )
    return content if match.encoding == "utf_8" and not match.bom else str(match).encode(), match.encoding


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A new file to write, which takes the place of `path` if the block ends without an error."""
    with _draft_of(path) as (draft, final):
        yield draft
        if draft != final:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)


@contextmanager
def scratch_file() -> Iterator[BinaryIO]:
    """A file with no name, which goes when the block or the process ends."""
    try:
        with tempfile.TemporaryFile(dir=scratch_folder()) as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(f"{scratch_folder()} is full. Set TMPDIR to a folder on a larger disk.") from None


def scratch_folder() -> str:
    """Many systems hold /tmp in memory, and keep /var/tmp for large files."""
    return (
        "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    )


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now what `replacing` would raise later."""
    with _draft_of(path):
        pass


@contextmanager
def _draft_of(path: str | os.PathLike[str]) -> Iterator[tuple[Path, Path]]:
    try:
        given = Path(path).expanduser()
        if given.is_dir() or str(path).endswith(("/", os.sep)):
            raise InputError(f"Can't write {path}: it is a folder. Name a file in it.")
        if given.exists() and not given.is_file():
            # A pipe or a device such as /dev/null must be written to, never replaced.
            yield given, given
            return
        final = given.resolve()
        if not final.parent.is_dir():
            raise InputError(f"Can't write {path}: there is no folder {given.parent}.")
        if final.exists() and not os.access(final, os.W_OK):
            raise InputError(f"Can't write {path}: the file is read-only.")
        draft = final.with_name(f".{secrets.token_hex(8)}.partial")
        draft.touch(exist_ok=False)
        try:
            yield draft, final
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror or error}.") from error
