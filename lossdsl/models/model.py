"""What every kind of fitted model can do, given its raw scores."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

import lossdsl.loss
from lossdsl.data import FeatureEncoder, Table, as_table
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.loss import Loss, apply_output
from lossdsl.models import model_file
from lossdsl.models.outcome import Outcome
from lossdsl.models.recipe import Recipe
from lossdsl.models.reporting import Reporter, reporter_for
from lossdsl.models.rows import WEIGHT
from lossdsl.models.task import Task

# Settings that stay out of the file. The recipe holds the first two; the others belong to the process.
UNSAVED = ("loss", "metrics", "threads", "verbose")


def as_loss(loss: Loss | str) -> Loss:
    if not isinstance(loss, str | Loss):
        raise InputError(f"loss must be a formula or a Loss, not {type(loss).__name__}.")
    return lossdsl.loss.compile(loss) if isinstance(loss, str) else loss


class NotFittedError(InputError, AttributeError):
    def __init__(self, message: str = "The model isn't trained yet. Call fit first.") -> None:
        super().__init__(message)


class Model(ABC):
    # What `history_` has one entry for.
    step_name = "epoch"
    verbose: bool | Reporter
    _fitted_recipe: Recipe | None = None

    @abstractmethod
    def _scores(self, table: Table) -> Array:
        """(rows, outputs), before the output link."""

    @abstractmethod
    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, **inputs: Any
    ) -> dict[str, float]: ...

    def predict(self, X: Any) -> Array:
        """What the formula calls `pred`: (rows,) for one output, else (rows, outputs), or a mask's shape."""
        pred, targets = self._pred(X), self.task_.targets
        if targets and targets.shape and np.prod(targets.shape) == pred.shape[1]:
            return pred.reshape(len(pred), *targets.shape)
        return pred[:, 0] if pred.shape[1] == 1 else pred

    def predict_proba(self, X: Any) -> Array:
        """One column for each of `classes_`, or for each label of a multi-label task."""
        return self._classifier().probabilities(self._pred(X))

    def predict_class(self, X: Any) -> Array:
        """One of `classes_` for each row, or a 0 or 1 for each label of a multi-label task."""
        chosen = self._classifier().chosen(self._pred(X))
        return chosen if self.classes_ is None else np.asarray(self.classes_[chosen])

    @property
    def is_fitted(self) -> bool:
        return self._fitted_recipe is not None

    @property
    def task_(self) -> Task:
        return self._recipe.task

    @property
    def classes_(self) -> Array | None:
        """The classes in the order of their numbers; None unless each row has one class."""
        return None if self.task_.classes is None else np.array(self.task_.classes)

    @property
    def output_(self) -> str:
        return self.task_.link

    @property
    def outputs_(self) -> int:
        return self.task_.outputs

    @property
    def encoder_(self) -> FeatureEncoder:
        return self._recipe.encoder

    @property
    def target_names_(self) -> list[str]:
        return list(self.task_.targets.names) if self.task_.targets else []

    @property
    def bound_columns_(self) -> dict[str, str]:
        """The column that each per-row input was read from in training."""
        return {name: column for name, column in self._recipe.bound.items() if name != WEIGHT}

    @property
    def weight_column_(self) -> str | None:
        return self._recipe.bound.get(WEIGHT)

    @property
    def _recipe(self) -> Recipe:
        if self._fitted_recipe is None:
            raise NotFittedError
        return self._fitted_recipe

    def _keep_training(self, recipe: Recipe, outcome: Outcome) -> None:
        self._fitted_recipe = recipe
        self.history_ = outcome.history
        self.best_epoch_ = outcome.best_epoch
        self.interrupted_ = outcome.interrupted
        self.validation_rows_: Array | None = None

    def _warn_if_interrupted(self) -> None:
        if self.interrupted_ and not self.verbose:
            warnings.warn("Training was interrupted; the model is the best so far.", stacklevel=3)

    def _write(
        self, path: model_file.FilePath, description: dict[str, Any], arrays: dict[str, Array]
    ) -> None:
        ending, curves = Outcome(self.history_, self.best_epoch_, self.interrupted_).state()
        model_file.write(path, description | ending, arrays | curves)

    def _tell(self, note: str) -> None:
        reporter_for(self.verbose).note(note)

    def _pred(self, X: Any) -> Array:
        link = self.output_
        if isinstance(X, Mapping):
            raise InputError("predict takes one array or data frame, not a dict.")
        return np.asarray(apply_output(link, self._scores(as_table(X))))

    def _classifier(self) -> Task:
        if self.task_.kind == "regression":
            raise InputError("This model predicts numbers, not classes. Use predict.")
        return self.task_
