"""Drives a booster: the start, the loss by round, early stopping on the formula, progress and Ctrl-C."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from lossdsl.analysis.label_values import needs_float64
from lossdsl.boosting.batch import Batch
from lossdsl.boosting.curvature import SafeDerivatives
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


class Rounds:
    """`parts` holds the training rows, and then any validation rows."""

    def __init__(self, booster: Booster, recipe: Recipe, parts: Sequence[Rows], exact: bool) -> None:
        self._booster, self._recipe, self._parts = booster, recipe, parts
        batches = [batch_of(recipe, rows) for rows in parts]
        label = batches[0].label
        self._dtype = np.float64 if exact or (label is not None and needs_float64(label)) else np.float32
        self._batches = [batch.astype(self._dtype) for batch in batches]
        self._derivatives: Derivatives = self._batches[0].derivatives
        self._unit = np.ones(recipe.task.outputs)
        with naming_rows("At the start", parts[0]):
            self._start = best_scores(batches[0])
            if not exact:
                safe = SafeDerivatives(batches[0], booster.conventions, self._dtype, picks_unit=True)
                self._derivatives, self._unit = safe, safe.unit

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
                    booster.grow(lambda raw: self._derivatives(self._scores(raw)))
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
        forest = Forest(booster.name, kept, booster.dump(kept) if kept else b"", self._start, self._unit)
        return forest, Outcome(dict(history), best if stops and best else None, ending == "Interrupted")

    def _scores(self, raw: Array) -> Array:
        scores: Array = np.multiply(raw, self._unit.astype(self._dtype), dtype=self._dtype, order="C")
        scores += self._start.astype(self._dtype)
        return scores

    def _figures(self, done: int) -> dict[str, float]:
        task, metrics, figures = self._recipe.task, self._recipe.metrics, {}
        for part, (prefix, rows, batch) in enumerate(
            zip(_PREFIXES, self._parts, self._batches, strict=False)
        ):
            scores = self._scores(self._booster.scores(part))
            with naming_rows(f"{'In the validation after' if part else 'After'} round {done}", rows):
                figures[prefix + "loss"] = batch.mean_loss(scores)
            if metrics.entries:
                scored = metrics.score(task, apply_output(task.link, scores), rows, {})
                figures |= {prefix + name: value for name, value in scored.items()}
        return figures
