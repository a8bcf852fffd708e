"""LightGBM and XGBoost behind one interface: grow a round of trees, score rows, and go to and from bytes."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from lossdsl.boosting import profile
from lossdsl.data.table import Array
from lossdsl.errors import InputError, did_you_mean
from lossdsl.extras import require

Derivatives = Callable[[Array], tuple[Array, Array]]

_RESERVED = {
    "the formula is the objective": ("objective", "objective_type", "app", "application"),
    "the best constant is the start": ("base_score", "boost_from_average"),
    "set outputs": ("num_class", "num_classes", "num_target"),
    "set metrics": ("metric", "eval_metric", "metric_types"),
    "set n_estimators": ("num_boost_round", "num_iterations", "num_round", "num_trees", "n_iter"),
    "set learning_rate": ("eta", "shrinkage_rate"),
    "set patience": ("early_stopping_round", "early_stopping", "n_iter_no_change"),
}
# Settings under which the engine must choose the leaves' values itself.
_BINDING_LEAVES = (
    "monotone_constraints",
    "max_delta_step",
    "linear_tree",
    "num_parallel_tree",
    "multi_strategy",
)


@dataclass(frozen=True)
class Part:
    """Encoded rows. The booster sees no labels: the formula's derivatives are all it needs."""

    features: Array
    weights: Array | None


@dataclass(frozen=True)
class Growth:
    outputs: int
    learning_rate: float
    seed: int
    threads: int | None
    params: Mapping[str, Any]


class Booster(ABC):
    """Trees in training. Scores are (rows, outputs), start at 0, and may be overwritten by the next round."""

    name: ClassVar[str]
    conventions: ClassVar[profile.Conventions]
    learning_rate: float
    # Whether later rounds leave the earlier trees as they were, so that they can be cut off.
    only_adds: bool
    # Whether a round adds one tree for each output, whose leaves may be set to any constants.
    has_free_leaves: bool

    @abstractmethod
    def __init__(self, parts: Sequence[Part], growth: Growth) -> None:
        """The first part is for training, and a second for validation."""

    @abstractmethod
    def grow(self, derivatives: Derivatives) -> None: ...

    @abstractmethod
    def scores(self, part: int) -> Array: ...

    @abstractmethod
    def limit_leaves(self, longest_step: float) -> None: ...

    @abstractmethod
    def leaves(self, part: int) -> Array:
        """(rows, outputs): the number of each row's leaf in the latest round."""

    @abstractmethod
    def set_leaves(self, values: Sequence[Mapping[int, float]]) -> None:
        """For each output of the latest round, by their numbers. `dump` shows them, but `scores` doesn't."""

    @property
    @abstractmethod
    def rounds(self) -> int:
        """How many it holds. LightGBM keeps none in which it found no split."""

    @abstractmethod
    def dump(self, rounds: int) -> bytes:
        """The first rounds, in the booster's own format."""

    @classmethod
    @abstractmethod
    def parse(cls, trees: bytes) -> Any:
        """The library's own Booster."""

    @classmethod
    @abstractmethod
    def predict(cls, booster: Any, features: Array, threads: int | None) -> Array: ...

    @classmethod
    @abstractmethod
    def _error(cls) -> type[Exception]: ...

    @classmethod
    def library(cls) -> ModuleType:
        return require(cls.name, cls.name)

    @classmethod
    def check_params(cls, params: Mapping[str, Any]) -> None:
        for reason, names in _RESERVED.items():
            for name in params.keys() & names:
                raise InputError(f"Boosted doesn't pass {name} on to {cls.name}: {reason}.")

    @classmethod
    @contextmanager
    def complaining(cls) -> Iterator[None]:
        """Reports the library's refusal without its native stack trace."""
        try:
            yield
        except cls._error() as error:
            raise InputError(f"{cls.name} says: {str(error).partition('Stack trace')[0].strip()}") from None


class LightGBM(Booster):
    name = "lightgbm"
    conventions = profile.LIGHTGBM

    def __init__(self, parts: Sequence[Part], growth: Growth) -> None:
        lightgbm = self.library()
        params: dict[str, Any] = {"seed": growth.seed, "num_threads": growth.threads or 0, "verbosity": -1}
        main_names = self._main_names()
        params |= {main_names.get(name, name): value for name, value in growth.params.items()}
        params |= {"objective": "none", "metric": "None", "num_class": growth.outputs}
        params |= {"learning_rate": growth.learning_rate}
        self.learning_rate = growth.learning_rate
        self.only_adds = params.get("boosting") != "dart"
        is_bound = params.get("boosting") in ("rf", "random_forest") or _uses_any(params, _BINDING_LEAVES)
        self.has_free_leaves = self.only_adds and not is_bound
        self._features = [part.features for part in parts]
        self._sets: list[Any] = []
        for part in parts:
            label, reference = np.zeros(len(part.features), np.float32), next(iter(self._sets), None)
            self._sets.append(lightgbm.Dataset(part.features, label, reference, part.weights, params=params))
        self._booster = lightgbm.Booster(params, self._sets[0])
        for validation in self._sets[1:]:
            self._booster.add_valid(validation, "validation")
        self._can_split = any(self._sets[0].feature_num_bin(i) > 1 for i in range(parts[0].features.shape[1]))

    def grow(self, derivatives: Derivatives) -> None:
        def objective(scores: Array, dataset: Any) -> list[Array]:
            return [array.ravel("F") for array in derivatives(scores.reshape(len(scores), -1))]

        if self._can_split:
            self._booster.update(fobj=objective)

    def scores(self, part: int) -> Array:
        if not part and not self.only_adds:
            # Asked for its training scores, DART would already drop the next round's trees.
            return self.predict(self._booster, self._features[0], None).reshape(len(self._features[0]), -1)
        # A metric is the only public way to the scores that LightGBM keeps up to date.
        seen = []

        def metric(scores: Array, dataset: Any) -> list[Any]:
            seen.append(scores.reshape(len(scores), -1))
            return []

        (self._booster.eval_valid if part else self._booster.eval_train)(metric)
        return seen[0]

    def limit_leaves(self, longest_step: float) -> None:
        self._booster.reset_parameter({"max_delta_step": longest_step})

    def leaves(self, part: int) -> Array:
        threads = self._booster.params["num_threads"]
        leaves = self._booster.predict(
            self._features[part], self.rounds - 1, 1, pred_leaf=True, num_threads=threads
        )
        return np.reshape(leaves, (len(leaves), -1))

    def set_leaves(self, values: Sequence[Mapping[int, float]]) -> None:
        for tree, by_leaf in enumerate(values, (self.rounds - 1) * len(values)):
            for leaf, value in by_leaf.items():
                self._booster.set_leaf_output(tree, leaf, value)

    @property
    def rounds(self) -> int:
        return int(self._booster.current_iteration())

    def dump(self, rounds: int) -> bytes:
        return str(self._booster.model_to_string(rounds)).encode()

    @classmethod
    def parse(cls, trees: bytes) -> Any:
        return cls.library().Booster(model_str=trees.decode())

    @classmethod
    def predict(cls, booster: Any, features: Array, threads: int | None) -> Array:
        return np.asarray(booster.predict(features, raw_score=True, num_threads=threads or 0))

    @classmethod
    def check_params(cls, params: Mapping[str, Any]) -> None:
        """LightGBM itself ignores a name that it doesn't know."""
        known = cls._main_names()
        super().check_params({known.get(name, name): value for name, value in params.items()})
        for name in params.keys() - known.keys() if known else ():
            raise InputError(
                f"lightgbm has no parameter '{name}'. {did_you_mean(name, known.values())}".strip()
            )

    @classmethod
    def _main_names(cls) -> dict[str, str]:
        """Each parameter's main name by all of its names; empty if this version doesn't list them."""
        aliases = getattr(cls.library().basic, "_ConfigAliases", None)
        listed: dict[str, list[str]] = getattr(aliases, "_get_all_param_aliases", dict)()
        return {name: main for main, names in listed.items() for name in (main, *names)}

    @classmethod
    def _error(cls) -> type[Exception]:
        error: type[Exception] = cls.library().basic.LightGBMError
        return error


class XGBoost(Booster):
    name = "xgboost"
    conventions = profile.XGBOOST

    def __init__(self, parts: Sequence[Part], growth: Growth) -> None:
        xgboost = self.library()
        main_names = {"random_state": "seed", "n_jobs": "nthread"}
        params: dict[str, Any] = {
            "seed": growth.seed,
            "nthread": growth.threads or 0,
            "validate_parameters": True,
        }
        params |= {main_names.get(name, name): value for name, value in growth.params.items()}
        params |= {"base_score": 0.0, "learning_rate": growth.learning_rate}
        self.learning_rate = growth.learning_rate
        self.only_adds = params.get("booster", "gbtree") == "gbtree"
        self.has_free_leaves = self.only_adds and not _uses_any(params, _BINDING_LEAVES)
        self._set_leaves: list[Mapping[int, float]] = []
        self._sets = [
            xgboost.DMatrix(
                part.features,
                np.zeros((len(part.features), growth.outputs), np.float32),
                weight=part.weights,
                nthread=params["nthread"],
            )
            for part in parts
        ]
        self._booster = xgboost.Booster(params, self._sets)

    def grow(self, derivatives: Derivatives) -> None:
        self._booster.update(
            self._sets[0], self.rounds, lambda scores, _: derivatives(scores.reshape(len(scores), -1))
        )

    def scores(self, part: int) -> Array:
        scores: Array = self._booster.predict(self._sets[part], output_margin=True)
        return scores.reshape(len(scores), -1)

    def limit_leaves(self, longest_step: float) -> None:
        self._booster.set_param("max_delta_step", longest_step)

    def leaves(self, part: int) -> Array:
        leaves: Array = self._booster[self.rounds - 1].predict(self._sets[part], pred_leaf=True)
        return leaves.reshape(len(leaves), -1).astype(int)

    def set_leaves(self, values: Sequence[Mapping[int, float]]) -> None:
        self._set_leaves += values

    @property
    def rounds(self) -> int:
        return int(self._booster.num_boosted_rounds())

    def dump(self, rounds: int) -> bytes:
        booster = self._booster if rounds == self.rounds else self._booster[:rounds]
        if self._set_leaves:
            # Only a saved model can be edited. It keeps a leaf's value in place of a threshold.
            model = json.loads(booster.save_raw("json"))
            trees = model["learner"]["gradient_booster"]["model"]["trees"]
            for tree, by_leaf in zip(trees, self._set_leaves, strict=False):
                for leaf, value in by_leaf.items():
                    tree["split_conditions"][leaf] = tree["base_weights"][leaf] = value
            booster = self.parse(json.dumps(model).encode())
        return bytes(booster.save_raw("ubj"))

    @classmethod
    def parse(cls, trees: bytes) -> Any:
        return cls.library().Booster(model_file=bytearray(trees))

    @classmethod
    def predict(cls, booster: Any, features: Array, threads: int | None) -> Array:
        booster.set_param("nthread", threads or 0)
        return np.asarray(
            booster.predict(cls.library().DMatrix(features, nthread=threads), output_margin=True)
        )

    @classmethod
    def _error(cls) -> type[Exception]:
        error: type[Exception] = cls.library().core.XGBoostError
        return error


def _uses_any(params: Mapping[str, Any], names: Sequence[str]) -> bool:
    return any(params.get(name) is not None for name in names)


BOOSTERS: dict[str, type[Booster]] = {kind.name: kind for kind in (LightGBM, XGBoost)}
