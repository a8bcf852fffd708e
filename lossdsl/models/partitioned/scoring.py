"""The loss and the metrics of a whole table, from its pieces' scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lossdsl.data import Table
from lossdsl.data.notes import Notes
from lossdsl.data.table import Array
from lossdsl.errors import InputError, NumericError
from lossdsl.loss import Loss, apply_output
from lossdsl.models.faults import explain_not_finite
from lossdsl.models.metrics import NamedTally, automatic_tally, value_of
from lossdsl.models.partitioned.pieces import numbers_of, placed_rows
from lossdsl.models.recipe import Recipe
from lossdsl.models.rows import Rows

LOSS = "loss"


def adds_up(formula: Loss, reduction: str) -> bool:
    """Whether a batch's value follows from its parts'. A penalty counts once in a sum, not once a part."""
    return not formula.is_batch_level and not (formula.uses_net_weights and reduction == "sum")


@dataclass(frozen=True)
class Tally:
    """`kept` holds scores and their rows, without features, for the formulas that need them all at once."""

    weight: float = 0.0
    totals: Mapping[str, float] = field(default_factory=dict)
    named: list[NamedTally] = field(default_factory=list)
    kept: list[tuple[Array, Rows]] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)

    def __add__(self, other: "Tally") -> "Tally":
        notes = self.notes + other.notes
        if not (self.weight and other.weight):
            return replace(self if self.weight else other, notes=notes)
        return Tally(
            self.weight + other.weight,
            {title: total + other.totals[title] for title, total in self.totals.items()},
            [own + others for own, others in zip(self.named, other.named, strict=True)],
            self.kept + other.kept,
            notes,
        )


@dataclass(frozen=True)
class Scorer:
    """`matrices` are a network's weights, for a penalty. `when` opens the message about a NaN."""

    recipe: Recipe
    reduction: str = "mean"
    learned: Mapping[str, float] = field(default_factory=dict)
    matrices: list[Array] = field(default_factory=list)
    when: str = "On these rows"
    with_loss: bool = True
    with_automatic: bool = True
    with_asked: bool = True

    def tally(self, scores: Array, rows: Rows) -> Tally:
        """`scores` are (rows, outputs), before the output link."""
        task, named = self.recipe.task, []
        pred = apply_output(task.link, scores) if self.with_automatic or self.with_asked else scores
        if self.with_automatic:
            named.append(automatic_tally(task, pred, rows))
        if self.with_asked:
            named.append(self.recipe.metrics.tally(task, pred, rows))
        weight = len(rows) if rows.weights is None else float(rows.weights.sum(dtype=np.float64))
        totals = {
            title: self._value(title, scores, pred, rows) * (1 if self._is_sum(title) else weight)
            for title, formula in self._formulas.items()
            if adds_up(formula, self.reduction)
        }
        keeps = len(totals) < len(self._formulas)
        return Tally(weight, totals, named, [(scores, _without_features(rows))] if keeps else [])

    def finish(self, head: Table, tally: Tally) -> tuple[dict[str, float], Notes]:
        """`head` knows where each row of the whole is."""
        if not tally.weight:
            raise InputError("No row is left to score: each lacks its target or has weight 0.")
        values = {t: total / (1 if self._is_sum(t) else tally.weight) for t, total in tally.totals.items()}
        if tally.kept:
            scores, rows = (
                np.concatenate([own for own, _ in tally.kept]),
                _stacked([r for _, r in tally.kept], head),
            )
            pred = apply_output(self.recipe.task.link, scores)
            values |= {t: self._value(t, scores, pred, rows) for t in self._formulas if t not in values}
        results = {LOSS: values[LOSS]} if self.with_loss else {}
        for named in tally.named:
            results |= named.scores(self.recipe.task)
        return results | {title: values[title] for title in self._formulas}, tally.notes

    @property
    def _formulas(self) -> dict[str, Loss]:
        own = {LOSS: self.recipe.loss} if self.with_loss else {}
        return own | (self.recipe.metrics.formulas if self.with_asked else {})

    def _is_sum(self, title: str) -> bool:
        return title == LOSS and self.reduction == "sum"

    def _value(self, title: str, scores: Array, pred: Array, rows: Rows) -> float:
        formula = self._formulas[title]
        options: dict[str, Any] = {"reduction": self.reduction} if title == LOSS else {}
        options |= {"net_weights": self.matrices} if formula.uses_net_weights else {}
        seen = scores if title == LOSS else pred
        try:
            return value_of(formula, seen, rows, self.learned, **options)
        except NumericError:
            learned = {name: value for name, value in self.learned.items() if name in formula.inputs}
            raise explain_not_finite(
                self.when, formula, {"pred": seen}, _without_features(rows), learned, self.matrices
            ) from None


def _without_features(rows: Rows) -> Rows:
    # Copies, since a column may be a view of a whole piece, or of a buffer that is used again.
    columns = {name: column.copy() for name, column in rows.columns.items()}
    return placed_rows(rows.table, numbers_of(rows), columns, rows.constants)


def _stacked(parts: list[Rows], head: Table) -> Rows:
    def column(part: Rows, name: str) -> Array:
        # A part whose weights are all 1 has dropped them.
        return part.columns[name] if name in part.columns else np.ones((len(part), 1), np.float32)

    names = {name for part in parts for name in part.columns}
    columns = {name: np.concatenate([column(part, name) for part in parts]) for name in names}
    return placed_rows(
        head, np.concatenate([np.asarray(part.index) for part in parts]), columns, parts[0].constants
    )
