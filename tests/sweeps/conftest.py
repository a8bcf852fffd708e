import json
import shlex
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import lossdsl
from lossdsl.cli import main
from lossdsl.models import Reporter

EXAMPLES = Path(__file__).parents[2] / "examples" / "data"


class Listener(Reporter):
    """Calls `on_fit` with the number of finished fits."""

    def __init__(self):
        self.notes, self.on_fit = [], lambda count: None

    def note(self, text):
        self.notes.append(text)

    def progress(self, progress):
        self.on_fit(progress.epoch)

    def heard(self, words):
        return any(words in note for note in self.notes)


@pytest.fixture
def listener():
    return Listener()


@pytest.fixture
def sweep(listener):
    """A quick sweep in this process, that keeps nothing."""
    quick = {"folds": 3, "settings": {"hidden": (8,), "epochs": 15}}
    return partial(lossdsl.sweep, **quick, workers=1, checkpoint=False, refit=False, verbose=listener)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 300))
    noisy = a + b + 0.7 * rng.normal(size=300)
    return SimpleNamespace(
        X=pd.DataFrame({"a": a, "b": b, "shop": rng.choice(["north", "south", "west"], 300)}),
        y=10 + 3 * a - b**2 + rng.standard_t(3, 300),
        yes=(noisy > 0.5).astype(int),
        grade=np.digitize(noisy, [-0.7, 0.7]),
        weights=rng.uniform(0.5, 2, 300),
    )


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `lossdsl sweep` beside boston.csv and penguins.csv, and checks its exit status."""
    shutil.copy(EXAMPLES / "boston_housing.csv", tmp_path / "boston.csv")
    shutil.copy(EXAMPLES / "penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lossdsl.sweeps.journal.cache_folder", lambda: tmp_path)

    def run(line, status=0, quick="--folds 2 --epochs 5 --workers 1"):
        actual = main(["sweep", *shlex.split(quick), *shlex.split(line)])
        out, err = capsys.readouterr()
        assert actual == status, err
        trials = json.loads(out, parse_constant=pytest.fail) if "--json" in line and out else None
        return SimpleNamespace(out=out, err=err, trials=trials)

    return run
