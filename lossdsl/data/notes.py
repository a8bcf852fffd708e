"""Notes for the user, in a form that adds up over the parts of a table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from lossdsl.data.table import counted

Tell: TypeAlias = Callable[[str], None]


def say_nothing(note: str) -> None:
    pass


class CountedNote(str):
    """A sentence around a count. Notes of one `topic` differ only in their counts and examples."""

    topic: str
    number: int
    wording: tuple[str, str, str]

    def __new__(cls, topic: str, before: str, number: int, noun: str, after: str) -> Self:
        note = super().__new__(cls, f"{before} {counted(number, noun)} {after}")
        note.topic, note.number, note.wording = topic, number, (before, noun, after)
        return note

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.topic, self.wording[0], self.number, *self.wording[1:]

    def plus(self, number: int) -> "CountedNote":
        before, noun, after = self.wording
        return CountedNote(self.topic, before, self.number + number, noun, after)


@dataclass
class Notes:
    """Keeps what it is told, each topic once, with the first example and the total count."""

    by_topic: dict[str, str] = field(default_factory=dict)

    def __call__(self, note: str) -> None:
        first = self.by_topic.setdefault(getattr(note, "topic", note), note)
        if first is not note and isinstance(first, CountedNote) and isinstance(note, CountedNote):
            self.by_topic[note.topic] = first.plus(note.number)

    def __add__(self, later: "Notes") -> "Notes":
        both = Notes(dict(self.by_topic))
        later.pass_on(both)
        return both

    def pass_on(self, tell: Tell) -> None:
        for note in self.by_topic.values():
            tell(note)
