"""Rewrites the tables of language.md from the code: `python docs/reference.py`. A test keeps them current."""

import re
from pathlib import Path

from lossdsl.functions import KINDS
from lossdsl.library import LIBRARY

PAGE = Path(__file__).with_name("language.md")


def function_table() -> list[str]:
    rows = [
        f"| {kind} | `{function.name}({function.parameters})` | {function.about.replace('*', '·')} |"
        for kind, functions in KINDS.items()
        for function in functions
        if function.about
    ]
    return ["| kind | function | meaning |", "|---|---|---|", *rows]


def library_table() -> list[str]:
    rows = []
    for name, entry in LIBRARY.items():
        inputs = [f"`{key}`" for key in entry.formula.names if key not in ("pred", "label", *entry.defaults)]
        inputs += [f"`{key}={value:g}`" for key, value in entry.defaults.items()]
        rows.append(
            f"| [`{name}`](../lossdsl/library/{name}.loss) | {' '.join(inputs)} | {entry.description} |"
        )
    return ["| loss | inputs | description |", "|---|---|---|", *rows]


def current_page() -> str:
    page = PAGE.read_text(encoding="utf-8")
    for table in (function_table(), library_table()):
        page, found = re.subn(rf"{re.escape(table[0])}\n(\|.*\n)*", "\n".join(table) + "\n", page)
        assert found == 1, table[0]
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
