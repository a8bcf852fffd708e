"""Dates written as text."""

import datetime
from weakref import WeakKeyDictionary

import polars as pl

from lossdsl.data.table import Array, CellError, quoted
from lossdsl.data.text import MANY_DISTINCT, TextColumn

ISO = "%Y-%m-%d"
_UNAMBIGUOUS = (ISO, "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%d%B%Y", "%B %d, %Y", "%B %d %Y")
# Times with no date.
CLOCK = "%H:%M"
_FORMATS = (
    *_UNAMBIGUOUS,
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%B-%y", "%Y-%m", "%B %Y"),
)
_DAY = "|".join(
    [
        r"[0-9]{4}[-/.][0-9]{1,2}(?:[-/.][0-9]{1,2})?",
        r"[0-9]{1,2}[-/. ][0-9A-Za-z]{1,9}[-/. ][0-9]{4}",
        r"[0-9]{1,2}[-/][0-9A-Za-z]{1,9}[-/][0-9]{2}",
        # Two digits each, or it would take version numbers.
        r"[0-9]{2}\.[0-9]{2}\.[0-9]{2}",
        r"[A-Za-z]{3,9} (?:[0-9]{1,2},? )?[0-9]{4}",
        r"[0-9]{1,2}[A-Za-z]{3}[0-9]{4}",
    ]
)
_TIME = r"(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}(?:\.[0-9]+)?))? ?(?<half>(?i:[ap]m))?"
# The zone is dropped: the hour on the local clock is what daily patterns follow.
_ZONE = "(?:Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?)"
_WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?,? "
_MOMENT = f"^(?:(?:{_WEEKDAY})?(?<day>{_DAY}))?(?:(?:^|T|,? ){_TIME} ?{_ZONE}?)?$"
# Training reads a column several times, and matching _MOMENT is the slow part.
_PARTS: WeakKeyDictionary[TextColumn, pl.DataFrame] = WeakKeyDictionary()


def date_formats(column: TextColumn) -> list[str]:
    """The formats that fit the column best: none if it isn't dates, two if day and month could swap."""
    if not column.has_figures:
        return []
    parts = _parts(column)
    if not column.mostly(parts["day"].is_not_null().to_numpy()):
        is_time = parts["hour"].is_not_null().to_numpy()
        # A few, such as the ratio 16:10 or the starts of shifts, are categories.
        return [CLOCK] if is_time.sum() > MANY_DISTINCT and column.mostly(is_time) else []
    readings = parts.select(_day(form).alias(form) for form in _FORMATS)
    counts = {days.name: len(days) - days.null_count() for days in readings}
    best = max(counts, key=counts.__getitem__)
    if not column.mostly(readings[best].is_not_null().to_numpy()):
        return []
    if best == "%Y-%m" and counts[best] < parts["day"].count():
        return []  # Seasons, such as 2012-13.
    return [best] if best in _UNAMBIGUOUS else [form for form in counts if counts[form] == counts[best]]


def read_dates(column: TextColumn, form: str) -> Array:
    """Days since 1970, NaN where missing. Beside `form`, only formats that leave no doubt are taken."""
    parts = _parts(column)
    days = _days(parts, form)
    if not days.count() and len(own := date_formats(column)) == 1 and CLOCK not in (form, *own):
        days = _days(parts, own[0])
    for other in _UNAMBIGUOUS if form != CLOCK else ():
        if days.count() < parts["day"].count():
            days = days.fill_null(_days(parts, other))
    unread = column.filled & days.is_null().to_numpy()
    if unread.any():
        row = column.first_row(unread)
        example = datetime.datetime(2024, 12, 31, 23, 59).strftime(form)
        raise CellError(
            row,
            f"{quoted(column.value_at(row))} is not a {'time' if form == CLOCK else 'date'} like {example}.",
        )
    by_row: Array = days.to_numpy()[column.codes]
    return by_row


def _parts(column: TextColumn) -> pl.DataFrame:
    if column not in _PARTS:
        _PARTS[column] = column.values.str.extract_groups(_MOMENT).struct.unnest()
    return _PARTS[column]


def _days(parts: pl.DataFrame, form: str) -> pl.Series:
    hour, minute, second = (
        pl.col(name).cast(pl.Float64).fill_null(0) for name in ("hour", "minute", "second")
    )
    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    midnight = pl.when(pl.col("hour").is_not_null()).then(0.0) if form == CLOCK else _day(form)
    return parts.select(midnight + (hour * 3600 + minute * 60 + second) / 86400).to_series()


def _day(form: str) -> pl.Expr:
    date = pl.col("day").str.to_date(form, strict=False)
    # %Y would take the 24 of 1/2/24 as a year in the first century.
    return pl.when(date.dt.year() >= 1000).then(date.cast(pl.Float64))
