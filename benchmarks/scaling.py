"""Time and peak memory from 1 to 10 million rows of 10 features. Each figure is from a fresh process.

python benchmarks/scaling.py
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import lossdsl

FEATURES, EPOCHS = 10, 2


def table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    features = np.random.default_rng(0).standard_normal((rows, FEATURES), np.float32)
    return features, np.sin(features[:, 0]) + features[:, 1]


def peak_megabytes() -> float:
    """On Linux. `getrusage` would report the parent's peak, if that is higher."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3


def prepared(job: str, rows: int, path: str):
    """The job, after a small run of it has loaded all that it needs."""
    model = lossdsl.MLP("huber", epochs=EPOCHS).fit(*table(1000))
    if job == "train from CSV":
        from lossdsl.cli import main

        sys.argv[1:] = ["train", "huber", path, "--target", "y", "--epochs", str(EPOCHS), "--json"]
        return main
    features, labels = table(rows)
    return (lambda: model.fit(features, labels)) if job == "fit" else lambda: model.predict(features)


def measure_here(job: str, rows: int, path: str) -> None:
    run = prepared(job, rows, path)
    before, start = peak_megabytes(), perf_counter()
    try:
        run()
    finally:
        print(json.dumps([perf_counter() - start, peak_megabytes() - before]))


def write_csv(rows: int, path: str) -> None:
    import polars as pl

    features, labels = table(rows)
    pl.DataFrame(features).with_columns(y=labels).write_csv(path)


def in_a_fresh_process(*arguments: object) -> str:
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> None:
    print("| job | rows | the data as float32 | time | further memory |\n|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        for rows in (1_000_000, 10_000_000):
            in_a_fresh_process("write", rows, path := Path(folder) / "table.csv")
            for job in ("fit", "predict", "train from CSV"):
                time, memory = json.loads(in_a_fresh_process(job, rows, path).splitlines()[-1])
                size = rows * (FEATURES + 1) * 4 / 1e6
                print(f"| {job} | {rows:,} | {size:,.0f} MB | {time:.2f} s | {memory:,.0f} MB |", flush=True)
    print()


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            main()
        case ["write", rows, path]:
            write_csv(int(rows), path)
        case [job, rows, path]:
            measure_here(job, int(rows), path)
