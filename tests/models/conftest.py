from pathlib import Path

import numpy as np
import pytest

from lossdsl.models import Reporter


class Notes(Reporter):
    def __init__(self):
        self.text = ""
        self.updates = []

    def note(self, text):
        self.text += text + "\n"

    def progress(self, progress):
        self.updates.append(progress)


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    return rng.normal(size=(600, 3))


@pytest.fixture
def y(X, rng):
    return X[:, 0] - 0.5 * X[:, 1] ** 2 + 0.1 * rng.normal(size=len(X))


@pytest.fixture
def data_folder():
    return Path(__file__).parents[2] / "examples" / "data"
