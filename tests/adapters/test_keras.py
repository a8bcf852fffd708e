"""Keras takes its back end when it is imported, so each gets a process that runs `keras_checks.py`."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.parametrize("back_end", ["tensorflow", "jax", "torch"])
def test_keras(back_end, tmp_path):
    for name in ("keras", back_end):
        if not find_spec(name):
            pytest.skip(f"{name} is not installed")
    checks = Path(__file__).with_name("keras_checks.py")
    run = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            f"--basetemp={tmp_path / 'run'}",
            checks,
        ],
        env=os.environ | {"KERAS_BACKEND": back_end, "KERAS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
