"""Pictures of a loss: its value, gradient and curvature, along an axis that suits it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from lossdsl.analysis.checking import kinds
from lossdsl.analysis.checking.inputs import subject_of
from lossdsl.analysis.checking.reading import Reading, reading_for
from lossdsl.analysis.landscape import Landscape, Line, numbers
from lossdsl.analysis.plots import figure_in, shortened
from lossdsl.analysis.probe import Array
from lossdsl.errors import InputError
from lossdsl.loss import Loss, compile

_POINTS = 800  # even, so that none is on a kink in the middle
_LABEL = 2.0  # for a loss that depends on more than the residual
_LEGEND_CHARACTERS = 110
_PANELS = ("Loss", "Gradient", "Curvature")


class Axis(NamedTuple):
    title: str
    low: float
    high: float


_PROBABILITY = Axis("probability", 0.001, 0.999)
_LOGIT = Axis("logit", -5, 5)


@dataclass(frozen=True)
class Curve:
    """Curves of one `name` share a colour. `classes` names the label of a solid curve and of a dashed one."""

    name: str
    axis: Axis
    line: Line
    dashed: bool = False
    classes: tuple[str, ...] = ()


@np.errstate(all="ignore")
def curves_of(loss: Loss, title: str, settings: Sequence[str] = (), labels: str | None = None) -> list[Curve]:
    """One curve, or one for each of two classes, or for each output of a loss that treats them apart."""
    lists = {name: np.ravel(x) for name, x in loss.defaults.items() if np.size(x) > 1}
    if len({len(x) for x in lists.values()}) == 1 and not loss.parsed.across_outputs:
        curves = []
        for values in zip(*lists.values(), strict=True):
            own = dict(zip(lists, values, strict=True))
            named = [text for text in settings if "[" not in text] + [f"{n} = {x:g}" for n, x in own.items()]
            curves += curves_of(compile(loss, inputs=own), title, named, labels)
        return curves
    reading = reading_for(subject_of(loss), labels)
    assumed = [f"{name} = {numbers(np.ravel(x)[0])}" for name, x in reading.subject.assumed.items()]
    name = ", ".join([shortened(title, 60), *settings, *assumed])
    return list(_curves(name, reading))


def _curves(name: str, reading: Reading) -> Iterator[Curve]:
    # With no link asked for, the derivatives are by pred as the formula has it.
    landscape = replace(reading.landscape, link=reading.subject.link or "identity")
    kind = (reading.columns or [reading.kind])[0]
    is_share = landscape.link == "identity" and reading.link in ("sigmoid", "softmax")
    classes: tuple[str, ...] = ()
    if kind in (kinds.BINARY, kinds.SIGNS):
        axis, labels = _PROBABILITY if is_share else _LOGIT, kind.values[::-1]
        classes = tuple(f"label = {label:g}" for label in labels)
    elif kind in (kinds.CLASSES, kinds.ONE_HOT):
        axis, labels = _PROBABILITY if is_share else _LOGIT, (float(kind is kinds.ONE_HOT),)
        axis = axis._replace(title=f"{axis.title} of the true class")
    else:
        axis, label = _numeric_axis(reading, landscape, is_share)
        labels = (label,)
    if landscape.streams != ("pred",):
        axis = Axis(landscape.output_name(0), -3, 3)
    for place, label in enumerate(labels):
        yield Curve(name, axis, _line(landscape, label, is_share), place > 0, classes)


def _residual_axis(line: Line) -> Axis:
    """Wide enough to show where a loss that starts like a square stops growing like one."""
    sizes = 3 * 1.5 ** np.arange(30)
    value, gradient, _ = line.at(np.append(0, sizes), 1)
    bends = sizes * gradient[1:] / (value[1:] - value[0]) < 1.4
    reach = float(sizes[bends.argmax()] * (1.5 if bends.argmax() else 1))
    return Axis("residual: pred − label", -reach, reach)


def _numeric_axis(reading: Reading, landscape: Landscape, is_share: bool) -> tuple[Axis, float]:
    """The axis, and the label to draw the loss for."""
    if reading.kind is kinds.UNUSED:
        return _PROBABILITY if is_share else Axis("pred", 0.005 if reading.link == "exp" else -3, 3), 0.0
    steps = np.array([-1.3, 0.4, 2.1])
    at_zero, shifted = (_line(landscape, label, False).at(label + steps).value for label in (0.0, _LABEL))
    if np.allclose(at_zero, shifted, rtol=1e-9):
        return _residual_axis(_line(landscape, 0.0, False)), 0.0
    label = 0.3 if reading.kind is kinds.SHARES else _LABEL
    if is_share:
        axis = _PROBABILITY
    elif landscape.link != "identity":
        axis = Axis(f"score, before {landscape.link}", -3, 3)
    elif reading.link != "identity":
        axis = Axis("pred", 0.005, 3 * label)
    else:
        axis = Axis("pred", *((-3, 3) if reading.kind is not kinds.REAL else (label - 3, label + 3)))
    return axis._replace(title=f"{axis.title}, with label = {label:g}"), label


def _line(landscape: Landscape, label: float, is_share: bool) -> Line:
    """The first row's first output. The other outputs are at their labels, or else at 0."""
    origin = np.full((landscape.height, landscape.width), 0.5 if is_share else 0.0)
    if "label" in landscape.probe.columns:
        labels = landscape.probe.label.copy()
        labels[0, 0] = label
        landscape = landscape.with_label(labels)
        if labels.shape[1] == landscape.width and kinds.kind_of(labels) in (kinds.REAL, kinds.POSITIVE):
            origin = landscape.scores_for(labels)
    if landscape.streams != ("pred",) or not np.isfinite(landscape.at(origin[None] + 1e-300).value[0, 0]):
        origin = landscape.start()
    return Line(landscape, 0, 0, origin)


@np.errstate(all="ignore")
def plot_curves(
    path: str | os.PathLike[str], curves: Sequence[Curve], ends: tuple[float, float] | None = None
) -> None:
    """A row of panels for each kind of axis, which runs between `ends` if they are given."""
    titles = list(dict.fromkeys(curve.axis.title for curve in curves))
    with figure_in(path, 9.6, 3.1 * len(titles)) as figure:
        for row, title in zip(figure.subfigures(len(titles), squeeze=False)[:, 0], titles, strict=True):
            own = [curve for curve in curves if curve.axis.title == title]
            widest = min(curve.axis.low for curve in own), max(curve.axis.high for curve in own)
            _draw_row(row, own, np.linspace(*(ends or widest), _POINTS))


def _draw_row(row: SubFigure, curves: list[Curve], points: Array) -> None:
    names = list(dict.fromkeys(curve.name for curve in curves))
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    colours = {name: palette(index % palette.N) for index, name in enumerate(names)}
    samples = [curve.line.at(points, 2) for curve in curves]
    for name in names:
        if not any(
            np.isfinite(s.value).any() for c, s in zip(curves, samples, strict=True) if c.name == name
        ):
            raise InputError(f"{name} is undefined all along the axis. Try --range, --labels or --output.")
    for order, axes in enumerate(row.subplots(1, len(_PANELS))):
        axes.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        for curve, sample in zip(curves, samples, strict=True):
            axes.plot(
                points, _broken(sample[order]), "--" if curve.dashed else "-", color=colours[curve.name]
            )
        _limit(axes, [sample[order] for sample in samples])
        axes.set(title=_PANELS[order], xlabel=curves[0].axis.title)
    keys = {name: Line2D([], [], color=colour) for name, colour in colours.items()}
    for curve in curves:
        for dashed, label in enumerate(curve.classes):
            keys[label] = Line2D([], [], color="0.3", linestyle="--" if dashed else "-")
    widths = [8 + len(key) for key in keys]
    columns = len(keys) if sum(widths) <= _LEGEND_CHARACTERS else max(1, _LEGEND_CHARACTERS // max(widths))
    row.legend(list(keys.values()), list(keys), loc="outside lower center", ncols=columns)


def _broken(values: Array) -> Array:
    """With a gap at each jump, where a line would draw values that the loss doesn't have."""
    values = np.where(np.isfinite(values), values, np.nan)
    steps = np.abs(np.diff(values))
    jumps = steps[1:-1] > 20 * np.maximum(steps[:-2], steps[2:]) + 1e-9 * np.abs(values[2:-1])
    values[2:-1][jumps] = np.nan
    return values


def _limit(axes: Axes, curves: Sequence[Array]) -> None:
    """Cuts off a pole or an exponential, which would flatten all else."""
    finite = [values[np.isfinite(values)] for values in curves if np.isfinite(values).any()]
    if not any(np.abs(values).argmax() in (0, len(values) - 1) for values in finite):
        return
    ends = np.array([np.percentile(values, [0, 10, 90, 100]) for values in finite])
    (lowest, low), (high, highest) = ends[:, :2].min(axis=0), ends[:, 2:].max(axis=0)
    if high - low > 0.05 * max(abs(high), abs(low)) and highest - lowest > 5 * (high - low):
        bottom, top = max(lowest, low - (high - low)), min(highest, high + (high - low))
        axes.set_ylim(bottom - 0.05 * (top - bottom), top + 0.05 * (top - bottom))
