"""A multilayer perceptron trained on any formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lossdsl.data import Table
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.loss import Loss, apply_output
from lossdsl.models import engine, model_file
from lossdsl.models.engine import Network, Weights
from lossdsl.models.limits import Limits
from lossdsl.models.metrics import Metrics, automatic_scores
from lossdsl.models.model import UNSAVED, Model, NotFittedError, as_loss
from lossdsl.models.outcome import Outcome
from lossdsl.models.plan import choose_dtype, make_plan, validation_share
from lossdsl.models.problems import Bound
from lossdsl.models.recipe import Given, Recipe, prepare
from lossdsl.models.reporting import Reporter, reporter_for
from lossdsl.models.settings import Settings, check_settings, hidden_widths, settings_of
from lossdsl.models.start import checked_weights, find_start, random_weights
from lossdsl.models.task import Wishes
from lossdsl.models.training import train


@dataclass(eq=False, repr=False)
class MLP(Settings, Model):
    """`MLP(loss, hidden=(64, 32), ...).fit(X, y)`. docs/training.md describes the settings."""

    def __post_init__(self) -> None:
        self._checked()

    def __repr__(self) -> str:
        changed = [f for f in fields(Settings)[1:] if repr(getattr(self, f.name)) != repr(f.default)]
        return (
            f"MLP({', '.join([repr(self.loss), *(f'{f.name}={getattr(self, f.name)!r}' for f in changed)])})"
        )

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        validation_data: Any = None,
        initial_weights: Sequence[tuple[ArrayLike, ArrayLike]] | None = None,
        **inputs: Any,
    ) -> Self:
        """Trains from scratch. After Ctrl-C it returns the best model so far, with `interrupted_` set."""
        loss, metrics = self._checked()
        reporter = reporter_for(self.verbose)
        splitting, drawing, stepping = np.random.default_rng(self.seed).spawn(3)
        recipe, training_rows, validation_rows = prepare(
            loss,
            Given.of(X, y, sample_weight, inputs),
            validation_data,
            wishes=Wishes(self.output, self.outputs, self.positive),
            metrics=metrics,
            validation_share=lambda rows: validation_share(self, rows),
            standardize=self.standardize,
            generator=splitting,
            tell=reporter.note,
        )
        widths = (recipe.encoder.width, *hidden_widths(self), recipe.task.outputs)
        weights = (
            None if initial_weights is None else checked_weights(initial_weights, widths, "initial_weights")
        )
        dtype = choose_dtype(self, training_rows, reporter.note)
        plan = make_plan(self, loss, widths, len(training_rows), validates=validation_rows is not None)
        training = Bound.of(recipe, training_rows, dtype, self.reduction, reporter.note)
        start = find_start(training, self, plan, weights_given=weights is not None)
        if not start.suits_float32 and dtype == np.float32 and str(self.dtype) == "auto":
            reporter.note("Training in float64: this loss is too large or too small for float32.")
            dtype = np.dtype(np.float64)
            training = Bound.of(recipe, training_rows, dtype, self.reduction, Reporter().note)
            start = find_start(training, self, plan, weights_given=weights is not None)
        # A linear model is expected to extrapolate.
        clips = self.standardize and len(widths) > 2
        limits = Limits.of(training.problem.features.values(), widths[0]) if clips else None
        validation = None
        if validation_rows is not None:
            validation = Bound.of(recipe, validation_rows, dtype, self.reduction, reporter.note)
            validation.clip(limits, reporter.note)
        network = Network(
            widths,
            self.activation,
            dtype,
            offset=start.offset,
            scale=start.scale,
            stretched=start.stretched,
            learned=start.learned,
            learned_scale=start.learned_scale,
        )
        network.weights = weights or random_weights(widths, self.activation, start, drawing)
        seed = int(stepping.integers(1 << 62))
        outcome = train(network, training, validation, self, plan, start, seed, reporter)
        self._keep(recipe, network, limits, outcome)
        self.validation_rows_ = validation_rows.index if validation_rows and validation_data is None else None
        self._warn_if_interrupted()
        return self

    def evaluate(self, X: Any, y: Any = None, sample_weight: Any = None, **inputs: Any) -> dict[str, float]:
        """The loss of the whole table as one batch, with the metrics that suit the task or were asked for."""
        bound = self._bind(Given.of(X, y, sample_weight, inputs))
        network = self._network
        scores = {"loss": engine.evaluate(network, bound.problem, self.threads)}
        if np.isnan(scores["loss"]):
            raise bound.explain("On these rows", network)
        if "pred" in bound.problem.features:
            pred = apply_output(
                self.output_, engine.predict(network, bound.problem.features["pred"], self.threads)
            )
            scores |= automatic_scores(self.task_, pred, bound.rows)
            scores |= self._recipe.metrics.score(self.task_, pred, bound.rows, self.learned_)
        return scores

    def value_and_grad(
        self, X: Any, y: Any = None, sample_weight: Any = None, **inputs: Any
    ) -> tuple[float, Weights]:
        """The loss of the whole table, and its gradient by `weights_` as [(dW, db), …]."""
        bound = self._bind(Given.of(X, y, sample_weight, inputs))
        value, gradients, _ = engine.value_and_grad(self._network, bound.problem, self.threads)
        if np.isnan(value):
            raise bound.explain("On these rows", self._network)
        return value, gradients

    @property
    def weights_(self) -> Weights:
        """A copy of each layer's (W of shape (in, out), b). They act on the encoded features. Assignable."""
        return self._network.weights

    @weights_.setter
    def weights_(self, weights: Sequence[tuple[ArrayLike, ArrayLike]]) -> None:
        self._network.weights = checked_weights(weights, self._network.widths, "weights_")

    @property
    def learned_(self) -> dict[str, float]:
        """The values of the formula's `learn` scalars."""
        return self._network.learned

    def save(self, path: model_file.FilePath) -> None:
        """Writes the whole file or none of it. `lossdsl.load` reads it."""
        description, arrays = self._recipe.state()
        network = self._network
        settings = {name: value for name, value in settings_of(self).items() if name not in UNSAVED}
        settings |= {"hidden": hidden_widths(self), "dtype": network.dtype.name}
        description |= {
            "model": "mlp",
            "settings": settings,
            "network": {
                "activation": network.activation,
                "layers": len(network.layers),
                "stretched": network.stretched,
                "learned": self.learned_,
            },
        }
        arrays |= {"output.offset": network.offset, "output.scale": network.scale}
        if self._limits is not None:
            arrays |= {"limits.low": self._limits.low, "limits.high": self._limits.high}
        for layer, (matrix, bias) in enumerate(self.weights_):
            arrays |= {f"layers.{layer}.weight": matrix, f"layers.{layer}.bias": bias}
        self._write(path, description, arrays)

    @classmethod
    def from_state(cls, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> "MLP":
        recipe = Recipe.from_state(description, arrays)
        settings = {**description["settings"], "hidden": tuple(description["settings"]["hidden"])}
        model = cls(recipe.loss_with_constants(), **settings, metrics=recipe.metrics.entries or None)
        saved = description["network"]
        weights = [(arrays[f"layers.{i}.weight"], arrays[f"layers.{i}.bias"]) for i in range(saved["layers"])]
        widths = (recipe.encoder.width, *(len(bias) for _, bias in weights[:-1]), recipe.task.outputs)
        dtype, offset, scale = np.dtype(settings["dtype"]), arrays["output.offset"], arrays["output.scale"]
        network = Network(
            widths,
            saved["activation"],
            dtype,
            offset=offset,
            scale=scale,
            stretched=saved["stretched"],
            learned=saved["learned"],
        )
        network.weights = checked_weights(weights, widths, "The weights")
        limits = Limits(arrays["limits.low"], arrays["limits.high"]) if "limits.low" in arrays else None
        model._keep(recipe, network, limits, Outcome.from_state(description, arrays))
        return model

    @property
    def _network(self) -> Network:
        if not self.is_fitted:
            raise NotFittedError
        return self._fitted_network

    def _checked(self) -> tuple[Loss, Metrics]:
        loss = as_loss(self.loss)
        check_settings(self)
        if self.output != "auto":
            loss.with_output(self.output)  # Raises if the loss has another.
        return loss, Metrics(self.metrics)

    def _keep(self, recipe: Recipe, network: Network, limits: Limits | None, outcome: Outcome) -> None:
        self._fitted_network, self._limits = network, limits
        self._keep_training(recipe, outcome)

    def _scores(self, table: Table) -> Array:
        features = self.encoder_.transform(table, None, self._network.dtype, self._tell)
        if self._limits is not None:
            self._limits.apply(features, self.encoder_, table.place, self._tell)
        return engine.predict(self._network, features, self.threads)

    def _bind(self, given: Given) -> Bound:
        for name in given.inputs.keys() & self.learned_.keys():
            raise InputError(f"{name} was learned in training, so it can't be given here.")
        rows = self._recipe.read(given, self._tell)
        bound = Bound.of(self._recipe, rows, self._network.dtype, self.reduction, self._tell)
        bound.clip(self._limits, self._tell)
        return bound
