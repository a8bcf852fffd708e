"""The whole `lossdsl train` command on Boston Housing, beside `python -c "import jax, optax"`.

python benchmarks/startup.py
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

BOSTON = Path(__file__).parents[1] / "examples" / "data" / "boston_housing.csv"
FORMULA = "(sqrt({} + ((pred-label)/delta)^2) - 1)*delta^2"


def seconds(cache: str, *arguments: str) -> float:
    environment = os.environ | {"LOSSDSL_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    start = perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return perf_counter() - start


def one_round() -> dict[str, float]:
    def train(number: int, *options: str) -> float:
        command = ["train", FORMULA.format(number), str(BOSTON), "--target", "medv", *options]
        return seconds(cache, "-m", "lossdsl", *command)

    with TemporaryDirectory() as cache:
        return {
            "import jax, optax": seconds(cache, "-c", "import jax, optax"),
            "train, empty cache": train(1, "--set", "delta=1"),
            "train, warm cache": train(1, "--set", "delta=1"),
            "train, new formula": train(2, "--set", "delta=1"),
            "train, new value and layers": train(1, "--set", "delta=2", "--hidden", "50,20"),
            "--help": seconds(cache, "-m", "lossdsl", "--help"),
        }


def main() -> None:
    rounds = [one_round() for _ in range(5)]
    medians = {name: median(each[name] for each in rounds) for name in rounds[0]}
    print("| command | time | beside the import |\n|---|---|---|")
    for name, time in medians.items():
        print(f"| {name} | {time:.2f} s | {time / medians['import jax, optax']:.2f}x |")
    print()


if __name__ == "__main__":
    main()
