"""All that a model learns about its table before any training, whatever kind of model it is."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

import lossdsl.loss
from lossdsl.analysis.checking import check
from lossdsl.analysis.checking.refusal import refusal
from lossdsl.data import FeatureEncoder, Table, as_table
from lossdsl.data.census import Census
from lossdsl.data.notes import Tell
from lossdsl.data.packing import Packing
from lossdsl.data.stacking import stack
from lossdsl.data.table import Array, counted, listed, quoted
from lossdsl.errors import InputError
from lossdsl.loss import Loss
from lossdsl.models.faults import check_labels
from lossdsl.models.metrics import Metrics
from lossdsl.models.rows import WEIGHT, Rows, check_input_names, defaults_of, is_constant, read_rows, split
from lossdsl.models.targets import Targets
from lossdsl.models.task import Task, Wishes, infer_task
from lossdsl.passes.specialise import stream_names


class ColumnNames(tuple[str, ...]):
    """As `y`, the names of columns of X. A list might be a class for each row."""


@dataclass(frozen=True)
class Given:
    """The arguments of a call that takes labelled rows."""

    features: Any
    y: Any
    sample_weight: Any
    inputs: Mapping[str, Any]

    @classmethod
    def of(cls, features: Any, y: Any, sample_weight: Any, keywords: Mapping[str, Any]) -> "Given":
        inputs = {name: value for name, value in keywords.items() if name != "inputs"}
        return cls(features, y, sample_weight, {**inputs, **(keywords.get("inputs") or {})})

    @classmethod
    def of_validation(cls, data: Any) -> "Given":
        if (
            not isinstance(data, tuple | list)
            or not 1 <= len(data) <= 3
            or (len(data) == 3 and not isinstance(data[2], Mapping))
        ):
            raise InputError("validation_data must be (X, y) or (X, y, {inputs and sample_weight}).")
        keywords = dict(data[2]) if len(data) == 3 else {}
        return cls.of(data[0], data[1] if len(data) > 1 else None, keywords.pop(WEIGHT, None), keywords)


@dataclass(frozen=True)
class Recipe:
    """Turns arguments into arrays for `loss`, which has the output link. It holds no per-row values."""

    loss: Loss
    task: Task
    encoder: FeatureEncoder
    metrics: Metrics
    constants: dict[str, Any]
    row_inputs: list[str]
    # The column of X that each input, or "sample_weight", was read from in training.
    bound: dict[str, str]
    # The keys of X, if it was a dict.
    streams: list[str]

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.encoder)

    def read(self, given: Given, tell: Tell, *, weigh_as_in_training: bool = False) -> Rows:
        """Rows to score. Inputs that training read from columns are read from the same ones."""
        rows, y = self.read_given(given, weigh_as_in_training)
        if y is not None and self.task.targets is not None:
            rows = rows.with_label(self.task.targets.expand(self.task.targets.encode(y)))
        rows = rows.usable(self.loss.masks_missing_labels, tell)
        if self.task.kind == "binary":
            _check_two_classes(self.task, rows)
        return rows

    def read_given(self, given: Given, weigh_as_in_training: bool) -> tuple[Rows, Table | None]:
        """All the rows, and apart from them their targets."""
        if sorted(_stream_names(given.features)) != sorted(self.streams):
            wanted = (
                f"a dict with the keys {listed(self.streams)}" if self.streams else "one table, not a dict"
            )
            raise InputError(f"X must be {wanted}, as in training.")
        features = {n: given.features[n] for n in self.streams} if self.streams else as_table(given.features)
        table = as_table(features[self.streams[0]]) if isinstance(features, dict) else features
        columns = {name: column for name, column in self.bound.items() if table.named and table.find(column)}
        weight_column = columns.pop(WEIGHT, None)
        weights = (
            weight_column if given.sample_weight is None and weigh_as_in_training else given.sample_weight
        )
        for name in self.bound.keys() - {WEIGHT, *columns, *given.inputs} if table.named else ():
            table.resolve(self.bound[name])
        inputs = {**self.constants, **columns, **given.inputs}
        check_input_names(inputs, self.row_inputs, {*self.constants, *self.row_inputs}, table)
        rows = read_rows(features, weights, inputs, self.streams)
        y = _label_table(given, rows, self.loss)
        # A model of arrays takes columns by position, so the targets must not count.
        return rows if self.encoder.named else _without_targets(rows, given.y), y

    def loss_with_constants(self) -> Loss:
        """The loss as a model would be given it, to train again with the same scalar inputs."""
        own = {name: value for name, value in self.constants.items() if name in self.loss.inputs}
        return lossdsl.loss.compile(self.loss.formula, output=self.loss.output, inputs=own)

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON-able data and arrays, from which `from_state` makes the same recipe."""
        encoder, arrays = self.encoder.state()
        metrics = [e if isinstance(e, str) else _loss_record(e) for e in self.metrics.entries]
        description = {
            "formula": self.loss.formula,
            "inputs": _listed_values(self.constants),
            "row_inputs": self.row_inputs,
            "columns": self.bound,
            "streams": self.streams,
            "task": asdict(self.task),
            "metrics": metrics,
            "preprocessing": encoder,
        }
        return description, {f"preprocessing.{name}": array for name, array in arrays.items()}

    @classmethod
    def from_state(cls, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Recipe":
        targets = description["task"]["targets"]
        task = Task(**{**description["task"], "targets": targets and Targets(**targets)})
        prefix = "preprocessing."
        statistics = {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
        metrics = [e if isinstance(e, str) else Loss(**e) for e in description["metrics"]]
        return cls(
            _linked(lossdsl.loss.compile(description["formula"]), task),
            task,
            FeatureEncoder.from_state(description["preprocessing"], statistics),
            Metrics(metrics),
            {name: np.array(v) if isinstance(v, list) else v for name, v in description["inputs"].items()},
            description["row_inputs"],
            description["columns"],
            description["streams"],
        )


def prepare(
    loss: Loss,
    given: Given,
    validation_data: Any,
    *,
    wishes: Wishes,
    metrics: Metrics,
    validation_share: Callable[[int], float],
    standardize: bool,
    generator: np.random.Generator,
    tell: Tell,
    census: Census | None = None,
    expects_more: bool = False,
) -> tuple[Recipe, Rows, Rows | None]:
    """The recipe, and the training and validation rows. `validation_share` is asked with the rows' count."""
    rows, y = read_given(loss, given, metrics, tell)
    shape = given.y.shape if isinstance(given.y, np.ndarray) else ()
    targets = None if y is None else Targets.of(y, shape, wishes.classes)
    task, rows = infer_task(loss, rows, y, targets, replace(wishes, classify=metrics.need_classes), tell)
    metrics.check(task)
    check_labels(loss, task, rows)
    training, validation = rows, None
    share = validation_share(len(rows)) if validation_data is None else 0
    if share:
        strata = task.actual(rows.label) if task.classes else None
        training, validation = split(rows, share, strata, generator)
        tell(f"Training on {counted(len(training), 'row')}, and validating on {len(validation):,}.")
    encoder = _fit_encoder(training, standardize=standardize, census=census, expects_more=expects_more)
    for note in encoder.notes:
        tell(note)
    row_inputs = [name for name in rows.columns if name not in ("label", WEIGHT)]
    streams = _stream_names(given.features)
    recipe = Recipe(
        _linked(loss, task),
        task,
        encoder,
        metrics,
        dict(rows.constants),
        row_inputs,
        dict(rows.bound),
        streams,
    )
    if validation_data is not None:
        try:
            validation = recipe.read(Given.of_validation(validation_data), tell, weigh_as_in_training=True)
            check_labels(loss, task, validation)
        except InputError as error:
            raise InputError(f"In the validation data: {error}") from None
    return recipe, training, validation


def read_given(loss: Loss, given: Given, metrics: Metrics, tell: Tell) -> tuple[Rows, Table | None]:
    """All the rows of a first training, and apart from them their targets."""
    streams = _stream_names(given.features)
    _check_streams(loss, streams)
    if streams and metrics.entries:
        raise InputError("metrics score pred against label, so they can't be used with a dict as X.")
    features: Any = given.features if streams else as_table(given.features)
    formulas = [*metrics.formulas.values(), loss]
    known = [name for formula in formulas for name in formula.inputs if name not in streams]
    needed = [n for formula in formulas for n in formula.inputs if n not in (*streams, *formula.defaults)]
    inputs = {**{n: v for n, v in defaults_of(loss).items() if n not in streams}, **given.inputs}
    check_input_names(inputs, needed, known, as_table(features[streams[0]]) if streams else features)
    rows = read_rows(features, given.sample_weight, inputs, streams)
    for name in loss.learned:
        if not isinstance(rows.constants.get(name), float):
            raise InputError(f"{name} is learned, so it must start from a single number.")
    for name, column in rows.bound.items():
        role = "also a feature" if column in rows.table.names else "not a feature"
        tell(f"Column {quoted(column)} gives {'the weights' if name == WEIGHT else name}, and is {role}.")
    y = _label_table(given, rows, loss)
    if y is None:
        return rows, None
    if target_names(given.y, rows.table):
        rows = _without_targets(rows, given.y)
    elif y.named and rows.table.named and len(y.names) == 1 and y.names[0] in rows.table.names:
        tell(f"X has a column {quoted(y.names[0])}, like the target. If it is the target, drop it from X.")
    return rows, y


def _stream_names(features: Any) -> list[str]:
    if isinstance(features, Mapping) and not features:
        raise InputError("X is an empty dict.")
    return list(features) if isinstance(features, Mapping) else []


def _check_streams(loss: Loss, streams: list[str]) -> None:
    outputs = [*loss.inputs, *(["pred"] if loss.uses_pred else [])]
    for name in streams:
        if name not in outputs:
            raise InputError(
                f"X is a dict, so each key must be a name in the formula, but {name!r} is not. "
                "Give a table's columns as a data frame."
            )
    if streams and loss.uses_pred and "pred" not in streams:
        raise InputError("The formula uses pred, so a dict given as X needs the key 'pred' too.")
    if not streams and not loss.uses_pred:
        if not stream_names(loss.parsed, loss.defaults):
            raise refusal(check(loss).findings[0])
        free = [name for name in loss.inputs if name not in loss.defaults]
        hint = (
            f" If {listed(free)} are the network's outputs, give X as a dict with those keys." if free else ""
        )
        raise InputError(f"The formula doesn't use pred, so there is nothing to train.{hint}")


def _check_two_classes(task: Task, rows: Rows) -> None:
    """Numbers pass to the formula as they are, so they must be coded as in training."""
    label = rows.label[:, 0]
    is_signed = task.targets is not None and not task.targets.classes and task.classes == [-1, 1]
    strange = (np.abs(label) != 1) & ~np.isnan(label) if is_signed else (label < 0) | (label > 1)
    if strange.any():
        row = int(strange.argmax())
        known = "-1 and 1" if is_signed else "0 and 1"
        raise InputError(
            f"{rows.place(row)} has label = {label[row]:g}, but the model was trained on {known}."
        )


def _label_table(given: Given, rows: Rows, loss: Loss) -> Table | None:
    if given.y is None:
        if loss.uses_label:
            raise InputError("The formula uses label, so y is needed.")
        return None
    names = target_names(given.y, rows.table)
    y = rows.table.select(names) if names else as_table(given.y)
    if len(y) != len(rows):
        raise InputError(f"X has {counted(len(rows), 'row')} but y has {len(y):,}.")
    return y


def _without_targets(rows: Rows, y: Any) -> Rows:
    names = target_names(y, rows.table)
    return (
        replace(rows, tables={name: table.drop(names) for name, table in rows.tables.items()})
        if names
        else rows
    )


def target_names(y: Any, table: Table, height: int | None = None) -> list[str]:
    """The columns that `y` names, if it is a name or a list of them, and not a class for each row.

    `height` is that of the whole, if `table` is only its head.
    """
    if isinstance(y, str | ColumnNames):
        return [y] if isinstance(y, str) else list(y)
    is_short = isinstance(y, list) and len(y) != (height or len(table)) and len(y) <= len(table.names)
    return y if is_short and table.named and all(isinstance(name, str) for name in y) else []


def _fit_encoder(rows: Rows, **options: Any) -> FeatureEncoder:
    table, index, weights = all_features(rows)
    return FeatureEncoder.fit(table, index, weights=weights, **options)


def all_features(rows: Rows) -> tuple[Table, Array | None, Array | None]:
    """The table that an encoder learns from, which of its rows, and their weights."""
    if len(rows.tables) == 1:
        return rows.table, rows.index, rows.weights
    return _stacked(rows), None, None if rows.weights is None else np.tile(rows.weights, len(rows.tables))


def _stacked(rows: Rows) -> Table:
    """The training rows of every array in a dict, since one encoder serves them all."""
    first = rows.table
    for name, table in rows.tables.items():
        if len(table.names) != len(first.names):
            raise InputError(
                f"One network reads all the arrays in X, so they need the same columns: {name} has "
                f"{len(table.names)}, not {len(first.names)}."
            )
    parts = [table if rows.index is None else table.take(rows.index) for table in rows.tables.values()]
    return replace(stack(parts), source=None, row_numbers=None, locate=None)


def _linked(loss: Loss, task: Task) -> Loss:
    return loss if task.link == "identity" or loss.output else loss.with_output(task.link)


def _listed_values(constants: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: np.asarray(value, np.float64).tolist()
        for name, value in constants.items()
        if is_constant(value)
    }


def _loss_record(loss: Loss) -> dict[str, Any]:
    return {"formula": loss.formula, "output": loss.output, "defaults": _listed_values(defaults_of(loss))}
