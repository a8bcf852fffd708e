"""All that is settled before an MLP's first step, wherever its rows are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossdsl.data.census import Census
from lossdsl.data.growth import grown
from lossdsl.data.notes import Tell
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.loss import Loss
from lossdsl.models.engine import OPTIMIZERS, Network, Optimizer
from lossdsl.models.faults import check_domain
from lossdsl.models.limits import Limits
from lossdsl.models.metrics import Metrics
from lossdsl.models.plan import Plan, choose_dtype, continued_rate, make_plan, validation_share
from lossdsl.models.problems import Bound
from lossdsl.models.recipe import Given, Recipe, all_features, prepare
from lossdsl.models.rows import Rows
from lossdsl.models.settings import Settings, hidden_widths
from lossdsl.models.start import Start, checked_weights, find_start, random_weights
from lossdsl.models.task import Wishes


@dataclass(frozen=True)
class Learner:
    """A network and what reads its rows. A loaded model has no `start` or `optimizer` yet."""

    recipe: Recipe
    network: Network
    limits: Limits | None
    start: Start | None = None
    optimizer: Optimizer | None = None
    # How many `partial_fit` has taken; None after a whole `fit`, which leaves only small steps to take.
    steps: int | None = None

    def seeing(self, matrices: Sequence[Array]) -> "Learner":
        """With limits that take in these training features."""
        if self.limits is None:
            return self
        return replace(self, limits=self.limits + Limits.of(matrices, self.network.widths[0]))


@dataclass(frozen=True)
class Beginning:
    learner: Learner
    start: Start
    optimizer: Optimizer
    plan: Plan
    seed: int


@dataclass(frozen=True)
class Whole:
    """The table that some rows are a sample of. `typical` numbers those of them that were drawn at random."""

    census: Census
    typical: Array
    validates: bool

    def typical_of(self, rows: Rows) -> Rows:
        numbers = np.asarray(rows.table.row_numbers)[slice(None) if rows.index is None else rows.index]
        return rows.take(np.flatnonzero(np.isin(numbers, self.typical)))


@dataclass(frozen=True)
class Job:
    """One call of `fit`, or of `partial_fit`, which goes on from `earlier` if there is one."""

    settings: Settings
    loss: Loss
    metrics: Metrics
    initial_weights: Any = None
    is_partial: bool = False
    classes: tuple[Any, ...] | None = None
    earlier: Learner | None = None

    def begin(
        self, given: Given, validation_data: Any, tell: Tell, whole: Whole | None = None
    ) -> tuple[Beginning, Rows, Rows | None]:
        """With the training rows and the validation rows."""
        settings = self.settings
        splitting, drawing, stepping = np.random.default_rng(settings.seed).spawn(3)
        census = whole.census if whole else None
        if self.earlier:
            self._check_unchanged(self.earlier)
            recipe, rows, validation = *_read_again(self.earlier.recipe, given, tell), None
        else:
            recipe, rows, validation = prepare(
                self.loss,
                given,
                validation_data,
                wishes=Wishes(settings.output, settings.outputs, settings.positive, classes=self.classes),
                metrics=self.metrics,
                validation_share=lambda rows: 0 if whole else validation_share(settings, rows),
                standardize=settings.standardize,
                generator=splitting,
                tell=tell,
                census=census,
                expects_more=self.is_partial,
            )
        widths = (recipe.encoder.width, *hidden_widths(settings), recipe.task.outputs)
        validates = whole.validates if whole else validation is not None
        height = census.height if census else len(rows)
        plan = make_plan(settings, self.loss, widths, height, validates)
        if self.earlier:
            learner, start = self._resumed(self.earlier, recipe, rows, plan, tell)
        else:
            dtype = choose_dtype(settings, rows, tell)
            typical = whole.typical_of(rows) if whole else rows
            learner, start = self._new(recipe, typical, widths, dtype, plan, drawing, tell)
        optimizer = learner.optimizer
        if optimizer is None or OPTIMIZERS[optimizer.rule] != plan.optimizer:
            optimizer = Optimizer(learner.network, plan.optimizer, gradient_scale=start.gradient_scale)
        optimizer.momentum, optimizer.weight_decay = settings.momentum, plan.weight_decay
        if self.is_partial and settings.learning_rate == "auto":
            plan = replace(plan, learning_rate=continued_rate(plan.learning_rate, learner.steps))
        steps = None if learner.steps is None else learner.steps + plan.epochs * -(-height // plan.batch_size)
        learner = replace(learner, start=start, optimizer=optimizer, steps=steps)
        return Beginning(learner, start, optimizer, plan, int(stepping.integers(1 << 62))), rows, validation

    def _check_unchanged(self, earlier: Learner) -> None:
        settings, recipe, network = self.settings, earlier.recipe, earlier.network
        classes = {str(name).removesuffix(".0") for name in recipe.task.classes or ()}
        unchanged = {
            "loss": self.loss.formula == recipe.loss.formula,
            "hidden": hidden_widths(settings) == network.widths[1:-1],
            "activation": settings.activation == network.activation,
            "dtype": str(settings.dtype) == "auto" or np.dtype(settings.dtype) == network.dtype,
            "metrics": [*self.metrics.names, *self.metrics.formulas]
            == [*recipe.metrics.names, *recipe.metrics.formulas],
            "classes": not self.classes or {str(name).removesuffix(".0") for name in self.classes} == classes,
        }
        for name in (name for name, is_same in unchanged.items() if not is_same):
            raise InputError(f"{name} has changed since the model was trained. Use fit, which starts afresh.")

    def _new(
        self,
        recipe: Recipe,
        rows: Rows,
        widths: Sequence[int],
        dtype: np.dtype[Any],
        plan: Plan,
        drawing: np.random.Generator,
        tell: Tell,
    ) -> tuple[Learner, Start]:
        settings, weights = self.settings, self.initial_weights
        weights = None if weights is None else checked_weights(weights, widths, "initial_weights")
        start = self._start(recipe, rows, dtype, plan, weights is not None)
        if not start.suits_float32 and dtype == np.float32 and str(settings.dtype) == "auto":
            tell("Training in float64: this loss is too large or too small for float32.")
            dtype = np.dtype(np.float64)
            start = self._start(recipe, rows, dtype, plan, weights is not None)
        network = Network(
            widths,
            settings.activation,
            dtype,
            offset=start.offset,
            scale=start.scale,
            stretched=start.stretched,
            learned=start.learned,
            learned_scale=start.learned_scale,
        )
        network.weights = weights or random_weights(widths, settings.activation, start, drawing)
        # A linear model is expected to extrapolate.
        limits = Limits.of([], widths[0]) if settings.standardize and len(widths) > 2 else None
        return Learner(
            recipe, network, limits, steps=0 if self.is_partial or not plan.epochs else None
        ), start

    def _resumed(
        self, earlier: Learner, recipe: Recipe, rows: Rows, plan: Plan, tell: Tell
    ) -> tuple[Learner, Start]:
        encoder, changed = grown(recipe.encoder, *all_features(rows), tell)
        origins = np.arange(encoder.width) if changed is None else changed
        # Always copies, so that the model stays as it was if this call fails.
        network = earlier.network.with_inputs(origins)
        optimizer = earlier.optimizer and earlier.optimizer.moved_to(network, origins)
        limits = earlier.limits and earlier.limits.with_inputs(origins)
        start = earlier.start
        if start is None:
            learned = replace(rows, constants={**rows.constants, **network.learned})
            start = self._start(recipe, learned, network.dtype, plan, weights_given=True)
            network.learned_scale |= start.learned_scale
        recipe = replace(recipe, encoder=encoder)
        return replace(earlier, recipe=recipe, network=network, limits=limits, optimizer=optimizer), start

    def _start(
        self, recipe: Recipe, rows: Rows, dtype: np.dtype[Any], plan: Plan, weights_given: bool
    ) -> Start:
        no_features = dict.fromkeys(rows.tables, np.empty((len(rows), 0)))
        labels = Bound.encoded(recipe, rows, no_features, dtype, self.settings.reduction)
        return find_start(labels, self.settings, plan, weights_given)


def _read_again(recipe: Recipe, given: Given, tell: Tell) -> tuple[Recipe, Rows]:
    """More training rows. The latest values of the formula's parameters are the ones that are saved."""
    rows = recipe.read(given, tell, weigh_as_in_training=True)
    check_domain(recipe.loss, recipe.task, rows)
    latest = {name: rows.constants.get(name, value) for name, value in recipe.constants.items()}
    return replace(recipe, constants=latest), rows
