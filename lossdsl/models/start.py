"""Where an MLP starts: its weights, the offset and scale of its output, and the loss's own scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from lossdsl.analysis.constant import (
    Guess,
    Slope,
    best_constant,
    guesses_from_labels,
    has_cliff_at_zero,
    label_spread,
)
from lossdsl.boosting.start import guesses_for_outputs
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.models import engine
from lossdsl.models.plan import Plan
from lossdsl.models.problems import Bound
from lossdsl.models.rows import Rows
from lossdsl.models.settings import Settings
from lossdsl.models.task import Task

_MOST_CELLS = 1 << 16
# Leaves room for sums over rows, and for the loss to fall.
_FLOAT32_RANGE = 1e28
_WEIGHT_GAIN = 1.5
# Small enough to start at the best constant, and not 0, so that outputs with like roles can part.
_LAST_LAYER_GAIN = 0.01


@dataclass(frozen=True)
class Start:
    """The network's raw score is `offset + scale * output`, or its sinh. `bias` is its last layer's."""

    offset: Array
    scale: Array
    bias: Array
    learned: dict[str, float]
    learned_scale: dict[str, float] = field(default_factory=dict)
    stretched: list[int] = field(default_factory=list)
    gradient_scale: float = 1.0
    last_layer_gain: float = 1.0
    # The loss of the best constant, if it compares with an epoch's.
    baseline: float = np.nan
    # False if the loss or its gradient is too large or too small, already at the best constant.
    suits_float32: bool = True

    @property
    def headroom(self) -> float:
        """About how far the loss can fall. Much of a likelihood is a constant that no model can remove."""
        return float(np.minimum(abs(self.baseline), 1 / self.gradient_scale))


def find_start(training: Bound, settings: Settings, plan: Plan, weights_given: bool) -> Start:
    loss, task = training.recipe.loss, training.recipe.task
    outputs = task.outputs
    zeros, ones = np.zeros(outputs), np.ones(outputs)
    learned = {name: float(training.rows.constants[name]) for name in loss.learned}
    if training.recipe.streams or (weights_given and not settings.standardize):
        return Start(zeros, ones, zeros, learned)

    sample = _sample(len(training.rows), outputs)
    rows = training.rows if sample is None else training.rows.take(sample)
    score_loss = engine.ScoreLoss(training.problem, training.dtype, outputs, sample)

    def slope_at(point: Array) -> Slope:
        value, gradient, spread, by_scalar = score_loss(
            point[:outputs], dict(zip(learned, point[outputs:], strict=True))
        )
        scalars = [by_scalar[name] for name in learned]
        return Slope(value, np.append(gradient, scalars), np.append(spread, np.zeros(len(scalars))))

    guesses, least_scale = _guesses(task, rows)
    scalars = np.array(list(learned.values()))
    steps = np.where(scalars != 0, np.abs(scalars), 1.0)
    guesses = [Guess(np.append(guess.point, scalars), np.append(guess.step, steps)) for guess in guesses]
    constant = best_constant(
        slope_at,
        guesses,
        outputs,
        # Fitting the scalars to the labels' units is the first step of training them.
        fit_scalars=settings.standardize and plan.epochs > 0 and not weights_given,
        apart=task.kind == "regression" and outputs > 1 and (loss.least_outputs > 1 or loss.mixes_outputs),
        measure_scale=settings.standardize and task.kind == "regression",
    )
    gain = _LAST_LAYER_GAIN if np.isfinite(constant.value) else 1.0
    suits_float32 = not np.isinf(constant.value) and 1 / _FLOAT32_RANGE < constant.loss_scale < _FLOAT32_RANGE
    if not settings.standardize:
        return Start(zeros, ones, constant.point[:outputs], learned, suits_float32=suits_float32)
    batch_share = (
        plan.batch_size / len(rows) if settings.reduction == "sum" and not loss.is_batch_level else 1.0
    )
    offset, scale = constant.point[:outputs].copy(), np.maximum(constant.scale[:outputs], least_scale)
    candidates = [k for k in range(outputs) if task.link == "softplus" or k not in task.estimates]
    stretched = [k for k in candidates if has_cliff_at_zero(slope_at, constant, k)]
    scale[stretched] /= np.hypot(1, offset[stretched])
    offset[stretched] = np.arcsinh(offset[stretched])
    return Start(
        offset,
        scale,
        zeros,
        dict(zip(learned, constant.point[outputs:].tolist(), strict=True)),
        dict(zip(learned, constant.scale[outputs:].tolist(), strict=True)),
        stretched,
        1 / (constant.loss_scale * batch_share),
        gain,
        constant.value if settings.reduction == "mean" and not loss.uses_net_weights else np.nan,
        suits_float32,
    )


def random_weights(
    widths: Sequence[int], activation: str, start: Start, generator: np.random.Generator
) -> engine.Weights:
    weights = []
    for inputs, outputs in pairwise(widths):
        bound = inputs**-0.5
        weights.append(
            (
                generator.uniform(-_WEIGHT_GAIN * bound, _WEIGHT_GAIN * bound, (inputs, outputs)),
                generator.uniform(-bound, bound, outputs),
            )
        )
    weights[-1] = (weights[-1][0] * start.last_layer_gain, start.bias)
    return weights


def checked_weights(weights: Any, widths: Sequence[int], title: str) -> engine.Weights:
    shapes = [((inputs, outputs), (outputs,)) for inputs, outputs in pairwise(widths)]
    try:
        arrays = [(np.asarray(matrix, np.float64), np.asarray(bias, np.float64)) for matrix, bias in weights]
    except (TypeError, ValueError):
        raise InputError(f"{title} must be a list of (W, b) pairs of arrays, with shapes {shapes}.") from None
    found = [(matrix.shape, bias.shape) for matrix, bias in arrays]
    if found != shapes:
        raise InputError(f"{title} must have the shapes {shapes}, not {found}. Each W is (inputs, outputs).")
    if not all(np.isfinite(array).all() for layer in arrays for array in layer):
        raise InputError(f"{title} must be finite numbers.")
    return arrays


def _sample(height: int, outputs: int) -> Array | None:
    count = max(_MOST_CELLS // outputs, 20 * outputs)
    # Random, since a stride could fall in step with the table's order.
    return None if height <= count else np.sort(np.random.default_rng(0).choice(height, count, replace=False))


def _guesses(task: Task, rows: Rows) -> tuple[list[Guess], Array]:
    """Points to start the search from, and the least scale that each output may have."""
    least_scale = np.zeros(task.outputs)
    if (
        task.kind != "regression"
        and task.link in ("sigmoid", "softmax")
        and rows.label.shape[1] == task.outputs
    ):
        # An overlap loss has no best constant, and saturates if it starts far above the labels' rate.
        return guesses_from_labels(task.link, *label_spread(rows.label, rows.weights))[:1], least_scale
    if task.kind != "regression" or "label" not in rows.columns:
        return [Guess(np.zeros(task.outputs), np.ones(task.outputs))], least_scale
    summary = np.array(label_spread(rows.label.astype(np.float64), rows.weights))
    for column, output in enumerate(task.estimates):
        # Far from the labels a bounded loss is flat, and would suggest too small a scale.
        if output is not None and task.link == "identity":
            least_scale[output] = summary[2, column]
    paired = task.estimates == list(range(task.outputs))
    return guesses_for_outputs(task.link, summary, task.outputs, paired), least_scale
