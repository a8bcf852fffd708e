"""Drives a booster: the start, the loss by round, early stopping on the formula, progress and Ctrl-C."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.analysis.label_values import needs_float64
from lossdsl.boosting.batch import Batch
from lossdsl.boosting.curvature import SafeDerivatives
from lossdsl.boosting.kinks import Kinks
from lossdsl.boosting.profile import Profile
from lossdsl.boosting.start import best_scores
from lossdsl.data.table import Array, counted
from lossdsl.errors import NumericError
from lossdsl.loss import apply_output
from lossdsl.models.boosters import Booster, Derivatives
from lossdsl.models.outcome import Outcome
from lossdsl.models.recipe import Recipe
from lossdsl.models.reporting import Progress, Reporter
from lossdsl.models.rows import WEIGHT, Rows

_PREFIXES = ("", "val_")
# Setting leaves sorts the rows in every round, which would slow down training on more than this.
_MOST_ROWS_TO_SORT = 200_000


@dataclass(frozen=True)
class Forest:
    """The raw scores are `start + unit * trees(features)`. `trees` is in the engine's own format."""

    engine: str
    rounds: int
    trees: bytes
    start: Array
    unit: Array


def batch_of(recipe: Recipe, rows: Rows) -> Batch:
    columns, constants = rows.inputs_for(recipe.loss)
    if WEIGHT in rows.columns:
        columns[WEIGHT] = rows.columns[WEIGHT]
    return Batch(recipe.loss, recipe.task.outputs, len(rows), columns, constants)


@contextmanager
def naming_rows(when: str, rows: Rows) -> Iterator[None]:
    """The loss counts the rows that it was given; the user knows them by their place in the table."""
    try:
        yield
    except NumericError as error:
        if error.row is None:
            raise
        row = int(error.row if rows.index is None else rows.index[error.row])
        message = f"{when}, {error.expression} makes the loss or its slope NaN at {rows.place(error.row)}."
        advice = "A lower learning_rate, or an output link that keeps pred in range, may help."
        raise NumericError(f"{message} {advice}", row, error.expression) from None


class _ByCurvature:
    """The engine sizes each leaf, as -sum(g)/sum(h)."""

    def __init__(
        self, booster: Booster, derivatives: Derivatives, start: Array, unit: Array, dtype: DTypeLike
    ):
        self._booster, self._derivatives, self._dtype = booster, derivatives, dtype
        self.start, self.unit = start, unit

    def grow(self) -> None:
        self._booster.grow(lambda raw: self._derivatives(self._from_raw(raw)))

    def scores(self, part: int) -> Array:
        return self._from_raw(self._booster.scores(part))

    def _from_raw(self, raw: Array) -> Array:
        scores: Array = np.multiply(raw, self.unit.astype(self._dtype), dtype=self._dtype, order="C")
        scores += self.start.astype(self._dtype)
        return scores


class _ByLineSearch:
    """The engine only finds the splits. Each leaf is then set to its rows' best step."""

    def __init__(self, booster: Booster, kinks: Kinks, batches: Sequence[Batch], dtype: DTypeLike):
        self._booster, self._kinks, self._dtype = booster, kinks, dtype
        self.start = kinks.best_constant()
        self.unit = np.ones(len(self.start))
        self._scores = [batch.everywhere(self.start) for batch in batches]

    def grow(self) -> None:
        booster, before = self._booster, self._booster.rounds
        booster.grow(lambda _: self._kinks.derivatives(self._scores[0]))
        if booster.rounds == before:
            return
        leaves = [booster.leaves(part) for part in range(len(self._scores))]
        steps = self._kinks.best_steps(self._scores[0], leaves[0])
        values = [{leaf: booster.learning_rate * step for leaf, step in one.items()} for one in steps]
        booster.set_leaves(values)
        for k, by_leaf in enumerate(values):
            table = np.bincount(list(by_leaf), list(by_leaf.values()))
            for scores, own in zip(self._scores, leaves, strict=True):
                scores[:, k] += table[own[:, k]]

    def scores(self, part: int) -> Array:
        return self._scores[part].astype(self._dtype)


def _growing(
    booster: Booster, batches: Sequence[Batch], dtype: DTypeLike, exact: bool
) -> _ByCurvature | _ByLineSearch:
    training, conventions = batches[0], booster.conventions
    start = best_scores(training)
    if exact:
        return _ByCurvature(booster, training.astype(dtype).derivatives, start, np.ones(len(start)), dtype)
    profile = Profile.of(training, conventions)
    can_search = booster.has_free_leaves and training.height <= _MOST_ROWS_TO_SORT
    if can_search and (kinks := Kinks.of(training, profile, conventions)):
        return _ByLineSearch(booster, kinks, batches, dtype)
    bounds_leaves = booster.has_free_leaves and np.isfinite(profile.rise).all()
    if bounds_leaves:
        # The engine can bound whole leaves, where an objective can only bound each row.
        booster.limit_leaves(conventions.longest_rise)
        profile = replace(profile, rise=np.full_like(profile.rise, np.inf))
    safe = SafeDerivatives(training, conventions, dtype, picks_unit=not bounds_leaves, profile=profile)
    return _ByCurvature(booster, safe, start, safe.unit, dtype)


class Rounds:
    """`parts` holds the training rows, and then any validation rows."""

    def __init__(self, booster: Booster, recipe: Recipe, parts: Sequence[Rows], exact: bool) -> None:
        self._booster, self._recipe, self._parts = booster, recipe, parts
        batches = [batch_of(recipe, rows) for rows in parts]
        label = batches[0].label
        dtype = np.float64 if exact or (label is not None and needs_float64(label)) else np.float32
        self._batches = [batch.astype(dtype) for batch in batches]
        with naming_rows("At the start", parts[0]):
            self._growing = _growing(booster, batches, dtype, exact)

    def run(self, rounds: int, patience: int | None, reporter: Reporter) -> tuple[Forest, Outcome]:
        """With validation rows, the forest ends at the round that was best on them."""
        booster = self._booster
        history: dict[str, list[float]] = {prefix + "loss": [] for prefix in _PREFIXES[: len(self._parts)]}
        history = defaultdict(list, history)
        stops = len(self._parts) > 1 and booster.only_adds
        if len(self._parts) > 1 and not stops:
            reporter.note("This booster rewrites its earlier trees, so training won't stop early.")
        lowest, best, kept, ending = np.inf, 0, 0, "Finished"
        try:
            for done in range(1, rounds + 1):
                with naming_rows(f"In round {done}", self._parts[0]):
                    self._growing.grow()
                figures = self._figures(done)
                for name, value in figures.items():
                    history[name].append(value)
                if not stops or figures["val_loss"] < lowest:
                    lowest, best, kept = figures.get("val_loss", lowest), done, booster.rounds
                reporter.progress(Progress(done, rounds, figures["loss"], figures.get("val_loss"), "round"))
                if patience is not None and done - best >= patience:
                    ending = "Stopped early"
                    break
        except KeyboardInterrupt:
            ending = "Interrupted"
        keeping = f", keeping the trees up to round {best}" if stops and best else ""
        reporter.note(f"{ending} after {counted(len(history['loss']), 'round')}{keeping}.")
        kept = kept if booster.only_adds else booster.rounds
        trees = booster.dump(kept) if kept else b""
        forest = Forest(booster.name, kept, trees, self._growing.start, self._growing.unit)
        return forest, Outcome(dict(history), best if stops and best else None, ending == "Interrupted")

    def _figures(self, done: int) -> dict[str, float]:
        task, metrics, figures = self._recipe.task, self._recipe.metrics, {}
        for part, (prefix, rows, batch) in enumerate(
            zip(_PREFIXES, self._parts, self._batches, strict=False)
        ):
            scores = self._growing.scores(part)
            with naming_rows(f"{'In the validation after' if part else 'After'} round {done}", rows):
                figures[prefix + "loss"] = batch.mean_loss(scores)
            if metrics.entries:
                scored = metrics.score(task, apply_output(task.link, scores), rows, {})
                figures |= {prefix + name: value for name, value in scored.items()}
        return figures
