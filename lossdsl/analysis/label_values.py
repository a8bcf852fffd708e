"""What the labels' values call for, in any kind of model."""

import numpy as np

from lossdsl.analysis.labels import wants_signs
from lossdsl.analysis.probe import Array, Probe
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
    if (
        probe.label.shape[1] != probe.outputs
        or lower_of_two(probe.label) != 0
        or not (probe.label == 0).any()
    ):
        return
    if wants_signs(probe) and lower_of_two(label) == 0:
        raise InputError(
            "The formula is written for labels -1 and 1, but the labels are 0 and 1, and it would ignore "
            "every row labelled 0. Write (2*label - 1) in place of label."
        )
