"""A fitted model's predictions and scores for a dataset, piece by piece."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lossdsl.data import Table, as_table
from lossdsl.data.convert import is_dask
from lossdsl.data.notes import Notes, Tell, say_nothing
from lossdsl.data.table import Array
from lossdsl.models.partitioned.dataset import Dataset, added, needed
from lossdsl.models.partitioned.pieces import Arguments, Piece
from lossdsl.models.partitioned.scoring import Scorer, Tally
from lossdsl.models.partitioned.threads import in_threads
from lossdsl.models.recipe import Given, Recipe
from lossdsl.models.rows import NoRowsError

# A model's raw scores for these rows of a table (None: all).
Scores: TypeAlias = Callable[[Table, Array | None, Tell], Array]


# Scores, probabilities and metrics each hold one, some in float64.
_COPIES_OF_AN_OUTPUT = 8


def predict(
    predict_part: Callable[[Table, Tell], Array],
    present: Callable[[Array], Array],
    recipe: Recipe,
    features: Any,
    threads: int | None,
    tell: Tell,
) -> Any:
    """Lazy for a Dask collection, and an array for Parquet files. `present` makes the result from `pred`."""
    if is_dask(features):
        from lossdsl.models.partitioned.collections import mapped

        return mapped(features, lambda rows: present(predict_part(as_table(rows), say_nothing)))

    def work(table: Table) -> tuple[Array, Notes]:
        notes = Notes()
        return present(predict_part(table, notes)), notes

    results, notes = zip(*in_threads(work, needed(features, recipe, []).tables(), threads), strict=True)
    added(notes).pass_on(tell)
    return np.concatenate(results)


@dataclass(frozen=True)
class _Evaluator:
    scores: Scores
    scorer: Scorer
    arguments: Arguments

    def __call__(self, whole: Piece) -> Tally:
        return added(map(self._tally, whole.cut(_COPIES_OF_AN_OUTPUT * self.scorer.recipe.task.outputs)))

    def _tally(self, piece: Piece) -> Tally:
        notes = Notes()
        try:
            rows = self.scorer.recipe.read(self.arguments.given(piece), notes)
        except NoRowsError:
            return Tally(notes=notes)
        return replace(self.scorer.tally(self.scores(rows.table, rows.index, notes), rows), notes=notes)


def evaluate(
    scores: Scores, scorer: Scorer, given: Given, threads: int | None, tell: Tell
) -> dict[str, float]:
    dataset = Dataset.of(given).for_recipe(scorer.recipe)
    results, notes = dataset.total(
        _Evaluator(scores, scorer, dataset.arguments), partial(scorer.finish, dataset.head), threads
    )
    notes.pass_on(tell)
    return results
