"""scikit-learn estimators over `MLP`, for `Pipeline`, `GridSearchCV` and the like."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from lossdsl.data import Table, as_table
from lossdsl.data.table import Array
from lossdsl.data.text import TextColumn
from lossdsl.errors import InputError
from lossdsl.loss import Loss
from lossdsl.models.mlp import MLP
from lossdsl.models.model import as_loss
from lossdsl.models.settings import Settings, settings_of

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError("lossdsl.sklearn needs scikit-learn: pip install 'lossdsl[sklearn]'") from error

__all__ = ["LossClassifier", "LossRegressor"]


@dataclass(eq=False, repr=False)
class _Estimator(Settings, BaseEstimator):  # type: ignore[misc]
    """Takes `MLP`'s settings. `inputs` gives the formula's inputs as numbers or as names of columns of X."""

    _: KW_ONLY
    inputs: Mapping[str, Any] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, X: Any, y: Any, sample_weight: Any, inputs: Mapping[str, Any], **settings: Any) -> None:
        features = self._features(X, reset=True)
        if isinstance(self.dtype, str) and self.dtype == "auto":
            # scikit-learn's convention: float64, unless the features are float32.
            is_single = features.matrix is not None and features.matrix.dtype == np.float32
            settings["dtype"] = "auto" if is_single else "float64"
        self.model_ = MLP(**settings_of(self) | settings)
        self.model_.fit(features, y, sample_weight, **{**(self.inputs or {}), **inputs})
        self.n_iter_ = len(self.model_.history_["loss"])
        if self.model_.interrupted_:
            raise KeyboardInterrupt  # So that a search over many fits stops too.

    def _features(self, X: Any, reset: bool = False) -> Table:
        if not reset:
            check_is_fitted(self, "model_")
        # Frames keep their text and their names; anything else must be a matrix of numbers.
        is_frame = hasattr(X, "columns")
        checks = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
        return as_table(validate_data(self, X, reset=reset, skip_check_array=is_frame, **checks))

    def _require(self, y: Any) -> None:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")


@dataclass(eq=False, repr=False)
class LossRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor that minimises `loss`. The fitted `MLP` is `model_`."""

    loss: Loss | str = "mse"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **inputs: Any) -> Self:
        self._require(y)
        masks = as_loss(self.loss).masks_missing_labels
        y = check_array(
            y,
            ensure_2d=False,
            dtype="numeric",
            ensure_all_finite="allow-nan" if masks else True,
            input_name="y",
        )
        self._fit(X, y, sample_weight, inputs)
        self._gives_a_column = y.ndim == 2 and self.model_.outputs_ == 1
        return self

    def predict(self, X: Any) -> Array:
        features = self._features(X)
        pred = self.model_.predict(features)
        return pred[:, None] if self._gives_a_column else pred

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(eq=False, repr=False)
class LossClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier that minimises `loss`. The fitted `MLP` is `model_`; its classes index `classes_`."""

    loss: Loss | str = "cross_entropy_logits"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **inputs: Any) -> Self:
        self._require(y)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if self.positive is not None and self.positive not in classes.tolist():
            raise InputError(f"positive={self.positive!r} is not one of the classes, {classes.tolist()}.")
        positive = None if self.positive is None else classes.tolist().index(self.positive)
        # As categories, the numbers are classes under any formula.
        categories = TextColumn.from_objects(
            [str(number) for number in range(len(classes))], categorical=True
        )
        target = Table(("0",), [categories[numbers]], len(numbers), named=False)
        self._fit(X, target, sample_weight, inputs, positive=positive)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """One column for each of `classes_`, whichever is `positive`."""
        features = self._features(X)
        return self.model_.predict_proba(features)[:, np.argsort(np.asarray(self.model_.classes_))]

    def predict(self, X: Any) -> Array:
        features = self._features(X)
        return np.asarray(self.classes_[self.model_.predict_class(features)])
