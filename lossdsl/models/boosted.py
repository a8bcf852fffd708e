"""Gradient-boosted trees trained on any formula, by LightGBM or XGBoost."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np

from lossdsl.boosting.batch import check_boostable
from lossdsl.data import Table
from lossdsl.data.notes import Tell
from lossdsl.data.table import Array
from lossdsl.errors import InputError
from lossdsl.loss import OUTPUTS, Loss, apply_output
from lossdsl.models import model_file
from lossdsl.models.boosters import BOOSTERS, Growth, Part
from lossdsl.models.metrics import Metrics, automatic_scores
from lossdsl.models.model import UNSAVED, Model, NotFittedError, as_loss
from lossdsl.models.outcome import Outcome
from lossdsl.models.recipe import Given, Recipe, prepare
from lossdsl.models.reporting import Reporter, reporter_for
from lossdsl.models.rounds import Forest, Rounds, batch_of, naming_rows
from lossdsl.models.settings import Auto, Checks
from lossdsl.models.task import Wishes

_USUAL_PATIENCE = 20


class Boosted(Model):
    """`Boosted(loss, engine="lightgbm", ...).fit(X, y)`. docs/boosters.md describes the settings.

    Other keywords, such as `max_depth`, go to the engine.
    """

    step_name = "round"

    def __init__(
        self,
        loss: Loss | str,
        engine: str = "lightgbm",
        output: str = "auto",
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        validation_split: float = 0,
        seed: int | None = 0,
        *,
        patience: int | Auto | None = "auto",
        hessian: str = "safe",
        outputs: int | None = None,
        positive: str | float | None = None,
        metrics: Sequence[str | Loss] | str | None = None,
        threads: int | None = None,
        verbose: bool | Reporter = False,
        **engine_params: Any,
    ) -> None:
        self.loss, self.engine, self.output, self.outputs = loss, engine, output, outputs
        self.n_estimators, self.learning_rate, self.hessian = n_estimators, learning_rate, hessian
        self.validation_split, self.seed, self.positive = validation_split, seed, positive
        self.metrics, self.threads = metrics, threads
        # Both engines' users know patience by this name, and LightGBM's silence it with verbose=-1.
        self.patience = engine_params.pop("early_stopping_rounds", patience)
        self.verbose = verbose if isinstance(verbose, Reporter) else (verbose or 0) > 0
        self.engine_params = engine_params
        self._checked()

    def __repr__(self) -> str:
        defaults = signature(Boosted).parameters
        changed = {name: x for name, x in self._settings().items() if repr(x) != repr(defaults[name].default)}
        shown = [f"{name}={value!r}" for name, value in (changed | self.engine_params).items()]
        return f"Boosted({', '.join(shown).removeprefix('loss=')})"

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, validation_data: Any = None, **inputs: Any
    ) -> Self:
        """Trains from scratch. After Ctrl-C it returns the best model so far, with `interrupted_` set."""
        loss, metrics = self._checked()
        if isinstance(X, Mapping):
            raise InputError("Boosted takes one array or data frame as X, not a dict.")
        reporter = reporter_for(self.verbose)
        splitting, sampling = np.random.default_rng(self.seed).spawn(2)
        recipe, training, validation = prepare(
            loss,
            Given.of(X, y, sample_weight, inputs),
            validation_data,
            wishes=Wishes(self.output, self.outputs, self.positive),
            metrics=metrics,
            validation_share=lambda rows: self.validation_split,
            standardize=False,
            generator=splitting,
            tell=reporter.note,
        )
        all_rows = [training] if validation is None else [training, validation]
        parts = [
            Part(
                recipe.encoder.transform(rows.table, rows.index, _precision(recipe, rows.table), self._tell),
                rows.weights,
            )
            for rows in all_rows
        ]
        seed = int(sampling.integers(1 << 31) if self.seed is None else self.seed % (1 << 31))
        growth = Growth(recipe.task.outputs, self.learning_rate, seed, self.threads, self.engine_params)
        kind = BOOSTERS[self.engine]
        with kind.complaining():
            rounds = Rounds(kind(parts, growth), recipe, all_rows, exact=self.hessian == "exact")
            patience = _USUAL_PATIENCE if self.patience == "auto" else self.patience
            forest, outcome = rounds.run(self.n_estimators, patience, reporter)
        self._keep(recipe, forest, outcome)
        self.validation_rows_ = validation.index if validation and validation_data is None else None
        self._warn_if_interrupted()
        return self

    def _evaluate(self, given: Given) -> dict[str, float]:
        recipe = self._recipe
        rows = recipe.read(given, self._tell)
        scores = self._scores(rows.table, rows.index, self._tell)
        with naming_rows("On these rows", rows):
            loss = batch_of(recipe, rows).mean_loss(scores)
        pred = apply_output(self.output_, scores)
        asked = recipe.metrics.score(self.task_, pred, rows, {})
        return {"loss": loss} | automatic_scores(self.task_, pred, rows) | asked

    @property
    def initial_score_(self) -> Array:
        """The best constant raw score of each output."""
        return self._forest.start.copy()

    @property
    def n_estimators_(self) -> int:
        """The rounds that were kept. Each has a tree for every output."""
        return self._forest.rounds

    @cached_property
    def booster_(self) -> Any:
        """The engine's own Booster, over `encoder_.input_names`; None if there are no trees."""
        forest = self._forest
        with BOOSTERS[forest.engine].complaining():
            return BOOSTERS[forest.engine].parse(forest.trees) if forest.rounds else None

    def save(self, path: model_file.FilePath) -> None:
        """Writes the whole file or none of it. `lossdsl.load` reads it."""
        (description, arrays), forest = self._recipe.state(), self._forest
        description |= {
            "model": "boosted",
            "settings": {name: value for name, value in self._settings().items() if name not in UNSAVED},
            "engine_params": self.engine_params,
            "forest": {"engine": forest.engine, "rounds": forest.rounds},
        }
        arrays |= {"output.offset": forest.start, "output.scale": forest.unit}
        arrays |= {"trees": np.frombuffer(forest.trees, np.uint8)}
        self._write(path, description, arrays)

    @classmethod
    def from_state(cls, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Boosted":
        recipe = Recipe.from_state(description, arrays)
        settings = description["settings"] | description["engine_params"]
        model = cls(recipe.loss_with_constants(), **settings, metrics=recipe.metrics.entries or None)
        start, unit, trees = arrays["output.offset"], arrays["output.scale"], arrays["trees"].tobytes()
        forest = Forest(start=start, unit=unit, trees=trees, **description["forest"])
        model._keep(recipe, forest, Outcome.from_state(description, arrays))
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "booster_"}

    @property
    def _forest(self) -> Forest:
        if not self.is_fitted:
            raise NotFittedError
        return self._fitted_forest

    def _settings(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in signature(Boosted).parameters if name != "engine_params"
        }

    def _checked(self) -> tuple[Loss, Metrics]:
        loss, check = as_loss(self.loss), Checks(self)
        check.choice("engine", BOOSTERS)
        check.choice("output", ("auto", *OUTPUTS))
        check.choice("hessian", ("safe", "exact"))
        check.whole("n_estimators", 0)
        check.whole("outputs", 1, None)
        check.whole("patience", 1, "auto", None)
        check.whole("seed", 0, None)
        check.whole("threads", 1, None)
        check.fraction("validation_split")
        check.number("learning_rate", "a number above 0", lambda x: x > 0)
        if loss.learned:
            raise InputError(
                f"Boosted can't learn '{loss.learned[0]}'. Declare it with param, or make it another output."
            )
        check_boostable(loss)
        if self.output != "auto":
            loss.with_output(self.output)  # Raises if the loss has another.
        BOOSTERS[self.engine].library()
        BOOSTERS[self.engine].check_params(self.engine_params)
        return loss, Metrics(self.metrics)

    def _keep(self, recipe: Recipe, forest: Forest, outcome: Outcome) -> None:
        self._fitted_forest = forest
        vars(self).pop("booster_", None)
        self._keep_training(recipe, outcome)

    def _scores(self, table: Table, index: Array | None, tell: Tell) -> Array:
        parts = self._recipe.packing.matrices(table, index, _precision(self._recipe, table), tell)
        raw = np.concatenate([self._raw(features) for _, features in parts])
        scores: Array = self._forest.start + self._forest.unit * raw
        return scores

    def _raw(self, features: Array) -> Array:
        forest, shape = self._forest, (len(features), self.outputs_)
        if not (forest.rounds and len(features)):
            return np.zeros(shape)
        return BOOSTERS[forest.engine].predict(self.booster_, features, self.threads).reshape(shape)


def _precision(recipe: Recipe, table: Table) -> type:
    """float64 would only copy a float32 matrix, but a timestamp needs its digits."""
    is_narrow = table.matrix is not None and table.matrix.dtype == np.float32 and not recipe.encoder.flagged
    return np.float32 if is_narrow else np.float64
