import csv
import io
import json
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from lossdsl.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples" / "data"


@dataclass
class Result:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds boston.csv and penguins.csv, and checks its exit status."""
    shutil.copy(EXAMPLES / "boston_housing.csv", tmp_path / "boston.csv")
    shutil.copy(EXAMPLES / "penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        actual = main(shlex.split(line))
        result = Result(*capsys.readouterr())
        assert actual == status, result.err
        return result

    return run
