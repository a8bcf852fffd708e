"""Runs in a worker: holds a study from one fit to the next, and lets go of it afterwards."""

import pickle
import time
from dataclasses import dataclass
from pathlib import Path
from threading import Lock, Thread

from lossdsl.sweeps.fits import Fit, Outcome, Study

_WATCH_SECONDS = 0.1
_IDLE_SECONDS = 60


@dataclass
class _Kept:
    study: Study
    last_used: float = 0.0
    users: int = 0


_studies: dict[str, _Kept] = {}
_lock = Lock()


def keep(name: str, study: Study) -> None:
    """For as long as the process lives."""
    _studies[name] = _Kept(study)


def run_kept(name: str, fit: Fit) -> Outcome:
    return _studies[name].study.run(fit)


def run_from_file(path: str, fit: Fit, study: Study | None) -> Outcome | None:
    """The study is read from `path` once, unless it comes along. None asks for it: the file isn't here."""
    with _lock:
        if path not in _studies:
            has_file = study is None and _is_visible(path)
            if study is None and not has_file:
                return None
            keep(path, study or pickle.loads(Path(path).read_bytes()))
            Thread(target=_forget_afterwards, args=[path, has_file], daemon=True).start()
        kept = _studies[path]
        kept.users += 1
    try:
        return kept.study.run(fit)
    finally:
        with _lock:
            kept.users, kept.last_used = kept.users - 1, time.monotonic()


def _is_visible(path: str) -> bool:
    try:
        return Path(path).is_file()
    except OSError:
        return False


def _forget_afterwards(path: str, has_file: bool) -> None:
    """An executor can't reach each of its workers, so the file's removal is what tells them."""
    while True:
        time.sleep(_WATCH_SECONDS)
        with _lock:
            kept = _studies[path]
            is_idle = not kept.users and time.monotonic() - kept.last_used > _IDLE_SECONDS
            if not _is_visible(path) if has_file else is_idle:
                del _studies[path]
                return
