"""What the labels' values call for, in any kind of model."""

import numpy as np

from lossdsl.analysis.labels import wants_signs, wants_signs_in
from lossdsl.analysis.probe import MOST_APART, Array, Probe
from lossdsl.errors import InputError


def needs_float64(label: Array) -> bool:
    """Whether float32 has too few digits or too little range for some column."""
    low, high = (extreme.reduce(label, axis=0).astype(np.float64) for extreme in (np.fmin, np.fmax))
    size = np.maximum(np.abs(low), np.abs(high))
    blurred = (high > low) & (high - low < 1e-3 * size)
    return bool((blurred | (size > 1e12) | ((size > 0) & (size < 1e-12))).any())


def lower_of_two(label: Array) -> int | None:
    """0 if every known label is 0 or 1, -1 if every one is -1 or 1."""
    others = label[(label != 1) & ~np.isnan(label)]
    return 0 if (others == 0).all() else -1 if (others == -1).all() else None


def refuse_zeros_for_signs(probe: Probe, label: Array) -> None:
    """`probe` holds a few of the rows of `label`, its extremes among them."""
    columns = probe.label.shape[1]
    is_binary = columns == probe.outputs and _has_zeros_and_ones(probe.label)
    if is_binary and wants_signs(probe) and _has_zeros_and_ones(label):
        raise _zeros_for_signs("label")
    has_tasks = 1 < columns <= MOST_APART and probe.loss.least_outputs > 1
    for column in range(columns) if has_tasks else ():
        is_binary = _has_zeros_and_ones(probe.label[:, column])
        if is_binary and wants_signs_in(probe, column) and _has_zeros_and_ones(label[:, column]):
            raise _zeros_for_signs(f"label[{column}]")


def _has_zeros_and_ones(label: Array) -> bool:
    return lower_of_two(label) == 0 and bool((label == 0).any())


def _zeros_for_signs(name: str) -> InputError:
    return InputError(
        f"The formula is written for labels -1 and 1, but {name} is 0 or 1, and it would ignore "
        f"every row labelled 0. Write (2*{name} - 1) in place of {name}."
    )
