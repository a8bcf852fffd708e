"""Training from Parquet and on a Dask cluster, beside training in memory.

    python benchmarks/partitioned.py streaming [gigabytes]
    python benchmarks/partitioned.py cluster

Streaming writes its table (4.3 GB unless told) to a temporary folder, and needs as much scratch space again.
It times whole commands, and reads their peak resident memory from the system. The rival is `MLP.fit` on a
quarter of the rows, as arrays that are in memory already.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import lossdsl
from lossdsl.cluster import local_cluster

FEATURES, FILE_ROWS = 32, 1 << 21
SEEDS = range(5)


def made_up(rows, seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, FEATURES), np.float32)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3])
    return X, y + 0.3 * random.standard_normal(rows, np.float32)


def as_frame(X, y):
    return pd.DataFrame(X, columns=[f"x{i}" for i in range(FEATURES)]).assign(y=y)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def command(*words):
    """Its output, and its peak resident memory in MB."""
    # A child's peak starts from its parent's, so a small process stands between.
    watch = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-c", watch, sys.executable, "-m", "lossdsl", *map(str, words)]
    *output, peak = subprocess.run(line, capture_output=True, check=True, text=True).stdout.splitlines()
    return "\n".join(output), int(peak) * 1024 / 1e6


def streaming(gigabytes=4.3):
    files = int(np.ceil(float(gigabytes) * 1e9 / (4 * (FEATURES + 1) * FILE_ROWS)))
    rows = files * FILE_ROWS
    with tempfile.TemporaryDirectory() as folder:
        table, model = Path(folder, "table"), Path(folder, "model")
        table.mkdir()
        for part in range(files):
            as_frame(*made_up(FILE_ROWS, part)).to_parquet(table / f"{part}.parquet")
        os.sync()
        print(
            f"{rows:,} rows, {sum(file.stat().st_size for file in table.iterdir()) / 1e9:.1f} GB of Parquet\n"
        )
        X, y = made_up(rows // 4, 0)
        lossdsl.MLP("mse", epochs=1).fit(X[:1000], y[:1000])
        command("train", "mse", table / "0.parquet", "--target", "y", "--epochs", 1, "--stream")
        print(
            "| command | peak memory | rows a second | in memory | ratio | validation RMSE |\n"
            + "|---" * 6
            + "|"
        )
        for hidden, epochs in (((64, 32), 1), ((64, 32), 5), ((16,), 1), ((16,), 5), ((256, 256), 1)):
            _, seconds = timed(lossdsl.MLP("mse", hidden, epochs=epochs).fit, X, y)
            in_memory, sizes = len(X) * epochs / seconds, ",".join(map(str, hidden))
            options = "--hidden", sizes, "--epochs", epochs, "--out", model, "--json"
            (output, peak), seconds = timed(command, "train", "mse", table, "--target", "y", *options)
            rate, error = rows * epochs / seconds, json.loads(output)["validation"]["rmse"]
            rates = f"{rate / 1e6:.2f} M | {in_memory / 1e6:.2f} M | {rate / in_memory:.2f}"
            print(f"| `train --hidden {sizes} --epochs {epochs}` | {peak:.0f} MB | {rates} | {error:.3f} |")
        command("train", "mse", table / "0.parquet", "--target", "y", "--epochs", 1, "--out", model)
        for name, *options in (("evaluate",), ("predict", "--out", Path(folder, "out.parquet"))):
            (_, peak), seconds = timed(command, name, model, table, *options)
            print(f"| `{name}` | {peak:.0f} MB | {rows / seconds / 1e6:.2f} M | | | |")


def cluster():
    import dask.dataframe as dd
    from quality import DATASETS

    warnings.filterwarnings("ignore", "Sending large graph")  # These tables start in this process.

    def ratio(formula, frame, target, **settings):
        test = frame[::5]
        training = frame.drop(test.index).sort_values(target).reset_index(drop=True)
        models = [lossdsl.MLP(formula, seed=seed, **settings) for seed in SEEDS]
        alone, shared = (
            np.mean([model.fit(X, target).evaluate(test, target)["loss"] for model in models])
            for X in (training, dd.from_pandas(training, npartitions=8))
        )
        return f"{shared / alone:.2f}"

    tables = [("made up, 250,000 rows", "mse", as_frame(*made_up(250_000, 0)), "y")]
    for name in ("diamonds", "wages", "computers", "caravan", "digits"):
        features, label = DATASETS[name].load()
        tables.append((name, DATASETS[name].loss, features.assign(label=label), "label"))
    print(
        "| test loss over one machine's, shards sorted by label | workers | 3 epochs | 20 epochs |\n"
        + "|---" * 4
        + "|"
    )
    for workers in (2, 8):
        with local_cluster(workers):
            for name, *table in tables:
                ratios = (ratio(*table, epochs=epochs, validation_split=0) for epochs in (3, 20))
                print(f"| {name}, `{table[0]}` | {workers} | {' | '.join(ratios)} |", flush=True)

    print("\n| seconds for 5 epochs | one thread | two threads | two workers |\n" + "|---" * 4 + "|")
    with local_cluster(2):
        for rows, hidden in ((50_000, (64, 32)), (4_000_000, (64, 32)), (1_000_000, (256, 256))):
            frame = as_frame(*made_up(rows, 0))
            shards = dd.from_pandas(frame, npartitions=8).persist()
            lossdsl.MLP("mse", epochs=1).fit(shards, "y")
            runs = ((frame, 1), (frame, 2), (shards, None))
            seconds = (timed(lossdsl.MLP("mse", hidden, epochs=5, threads=n).fit, X, "y")[1] for X, n in runs)
            print(f"| {rows:,} rows, {hidden} | {' | '.join(f'{own:.2f}' for own in seconds)} |", flush=True)


if __name__ == "__main__":
    {"streaming": streaming, "cluster": cluster}[sys.argv[1]](*sys.argv[2:])
