"""What every kind of fitted model can do, given its raw scores."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

import lossdsl.loss
from lossdsl.data import FeatureEncoder, Table, as_table
from lossdsl.data.convert import is_lazy
from lossdsl.data.notes import Tell
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.loss import Loss, apply_output
from lossdsl.models import model_file
from lossdsl.models.outcome import Outcome
from lossdsl.models.recipe import Given, Recipe
from lossdsl.models.reporting import Reporter, reporter_for
from lossdsl.models.rows import WEIGHT
from lossdsl.models.task import Task

if TYPE_CHECKING:
    from lossdsl.models.partitioned.scoring import Scorer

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
    threads: int | None
    _fitted_recipe: Recipe | None = None

    @abstractmethod
    def _scores(self, table: Table, index: Array | None, tell: Tell) -> Array:
        """(rows, outputs) before the output link, for the rows in `index` (None: all)."""

    @abstractmethod
    def _evaluate(self, given: Given) -> dict[str, float]:
        """For rows in memory."""

    def evaluate(self, X: Any, y: Any = None, sample_weight: Any = None, **inputs: Any) -> dict[str, float]:
        """The loss of the whole table as one batch, with the metrics that suit the task or were asked for."""
        given = Given.of(X, y, sample_weight, inputs)
        if not is_lazy(X):
            return self._evaluate(given)
        from lossdsl.models.partitioned.inference import evaluate

        return evaluate(self._portable()._scores, self._scorer(given), given, self.threads, self._tell)

    def predict(self, X: Any) -> Array:
        """What the formula calls `pred`: (rows,) for one output, else (rows, outputs), or a mask's shape."""
        return self._presented(X, self.task_.shaped)

    def predict_proba(self, X: Any) -> Array:
        """One column for each of `classes_`, or for each label of a multi-label task."""
        return self._presented(X, self._classifier().probabilities)

    def predict_class(self, X: Any) -> Array:
        """One of `classes_` for each row, or a 0 or 1 for each label of a multi-label task."""
        return self._presented(X, self._classifier().named_choice)

    def predict_part(self, table: Table, tell: Tell) -> Array:
        """`pred` as (rows, outputs), with notes going to `tell`."""
        return np.asarray(apply_output(self.output_, self._scores(table, None, tell)))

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

    def _presented(self, X: Any, present: Callable[[Array], Array]) -> Array:
        if isinstance(X, Mapping):
            raise InputError("predict takes one array or data frame, not a dict.")
        if not is_lazy(X):
            return present(self.predict_part(as_table(X), self._tell))
        from lossdsl.models.partitioned.inference import predict

        return cast(
            Array, predict(self._portable().predict_part, present, self._recipe, X, self.threads, self._tell)
        )

    def _portable(self) -> Self:
        """For threads and workers, which each take a part of the rows."""
        model = copy.copy(self)
        model.verbose, model.threads = False, 1
        return model

    def _scorer(self, given: Given) -> "Scorer":
        from lossdsl.models.partitioned.scoring import Scorer

        return Scorer(self._recipe)

    def _classifier(self) -> Task:
        if self.task_.kind == "regression":
            raise InputError("This model predicts numbers, not classes. Use predict.")
        return self.task_
