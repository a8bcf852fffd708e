"""The values of a formula's inputs, from --set and --column."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lossdsl.errors import InputError, LossError, did_you_mean


def given_inputs(assignments: Sequence[str] | None, bindings: Sequence[str] | None) -> dict[str, Any]:
    """Each input's value, or the name of its column."""
    inputs: dict[str, Any] = {}
    for option, items in (("--set", assignments), ("--column", bindings)):
        for item in items or ():
            name, equals, text = (part.strip() for part in item.partition("="))
            if not name.isidentifier():
                raise InputError(f"{option} {item}: start with an input's name, as in {option} cost=….")
            if name in inputs:
                raise InputError(f"The input '{name}' is given twice.")
            inputs[name] = _value(name, text) if option == "--set" else text if equals else name
    return inputs


def input_grid(assignments: Sequence[str] | None) -> dict[str, list[Any]]:
    """The values in each NAME=V1,V2."""
    grid: dict[str, list[Any]] = {}
    for item in assignments or ():
        name, _, text = item.partition("=")
        if name.strip() in grid:
            raise InputError(f"The input '{name.strip()}' is given twice.")
        values = grid_values(text)
        grid[name.strip()] = [given_inputs([f"{name}={value}"], None)[name.strip()] for value in values]
    return grid


def grid_values(text: str) -> list[str]:
    """Commas inside brackets belong to one value."""
    return [value.strip() for value in re.split(r",(?![^\[(]*[\])])", text)]


@contextmanager
def asking_for_options() -> Iterator[None]:
    """Words a missing input in terms of the command line."""
    from lossdsl.models import MissingInputError

    try:
        yield
    except MissingInputError as error:
        name = error.name
        if error.column is None:
            fix = (
                f"Give --set {name}=VALUE or --column {name}=COLUMN. {did_you_mean(name, ['pred', 'label'])}"
            )
        else:
            binding = name if error.column == name else f"{name}={error.column}"
            fix = f"To take it from the table, add --column {binding}; for one value, --set {name}=VALUE."
        raise InputError(f"The formula needs a value for '{name}'. {fix}".strip()) from None


def _value(name: str, text: str) -> Any:
    import numpy as np

    from lossdsl.syntax import parse_value

    try:
        value = parse_value(text)
    except LossError:
        raise InputError(
            f"--set {name} needs a number, as in {name}=0.5, or a list, as in {name}=[0.1, 0.9], "
            f"not '{text}'. For a column, use --column {name}=COLUMN."
        ) from None
    return np.reshape(value, (1, -1)) if np.ndim(value) else value
