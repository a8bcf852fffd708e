"""Dask's collections against the same rows in memory, on a real cluster of two workers."""

import json
import pickle
import time

import numpy as np
import pandas as pd
import pytest

from lossdsl import MLP, InputError, NumericError
from lossdsl.cli import main
from lossdsl.cluster import local_cluster
from lossdsl.models import Reporter

pytest.importorskip("distributed")
import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import psutil

from lossdsl.models.partitioned import hands

ROWS = 24_000


@pytest.fixture
def frame(rng):
    a, b, kind = rng.normal(size=ROWS), rng.normal(size=ROWS), rng.choice(["p", "q", "r"], ROWS)
    y = np.sin(2 * a) + b * (kind == "p") + 0.2 * rng.normal(size=ROWS)
    return pd.DataFrame({"a": a, "kind": kind, "b": b, "y": y})


def sharded(frame, partitions=5):
    return dd.from_pandas(frame.reset_index(drop=True), npartitions=partitions)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimizer": "sgd", "reduction": "sum", "validation_split": 0},
        {"optimizer": "adam", "batch_size": 64},
        {"loss": "rmse"},
        {"optimizer": "adamw", "weight_decay": 0.3},
    ],
)
def test_shards_sorted_by_label_train_as_well_as_one_machine(cluster, frame, settings):
    test, training = frame[:4000], frame[4000:].sort_values("y")
    alone, shared = (
        MLP(**{"loss": "mse"} | settings, epochs=6).fit(X, "y") for X in (training, sharded(training))
    )
    assert shared.evaluate(test, "y")["rmse"] < 1.05 * alone.evaluate(test, "y")["rmse"]
    assert shared.history_["loss"][-1] == pytest.approx(alone.history_["loss"][-1], rel=0.15)


def test_the_average_of_two_full_steps_of_sgd_is_one_machines_step(cluster, X, y):
    settings = {
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "schedule": "constant",
        "epochs": 3,
        "dtype": "float64",
    }
    settings |= {"batch_size": len(X), "validation_split": 0, "momentum": 0.5}
    formula = "learn s = 1; (pred - label)^2/s^2 + log(s^2)"
    alone = MLP(formula, **settings).fit(X, y)
    shared = MLP(formula, **settings).fit(da.from_array(X, (100, 2)), da.from_array(y, 170))
    np.testing.assert_allclose(shared.predict(X), alone.predict(X), rtol=1e-6, atol=1e-9)
    assert shared.learned_ == pytest.approx(alone.learned_)


def test_rows_stay_on_the_workers_which_both_train_and_keep_nothing(cluster, monkeypatch, rng):
    X = da.random.default_rng(0).normal(size=(200_000, 10), chunks=(30_000, 10))
    received, gather = [], distributed.Client._gather

    async def measuring(*arguments, **options):
        result = await gather(*arguments, **options)
        received.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(distributed.Client, "_gather", measuring)
    monkeypatch.setattr(hands, "_HAND_BYTES", 1 << 20)
    before = set(cluster.who_has())
    with distributed.get_task_stream(cluster) as stream:
        model = MLP("mse", 4, epochs=2, metrics=["batch_mean(pred - label)^2"]).fit(X, X[:, 0] + X[:, 1])
    assert model.evaluate(X, X[:, 0] + X[:, 1])["r2"] > 0.99
    assert max(received) < 20_000
    assert len({task["worker"] for task in stream.data if "train" in str(task["key"])}) == 2
    deadline = time.monotonic() + 30
    while set(cluster.who_has()) - before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not set(cluster.who_has()) - before


@pytest.mark.parametrize("heights", [[10_000] * 300, [5, 3_000_000, 7], [40_000] * 3])
def test_each_lane_gets_its_share_of_every_shard_in_a_linear_number_of_tasks(heights):
    deal = hands._Deal.of(heights, 50_000, 4)
    for own in deal.hands_of_shard:
        assert len(set(own)) == len(own)
        assert len(set(np.bincount(np.array(own) % 4, minlength=4))) == 1
    assert {hand for own in deal.hands_of_shard for hand in own} == set(range(deal.hands))
    assert sum(map(len, deal.hands_of_shard)) <= 64 * deal.hands + 4 * len(heights)


@pytest.mark.parametrize("with_cluster", [True, False])
def test_arguments_pair_up_however_each_is_partitioned(cluster, frame, rng, with_cluster):
    frame["y"] = np.where(frame.y > 0.5, "high", np.where(frame.y > -0.5, "middle", "low"))
    frame, weights = frame.sort_values("y").reset_index(drop=True), rng.random(ROWS)
    features = frame.drop(columns="y")
    # Its partitions have unknown sizes, and some are empty.
    padded = sharded(pd.concat([features.assign(a=np.inf), features]), 7)
    X, y = padded[padded.a < np.inf], sharded(frame, 3).y
    with dask.config.set(scheduler=cluster if with_cluster else "threads"):
        model = MLP("cost*cross_entropy(pred, label)", epochs=3)
        model.fit(
            X, y, weights, (features[:99], frame.y[:99], {"cost": 1}), cost=da.from_array(weights, 5000)
        )
        scores = model.evaluate(X, y, da.from_array(weights, 9999), cost=weights)
        assert model.evaluate(X, y, cost=0 * X.b.mean())["loss"] == 0
        probabilities, classes = dask.compute(model.predict_proba(X), model.predict_class(X))
    assert scores == pytest.approx(model.evaluate(features, frame.y, weights, cost=weights), rel=1e-5)
    assert scores["accuracy"] > 0.8
    np.testing.assert_array_equal(probabilities, model.predict_proba(features))
    assert classes.tolist() == model.predict_class(features).tolist()
    assert classes.index.tolist() == list(range(ROWS, 2 * ROWS))


def test_columns_of_one_shuffled_frame_stay_together(cluster, frame):
    mixed = sharded(frame, 6).shuffle("kind", npartitions=2)
    model = MLP("mse", epochs=3).fit(mixed[["a", "kind", "b"]], mixed.y)
    assert model.evaluate(frame, "y")["r2"] > 0.85


def test_predictions_for_an_array_are_a_lazy_array(cluster, X, y):
    masks = np.stack([y, -y, 2 * y, X[:, 0]], axis=1).reshape(-1, 2, 2)
    for label in (y, masks):
        model = MLP("mse", epochs=1).fit(da.from_array(X, 250), da.from_array(label, 250))
        lazy = model.predict(da.from_array(X, (250, 2)))
        assert (lazy.shape, lazy.dtype, lazy.chunks[0]) == (label.shape, np.float32, (250, 250, 100))
        np.testing.assert_array_equal(lazy.compute(), model.predict(X))


def test_mistakes_come_back_as_our_errors(cluster, frame, X, y):
    with pytest.raises(InputError, match="X has 600 rows but y has 599"):
        MLP("mse").fit(da.from_array(X, 250), da.from_array(y[1:]))
    with pytest.raises(InputError, match="needs rows in memory, but got a Dask collection"):
        MLP("mse").fit(X, da.from_array(y))
    with pytest.raises(InputError, match="has no column 'price'"):
        MLP("mse").fit(sharded(frame), "price")
    with pytest.raises(InputError, match="has no column 'b'"):
        MLP("mse", epochs=0).fit(frame, "y").predict(sharded(frame[["a", "kind"]]))
    with pytest.raises(NumericError, match=r"In epoch 1, .* at row \d+"):
        MLP("exp((pred - label)^2)", optimizer="sgd", learning_rate=1e4).fit(sharded(frame), "y")
    frame.loc[20_000, "b"] = np.inf
    with pytest.raises(InputError, match="row 20000, column 'b': an infinite value"):
        MLP("mse").fit(sharded(frame), "y")


def test_the_command_trains_on_parquet_shards(cluster, frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sharded(frame[4000:].sort_values("y")).to_parquet("shards")
    frame[:4000].to_csv("test.csv", index=False)
    command = ["train", "mse", "shards", "--target", "y", "--epochs", "5", "--test", "test.csv", "--json"]
    errors = []
    for more in ([], ["--scheduler", cluster.scheduler.address, "--out", "model", "--plot", "curves.png"]):
        assert main([*command, *more]) == 0
        result = capsys.readouterr()
        errors.append(json.loads(result.out)["test"]["rmse"])
    assert "on the cluster" in result.err
    assert errors[1] < 1.05 * errors[0]
    assert (tmp_path / "curves.png").exists()


def test_a_killed_worker_changes_nothing_and_no_port_is_open_to_other_machines(frame):
    class Killer(Reporter):
        def __init__(self, client, moments):
            self.client, self.moments = client, moments

        def progress(self, progress):
            if self.moments and progress.epoch > self.moments[0]:
                self.moments.pop(0)
                psutil.Process(min(self.client.run(lambda: psutil.Process().pid).values())).kill()

    X = sharded(frame.sort_values("y"))
    with local_cluster(2, silence_logs=50) as client:
        processes = [
            psutil.Process(),
            *map(psutil.Process, client.run(lambda: psutil.Process().pid).values()),
        ]
        open_to = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}
        calm = MLP("mse", epochs=4).fit(X, "y")
        killer = Killer(client, [0.3, 2.5])
        troubled = MLP("mse", epochs=4, verbose=killer).fit(X, "y")
    assert open_to == {"127.0.0.1"}
    assert not killer.moments
    assert troubled.history_ == calm.history_


def test_a_cluster_that_is_lost_is_an_error_and_not_a_wait(frame, monkeypatch):
    class Closer(Reporter):
        def progress(self, progress):
            client.cluster.scale(0)

    monkeypatch.setattr("lossdsl.cluster._SECONDS_BETWEEN_LOOKS", 0.2)
    monkeypatch.setattr("lossdsl.cluster._SECONDS_TO_FIND_A_WORKER", 0.2)
    with (
        local_cluster(1, processes=False, silence_logs=50) as client,
        pytest.raises(InputError, match="no worker"),
    ):
        MLP("mse", verbose=Closer()).fit(sharded(frame), "y")
