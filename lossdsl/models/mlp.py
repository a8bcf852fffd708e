"""A multilayer perceptron trained on any formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lossdsl.data import Table
from lossdsl.data.convert import is_lazy
from lossdsl.data.notes import Notes, Tell
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.loss import Loss, apply_output
from lossdsl.models import engine, in_memory, model_file
from lossdsl.models.beginning import Job, Learner
from lossdsl.models.engine import Network, Weights
from lossdsl.models.in_memory import Fitted
from lossdsl.models.limits import Limits
from lossdsl.models.metrics import Metrics, automatic_scores
from lossdsl.models.model import UNSAVED, Model, NotFittedError, as_loss
from lossdsl.models.outcome import Outcome, continued
from lossdsl.models.problems import Bound
from lossdsl.models.recipe import Given, Recipe
from lossdsl.models.reporting import reporter_for
from lossdsl.models.rows import Rows
from lossdsl.models.settings import Settings, check_settings, hidden_widths, settings_of
from lossdsl.models.start import checked_weights

if TYPE_CHECKING:
    from lossdsl.models.partitioned.scoring import Scorer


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
        job = Job(self._settings(), *self._checked(), initial_weights)
        self._train(job, Given.of(X, y, sample_weight, inputs), validation_data)
        self._warn_if_interrupted()
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None, **inputs: Any
    ) -> Self:
        """One more epoch, on these rows. The first rows that a model sees settle its preprocessing.

        If they may lack some class, name them all in `classes`.
        """
        once = self._settings(epochs=1, validation_split=0, schedule="constant", patience=None)
        earlier, history = (self._learner, self.history_) if self.is_fitted else (None, {})
        if classes is not None and np.ndim(classes) != 1:
            raise InputError(f"classes must be a list of all the classes, not {classes!r}.")
        declared = None if classes is None else tuple(np.asarray(classes).tolist())
        job = Job(once, *self._checked(), is_partial=True, classes=declared, earlier=earlier)
        self._train(job, Given.of(X, y, sample_weight, inputs), None)
        self.history_ = continued(history, self.history_)
        if self.interrupted_:
            # The caller's own loop is the training, and it must stop too.
            raise KeyboardInterrupt
        return self

    def _evaluate(self, given: Given) -> dict[str, float]:
        bound = self._bind(given)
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
                "steps": self._learner.steps,
            },
        }
        arrays |= {"output.offset": network.offset, "output.scale": network.scale}
        if (limits := self._learner.limits) is not None:
            arrays |= {"limits.low": limits.low, "limits.high": limits.high}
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
        outcome = Outcome.from_state(description, arrays)
        steps = None if saved.get("steps") is None else max(0, int(saved["steps"]))
        model._keep(Fitted(Learner(recipe, network, limits, steps=steps), outcome))
        return model

    @property
    def _learner(self) -> Learner:
        if not self.is_fitted:
            raise NotFittedError
        return self._fitted_learner

    @property
    def _network(self) -> Network:
        return self._learner.network

    def _settings(self, **changes: Any) -> Settings:
        """Apart from the model and its reporter, so that they can travel to a worker."""
        return replace(Settings(**settings_of(self)), verbose=False, **changes)

    def _checked(self) -> tuple[Loss, Metrics]:
        loss = as_loss(self.loss)
        check_settings(self)
        if self.output != "auto":
            loss.with_output(self.output)  # Raises if the loss has another.
        return loss, Metrics(self.metrics)

    def _train(self, job: Job, given: Given, validation_data: Any) -> None:
        fit = in_memory.fit
        if is_lazy(given.features):
            from lossdsl.models.partitioned.fitting import fit
        self._keep(fit(job, given, validation_data, reporter_for(self.verbose)))

    def _keep(self, fitted: Fitted) -> None:
        self._fitted_learner = fitted.learner
        self._keep_training(fitted.learner.recipe, fitted.outcome)
        self.validation_rows_, self.scores_ = fitted.validation_rows, fitted.scores

    def _scores(self, table: Table, index: Array | None, tell: Tell) -> Array:
        limits, notes, scores = self._learner.limits, Notes(), []
        rows = Rows({"pred": table}, {}, {}, index=index)
        for start, features in self._recipe.packing.matrices(table, index, self._network.dtype, tell):
            if limits is not None:
                limits.apply(features, self.encoder_, rows.place, notes, start)
            scores.append(engine.predict(self._network, features, self.threads))
        notes.pass_on(tell)
        return scores[0] if len(scores) == 1 else np.concatenate(scores)

    def _scorer(self, given: Given) -> "Scorer":
        self._refuse_learned(given)
        matrices = [matrix for matrix, _ in self.weights_]
        return replace(
            super()._scorer(given), reduction=self.reduction, learned=self.learned_, matrices=matrices
        )

    def _refuse_learned(self, given: Given) -> None:
        for name in given.inputs.keys() & self.learned_.keys():
            raise InputError(f"{name} was learned in training, so it can't be given here.")

    def _bind(self, given: Given) -> Bound:
        self._refuse_learned(given)
        rows = self._recipe.read(given, self._tell)
        bound = Bound.of(self._recipe, rows, self._network.dtype, self.reduction, self._tell)
        bound.clip(self._learner.limits, self._tell)
        return bound
