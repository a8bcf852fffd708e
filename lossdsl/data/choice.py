"""Decides from the training rows what kind of feature each column is, if any."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from lossdsl.data.census import Census
from lossdsl.data.features import CYCLE_DAYS, CategoryFeature, DateFeature, Feature, NumberFeature
from lossdsl.data.notes import Tell
from lossdsl.data.table import Array, Table, counted, folded, listed, quoted
from lossdsl.errors import InputError

MOST_CATEGORIES = 100
_FEWEST_CATEGORIES = 4
# Shared by all columns of text, so that a table with many of them stays narrow too.
_CATEGORY_BUDGET = 900
# With fewer rows than this, distinct values say nothing.
_ROWS_TO_TELL_AN_ID = 12
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|key|no|nr)\.?$|^id[\W_]|^(.id|idx|#|index|row[\W_]?(names?|num(ber)?)?)$|^unnamed)"
    r"|[a-z](Id|ID)$|(?i:(customer|user|order|account|invoice|serial|record|patient)[\W_]?(id|number))$"
)
_MEASURE_NAME = re.compile(r"(?i)^[txn][0-9]?$|time|year|month|week|day|hour|minute|second|step|period|age")


class _SetAside(Exception):
    """The column is no use as a feature, for the reason given."""


class _NothingYet(_SetAside):
    """With other rows, the column could be this feature."""

    def __init__(self, reason: str, feature: Feature) -> None:
        super().__init__(reason)
        self.feature = feature


def choose_features(
    table: Table, rows: Array | None, tell: Tell, census: Census | None = None, expects_more: bool = False
) -> list[Feature]:
    """With a `census`, the table is a sample, whose rows are numbered by their positions in the whole.

    If it `expects_more` rows, a column that is empty or constant so far is kept.
    """
    if table.matrix is not None:
        return [NumberFeature(name) for name in table.names]
    text_columns = sum(not isinstance(column, np.ndarray) for column in table.columns)
    limit = min(MOST_CATEGORIES, max(_FEWEST_CATEGORIES, _CATEGORY_BUDGET // max(1, text_columns)))
    features, reasons = [], []
    for name in table.names:
        training = table.select([name]) if rows is None else table.select([name]).take(rows)
        try:
            counts = census.tallies.get(name) if census else None
            feature = _choose(training, name, tell) or _category(training, name, limit, tell, counts)
            if isinstance(feature, NumberFeature) and table.named and name not in table.wanted:
                positions = np.asarray(training.row_numbers) if census else rows
                _check_is_a_measure(training.numbers(name), name, positions, alone=len(table.names) == 1)
            features.append(feature)
        except _SetAside as reason:
            if expects_more and isinstance(reason, _NothingYet):
                features.append(reason.feature)
                continue
            reasons.append(f"Column {quoted(name)} is set aside: {reason}.")
            tell(reasons[-1])
    if not features:
        raise InputError(" ".join(["No column is left to learn from.", *reasons]))
    return features


def lookalike_notes(table: Table, name: str) -> list[str]:
    """A sentence on values that are probably one category spelt in two ways, if there are any."""
    column = table.column(name)
    if isinstance(column, np.ndarray) or len(column.values) > 10 * MOST_CATEGORIES:
        return []
    spellings: dict[str, list[str]] = defaultdict(list)
    values = column.values.to_list()
    for value in map(values.__getitem__, np.argsort(-column.counts, kind="stable")):
        if value is not None and value not in spellings[folded(value)]:
            spellings[folded(value)].append(value)
    return [
        f"Column {quoted(name)} has {listed(alike)}, which count as different categories "
        f"(see {table.place(column.first_row(column.values.eq_missing(alike[1]).to_numpy()))})."
        for alike in spellings.values()
        if len(alike) > 1
    ][:3]


def _choose(training: Table, name: str, tell: Tell) -> Feature | None:
    """None for categories."""
    column = training.column(name)
    if isinstance(column, np.ndarray):
        return _date(training, name, "%Y-%m-%d", tell) if column.dtype.kind == "M" else NumberFeature(name)
    if column.is_numeric() or (column.is_boolean() and not column.categorical):
        training.labels(name)  # Names a bad cell, with the ways to mend it.
        return NumberFeature(name)
    from lossdsl.data.dates import date_formats

    formats = date_formats(column)
    if len(formats) > 1:
        example = quoted(column.value_at(column.first_row(column.filled)))
        raise _SetAside(
            f"in dates like {example} the day or the month could be first. Write them as 2024-12-31"
        )
    return _date(training, name, formats[0], tell) if formats else None


def _check_is_a_measure(values: Array, name: str, rows: Array | None, alone: bool) -> None:
    if np.isnan(values).all():
        raise _NothingYet("it is empty", NumberFeature(name))
    if alone or len(values) < _ROWS_TO_TELL_AN_ID or values.dtype.kind == "b":
        return
    if _ID_NAME.search(name):
        is_id = bool((values == np.floor(values)).all()) and len(np.unique(values)) > 0.9 * len(values)
    else:
        start = values[0] - (0 if rows is None else rows[0])
        is_id = start in (0, 1) and not _MEASURE_NAME.search(name)
        is_id = is_id and np.array_equal(values, start + (np.arange(len(values)) if rows is None else rows))
    if is_id:
        raise _SetAside("it looks like a row number or an ID. To use it, name it in --keep")


def _date(training: Table, name: str, form: str, tell: Tell) -> DateFeature:
    feature = DateFeature(name, form, [])
    days = feature.read(training, name, tell)
    days = days[~np.isnan(days)]
    if not len(days):
        raise _NothingYet("it is empty", feature)
    span = np.ptp(days)
    cycles = [
        cycle for cycle, length in CYCLE_DAYS.items() if span >= 0.9 * length and np.ptp(days % length) > 1e-6
    ]
    used = f" and cycles ({', '.join(cycles)})" if cycles else ""
    tell(f"Column {quoted(name)} holds dates, used as a trend{used}.")
    return replace(feature, cycles=cycles)


def _category(
    training: Table, name: str, limit: int, tell: Tell, counts: Counter[str | None] | None
) -> CategoryFeature:
    """`counts` are of the whole, if `training` is a sample."""
    column = training.text_column(name)
    every = column.tally() | (counts or Counter())
    tally = {value: count for value, count in every.items() if value is not None}
    has_missing, distinct, filled = None in every, len(tally), sum(tally.values())
    if distinct + has_missing < 2:
        reason = "it is the same in every training row" if distinct else "it is empty"
        raise _NothingYet(reason, CategoryFeature(name, list(every), pools_rare=False))
    looks_like_id = _SetAside(
        f"with {distinct:,} values in {counted(filled, 'row')} it looks like an ID or free text. "
        "To use it, name it in --keep"
    )
    if distinct >= _ROWS_TO_TELL_AN_ID and distinct > 0.8 * filled and name not in training.wanted:
        raise looks_like_id
    kept = sorted(tally)
    if distinct > limit:
        kept = sorted((value for value in kept if tally[value] > 1), key=tally.__getitem__, reverse=True)
        kept = sorted(kept[: limit - 1])
        if sum(tally[value] for value in kept) < 0.05 * filled and name not in training.wanted:
            raise looks_like_id
        tell(f"Column {quoted(name)} has {distinct:,} categories; past the top {len(kept)} they are pooled.")
    if column.has_figures and column.is_codes():
        tell(
            f"Column {quoted(name)} holds codes with leading zeros or very many digits, taken as categories."
        )
    for note in lookalike_notes(training, name):
        tell(note)
    return CategoryFeature(name, [*kept, *[None] * has_missing], pools_rare=len(kept) < distinct)
