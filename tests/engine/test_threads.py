"""Threads change no result, and survive other callers, fork() and Ctrl-C."""

import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from engine.engine_cases import SQUARED_ERROR, flat, make_trainer, random_network, regression

from lossdsl.models.engine import Status, predict, team, value_and_grad

BATCH_LEVEL = f"sqrt(batch_mean({SQUARED_ERROR})) + mean(net_weights^2)"


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(team, "cores", lambda: 8)
    monkeypatch.setattr(team, "_WORK_TO_START_THREADS", 0)


def large_trainer(threads, formula=SQUARED_ERROR, epochs=3, batch_size=1500):
    network = random_network((30, 90, 41, 1), "relu", np.float32)
    problem, validation = (regression(network, rows, formula) for rows in (4000, 1200))
    settings = {"batch_size": batch_size, "dropout": 0.1, "validation": validation, "threads": threads}
    return make_trainer(network, problem, epochs, **settings), problem


def outcome(trainer):
    return np.concatenate([flat(trainer.network.weights), trainer.losses, trainer.validation_losses]).tolist()


def everything(threads, formula=SQUARED_ERROR, batch_size=1500):
    trainer, problem = large_trainer(threads, formula, batch_size=batch_size)
    assert trainer.run() == Status.FINISHED
    value, gradient, _ = value_and_grad(trainer.network, problem, threads)
    scores = predict(trainer.network, problem.features["pred"], threads)
    return [*outcome(trainer), value, *flat(gradient), *scores.ravel()]


def engine_threads():
    return sum(thread.name == "lossdsl-engine" for thread in threading.enumerate())


@pytest.mark.parametrize("formula", [SQUARED_ERROR, BATCH_LEVEL])
@pytest.mark.parametrize("batch_size", [200, 1500, None])
def test_any_number_of_threads_gives_the_same_bits(formula, batch_size):
    alone = everything(1, formula, batch_size)
    for threads in (2, 3, 7):
        assert everything(threads, formula, batch_size) == alone
    assert engine_threads() == 0


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(everything, [2, 3, 2, 1])) == [everything(1)] * 4


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork()")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_training_can_train():
    expected = everything(2)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(everything(2) != expected))

    def fork_and_stop():
        child.start()
        raise InterruptedError

    with pytest.raises(InterruptedError):
        large_trainer(2, epochs=10**6)[0].run(on_progress=fork_and_stop)
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_run_and_its_threads(threads):
    trainer, _ = large_trainer(threads, epochs=10**6)
    running = []

    def press_ctrl_c():
        running.append(engine_threads())
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        trainer.run(on_progress=press_ctrl_c)
    assert (running, engine_threads()) == ([threads], 0)
    assert trainer.epoch <= trainer.progress < 10**6


@pytest.mark.parametrize("formula", [SQUARED_ERROR, BATCH_LEVEL])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_run_that_is_interrupted_anywhere_goes_on_unchanged(monkeypatch, threads, formula):
    whole, _ = large_trainer(threads, formula, epochs=100)
    whole.run()
    monkeypatch.setattr(team, "_PROGRESS_SECONDS", 0.002)
    monkeypatch.setattr(team, "_WORK_TO_STAY_INTERRUPTIBLE", 0)
    parted, _ = large_trainer(threads, formula, epochs=100)

    def interrupt():
        raise KeyboardInterrupt

    for _ in range(20):
        with suppress(KeyboardInterrupt):
            parted.run(on_progress=interrupt)
    assert parted.run() == Status.FINISHED
    assert outcome(parted) == outcome(whole)
