"""Pictures of a training run. Names are drawn as they are, never as maths."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter
from numpy.typing import NDArray

from lossdsl.files import replacing

_MOST_PANELS = 6
_MOST_POINTS = 5000
_MOST_CLASSES = 20
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Scatter:
    """Some outputs against one target. `comparable` says that they are in the target's units."""

    target: str
    actual: NDArray[Any]
    outputs: Mapping[str, NDArray[Any]]
    comparable: bool

    def draw(self, axes: Axes) -> None:
        rows = np.flatnonzero(~np.isnan(self.actual))
        if len(rows) > _MOST_POINTS:
            rows = np.random.default_rng(0).choice(rows, _MOST_POINTS, replace=False)
        size, alpha = (16, 0.7) if len(rows) < 500 else (6, 0.3)
        for name, values in self.outputs.items():
            axes.scatter(self.actual[rows], values[rows], s=size, alpha=alpha, linewidths=0, label=name)
        if self.comparable and len(rows):
            ends = [self.actual[rows].min(), self.actual[rows].max()]
            axes.plot(ends, ends, color="0.4", linewidth=1, linestyle="--")
        if len(self.outputs) > 1:
            axes.legend(markerscale=2)
        name = shortened(self.target)
        axes.set(xlabel=f"actual {name}", ylabel=f"predicted {name}" if self.comparable else "prediction")


@dataclass(frozen=True)
class Confusion:
    """`actual` and `predicted` are indices into `classes`; -1 is a missing label."""

    classes: Sequence[str]
    actual: NDArray[Any]
    predicted: NDArray[Any]

    def draw(self, axes: Axes) -> None:
        known = self.actual >= 0
        sizes = np.bincount(self.actual[known], minlength=len(self.classes))
        shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES])
        counts = np.array(
            [np.bincount(self.predicted[self.actual == row], minlength=len(sizes))[shown] for row in shown]
        )
        # Shaded by share of the actual class, so that a rare class's errors show.
        shares = counts / np.maximum(sizes[shown], 1)[:, None]
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            if count:
                colour = "white" if shares[row, column] > 0.55 else "black"
                size = 10 if len(shown) <= 10 else 6
                axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=size)
        names = [shortened(self.classes[index], 16) for index in shown]
        slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 30 else {}
        axes.set_xticks(range(len(shown)), names, **slanted)
        axes.set_yticks(range(len(shown)), names)
        subset = f" ({len(shown)} commonest of {len(sizes):,})" if len(shown) < len(sizes) else ""
        axes.set(xlabel="predicted class", ylabel=f"actual class{subset}")


def plot_training(
    path: str | os.PathLike[str],
    history: Mapping[str, Sequence[float]],
    best_epoch: int | None,
    fits: Sequence[Scatter | Confusion],
    fit_title: str,
    step_name: str = "epoch",
) -> None:
    """The learning curves beside the fit, in the format that the file's name ends in."""
    fits = fits[: _MOST_PANELS - 1]
    columns = min(3, 1 + len(fits))
    rows = len(fits) // columns + 1
    with figure_in(path, 5 * columns, 4.2 * rows) as figure:
        _draw_curves(figure.add_subplot(rows, columns, 1), history, best_epoch, step_name)
        for position, fit in enumerate(fits, 2):
            fit.draw(figure.add_subplot(rows, columns, position, title=fit_title))


@contextmanager
def figure_in(path: str | os.PathLike[str], width: float, height: float) -> Iterator[Figure]:
    """A figure of this many inches, which is saved when the block ends."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        with replacing(path) as draft:
            figure.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=130)


def _draw_curves(
    axes: Axes, history: Mapping[str, Sequence[float]], best_epoch: int | None, step_name: str
) -> None:
    curves = {
        name: history[key]
        for key, name in (("loss", "training"), ("val_loss", "validation"))
        if history.get(key)
    }
    for name, values in curves.items():
        axes.plot(range(1, len(values) + 1), values, label=name, marker="o" if len(values) < 10 else None)
    if best_epoch and "validation" in curves:
        axes.axvline(
            best_epoch, color="0.4", linewidth=1, linestyle="--", label=f"kept: {step_name} {best_epoch}"
        )
    if curves:
        axes.legend()
        losses = np.concatenate(list(curves.values()))
        if losses.min() > 0 and losses.max() > 20 * losses.min():
            axes.set_yscale("log")
            # The default labels of a log axis are written as maths.
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    axes.set(title="Learning curves", xlabel=step_name, ylabel="loss")


def shortened(name: str, most: int = 40) -> str:
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= most else name[: most - 1] + "…"
