"""Both boosters' workers listen on every interface, and no setting stops them.

So `booster_dask_checks.py` runs in a network namespace that has nothing but loopback.
"""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_objectives_on_a_cluster(tmp_path):
    for name in ("distributed", "lightgbm", "xgboost"):
        if not find_spec(name):
            pytest.skip(f"{name} is not installed")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("this machine can't keep the boosters' sockets to loopback with unshare and ip")
    checks = Path(__file__).with_name("booster_dask_checks.py")
    options = ["-q", "-x", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'run'}"]
    run = subprocess.run(
        [*ISOLATED, sys.executable, "-m", "pytest", *options, checks],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stdout + run.stderr
