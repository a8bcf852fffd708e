"""Which fits are left, what the finished ones scored, and the ranking that follows."""

from collections import defaultdict
from collections.abc import Sequence
from threading import Lock

from lossdsl.models import Progress, Reporter
from lossdsl.sweeps.candidates import Candidate
from lossdsl.sweeps.digests import digest, version_of
from lossdsl.sweeps.fits import Fit, Outcome
from lossdsl.sweeps.journal import Journal
from lossdsl.sweeps.results import Trial, title


class Tally:
    """`refused` holds the error of each trial that isn't worth training, and `doubts` the warnings."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        folds: int,
        refused: dict[int, str],
        doubts: dict[int, str],
        journal: Journal | None,
        reporter: Reporter,
    ) -> None:
        self._candidates, self._folds, self._refused, self._doubts = candidates, range(folds), refused, doubts
        self._journal, self._reporter, self._lock = journal, reporter, Lock()
        self._keys = [digest(c.loss, c.inputs, c.settings, version_of(c.kind)) for c in candidates]
        self._fits = [
            Fit(trial, fold, candidate)
            for trial, candidate in enumerate(candidates)
            for fold in self._folds
            if trial not in refused
        ]
        kept = journal.scores if journal else {}
        self._outcomes: dict[tuple[int, int], Outcome] = {
            (fit.trial, fit.fold): kept[self._key(fit)] for fit in self._fits if self._key(fit) in kept
        }
        self._failed: set[int] = set()
        self._errors: set[str] = set()
        self.total, self.reused = len(self._fits), len(self._outcomes)

    def left(self) -> list[Fit]:
        """A fit of each formula comes first, so that workers compile different kernels at once."""
        left = [fit for fit in self._fits if (fit.trial, fit.fold) not in self._outcomes]
        firsts = {fit.candidate.loss: fit for fit in reversed(left)}
        return sorted(left, key=lambda fit: firsts[fit.candidate.loss] is not fit)

    def record(self, fit: Fit, outcome: Outcome) -> None:
        """Any thread may call this."""
        with self._lock:
            self._outcomes[fit.trial, fit.fold] = outcome
            if not isinstance(outcome, str):
                self._keep(fit, outcome)
            elif fit.trial not in self._failed:
                self._failed.add(fit.trial)
                self._reporter.note(
                    failure(fit.candidate, "as above." if outcome in self._errors else outcome)
                )
                self._errors.add(outcome)
            self._reporter.progress(Progress(len(self._outcomes), self.total, None, None, "fit"))

    def ranking(self, maximize: bool) -> list[tuple[Trial, Candidate]]:
        """The finished trials. Ties keep the order of the grid."""
        with self._lock:
            trials = [(self._trial(index), candidate) for index, candidate in enumerate(self._candidates)]
        finished = [(trial, candidate) for trial, candidate in trials if trial is not None]
        sign = -1 if maximize else 1
        return sorted(finished, key=lambda pair: (pair[0].score is None, sign * (pair[0].score or 0)))

    def leader(self, maximize: bool) -> Candidate | None:
        """The likeliest winner: a trial that isn't finished is judged on the folds that it has."""
        scores: dict[int, dict[int, float]] = defaultdict(dict)
        with self._lock:
            for (trial, fold), outcome in sorted(self._outcomes.items()):
                if trial not in self._failed and not isinstance(outcome, str):
                    scores[trial][fold] = -outcome if maximize else outcome
        best = None
        for trial in sorted(scores, key=lambda trial: -len(scores[trial])):
            own = scores[trial]
            if best is None or sum(own[fold] - scores[best].get(fold, own[fold]) for fold in own) < 0:
                best = trial
        return None if best is None else self._candidates[best]

    def _trial(self, index: int) -> Trial | None:
        outcomes = [self._outcomes.get((index, fold)) for fold in self._folds]
        errors = (f"Fold {fold + 1}: {x}" for fold, x in enumerate(outcomes) if isinstance(x, str))
        error = self._refused.get(index) or next(errors, None)
        if error is None and None in outcomes:
            return None
        scores = [None if isinstance(outcome, str) else outcome for outcome in outcomes]
        return Trial.of(self._candidates[index], scores, error, self._doubts.get(index))

    def _key(self, fit: Fit) -> str:
        return f"{self._keys[fit.trial]}/{fit.fold}"

    def _keep(self, fit: Fit, score: float) -> None:
        try:
            if self._journal:
                self._journal.add(self._key(fit), score)
        except OSError as error:
            self._journal = None
            self._reporter.note(f"Finished fits are no longer kept: {error.strerror or error}.")


def failure(candidate: Candidate, error: str) -> str:
    return f"Failed: {title(candidate.name, candidate.inputs, candidate.settings)}: {error}"
