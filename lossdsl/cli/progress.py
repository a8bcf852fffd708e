"""Notes, the progress bar and the word while compiling, all on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lossdsl.backends.numba.notices import on_compile
from lossdsl.cli.terminal import printable, say
from lossdsl.models.reporting import PrintingReporter, Progress

if TYPE_CHECKING:
    import rich.progress

_COMPILING = "Compiling for this CPU; later runs reuse the result."


class TerminalReporter(PrintingReporter):
    """Says each thing once. Draws a bar on a terminal, and plain lines anywhere else."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()
        self._bar: rich.progress.Progress | None = None

    def note(self, text: str) -> None:
        if text in self._said:
            return
        self._said.add(text)
        if self._bar is None:
            say(text)
        else:
            self._bar.console.out(printable(text), highlight=False)

    def progress(self, progress: Progress) -> None:
        if not sys.stderr.isatty():
            super().progress(progress)
            return
        self._bar = self._bar or _start_bar()
        self._bar.update(
            self._bar.task_ids[0], completed=progress.epoch, total=progress.epochs, description=str(progress)
        )

    def finish(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


@contextmanager
def reporting() -> Iterator[TerminalReporter]:
    reporter = TerminalReporter()
    try:
        with on_compile(lambda: reporter.note(_COMPILING)):
            yield reporter
    finally:
        reporter.finish()


def _start_bar() -> "rich.progress.Progress":
    import rich.console
    import rich.progress

    bar = rich.progress.Progress(
        rich.progress.BarColumn(bar_width=20),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("")
    bar.start()
    return bar
