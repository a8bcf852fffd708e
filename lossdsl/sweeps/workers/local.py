"""Runs fits on this machine's cores. Two fifths of a short fit holds the GIL, so threads would not do.

The calling thread trains too. It starts at once, and other processes join when they have loaded.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from threading import Condition, Thread

from lossdsl.sweeps.fits import Fit, Outcome, Work
from lossdsl.sweeps.workers import kept
from lossdsl.sweeps.workers.processes import Process, Processes

DIED = "Its worker process died each time, perhaps for lack of memory."
_NAME = "study"


class _Line:
    """The fits that wait, and a count of those that aren't recorded yet."""

    def __init__(self, fits: Sequence[Fit], taken: int, record: Callable[[Fit, Outcome], None]) -> None:
        self._waiting, self._unfinished, self._record = deque(fits), len(fits) + taken, record
        self._changed = Condition()
        self.error: BaseException | None = None

    @property
    def is_over(self) -> bool:
        return self._unfinished <= 0

    def take(self, leaving: int = 0, wait: bool = False) -> Fit | None:
        with self._changed:
            self._changed.wait_for(lambda: not wait or self._waiting or self.is_over)
            return self._waiting.popleft() if len(self._waiting) > leaving and not self.is_over else None

    def put_back(self, fits: Sequence[Fit]) -> None:
        with self._changed:
            self._waiting.extend(fits)
            self._changed.notify()

    def finish(self, fit: Fit, outcome: Outcome) -> None:
        with self._changed:
            if not self.is_over:
                self._record(fit, outcome)
                self._unfinished -= 1
                self._changed.notify()

    def end(self, error: BaseException | None = None) -> None:
        with self._changed:
            if not self.is_over:
                self._unfinished, self.error = 0, error
                self._changed.notify()


def run_locally(work: Work, processes: Processes, suspects: Sequence[Fit] = ()) -> None:
    """`suspects` are further fits, which may have killed a worker, and so are kept from this process."""
    line = _Line(work.fits, len(suspects), work.record)
    with closing(processes):
        try:
            others = processes.start(len(work.fits), at_least=min(1, len(suspects)))
            for place, process in enumerate(others):
                held = deque(suspects[place :: len(others)])
                Thread(target=_feed, args=(process, work, line, held, len(others)), daemon=True).start()
            if others and work.near_the_end:
                while fit := line.take(leaving=len(others)):
                    line.finish(fit, work.study.run(fit))
                work.near_the_end()
            while fit := line.take(wait=True):
                line.finish(fit, work.study.run(fit))
        finally:
            line.end()
    if line.error:
        raise line.error


def _feed(process: Process, work: Work, line: _Line, held: deque[Fit], others: int) -> None:
    try:
        _feed_and_replace(process, work, line, held, others)
    except BaseException as error:  # The calling thread would wait for ever.
        line.end(error)


def _feed_and_replace(process: Process, work: Work, line: _Line, held: deque[Fit], others: int) -> None:
    """A fit whose process dies gets one more try, in a new process."""
    suspect, could_start = None, True
    while not line.is_over:
        try:
            process.submit(kept.keep, _NAME, work.study).result()
        except Exception as error:
            if not could_start:
                work.tell(
                    f"A worker process can't start ({type(error).__name__}), so the others do its share."
                )
                line.put_back(held)
                return
            could_start = False
        else:
            could_start = True
            with suppress(BrokenExecutor):
                _keep_busy(process, line, held, others)
            if not held or line.is_over:
                return
            work.tell("A worker process died. A new one takes over.")
            if held[0] is suspect:
                line.finish(held.popleft(), DIED)
            else:
                suspect = held[0]
        process.stop(for_good=False)


def _keep_busy(process: Process, line: _Line, held: deque[Fit], others: int) -> None:
    """While many are left, a second fit waits in the process, which so never waits for our GIL."""
    futures = deque(process.submit(kept.run_kept, _NAME, fit) for fit in held)
    while True:
        while len(held) < 2 and (fit := line.take(leaving=2 * others + 2 if held else 0)):
            held.append(fit)
            futures.append(process.submit(kept.run_kept, _NAME, fit))
        if not held:
            return
        outcome = futures.popleft().result()
        line.finish(held.popleft(), outcome)
