"""Writing a file so that it is either wholly replaced or left as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lossdsl.errors import InputError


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
