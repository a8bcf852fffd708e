"""The errors that a user's mistake raises, and the spans that point into a formula."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Span:
    """The characters `start` to `stop` of a formula."""

    source: str
    start: int
    stop: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.stop]

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.rfind("\n", 0, self.start)

    def underlined(self) -> str:
        """The span's line, cut to fit a terminal, with carets below it."""
        line = self.source.split("\n")[self.line - 1].replace("\t", " ").rstrip()
        skipped = max(0, self.column - 1 - _SHOWN_CHARACTERS // 2) if len(line) > _SHOWN_CHARACTERS else 0
        shown = "".join(c if c.isprintable() else " " for c in line[skipped : skipped + _SHOWN_CHARACTERS])
        indent = self.column - 1 - skipped
        carets = "^" * max(1, min(self.stop - self.start, len(shown) - indent))
        return f"    {shown}\n    {' ' * indent}{carets}"


class LossError(ValueError):
    """A mistake in what the user gave."""


class FormulaError(LossError):
    """The formula can't be compiled."""

    def __init__(self, reason: str, span: Span | None = None, suggestion: str | None = None) -> None:
        super().__init__(reason, span, suggestion)
        self.reason = reason
        self.span = span
        self.suggestion = suggestion
        self.line = span.line if span else None
        self.column = span.column if span else None

    def __str__(self) -> str:
        place = f" (line {self.line}, column {self.column})\n{self.span.underlined()}" if self.span else ""
        return self.reason + place + (f"\n{self.suggestion}" if self.suggestion else "")


class InputError(LossError):
    """An array, table, setting or file doesn't suit the formula or the model."""


class NumericError(LossError):
    """A result is NaN. `row` counts from 0; `expression` is the first part that went wrong."""

    def __init__(self, message: str, row: int | None = None, expression: str | None = None) -> None:
        super().__init__(message)
        self.row = row
        self.expression = expression


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or "" if none is close."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    closest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[closest[0]]}'?" if closest else ""
