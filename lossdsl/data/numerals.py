"""Numbers as people write them: decimal commas, thousands marks, currencies, (negatives) and percentages."""

import re

import polars as pl

MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", r"\N"}
# These could be a category's name, so they mean "missing" only among numbers and dates.
_NO_NUMBER = {"na", "Na", "n.a.", "N.A.", "NAN", "Null", "None", "none", "-", "--", "–", "—", "?", "."}
MISSING_NUMBER = MISSING | _NO_NUMBER
CURRENCY = r"(?:(?:US|[RAC])?\$|[€£¥₹]|USD|EUR|GBP|CHF)"
# Digits that a number would not keep: 007, or more than a float holds.
CODE = "^(0[0-9]+|[0-9]{16,})$"


def _pattern(decimal: str) -> str:
    mark, thousands = re.escape(decimal), "[, '’]" if decimal == "." else "[. '’]"
    grouped = (
        f"[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+|[1-9][0-9]?({thousands}[0-9]{{2}})+{thousands}[0-9]{{3}}"
    )
    return f"^[+-]?((([0-9]+|{grouped})({mark}[0-9]*)?|{mark}[0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity))$"


def read_numerals(text: pl.Series) -> pl.DataFrame:
    """Each text's value if "." is the decimal mark, and if "," is; null where it is no number."""
    tidy = (
        pl.col("text")
        .str.normalize("NFKC")
        .str.replace("[−–]", "-")
        .str.replace(f"^([+-]?){CURRENCY} ?| ?{CURRENCY}$", "${1}")
        .str.replace(f"^\\({CURRENCY}?([0-9.,]+%?)\\)$|^([0-9.,]+)-$", "-${1}${2}")
    )
    bare = pl.col("text").str.replace(" ?%$", "")
    divisor = pl.when(pl.col("text").str.ends_with("%")).then(100.0).otherwise(1.0)

    def value(decimal: str) -> pl.Expr:
        digits = bare.str.replace_all(f"[^0-9a-zA-Z+{decimal}\\-]", "").str.replace(",", ".", literal=True)
        number = digits.cast(pl.Float64, strict=False) / divisor
        return pl.when(bare.str.contains(_pattern(decimal))).then(number).alias(decimal)

    return text.to_frame("text").lazy().select(tidy).select(value("."), value(",")).collect()


def evident_decimal_mark(readings: pl.DataFrame) -> str | None:
    """The mark that more of the numerals need, or None if they don't tell."""
    points, commas = readings["."].count(), readings[","].count()
    return None if points == commas else "." if points > commas else ","


def plain_numbers(text: pl.Expr, decimal: str | None) -> pl.Expr:
    """The quick reading of a column: null where missing, and NaN where a cell needs a closer look."""
    text = text.str.strip_chars()
    digits = text
    if decimal != ".":
        digits = pl.when(~text.str.contains(".", literal=True)).then(text)
    if decimal == ",":
        digits = digits.str.replace(",", ".", literal=True)
    number = pl.when(~text.str.contains(CODE)).then(digits.cast(pl.Float64, strict=False))
    return pl.when(~text.is_in(sorted(MISSING))).then(number.fill_null(float("nan")))
