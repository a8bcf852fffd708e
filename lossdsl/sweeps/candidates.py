"""From formulas and grids to the models that a sweep compares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from inspect import signature
from itertools import product
from typing import Any

import numpy as np

from lossdsl.data.table import quoted
from lossdsl.errors import InputError, did_you_mean
from lossdsl.library import LIBRARY
from lossdsl.loss import Loss, compile
from lossdsl.models import MLP, Boosted, Reporter
from lossdsl.models.boosters import BOOSTERS
from lossdsl.models.settings import Settings
from lossdsl.sweeps.digests import digest

Grid = Mapping[str, list[Any]]

_KINDS = ("mlp", *BOOSTERS)
_SET_BY_THE_SWEEP = {"loss", "engine", "metrics", "positive", "seed", "threads", "verbose"}
_FOR_NETWORKS = {field.name for field in fields(Settings)}
_FOR_BOOSTERS = set(signature(Boosted).parameters)
_MOST_CANDIDATES = 100_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """One point of the grid. `inputs` and `settings` hold only what this formula and this model use."""

    name: str
    loss: Loss
    inputs: dict[str, Any]
    settings: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.settings.get("model", "mlp"))

    def model(self, **common: Any) -> MLP | Boosted:
        # With a Reporter, even a silent one, Ctrl-C brings no warning.
        settings: dict[str, Any] = {**self.settings, **common, "verbose": Reporter()}
        settings.pop("model", None)
        if self.kind == "mlp":
            return MLP(self.loss, **settings)
        return Boosted(self.loss, self.kind, **{n: x for n, x in settings.items() if not _is_auto(x)})


def named_losses(losses: Any) -> list[tuple[str, Loss]]:
    """Each formula with what the results call it: its key in a dict, or else its text."""
    if isinstance(losses, str | Loss):
        losses = [losses]
    if not isinstance(losses, Mapping | Sequence) or not losses:
        raise InputError(f"losses must be a formula, or a list or dict of at least one, not {losses!r}.")
    if isinstance(losses, Mapping):
        return [(str(name), _compiled(loss)) for name, loss in losses.items()]
    return [(_name_of(loss), loss) for loss in map(_compiled, losses)]


def as_grid(given: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """A list, a range or a flat array holds several values; anything else is one."""
    grid = {}
    for name, value in (given or {}).items():
        value = value.tolist() if isinstance(value, np.ndarray) and value.ndim == 1 else value
        values = value if isinstance(value, list | range) else [value]
        if not values:
            raise InputError(f"There is no value to try for {name}.")
        grid[name] = list({digest(one): one for one in values}.values())
    return grid


def candidates_of(losses: Sequence[tuple[str, Loss]], inputs: Grid, settings: Grid) -> list[Candidate]:
    """Each once, in the order given."""
    models, found = list(_model_settings(settings)), dict[str, Candidate]()
    for name, loss in losses:
        for own in _points({key: values for key, values in inputs.items() if key in loss.inputs}):
            for model in models:
                found.setdefault(digest(loss, own, model), Candidate(name, loss, own, model))
            if len(found) > _MOST_CANDIDATES:
                raise InputError(f"The grid has over {_MOST_CANDIDATES:,} points. Give fewer values.")
    return list(found.values())


def check_settings(settings: Grid) -> None:
    """Raises for a setting that is wrong with any formula."""
    for own in _model_settings(settings):
        Candidate("mse", compile("mse"), {}, own).model()


def _compiled(formula: str | Loss) -> Loss:
    loss = compile(formula)
    if not loss.uses_pred and (name := loss.formula.strip()).isidentifier():
        raise InputError(f"There is no loss called {quoted(name)}. {did_you_mean(name, LIBRARY)}".strip())
    return loss


def _name_of(loss: Loss) -> str:
    is_plain = loss.output is None and digest(loss.defaults) == digest(loss.parsed.defaults)
    return loss.formula if is_plain else repr(loss)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _points(grid: Grid) -> Iterator[dict[str, Any]]:
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def _model_settings(settings: Grid) -> Iterator[dict[str, Any]]:
    kinds = settings.get("model", ["mlp"])
    for kind in kinds:
        if kind not in _KINDS:
            hint = did_you_mean(str(kind), _KINDS)
            raise InputError(f"model must be one of {', '.join(_KINDS)}, not {kind!r}. {hint}".strip())
    for name in settings:
        if name in _SET_BY_THE_SWEEP:
            raise InputError(f"{name} is the same for all trials, so it can't be among the settings.")
        if not any(_takes(kind, name) for kind in kinds):
            hint = did_you_mean(name, _FOR_NETWORKS - {name}) if kinds == ["mlp"] else ""
            raise InputError(f"{' or '.join(kinds)} has no setting {quoted(name)}. {hint}".strip())
    for kind in kinds:
        own = {name: values for name, values in settings.items() if _takes(kind, name)}
        yield from _points(own | ({"model": [kind]} if "model" in own else {}))


def _takes(kind: str, name: str) -> bool:
    """A name that is neither model's goes to a booster's engine, as `max_depth` does."""
    if kind == "mlp":
        return name == "model" or name in _FOR_NETWORKS
    return name in _FOR_BOOSTERS or name not in _FOR_NETWORKS
