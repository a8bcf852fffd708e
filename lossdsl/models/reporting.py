"""How a model tells its user what it chose and how training is going."""

import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`epoch` counts finished epochs, with a fraction. Early stopping may end before `epochs`."""

    epoch: float
    epochs: int
    loss: float | None
    validation_loss: float | None
    unit: str = "epoch"

    def __str__(self) -> str:
        figures = {"loss": self.loss, "val_loss": self.validation_loss}
        shown = "".join(f"  {name} {value:.5g}" for name, value in figures.items() if value is not None)
        return f"{self.unit} {int(self.epoch)}/{self.epochs}{shown}"


class Reporter:
    """Says nothing. Pass a subclass as `verbose` to show notes and progress in your own way."""

    def note(self, text: str) -> None:
        """A sentence about something inferred, left out or finished."""

    def progress(self, progress: Progress) -> None:
        """Called about ten times a second while training, and once at the end."""


class PrintingReporter(Reporter):
    """What `verbose=True` means: notes, and a line of progress each second, on standard error."""

    def __init__(self) -> None:
        self._next_line = time.monotonic() + 1

    def note(self, text: str) -> None:
        print(text, file=sys.stderr)

    def progress(self, progress: Progress) -> None:
        if time.monotonic() < self._next_line:
            return
        self._next_line = time.monotonic() + 1
        print(progress, file=sys.stderr)


def reporter_for(verbose: bool | Reporter) -> Reporter:
    if isinstance(verbose, Reporter):
        return verbose
    return PrintingReporter() if verbose else Reporter()
