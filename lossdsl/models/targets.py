"""From the target columns that a user gives to the `label` that the formula sees."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossdsl.data import Table
from lossdsl.data.features import match_categories
from lossdsl.data.table import Array, counted, listed, quoted
from lossdsl.errors import InputError

# With fewer, a class for every row may well be meant.
_CLASSES_TO_TELL_AN_ID = 50


@dataclass(frozen=True)
class Targets:
    """`classes[name]` lists a column's classes in the order of their numbers. Other columns are numbers."""

    names: list[str]
    named: bool
    classes: dict[str, list[Any]]
    one_hot: bool = False
    # The axes of one row's label, if it has several, as a mask does.
    shape: list[int] | None = None

    @classmethod
    def of(cls, table: Table, shape: tuple[int, ...], classes: Sequence[Any] | None = None) -> "Targets":
        """Columns of text become classes, in sorted order."""
        if not table.names:
            raise InputError("y has no columns.")
        targets = cls(list(table.names), table.named, {}, shape=list(shape[1:]) if len(shape) > 2 else None)
        if classes is not None:
            return targets._with_declared(classes)
        for name in table.names if table.matrix is None else ():
            labels = table.labels(name)
            if labels.dtype.kind == "O":
                targets = targets.with_classes(name, _sorted_classes(labels), len(table))
        return targets

    @property
    def sole_classes(self) -> list[Any] | None:
        return self.classes.get(self.names[0]) if len(self.names) == 1 else None

    def title(self, name: str) -> str:
        return f"target {quoted(name)}" if self.named else "y" if len(self.names) == 1 else f"y[:, {name}]"

    def with_classes(self, name: str, classes: list[Any], height: int) -> "Targets":
        if len(classes) < 2:
            found = f"only one class, {classes[0]!r}" if classes else "no class"
            raise InputError(f"There is {found} in {self.title(name)}, so there is nothing to tell apart.")
        if len(classes) >= _CLASSES_TO_TELL_AN_ID and len(classes) > 0.9 * height:
            raise InputError(
                f"There are {len(classes):,} different values in {counted(height, 'row')} of "
                f"{self.title(name)}, which is too many for classes."
            )
        return replace(self, classes={**self.classes, name: classes})

    def with_positive(self, positive: object) -> "Targets":
        """Makes `positive` class 1 in each column of two classes that holds it."""
        pairs = {name: classes for name, classes in self.classes.items() if len(classes) == 2}
        if not pairs:
            raise InputError(f"positive={positive!r} needs a target with exactly two classes.")
        places = {name: match_categories([str(positive)], map(str, pair))[0] for name, pair in pairs.items()}
        if max(places.values()) < 0:
            known = listed([str(value) for pair in pairs.values() for value in pair])
            raise InputError(f"positive={positive!r} is not one of the classes, which are {known}.")
        swapped = {name: pairs[name][::-1] for name, place in places.items() if place == 0}
        return replace(self, classes={**self.classes, **swapped})

    def encode(self, table: Table) -> Array:
        """(rows, targets) numbers, NaN where missing, before any one-hot coding."""
        if self.named and table.named and (len(self.names) > 1 or len(table.names) > 1):
            table = table.select(self.names)
        if len(table.names) != len(self.names):
            raise InputError(
                f"y has {counted(len(table.names), 'column')}, but training had {len(self.names)}."
            )
        if table.matrix is not None and not self.classes:
            return as_floats(table.matrix)
        pairs = zip(self.names, table.names, strict=True)
        return np.column_stack([self._encode_column(table, own, given) for own, given in pairs])

    def expand(self, label: Array) -> Array:
        """The result of `encode` as the formula sees it."""
        if not self.one_hot:
            return label
        indicators: Array = (label == np.arange(len(self.classes[self.names[0]]))).astype(np.float32)
        indicators[np.isnan(label[:, 0])] = np.nan
        return indicators

    def notes(self) -> list[str]:
        notes = []
        for name, classes in self.classes.items():
            if classes != list(range(len(classes))):
                shown = [f"{value!r} is {number}" for number, value in enumerate(classes[:12])]
                more = f", and so on up to {len(classes) - 1}" if len(classes) > len(shown) else ""
                notes.append(f"Classes of {self.title(name)}: {', '.join(shown)}{more}.")
        if self.one_hot:
            notes.append("The formula sees each class as a one-hot label.")
        return notes

    def _with_declared(self, declared: Sequence[Any]) -> "Targets":
        if len(self.names) > 1:
            raise InputError(f"classes is for one target, but y has {len(self.names)} columns.")
        values = np.unique(declared)
        classes = values.tolist() if values.dtype.kind in "biuf" else _sorted_classes(values)
        # A formula for signs takes them as they are.
        return self if classes == [-1, 1] else self.with_classes(self.names[0], classes, sys.maxsize)

    def _encode_column(self, table: Table, own: str, given: str) -> Array:
        classes = self.classes.get(own)
        if classes is None:
            return as_floats(table.numbers(given))
        if isinstance(classes[0], str):
            column = table.text_column(given)
            values = column.values.to_list()
            numbers = match_categories(values, classes).astype(np.float64)
            numbers[[value is None for value in values]] = np.nan
            codes = numbers[column.codes]
        else:
            given_numbers = as_floats(table.numbers(given))
            order = np.argsort(classes)
            ranked = np.asarray(classes)[order]
            places = np.minimum(np.searchsorted(ranked, given_numbers), len(classes) - 1)
            codes = np.where(ranked[places] == given_numbers, order[places], -1.0)
            codes[np.isnan(given_numbers)] = np.nan
        if (codes < 0).any():
            row = int((codes < 0).argmax())
            known = listed([str(value) for value in classes])
            raise table.cell_error(
                given, row, f"{quoted(table.texts(given)[row])} is not one of the model's classes ({known})."
            )
        return np.asarray(codes)


def _sorted_classes(texts: Array) -> list[Any]:
    """Categories that are all whole numbers are sorted, and reported, as numbers."""
    names = set(texts.tolist()) - {None}
    are_numbers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", name) for name in names)
    return sorted(map(int, names)) if are_numbers else sorted(names)


def as_floats(values: Array) -> Array:
    """float32 and float64 are kept, so that large labels aren't copied."""
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
