"""Runs the Python blocks and the `lossdsl` commands of every page, in order."""

import re
import shlex
import shutil
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import pytest

from lossdsl.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text("utf-8"))
]


def lossdsl_commands(script):
    """The arguments of each `lossdsl` command in a script, with the file that its output goes to."""
    pending = ""
    for line in script.replace("\\\n", " ").splitlines():
        pending += line + "\n"
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:  # A quoted formula goes on in the next line.
            continue
        pending = ""
        commands = [[]]
        for word in words:
            if word in ("&&", "|", ";"):
                commands.append([])
            else:
                commands[-1].append(word)
        for command in commands:
            if command and Path(command[0]).name == "lossdsl":
                yield (command[1:-2], command[-1]) if command[-2:-1] == [">"] else (command[1:], None)
    assert not pending, f"unclosed quote in {pending}"


def test_commands_are_found_in_a_script():
    script = (
        "pip install lossdsl && .venv/bin/lossdsl compile 'r = pred\nr^2' \\\n --emit latex > f  # it's\n"
    )
    assert list(lossdsl_commands(script)) == [(["compile", "r = pred\nr^2", "--emit", "latex"], "f")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "data", tmp_path / "examples" / "data")
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    for framework in re.findall(
        r"^import (dask|torch|jax|keras|xgboost|lightgbm|catboost)\b", text, re.MULTILINE
    ):
        pytest.importorskip(framework)
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_above + block[2], str(page), "exec"), namespace)
            continue
        for arguments, destination in lossdsl_commands(block[2]):
            with ExitStack() as stack:
                if destination:
                    file = stack.enter_context(Path(destination).open("w", encoding="utf-8"))
                    stack.enter_context(redirect_stdout(file))
                assert main(arguments) == 0, shlex.join(arguments)
