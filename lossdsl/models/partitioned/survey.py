"""One pass that finds all that preprocessing needs, in a form small enough for the usual code to read.

That is the exact moments of the numeric columns, a random sample of the rows, and witnesses: rows that show
each class and category, each extreme of the labels and dates, and each gap.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from lossdsl.analysis.probe import MOST_APART
from lossdsl.data.census import Census, has_few_categories
from lossdsl.data.notes import Notes, say_nothing
from lossdsl.data.table import Array, Column, Table
from lossdsl.errors import InputError
from lossdsl.models.beginning import Beginning, Job, Whole
from lossdsl.models.partitioned.pieces import FEATURES, MOST_CELLS, Arguments, Piece
from lossdsl.models.recipe import read_given
from lossdsl.models.rows import NoRowsError
from lossdsl.models.task import MOST_ONE_HOT_CLASSES

_FEWEST_SAMPLED, _MOST_SAMPLED = 2048, 65_536
_MOST_SAMPLES_APART, _MOST_WITNESSES_APART = 32, 8
_MOST_TEXT_BYTES = 16 << 20


@dataclass(frozen=True)
class Split:
    """Holds rows out by their numbers alone, so the same ones however the table is cut."""

    share: float
    seed: int

    def held_out(self, piece: Piece) -> Array:
        if not self.share:
            return np.zeros(len(piece), bool)
        return (
            np.random.Generator(np.random.PCG64(self.seed).advance(piece.start)).random(len(piece))
            < self.share
        )


@dataclass(frozen=True)
class Survey:
    """With no `census`, no row so far is left to train on."""

    formula_columns: Collection[str]
    census: Census | None
    samples: list[Piece]
    witnesses: list[Piece]
    held_out: int = 0

    def __add__(self, other: "Survey") -> "Survey":
        census = self.census + other.census if self.census and other.census else self.census or other.census
        samples, witnesses = self.samples + other.samples, self.witnesses + other.witnesses
        if len(samples) > _MOST_SAMPLES_APART:
            samples = [Piece.stacked(samples)]
        if len(witnesses) > _MOST_WITNESSES_APART:
            witnesses = [_witnesses(Piece.stacked(witnesses), self.formula_columns)]
        return Survey(self.formula_columns, census, samples, witnesses, self.held_out + other.held_out)


@dataclass(frozen=True)
class Surveyor:
    job: Job
    arguments: Arguments
    head: Table
    height: int
    split: Split
    has_validation_data: bool

    def survey(self, piece: Piece) -> Survey:
        job, named = self.job, [piece.features.resolve(name) for name in self.arguments.named_columns]
        given = self.arguments.given(piece)
        try:
            if job.earlier:
                rows, y = job.earlier.recipe.read_given(given, weigh_as_in_training=True)
            else:
                rows, y = read_given(job.loss, given, job.metrics, say_nothing)
        except NoRowsError:
            return Survey(named, None, [], [])
        usable = np.ones(len(piece), bool) if rows.weights is None else rows.weights > 0
        for column in y.columns if y is not None and not job.loss.masks_missing_labels else ():
            usable &= ~_missing(column)
        if not usable.any():
            return Survey(named, None, [], [])
        witnesses = [_witnesses(piece if usable.all() else piece.take(usable), named)]
        training = np.flatnonzero(usable & ~self.split.held_out(piece))
        held_out = int(usable.sum()) - len(training)
        if not len(training):
            return Survey(named, None, [], witnesses, held_out)
        weights = None if rows.weights is None else rows.weights[training]
        census = Census.of(rows.table, None if len(training) == len(piece) else training, weights)
        wanted = np.clip(MOST_CELLS // len(piece.features.names), _FEWEST_SAMPLED, _MOST_SAMPLED)
        wanted = min(wanted, max(1, _MOST_TEXT_BYTES * len(piece) // max(1, piece.text_bytes)))
        count = min(len(training), -(-wanted * len(piece) // self.height))
        sampled = np.random.default_rng([self.split.seed, piece.start]).choice(training, count, replace=False)
        return Survey(named, census, [piece.take(np.sort(sampled))], witnesses, held_out)

    def begin(self, survey: Survey) -> tuple[Beginning, int, int, Notes]:
        """With the numbers of training rows and of held-out rows."""
        if survey.census is None:
            raise InputError(
                "No row is left to train on: each lacks its target, has weight 0 or is held out."
            )
        if self.split.share and not survey.held_out:
            raise InputError("There are too few rows to spare any for validation. Set validation_split to 0.")
        random = Piece.stacked(survey.samples)
        both = Piece.stacked([random, _witnesses(Piece.stacked(survey.witnesses), survey.formula_columns)])
        _, each_once = np.unique(np.asarray(both.features.row_numbers), return_index=True)
        sample = both.take(each_once).located_as(self.head)
        validates = self.has_validation_data or survey.held_out > 0
        whole, notes = Whole(survey.census, np.asarray(random.features.row_numbers), validates), Notes()
        beginning, _, _ = self.job.begin(self.arguments.given(sample), None, notes, whole)
        return beginning, survey.census.height, survey.held_out, notes


def _missing(column: Column) -> Array:
    return (
        np.isnan(column)
        if isinstance(column, np.ndarray)
        else column.values.is_null().to_numpy()[column.codes]
    )


def _witnesses(piece: Piece, formula_columns: Collection[str]) -> Piece:
    """Those of several pieces, stacked, have the same witnesses as the pieces' rows."""
    rows = [np.zeros(1, np.intp)]
    for role, table in piece.tables.items():
        if role == FEATURES and table.matrix is not None:
            continue
        for position, (name, column) in enumerate(zip(table.names, table.columns, strict=True)):
            is_read = name in formula_columns if role == FEATURES else position < MOST_APART
            rows += _telling(column, is_read)
    return piece.take(np.unique(np.concatenate(rows)))


def _telling(column: Column, is_read_by_formula: bool) -> Iterator[Array]:
    if not isinstance(column, np.ndarray):
        if (
            len(column.spellings) <= MOST_ONE_HOT_CLASSES
            if is_read_by_formula
            else has_few_categories(column)
        ):
            yield _one_row_of_each(column.codes, len(column.spellings))
        else:
            yield np.array([column.first_row((column.spellings == "").to_numpy())])
    elif is_read_by_formula or column.dtype.kind == "M":
        missing = np.isnan(column)
        known = np.flatnonzero(~missing)
        values = column[known]
        yield np.array([missing.argmax()])
        if len(values):
            yield known[[values.argmin(), values.argmax()]]
        if len(values) and column.dtype.kind != "M":
            is_whole = values == np.floor(values)
            yield known[[is_whole.argmin()]]
            if is_whole.all() and len(distinct := np.unique(values)) <= MOST_ONE_HOT_CLASSES:
                yield known[_one_row_of_each(np.searchsorted(distinct, values), len(distinct))]
    elif np.isnan(column[0]):
        yield np.array([np.isnan(column).argmin()])


def _one_row_of_each(codes: Array, count: int) -> Array:
    rows = np.zeros(count, np.intp)
    rows[codes] = np.arange(len(codes))
    return rows
