"""Values that travel to workers with a sweep, and tell or do something there."""

import os
import weakref
from pathlib import Path


def _log(path, event):
    with Path(path).open("a") as file:
        file.write(f"{event} {os.getpid()}\n")


class Traced(str):
    """The path of a log. Each copy that is unpickled writes there when it arrives and when it is freed."""

    def __reduce__(self):
        return _arrive, (str(self),)

    def processes(self, event):
        lines = Path(self).read_text().splitlines() if Path(self).exists() else []
        return sorted(int(line.split()[1]) for line in lines if line.startswith(event))


def _arrive(path):
    copy = Traced(path)
    _log(path, "arrived")
    weakref.finalize(copy, _log, path, "freed")
    return copy


class Fatal(int):
    """A setting that kills any other process that checks it; with a `fuse` file, only the first."""

    def __new__(cls, value, fuse=None):
        self = super().__new__(cls, value)
        self.home, self.fuse = os.getpid(), fuse
        return self

    def __ge__(self, other):
        if os.getpid() != self.home and not (self.fuse and self.fuse.exists()):
            if self.fuse:
                self.fuse.touch()
            os._exit(1)
        return int(self) >= other
