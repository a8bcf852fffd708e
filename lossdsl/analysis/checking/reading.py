"""The labels and the output link that a formula is meant for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lossdsl.analysis.checking import kinds
from lossdsl.analysis.checking.descent import Fall, distant_falls, first_fall
from lossdsl.analysis.checking.inputs import Subject, label_columns
from lossdsl.analysis.checking.kinds import Kind, follows
from lossdsl.analysis.labels import wants_one_hot, wants_signs
from lossdsl.analysis.landscape import Landscape
from lossdsl.analysis.link import infer_link
from lossdsl.analysis.probe import MOST_APART, Array, telling_rows
from lossdsl.calls.arguments import as_value
from lossdsl.errors import InputError, did_you_mean
from lossdsl.ir import ONE, Node
from lossdsl.syntax.formula import LABEL

_ALIASES = {"binary": "0/1", "+-1": "±1", "-1/1": "±1", "signs": "±1"}
_TRIED_FOR_DOMAIN = np.array([-1.0, -30, -0.01, 2, 30, 0.4, 0.02, 0.98])


@dataclass(frozen=True)
class Reading:
    """One way to take a formula. `columns` has a kind for each label column, where they differ."""

    subject: Subject
    kind: Kind
    label: Array
    columns: tuple[Kind, ...] = ()

    @cached_property
    def plain(self) -> Landscape:
        """With no link."""
        return self.subject.landscape(self.label)

    @cached_property
    def undefined(self) -> list[tuple[int, Array]]:
        """Rows and predictions at which the formula, as the user would run it, is NaN."""
        landscape = self.subject.landscape(self.label, self.subject.link or "identity")
        start = landscape.start()
        chosen = np.eye(min(landscape.width, MOST_APART), landscape.width, dtype=bool)
        scores = np.array(
            [np.where(alone, x * (1 + 0.002 * start), start) for x in _TRIED_FOR_DOMAIN for alone in chosen]
        )
        broken = np.isnan(landscape.at(scores).value)
        return [(int(row), scores[step, row]) for step, row in np.argwhere(broken & ~broken.all(axis=0))]

    @cached_property
    def _needed_link(self) -> str:
        """The widest link under which the formula is defined."""
        if not self.undefined:
            return "identity"
        above_one = any(scores.max() > 1 for _, scores in self.undefined)
        return "softmax" if self.kind in (kinds.CLASSES, kinds.ONE_HOT) else "sigmoid" if above_one else "exp"

    @cached_property
    def _choice(self) -> tuple[str, str]:
        if self.subject.link or self.subject.streams != ("pred",) or not self.subject.loss.uses_pred:
            return self.subject.link or "identity", ""
        try:
            classes = self.kind is kinds.CLASSES or (self.kind is kinds.ONE_HOT and bool(self.undefined))
            choice = infer_link(self.plain.probe, classes)
        except InputError as error:
            return "identity", str(error)
        if choice.link == self._needed_link or self._earns(choice.link):
            return choice.link, choice.reason
        return self._needed_link, choice.reason if self.undefined else ""

    def _earns(self, link: str) -> bool:
        """Whether the formula was written for a narrower link than it needs, which mustn't excuse a fall."""
        if self.undefined:
            return self._follows(link) or (self.kind is kinds.BINARY and _hints_at_two_classes(self.subject))
        has_pole = (
            self.subject.loss.parsed.calls("div", of="pred")
            or np.isinf(self.plain.at(0 * self.plain.start()[None]).value).any()
        )
        return self._follows(link) and bool(has_pole or next(distant_falls(self.plain), None) is None)

    @property
    def link(self) -> str:
        return self._choice[0]

    @property
    def link_reason(self) -> str:
        return self._choice[1]

    @cached_property
    def landscape(self) -> Landscape:
        return replace(self.plain, link=self.link)

    @cached_property
    def is_defined(self) -> bool:
        """Whether each row has a finite loss over some range of predictions."""
        start = self.landscape.start()
        near = np.nan_to_num(self.landscape.scores_for(self.plain.probe.columns.get("label", start)[:, :1]))
        tries = [start * size for size in (1, -3, 3, -300, 300)] + [near - start, near + start]
        return bool(np.isfinite(self.landscape.at(np.stack(tries)).value).any(axis=0).all())

    @cached_property
    def fall(self) -> Fall | None:
        return first_fall(self.landscape)

    @cached_property
    def makes_sense(self) -> bool:
        return self.is_defined and self._follows(self.link) and not self.fall

    def _follows(self, link: str) -> bool:
        return self.kind is not kinds.UNUSED and follows(replace(self.plain, link=link), self.kind)

    @property
    def name(self) -> str:
        return ", ".join(kind.name for kind in self.columns or [self.kind])

    @property
    def words(self) -> str:
        by_column = "; ".join(f"label[{index}]: {kind.words}" for index, kind in enumerate(self.columns))
        return by_column or self.kind.words


def reading_for(subject: Subject, labels: str | ArrayLike | None) -> Reading:
    """`labels` is the name of a kind, the labels themselves, or None to work the kind out."""
    if isinstance(labels, str) and _ALIASES.get(labels, labels) not in kinds.KINDS:
        raise InputError(
            f"labels must be one of {', '.join(kinds.KINDS)}, not {labels!r}. "
            f"{did_you_mean(labels, kinds.KINDS)}".strip()
        )
    if not subject.loss.uses_label:
        return _of_kind(subject, kinds.UNUSED)
    if labels is None:
        return _likeliest(subject)
    if not isinstance(labels, str):
        return _of_data(subject, labels)
    kind = kinds.KINDS[_ALIASES.get(labels, labels)]
    return _of_kind(subject, kinds.ONE_HOT if kind is kinds.CLASSES and _is_one_hot(subject) else kind)


def _of_kind(subject: Subject, kind: Kind) -> Reading:
    subject = subject.with_classes() if kind is kinds.ONE_HOT else subject
    label = kind.sample(subject.label_width, max(subject.outputs, 3 * (subject.outputs == 1)))
    # A batch of two rows makes every correlation perfect.
    return Reading(
        subject, kind, np.tile(label, (3, 1))[:5] if subject.loss.is_batch_level and len(label) < 5 else label
    )


def _of_data(subject: Subject, labels: ArrayLike) -> Reading:
    label = np.asarray(as_value("labels", labels), float)
    label = label.reshape(len(label), -1) if label.ndim and label.size else np.empty((0, 1))
    label = label[~np.isnan(label).any(axis=1)]
    if not len(label):
        raise InputError("labels must have at least one row with no missing value.")
    if label.shape[1] == 1 and (label == np.floor(label)).all():
        if subject.loss.indexes_by_label:
            return _of_kind(subject, kinds.CLASSES)
        if _is_one_hot(subject):
            return _of_kind(subject, kinds.ONE_HOT)
    if subject.loss.least_outputs == 1 and label.shape[1] > 1:
        subject = replace(subject, outputs=label.shape[1])
    sample = label[telling_rows({"label": label}, len(label))]
    return Reading(
        replace(subject, label_width=label.shape[1]), kinds.kind_of(label), np.unique(sample, axis=0)
    )


def _is_one_hot(subject: Subject) -> bool:
    if subject.streams != ("pred",) or subject.loss.indexes_by_label or subject.loss.least_outputs > 1:
        return False
    if subject.link in ("sigmoid", "exp", "softplus") and subject.outputs == 1:
        return False
    if subject.link == "softmax":
        return True
    # A formula that never mentions the other classes must leave them to the softmax.
    is_partial = subject.outputs > 1 or _ignores_zero_labels(subject)
    return is_partial and wants_one_hot(_of_kind(subject, kinds.ONE_HOT).plain.probe)


def _ignores_zero_labels(subject: Subject) -> bool:
    rows = subject.landscape(np.zeros((1, subject.label_width)))
    values = rows.at(np.stack([rows.start(number) for number in range(3)])).value
    return bool((values == values[0]).all())


def _candidates(subject: Subject) -> Iterator[Kind]:
    if subject.loss.indexes_by_label:
        yield kinds.CLASSES
        return
    if _is_one_hot(subject):
        yield kinds.ONE_HOT
    if _hints_at_two_classes(subject):
        yield kinds.BINARY
    yield kinds.REAL
    binary = _of_kind(subject, kinds.BINARY).plain
    if subject.streams == ("pred",) and subject.loss.uses_pred and wants_signs(binary.probe):
        yield kinds.SIGNS
    yield from (kinds.POSITIVE, kinds.BINARY, kinds.SIGNS, kinds.SHARES)


def _hints_at_two_classes(subject: Subject) -> bool:
    """Whether the formula has a factor 1 - label, or asks if the label is 1."""

    def is_hint(node: Node) -> bool:
        if node.op == "equal":
            return set(node.args) == {ONE, LABEL}
        return any(arg.op == "sub" and arg.args == (ONE, LABEL) for arg in node.args)

    return any(map(is_hint, subject.loss.parsed.calls("equal", "times")))


def _likeliest(subject: Subject) -> Reading:
    """The first kind for which the loss makes sense, else the first for which it has a minimum."""
    readings = [_of_kind(subject, kind) for kind in dict.fromkeys(_candidates(subject))]
    defined = [reading for reading in readings if reading.is_defined]
    if not defined:
        from_one = _of_kind(subject, kinds.AT_LEAST_ONE)
        return from_one if from_one.is_defined else readings[0]
    # Where the formula spells out its classes, no other kind of label excuses it.
    if defined[0].kind is kinds.CLASSES or (defined[0].kind is kinds.BINARY and readings[0] is defined[0]):
        return _by_column(defined[0])
    sound = next((reading for reading in defined if reading.makes_sense), None)
    if not sound and any(LABEL in test.args for test in subject.loss.parsed.calls("equal", "not_equal")):
        # Labels that never meet the formula's test would hide a faulty branch.
        sound = next((reading for reading in defined if reading.kind is kinds.BINARY), None)
    sound = sound or next((reading for reading in defined if not reading.fall), None)
    if sound:
        return _by_column(sound)
    if (from_one := _of_kind(subject, kinds.AT_LEAST_ONE)).makes_sense:
        return from_one
    return _likeliest_faulty(defined)


def _likeliest_faulty(readings: list[Reading]) -> Reading:
    """No kind suits a formula that falls, so the one that its author meant is told from its parts."""
    first, by_kind = readings[0], {reading.kind: reading for reading in readings}
    subject, formula = first.subject, first.subject.loss.parsed
    if first.kind is not kinds.REAL:
        return first
    takes_shares = formula.calls("softmax", "log_softmax", "logsumexp") or subject.link == "softmax"
    if subject.label_width > 1 and formula.least_outputs == 1 and (takes_shares or first.undefined):
        return _of_kind(subject, kinds.ONE_HOT)
    if subject.link == "sigmoid" or formula.calls("sigmoid", "log_sigmoid"):
        return by_kind.get(kinds.BINARY, first)
    if subject.link in ("exp", "softplus") or first.undefined:
        return by_kind.get(kinds.POSITIVE, first)
    return by_kind.get(kinds.SIGNS, first) if _ignores_zero_labels(subject) else first


def _by_column(reading: Reading) -> Reading:
    """With each label column as wide a kind as it can be: several tasks have several kinds."""
    if not 1 < label_columns(reading.subject.loss) <= MOST_APART or reading.kind is kinds.REAL:
        return reading
    columns = [reading.kind] * reading.label.shape[1]
    height = len(kinds.REAL.values)
    label = reading.label[np.arange(height) % len(reading.label)]
    for column in range(len(columns)):
        for kind in (kinds.REAL, kinds.POSITIVE):
            wider = label.copy()
            wider[:, column] = np.resize(kind.values, height)
            landscape = reading.subject.landscape(wider, reading.link)
            if follows(landscape, kind, column) and not first_fall(landscape):
                columns[column], label = kind, wider
                break
    return Reading(reading.subject, reading.kind, label, tuple(columns)) if len(set(columns)) > 1 else reading
