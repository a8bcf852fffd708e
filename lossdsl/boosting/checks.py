"""Refuses formulas and labels on which boosting would go wrong without a word."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from lossdsl.analysis.label_values import refuse_zeros_for_signs
from lossdsl.analysis.probe import Array, Probe
from lossdsl.boosting.batch import Batch
from lossdsl.errors import InputError, LossError
from lossdsl.loss import Loss

# No round numbers, at which a ratio such as 0/0 may fail though it is defined all around.
_SCORES = np.array([-0.31, 0.31, -2.7, 2.7, -19.3, 19.3])
_LIKELY_LABELS = np.array([[1.0], [2.0]])


def check_before_labels(loss: Loss, inputs: Mapping[str, Array]) -> None:
    """Raises if the formula needs an output link whatever the labels will be."""
    outputs = max(loss.least_outputs, 3 if loss.indexes_by_label or loss.mixes_outputs else 1)
    constants = {name: float(value.flat[0]) for name, value in inputs.items() if name != "label"}
    failing = None
    # Shapes are only guessed here, so any other fault waits for the real rows.
    with suppress(LossError):
        failing = _failing_scores(
            Probe(loss, outputs, len(_LIKELY_LABELS), {"label": _LIKELY_LABELS}, constants)
        )
    if failing is not None and failing.size and failing.any(axis=0).all():
        raise _needs_output(loss, failing)


def check_rows(batch: Batch) -> None:
    probe = batch.probe()
    if (failing := _failing_scores(probe)).any():
        raise _needs_output(batch.loss, failing)
    if batch.label is not None and batch.loss.output in (None, "identity"):
        refuse_zeros_for_signs(probe, batch.label)


def _failing_scores(probe: Probe) -> Array:
    """(scores, rows): where the loss is NaN, for the rows in which it is finite somewhere."""
    if probe.loss.output == "identity":  # The user vouches for the scores.
        return np.zeros((len(_SCORES), 0), bool)
    values = np.concatenate([probe.along(_SCORES, outputs) for outputs in probe.output_groups], axis=2)
    failing: Array = np.isnan(values).any(axis=2)[:, np.isfinite(values).all(axis=2).any(axis=0)]
    return failing


def _needs_output(loss: Loss, failing: Array) -> InputError:
    linked = f"With output='{loss.output}', the" if loss.output else "The"
    score = _SCORES[failing.any(axis=1).argmax()]
    return InputError(
        f"{linked} formula is undefined at some raw scores, such as {score}, and "
        "a booster may give any. Compile it with an output that keeps pred in range: output='exp' for "
        "positive values, 'sigmoid' for a probability or 'softmax' for shares."
    )
