"""The MLP's settings, and checks for any model's. Importing this does not import Numba."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.errors import InputError, did_you_mean
from lossdsl.models.reporting import Reporter

if TYPE_CHECKING:
    from lossdsl.loss import Loss

Auto: TypeAlias = Literal["auto"]

SCHEDULES = ("constant", "cosine", "linear", "plateau")


@dataclass(eq=False, repr=False)
class Settings:
    """docs/training.md explains each one. "auto" is chosen from the formula and the data by `fit`."""

    loss: "Loss | str"
    hidden: Sequence[int] | int = (64, 32)
    _: KW_ONLY
    activation: str = "relu"
    output: str = "auto"
    outputs: int | None = None
    optimizer: str = "auto"
    learning_rate: float | Auto = "auto"
    schedule: str = "auto"
    weight_decay: float | Auto = "auto"
    dropout: float = 0.0
    batch_size: int | Auto | None = "auto"
    epochs: int | Auto = "auto"
    validation_split: float | Auto = "auto"
    standardize: bool = True
    shuffle: bool = True
    momentum: float = 0.0
    patience: int | Auto | None = "auto"
    reduction: str = "mean"
    metrics: "Sequence[str | Loss] | str | None" = None
    positive: str | float | None = None
    seed: int | None = 0
    dtype: DTypeLike = "auto"
    threads: int | None = None
    verbose: bool | Reporter = False


def settings_of(settings: Settings) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in fields(Settings)}


def hidden_widths(settings: Settings) -> tuple[int, ...]:
    hidden: Any = settings.hidden
    widths: Any = (hidden,) if isinstance(hidden, Integral) else hidden
    if not isinstance(widths, Sequence | np.ndarray) or not all(_is_whole(n) and n >= 1 for n in widths):
        raise InputError(f"hidden must be layer sizes of at least 1, such as (64, 32), not {hidden!r}.")
    return tuple(map(int, widths))


@dataclass(frozen=True)
class Checks:
    """Each raises unless the model's setting of that name is of its kind, or one of the `others`."""

    model: object

    def choice(self, name: str, choices: Collection[str]) -> None:
        value = getattr(self.model, name)
        if not isinstance(value, str) or value not in choices:
            hint = did_you_mean(str(value), choices)
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}. {hint}".strip())

    def value(self, name: str, wanted: str, is_right: Callable[[Any], bool], *others: str | None) -> None:
        given = getattr(self.model, name)
        if not (isinstance(given, str | None) and given in others) and not is_right(given):
            raise InputError(f"{name} must be {' or '.join([wanted, *map(repr, others)])}, not {given!r}.")

    def number(self, name: str, wanted: str, is_right: Callable[[float], bool], *others: str) -> None:
        self.value(name, wanted, lambda x: _is_number(x) and is_right(x), *others)

    def whole(self, name: str, least: int, *others: str | None) -> None:
        self.value(
            name, f"a whole number of at least {least}", lambda n: _is_whole(n) and n >= least, *others
        )

    def fraction(self, name: str, *others: str) -> None:
        self.number(name, "at least 0 and below 1", lambda x: 0 <= x < 1, *others)


def check_settings(settings: Settings) -> None:
    from lossdsl.loss import OUTPUTS
    from lossdsl.models.engine import ACTIVATIONS, OPTIMIZERS

    check = Checks(settings)
    hidden_widths(settings)
    check.choice("activation", ACTIVATIONS)
    check.choice("output", ("auto", *OUTPUTS))
    check.choice("optimizer", ("auto", *OPTIMIZERS))
    check.choice("schedule", ("auto", *SCHEDULES))
    check.choice("reduction", ("mean", "sum"))
    check.whole("outputs", 1, None)
    check.whole("batch_size", 1, "auto", None)
    check.whole("epochs", 0, "auto")
    check.whole("patience", 1, "auto", None)
    check.whole("seed", 0, None)
    check.whole("threads", 1, None)
    check.fraction("dropout")
    check.fraction("momentum")
    check.fraction("validation_split", "auto")
    check.number("learning_rate", "a number of at least 0", lambda x: x >= 0, "auto")
    check.number("weight_decay", "a number of at least 0", lambda x: x >= 0, "auto")
    check.value("standardize", "True or False", _is_flag)
    check.value("shuffle", "True or False", _is_flag)
    check.value("dtype", "'float32', 'float64'", _is_float_type, "auto")
    if settings.momentum and settings.optimizer not in ("sgd", "rmsprop"):
        raise InputError("momentum applies only to the optimizers sgd and rmsprop.")


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_float_type(value: Any) -> bool:
    try:
        return value is not None and np.dtype(value) in (np.float32, np.float64)
    except TypeError:
        return False
