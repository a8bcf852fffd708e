"""The standard losses. Each is a `.loss` file here, whose first line describes it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lossdsl.syntax import Formula, parse
from lossdsl.syntax.formula import Default


@dataclass(frozen=True)
class Entry:
    path: Path

    @cached_property
    def text(self) -> str:
        return self.path.read_text(encoding="utf-8")

    @property
    def description(self) -> str:
        return self.text.partition("\n")[0].removeprefix("# ")

    @cached_property
    def formula(self) -> Formula:
        return parse(self.text, CALLABLE)

    @property
    def defaults(self) -> dict[str, Default]:
        return self.formula.defaults


LIBRARY = {path.stem: Entry(path) for path in sorted(Path(__file__).parent.glob("*.loss"))}
CALLABLE = {name: lambda entry=entry: entry.formula for name, entry in LIBRARY.items()}
