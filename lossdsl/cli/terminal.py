"""Printing. Nothing here reads markup, so names from a user's file stay text."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """With control characters spelt out, so that a file's content can't drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str) -> None:
    """A note or an error, on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """A result, on standard output."""
    print(printable(text), flush=True)


def show_json(result: Any) -> None:
    print(json.dumps(_strict(result), indent=2), flush=True)


def show_rows(rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """Aligned columns: the first `left` of them to the left, and the rest to the right."""
    from rich.cells import cell_len

    rows = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = (row[i] + pad if i < left else pad + row[i] for i, pad in enumerate(pads))
        show("  ".join(cells).rstrip())


def show_scores(scores: Mapping[str, Mapping[str, float]]) -> None:
    """A row for each metric, and a column for each set of rows."""
    metrics = dict.fromkeys(metric for figures in scores.values() for metric in figures)
    rows = [
        [metric, *(figure(figures[metric]) if metric in figures else "" for figures in scores.values())]
        for metric in metrics
    ]
    show_rows([["", *scores], *rows] if any(scores) else rows)


def figure(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or 1e4 <= abs(value) < 1e12 else f"{value:.5g}"


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
