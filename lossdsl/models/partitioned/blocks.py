"""Rows encoded once, as a few arrays that can be stored, dealt out, trained on and scored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from lossdsl.data import Table
from lossdsl.data.notes import Notes, say_nothing
from lossdsl.data.table import Array
from lossdsl.models import engine
from lossdsl.models.faults import check_domain
from lossdsl.models.limits import Limits
from lossdsl.models.partitioned.pieces import LABEL, Arguments, Piece, numbers_of, placed_rows
from lossdsl.models.partitioned.scoring import Scorer, Tally
from lossdsl.models.partitioned.survey import Split
from lossdsl.models.problems import Bound
from lossdsl.models.recipe import Recipe
from lossdsl.models.rows import WEIGHT, NoRowsError, Rows

# Beside the formula's columns. No input can have these names.
_DENSE, _CODES, _NUMBERS = "dense features", "category codes", "row numbers"

Block: TypeAlias = dict[str, Array]


def height_of(block: Block) -> int:
    return len(block[_NUMBERS])


def rows_of(block: Block, rows: Array | slice) -> Block:
    return {name: a[rows] if isinstance(rows, slice) else a.take(rows, axis=0) for name, a in block.items()}


def joined(blocks: Sequence[Block]) -> Block:
    return blocks[0] if len(blocks) == 1 else {n: np.concatenate([b[n] for b in blocks]) for n in blocks[0]}


def _without(block: Block, unwanted: Array) -> Block:
    """The last rows fill the holes, which spares copying the features. They must be our own copy."""
    kept = len(unwanted) - int(unwanted.sum())
    holes, fillers = np.flatnonzero(unwanted[:kept]), kept + np.flatnonzero(~unwanted[kept:])
    block = {name: array if name == _DENSE else array.copy() for name, array in block.items()}
    for array in block.values():
        array[holes] = array[fillers]
    return rows_of(block, slice(kept))


@dataclass(frozen=True)
class Findings:
    """What encoding saw: things to tell, and how far the training features range."""

    notes: Notes = field(default_factory=Notes)
    limits: Limits | None = None

    def __add__(self, other: "Findings") -> "Findings":
        limits = self.limits + other.limits if self.limits and other.limits else self.limits or other.limits
        return Findings(self.notes + other.notes, limits)


@dataclass(frozen=True)
class Stepping:
    """How the rows of an epoch, counted from 0, are stepped through."""

    epoch: int
    learning_rate: float
    batch_size: int
    shuffle: bool
    dropout: float
    seed: int
    threads: int | None


@dataclass(frozen=True)
class Scoring:
    """How rows are scored. With `limits`, their features are clipped first."""

    network: engine.Network
    limits: Limits | None
    scorer: Scorer
    threads: int | None


@dataclass(frozen=True)
class Steps:
    rows: int = 0
    batches: int = 0
    loss_sum: float = 0.0

    def __add__(self, other: "Steps") -> "Steps":
        return Steps(self.rows + other.rows, self.batches + other.batches, self.loss_sum + other.loss_sum)


@dataclass(frozen=True)
class Coder:
    """Turns the pieces of one dataset into blocks, and those into what the engine takes."""

    recipe: Recipe
    arguments: Arguments
    head: Table
    dtype: np.dtype[Any]
    reduction: str
    split: Split
    shuffles: bool

    @property
    def width(self) -> int:
        """About how many numbers a row has once it is unpacked."""
        return self.recipe.encoder.width + self.recipe.task.outputs + len(self.recipe.row_inputs)

    @property
    def packed_bytes(self) -> int:
        """About how many a row takes in a block."""
        targets = self.recipe.task.targets
        numbers = (
            self.recipe.packing.dense_width
            + len(self.recipe.row_inputs)
            + (len(targets.names) if targets else 0)
        )
        return numbers * self.dtype.itemsize + 2 * self.recipe.packing.categories + 8

    def encode(self, whole: Piece) -> Iterator[tuple[Block | None, Block | None, Findings]]:
        """The training rows and the held-out ones, of each part of a piece."""
        for piece in whole.cut(self.recipe.packing.dense_width + self.recipe.task.outputs):
            notes, given = Notes(), self.arguments.given(piece)
            try:
                rows = self.recipe.read(given, notes, weigh_as_in_training=True)
            except NoRowsError:
                yield None, None, Findings(notes)
                continue
            if not self.recipe.loss.is_batch_level:
                check_domain(self.recipe.loss, self.recipe.task, rows)
            is_weighted = given.sample_weight is not None or WEIGHT in rows.bound
            block = self._block(rows, is_weighted, notes)
            held_out = self.split.held_out(piece)[slice(None) if rows.index is None else rows.index]
            training, validation = block, None
            if held_out.any():
                validation = rows_of(block, np.flatnonzero(held_out))
                training = (
                    _without(block, held_out)
                    if self._may_reorder
                    else rows_of(block, np.flatnonzero(~held_out))
                )
            limits = Limits.of([training[_DENSE]], self.recipe.packing.dense_width)
            yield training if height_of(training) else None, validation, Findings(notes, self._spread(limits))

    def train(self, block: Block, optimizer: engine.Optimizer, stepping: Stepping) -> Steps:
        """One pass, which changes the optimizer's network."""
        rows, features = self._unpacked(block)
        bound = Bound.encoded(self.recipe, rows, {"pred": features}, self.dtype, self.reduction)
        trainer = engine.Trainer(
            optimizer,
            bound.problem,
            learning_rates=[stepping.learning_rate],
            batch_size=stepping.batch_size,
            shuffle=stepping.shuffle,
            dropout=stepping.dropout,
            seed=stepping.seed,
            threads=stepping.threads,
        )
        if trainer.run() == engine.Status.NOT_FINITE:
            raise bound.explain(f"In epoch {stepping.epoch + 1}", optimizer.network, trainer.batch_rows)
        batches = -(-len(rows) // stepping.batch_size)
        return Steps(len(rows), batches, float(trainer.losses[0]) * batches)

    def tally(self, block: Block, scoring: Scoring) -> Tally:
        rows, features = self._unpacked(block)
        if scoring.limits is not None:
            # A worker's blocks are shared between tasks, and may be read-only.
            features = features.copy()
            scoring.limits.apply(features, self.recipe.encoder, rows.place, say_nothing)
        return scoring.scorer.tally(engine.predict(scoring.network, features, scoring.threads), rows)

    @property
    def _may_reorder(self) -> bool:
        """Features that aren't standardised may still be the user's own matrix."""
        return self.shuffles and self.recipe.encoder.standardize

    @cached_property
    def _constants(self) -> Mapping[str, Any]:
        given = self.arguments.fixed.inputs
        return self.recipe.constants | {name: x for name, x in given.items() if not isinstance(x, str)}

    def _block(self, rows: Rows, is_weighted: bool, notes: Notes) -> Block:
        columns, targets = dict(rows.columns), self.recipe.task.targets
        if is_weighted:
            columns.setdefault(WEIGHT, np.ones((len(rows), 1)))
        if targets and targets.one_hot:
            columns[LABEL] = np.where(np.isnan(rows.label[:, :1]), np.nan, rows.label.argmax(axis=1)[:, None])
        with np.errstate(over="ignore"):
            block = {name: np.ascontiguousarray(column, self.dtype) for name, column in columns.items()}
        block[_DENSE], block[_CODES] = self.recipe.packing.pack(rows.table, rows.index, self.dtype, notes)
        block[_NUMBERS] = numbers_of(rows)
        return block

    def _spread(self, dense: Limits) -> Limits:
        """Over all the inputs. Those of categories stay well within any limits."""
        limits = Limits.of([], self.recipe.encoder.width)
        limits.low[self.recipe.packing.dense_inputs], limits.high[self.recipe.packing.dense_inputs] = (
            dense.low,
            dense.high,
        )
        return limits

    def _unpacked(self, block: Block) -> tuple[Rows, Array]:
        columns = {name: array for name, array in block.items() if name not in (_DENSE, _CODES, _NUMBERS)}
        if self.recipe.task.targets and LABEL in columns:
            columns[LABEL] = self.recipe.task.targets.expand(columns[LABEL])
        constants = {name: value for name, value in self._constants.items() if name not in columns}
        return placed_rows(self.head, block[_NUMBERS], columns, constants), self.recipe.packing.unpack(
            block[_DENSE], block[_CODES]
        )
