"""Deals the rows into folds."""

import numpy as np

from lossdsl.data.table import Array, counted
from lossdsl.errors import InputError
from lossdsl.models.rows import Rows

NEVER_HELD_OUT = -1


def deal_folds(rows: Rows, strata: Array | None, count: int, seed: int) -> Array:
    """The fold of each row of the table. Sizes differ by one row at most, within each stratum too."""
    if len(rows) < count:
        raise InputError(
            f"{count} folds need {count} rows to score, but there is {counted(len(rows), 'row')}."
        )
    order = np.random.default_rng(seed).permutation(len(rows))
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    folds = np.full(len(rows.table), NEVER_HELD_OUT, np.int32)
    folds[order if rows.index is None else rows.index[order]] = np.arange(len(rows)) % count
    return folds
