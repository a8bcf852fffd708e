"""The model settings that `train` and `sweep` take as options, and how their text is read."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from lossdsl.cli.arguments import option
from lossdsl.errors import InputError


class Setting(NamedTuple):
    metavar: str
    help: str
    read: Callable[[str], Any]


def _layer_sizes(text: str) -> tuple[int, ...]:
    if text.lower() in ("none", "0"):
        return ()
    try:
        return tuple(map(int, text.strip("()[]").replace(",", " ").split()))
    except ValueError:
        raise InputError(f"--hidden needs layer sizes such as 64,32, not '{text}'.") from None


SETTINGS = {
    "model": Setting("KIND", "mlp (the default), lightgbm or xgboost.", str),
    "n_estimators": Setting("N", "For a booster: the most rounds of trees.", int),
    "hidden": Setting("64,32", "Sizes of the hidden layers; 'none' for a linear model.", _layer_sizes),
    "activation": Setting("NAME", "relu, tanh, sigmoid or gelu.", str),
    "output": Setting("LINK", "auto, identity, sigmoid, softmax, exp or softplus.", str),
    "outputs": Setting("N", "How many outputs, if the formula doesn't tell.", int),
    "optimizer": Setting("NAME", "adam, adamw, rmsprop or sgd.", str),
    "learning_rate": Setting("X", "A number, or auto.", float),
    "schedule": Setting("NAME", "auto, constant, cosine, linear or plateau.", str),
    "momentum": Setting("X", "For sgd and rmsprop.", float),
    "weight_decay": Setting("X", "Shrinks the weights.", float),
    "dropout": Setting("X", "The share of hidden units dropped in each step.", float),
    "batch_size": Setting("N", "A number, auto, or 'full' for all rows.", int),
    "epochs": Setting("N", "The most passes over the data, or auto.", int),
    "validation_split": Setting("X", "The share of rows held out to stop early, or auto.", float),
    "patience": Setting("N", "Epochs or rounds without a new best before stopping, auto or none.", int),
    "reduction": Setting("NAME", "mean or sum.", str),
    "dtype": Setting("TYPE", "float32 or float64.", str),
}


def setting_option(name: str) -> Any:
    return option(SETTINGS[name].metavar, SETTINGS[name].help)


def setting_value(name: str, text: str) -> Any:
    """A word in place of a number is passed on, for the model to accept or refuse."""
    try:
        return SETTINGS[name].read(text)
    except InputError:
        raise
    except ValueError:
        return None if text.lower() in ("none", "full") else text


def engine_param(item: str) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in item.partition("="))
    if not name.isidentifier() or not equals:
        raise InputError(f"--engine-param needs NAME=VALUE, as in max_depth=4, not '{item}'.")
    try:
        return name, json.loads(text)
    except ValueError:
        return name, text
