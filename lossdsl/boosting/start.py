"""The best constant scores for a batch. No booster fits them under an objective that isn't its own."""

from dataclasses import replace
from functools import partial

import numpy as np

from lossdsl.analysis.constant import Constant, Guess, Slope, best_constant, guesses_from_labels, label_spread
from lossdsl.analysis.labels import ignores_shifts
from lossdsl.analysis.probe import MOST_APART, Array
from lossdsl.boosting.batch import Batch

_SAMPLE_CELLS = 1 << 14


def sample_of(batch: Batch) -> Batch:
    return batch.sample(max(_SAMPLE_CELLS // batch.outputs, 50 * batch.outputs))


def shares_one_degree(batch: Batch) -> bool:
    """Whether only the differences between a row's outputs matter, as under a softmax."""
    return batch.outputs > 1 and ignores_shifts(batch.probe())


def rough_constant(sample: Batch) -> Constant:
    """The best constant to within 1e-4 of the rows' spread, and how far each output must move to matter."""
    loss = sample.loss
    has_roles = sample.outputs > 1 and (loss.least_outputs > 1 or loss.mixes_outputs)
    return best_constant(
        partial(_slope, sample),
        _guesses(sample),
        sample.outputs,
        apart=has_roles and not shares_one_degree(sample),
        measure_scale=True,
        fit_scalars=False,
    )


def best_scores(batch: Batch) -> Array:
    """One raw score for each output. A sample finds the neighbourhood, and all the rows the point."""
    sample, batch = sample_of(batch), batch.astype(np.float64)
    constant, slope_at = rough_constant(sample), partial(_slope, batch)
    if np.isnan(constant.value):
        batch.mean_loss(batch.everywhere(constant.point))  # Raises, and names the row.
    if sample.height < batch.height:
        near = Guess(constant.point, constant.scale / 16)
        closer = best_constant(
            slope_at, [near], batch.outputs, apart=False, measure_scale=False, fit_scalars=False
        )
        constant = replace(constant, point=closer.point)
    # One secant step gives a smooth loss its last digits.
    nudge = 1e-4 * constant.scale
    here, beside = slope_at(constant.point), slope_at(constant.point + nudge)
    with np.errstate(all="ignore"):
        step = here.gradient * nudge / (beside.gradient - here.gradient)
    polished: Array = constant.point - np.where(np.abs(step) < 10 * nudge, step, 0)
    return polished if slope_at(polished).value < here.value else constant.point


def guesses_for_outputs(link: str, summary: Array, outputs: int, paired: bool) -> list[Guess]:
    """From the `label_spread` of each column. Unless they are `paired`, any output may follow any column."""
    columns = summary.shape[1]
    summaries = [summary] if columns == outputs else []
    if columns != outputs or (columns > 1 and not paired):
        summaries += [np.repeat(summary[:, [i]], outputs, 1) for i in range(min(columns, MOST_APART))]
    return [guess for one in summaries for guess in guesses_from_labels(link, *one)]


def _slope(batch: Batch, point: Array) -> Slope:
    value, gradient = batch.try_gradient(batch.everywhere(point))
    with np.errstate(all="ignore"):
        total = np.einsum("ij->j", gradient)
        return Slope(value, total, np.einsum("ij->j", np.abs(gradient, out=gradient)))


def _guesses(batch: Batch) -> list[Guess]:
    if batch.label is None or batch.loss.indexes_by_label:
        return [Guess(np.zeros(batch.outputs), np.ones(batch.outputs))]
    summary = np.array(label_spread(batch.label, batch.weights))
    paired = batch.loss.least_outputs <= 1
    return guesses_for_outputs(batch.loss.output or "identity", summary, batch.outputs, paired)
