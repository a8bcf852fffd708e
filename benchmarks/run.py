"""Every figure of docs/speed.md, and its chart. It wants an idle machine for about five minutes.

pip install ".[benchmarks]" && python benchmarks/run.py
"""

from pathlib import Path

import compiling
import kernels
import scaling
import startup
import training
from matplotlib.figure import Figure

CHART = Path(__file__).parents[1] / "docs" / "images" / "speed.png"


def draw(kernel_results: list[kernels.Result], training_results: list[training.Result]) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    for elements, marker in zip(kernels.TARGETS, "os^", strict=True):
        found = [result for result in kernel_results if result.elements == elements]
        left.plot([r.ratio for r in found], [r.name for r in found], marker, label=f"{elements:,} elements")
    left.set(title="value_and_grad", xscale="log", xlabel="times faster than the faster peer")
    left.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    figure.legend(loc="outside lower left", ncols=3, frameon=False)
    names = [f"{result.case.network}\nbatch {result.case.batch_size:,}" for result in training_results]
    right.bar_label(right.barh(names, [result.ratio for result in training_results]), fmt="%.1f", padding=2)
    right.set(title="one Adam step", xlabel="times faster than JAX in one lax.scan")
    for axes in (left, right):
        axes.axvline(1, color="black", linewidth=1)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    left.grid(axis="y", alpha=0.3)
    figure.savefig(CHART, dpi=90)


if __name__ == "__main__":
    draw(kernels.main(everything=True), training.main(everything=True)[: len(training.CASES)])
    compiling.main()
    startup.main()
    scaling.main()
