import gc
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from threading import Thread

import numpy as np
import pytest
from sweeps.spies import Fatal, Traced

from lossdsl import MLP
from lossdsl.cluster import local_cluster
from lossdsl.data import as_table
from lossdsl.sweeps.tally import Tally
from lossdsl.sweeps.workers import kept

LOSSES = ["huber", "mae", "-pred"]
GRID = {"delta": [0.5, 1, 2, 4]}


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.fixture
def log(tmp_path):
    return Traced(tmp_path / "log")


@pytest.fixture
def compare(sweep, table, log):
    """Runs a sweep whose table is traced, and checks each bit against the same in this process alone."""
    X = replace(as_table(table.X), source=log)
    alone = sweep(LOSSES, X, table.y, grid=GRID, refit=True)

    def compare(**options):
        result = sweep(LOSSES, X, table.y, grid=GRID, refit=True, **{"workers": None} | options)
        assert result.trials == alone.trials
        assert np.array_equal(result.model.predict(X), alone.model.predict(X))

    return compare


@pytest.fixture
def hold_back(monkeypatch):
    """Keeps this process in its first fit until a condition holds, so that other processes get work."""

    def hold_back(condition):
        fit = MLP.fit

        def patient_fit(*arguments, **keywords):
            assert eventually(condition)
            return fit(*arguments, **keywords)

        monkeypatch.setattr(MLP, "fit", patient_fit)

    return hold_back


def test_local_processes(compare, log, listener, hold_back):
    counts = []
    listener.on_fit = counts.append
    hold_back(lambda: len(counts) > 8 and len(log.processes("arrived")) == 2)
    compare(workers=3)
    assert len(set(log.processes("arrived"))) == len(log.processes("arrived")) == 2
    for process in log.processes("arrived"):
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


def test_threads_share_the_data(compare, log):
    with ThreadPoolExecutor(3) as executor:
        compare(executor=executor)
    assert log.processes("arrived") == []


def test_a_process_pool_gets_the_data_once_and_frees_it(compare, log):
    with process_pool() as executor:
        compare(executor=executor)
        arrived = log.processes("arrived")
        assert len(set(arrived)) == len(arrived) == 2
        assert eventually(lambda: log.processes("freed") == arrived)


@pytest.mark.skipif(os.name != "posix", reason="forks")
def test_a_forking_pool_is_kept_from_text(compare):
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with executor, pytest.warns(UserWarning, match="forks"):
        compare(executor=executor)


@pytest.mark.parametrize("guess", [0, 1])
def test_the_leader_is_trained_early_and_replaced_if_it_loses(sweep, table, monkeypatch, guess):
    def leader(tally, maximize):
        guesses.append(true_leader(tally, maximize).name)
        return tally._candidates[guess]

    guesses, true_leader, losses = [], Tally.leader, ["(pred - label - 5)^2", "mse"]
    monkeypatch.setattr(Tally, "leader", leader)
    model = sweep(losses, table.X, table.y, workers=2, refit=True).model
    expected = MLP("mse", hidden=(8,), epochs=15).fit(table.X, table.y)
    assert guesses == ["mse"] and np.array_equal(model.predict(table.X), expected.predict(table.X))


def test_a_worker_on_another_machine_asks_for_the_data(compare, monkeypatch):
    class Distant(Executor):
        def submit(self, function, path, fit, study):
            sent.append(study is not None)
            return thread.submit(function, f"/elsewhere{path}", fit, study)

    sent = []
    with ThreadPoolExecutor(1) as thread:
        compare(executor=Distant(), workers=1)
    assert sum(sent) == 1 and len(sent) == 18 + 1
    monkeypatch.setattr(kept, "_IDLE_SECONDS", 0)
    assert eventually(lambda: not kept._studies)


@pytest.mark.parametrize("as_executor", [False, True])
def test_dask_gets_the_data_once_and_frees_it(compare, cluster, log, as_executor):
    def in_workers(event):
        return [process for process in log.processes(event) if process in workers]

    workers = sorted(cluster.run(os.getpid).values())
    before = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    compare(executor=cluster.get_executor() if as_executor else cluster)
    after = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] for worker in before)
    assert in_workers("arrived") == workers
    assert eventually(lambda: cluster.run(gc.collect) and in_workers("freed") == workers)


def test_a_local_worker_that_dies_is_replaced(sweep, table, listener, hold_back, tmp_path):
    alone = sweep("mae", table.X, table.y, settings={"epochs": [5, 6]})
    counts = []
    listener.on_fit = counts.append
    hold_back(lambda: len(counts) >= 5)
    result = sweep("mae", table.X, table.y, settings={"epochs": [5, Fatal(6, tmp_path / "fuse")]}, workers=2)
    assert result.trials == alone.trials and listener.heard("died")


def test_a_trial_that_breaks_an_executor_fails_alone(sweep, table, listener):
    alone = sweep("mae", table.X, table.y, settings={"epochs": [5, 7]}, folds=2)
    with process_pool() as executor:
        settings = {"epochs": [Fatal(6), 5, 7]}
        result = sweep("mae", table.X, table.y, settings=settings, folds=2, executor=executor, workers=1)
    assert result.trials[:2] == alone.trials
    assert "process died" in result.trials[2].error and listener.heard("broke it")


def test_dask_waits_for_a_worker_and_outlives_it(sweep, table, listener, tmp_path):
    pytest.importorskip("distributed")
    alone = sweep("mae", table.X, table.y, settings={"epochs": [5, 6]})
    with local_cluster(0, silence_logs=50) as client:
        Thread(
            target=lambda: eventually(lambda: listener.heard("Waiting")) and client.cluster.scale(1)
        ).start()
        settings = {"epochs": [5, Fatal(6, tmp_path / "fuse")]}
        result = sweep("mae", table.X, table.y, settings=settings, executor=client)
    assert result.trials == alone.trials and (tmp_path / "fuse").exists()


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy as np, lossdsl\n"
        "print('once')\n"
        "X = np.random.default_rng(0).normal(size=(500, 3))\n"
        "grid = {'delta': range(1, 21)}\n"
        "print(len(lossdsl.sweep('huber', X, X[:, 0], grid=grid, workers=2, checkpoint=False)))\n"
        "print('distributed' in sys.modules)\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("once\n20\nFalse\n", "")
