"""Text to graph, and back."""

from collections.abc import Callable, Mapping

from lossdsl.errors import FormulaError
from lossdsl.syntax.builder import Builder
from lossdsl.syntax.constants import constant_value
from lossdsl.syntax.formula import Default, Formula

__all__ = ["Formula", "parse", "parse_value"]


def parse(text: str, library: Mapping[str, Callable[[], Formula]] | None = None) -> Formula:
    """`library` holds the standard losses that the formula may call."""
    return Builder(text, library or {}).formula()


def parse_value(text: str) -> Default:
    """A number, or a list with one number for each output."""
    value = constant_value(parse(text).root)
    if value is None:
        raise FormulaError(f"{text!r} is not a number, or a list such as [0.1, 0.5]")
    return value
