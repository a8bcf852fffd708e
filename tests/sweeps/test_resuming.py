import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import lossdsl
from lossdsl import MLP
from lossdsl.sweeps import journal, search


@pytest.fixture
def resume(sweep, table, tmp_path):
    return partial(sweep, losses="huber", X=table.X, y=table.y, grid={"delta": [1, 2]}, checkpoint=tmp_path)


def test_finished_fits_are_not_trained_again(resume, listener, monkeypatch):
    first = resume()
    wider = resume(losses=["mae", "huber"], grid={"delta": [2, 3]})
    assert (first.reused, wider.reused) == (0, 3) and listener.heard("Reused 3 of 9 fits")
    assert resume(fresh=True).reused == 0
    monkeypatch.setattr(MLP, "fit", lambda *arguments, **keywords: pytest.fail("it trained"))
    assert resume().trials == first.trials


def test_any_change_is_trained_anew(resume, table, monkeypatch):
    def changed(values, new):
        values = values.copy()
        values[150] = new
        return values

    resume()
    shops = np.where(table.X.shop == "west", "east", table.X.shop)
    for change in (
        {"X": table.X.assign(a=changed(table.X.a, 0.5))},
        {"X": table.X.assign(shop=shops)},
        {"X": table.X.drop(columns="b")},
        {"X": table.X[["a", "b"]].to_numpy()},
        {"X": changed(table.X[["a", "b"]].to_numpy(), 0.5)},
        {"y": changed(table.y, 3)},
        {"sample_weight": table.weights},
        {"sample_weight": changed(table.weights, 1)},
        {"losses": "pseudo_huber"},
        {"losses": lossdsl.compile("huber", output="softplus")},
        {"grid": {"delta": [1 + 1e-12]}},
        {"settings": {"hidden": (8,), "epochs": 16}},
        {"metric": "mae"},
        {"metric": "k*abs(pred - label)", "inputs": {"k": 1}},
        {"metric": "k*abs(pred - label)", "inputs": {"k": 2}},
        {"metric": "k*abs(pred - label)", "grid": {"delta": 1, "k": 3}},
        {"metric": "k*abs(pred - label)", "grid": {"delta": 1, "k": 4}},
        {"folds": 2},
        {"seed": 1},
    ):
        assert resume(**change).reused == 0, change
    assert resume(X=table.X.copy()).reused == 6
    monkeypatch.setattr(search, "code_digest", lambda: "another version")
    assert resume().reused == 0


def test_a_torn_record_costs_one_fit(resume, tmp_path):
    first = resume()
    [file] = tmp_path.iterdir()
    assert file.stat().st_mode & 0o077 == 0
    file.write_bytes(b'\xff\n[1]\n{"a": "b"}' + file.read_bytes()[:-4])
    again = resume()
    assert (again.reused, resume().reused) == (5, 6) and again.trials == first.trials


def test_two_sweeps_at_once(resume):
    grids = [{"delta": [1, 2, 3]}, {"delta": [5, 4, 3]}]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda grid: resume(grid=grid), grids))
    both = {"delta": [1, 2, 3, 4, 5]}
    result = resume(grid=both)
    assert result.reused == 15 and result.trials == resume(grid=both, checkpoint=False).trials


def test_ctrl_c_in_a_fit_keeps_only_the_finished(resume, monkeypatch):
    from lossdsl.models.engine import Trainer

    def interrupt(*arguments):
        raise KeyboardInterrupt

    class Interrupter(lossdsl.models.Reporter):
        def progress(self, progress):
            if progress.epoch == 4:
                monkeypatch.setattr(Trainer, "run", interrupt)

    cut = resume(verbose=Interrupter(), refit=True)
    assert cut.interrupted and cut.model is None and [trial.inputs for trial in cut] == [{"delta": 1}]
    monkeypatch.undo()
    resumed = resume()
    assert resumed.reused == 4 and resumed.trials == resume(checkpoint=False).trials


def test_the_cache_drops_its_oldest_scores_only(resume, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "cache_folder", lambda: tmp_path)
    folder = tmp_path / "sweeps"
    resume(checkpoint=True)
    for name in ("old.scores", "notes.txt"):
        (folder / name).write_bytes(bytes(journal.SIZE_CAP))
        os.utime(folder / name, (0, 0))
    assert resume(checkpoint=True).reused == 6
    assert (folder / "notes.txt").exists() and not (folder / "old.scores").exists()


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_the_command_resumes_after_a_signal(run, tmp_path, stop):
    line = "boston.csv --target medv --loss huber --set delta=1,2,3,4 --folds 3 --json --checkpoint kept"
    line += " --patience none --epochs 5"
    # The endless trials, which come second, keep it running until the signal.
    words = [*line.split(), "--epochs", "1000000", "--workers", "2"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-m", "lossdsl", "sweep", *words], **options) as process:
        while sum(file.read_text().count("}") for file in tmp_path.glob("kept/*")) < 3:
            assert process.poll() is None
            time.sleep(0.05)
        # A terminal's Ctrl-C reaches the workers too. This ends only when they have let go of the pipes.
        (os.killpg if stop == "SIGINT" else os.kill)(process.pid, getattr(signal, stop))
        out, err = process.communicate(timeout=60)
    if stop == "SIGINT":
        assert process.returncode == 130 and "Traceback" not in err and '"delta": 1.0' in out
    resumed = run(line, quick="--workers 1")
    assert "Reused 3 of 12 fits" in resumed.err
    assert resumed.trials == run(f"{line} --fresh", quick="--workers 1").trials
