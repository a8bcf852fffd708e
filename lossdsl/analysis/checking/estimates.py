"""What a model trained with a loss predicts: the statistic of the labels that has the least loss."""

from collections.abc import Iterator

import numpy as np

from lossdsl.analysis.checking import kinds
from lossdsl.analysis.checking.kinds import Kind
from lossdsl.analysis.checking.reading import Reading
from lossdsl.analysis.checking.report import NONE_OF_THESE
from lossdsl.analysis.landscape import Landscape, Line
from lossdsl.analysis.probe import MOST_APART, Array

# Skewed, so that mean and median differ, and of three sizes, so that no threshold passes for either.
_SKEWED = -np.log(np.linspace(0.004, 0.99, 199)) * 0.7
_SIZES = (0.01, 1.0, 300.0)
_CLASS_COUNTS = ((3, 17), (11, 9), (18, 2))
_FAR = np.array([-30, -5, -1, -0.2, 0.2, 1, 5, 30])


def estimates(reading: Reading) -> str:
    landscape = reading.landscape
    if reading.kind is kinds.UNUSED or landscape.streams != ("pred",) or landscape.width > MOST_APART:
        return NONE_OF_THESE
    if reading.kind in (kinds.CLASSES, kinds.ONE_HOT) and landscape.width > 1:
        return _of_classes(landscape, reading.kind)
    found = []
    for output in range(landscape.width):
        columns = range(landscape.probe.label.shape[1])
        names = (
            _of_output(landscape, (reading.columns or [reading.kind] * len(columns))[column], output, column)
            for column in ([output] if len(columns) == landscape.width else columns)
        )
        found.append(next(filter(None, names), NONE_OF_THESE))
    if len(set(found)) == 1:
        return found[0]
    return "; ".join(f"{landscape.output_name(output)}: {name}" for output, name in enumerate(found))


def _populations(kind: Kind) -> list[Array]:
    if kind in (kinds.BINARY, kinds.SIGNS):
        return [np.repeat(kind.values, counts) for counts in _CLASS_COUNTS]
    if kind is kinds.SHARES:
        return [_SKEWED / 4, 1 - _SKEWED / 5, _SKEWED / 40]
    return [size * (_SKEWED - 0.3 * (kind is kinds.REAL)) for size in _SIZES]


def _of_output(landscape: Landscape, kind: Kind, output: int, column: int) -> str | None:
    level = _asymmetry(landscape, output, column)
    fitting: list[str] | None = None
    for population in _populations(kind):
        rows = landscape.take(np.zeros(len(population)))
        label = rows.probe.label.copy()
        label[:, column] = population
        rows = rows.with_label(label)
        fitting = [
            name
            for name, pred in _statistics(population, kind, level)
            if (fitting is None or name in fitting) and _is_best(rows, output, pred, float(population.std()))
        ]
    return fitting[0] if fitting else None


def _asymmetry(landscape: Landscape, output: int, column: int) -> float:
    """The share of the pull that comes from below the label: the level of a quantile or an expectile."""
    line = Line(landscape, 0, output)
    exact = landscape.scores_for(landscape.probe.label[0, column])
    below, above = line.at(exact + np.array([-1e-7, 1e-7]) * max(1, abs(exact)), 1).gradient
    return round(float(below / (below - above)), 5)


def _statistics(labels: Array, kind: Kind, level: float) -> Iterator[tuple[str, float]]:
    yield "mean", labels.mean()
    yield "log of the mean", np.log(labels.mean())
    if kind in (kinds.BINARY, kinds.SIGNS, kinds.SHARES):
        share = np.maximum(labels, 0).mean()
        yield "log-odds", np.log(share / (1 - share))
    if kind in (kinds.BINARY, kinds.SIGNS) or not 0 < level < 1:
        return
    name = "median" if level == 0.5 else f"quantile {level:.4g}"
    yield name, float(np.quantile(labels, level, method="inverted_cdf"))
    expectile = labels.mean()
    for _ in range(50):
        expectile = np.average(labels, weights=np.where(labels > expectile, level, 1 - level))
    yield f"expectile {level:.4g}", expectile


def _is_best(rows: Landscape, output: int, pred: float, spread: float) -> bool:
    """Whether predicting `pred` for every row beats all other values, near and far."""
    preds = pred + spread * np.concatenate([[0, -1e-4, 1e-4], _FAR])
    scores = np.tile(rows.start()[0], (len(preds), rows.height, 1))
    scores[:, :, output] = rows.scores_for(preds)[:, None]
    return _first_is_least(rows.totals(scores))


def _first_is_least(totals: Array) -> bool:
    best, slack = totals[0], 1e-14 * abs(totals[0])
    return bool(np.isfinite(best) and (totals >= best - slack).all() and (totals[3:] > best + slack).all())


def _of_classes(landscape: Landscape, kind: Kind) -> str:
    width = landscape.width
    counts = 1 + 2 * np.arange(width) ** 2
    classes = np.repeat(np.arange(width), counts)
    rows = landscape.take(np.zeros(len(classes)))
    rows = rows.with_label(np.eye(width)[classes] if kind is kinds.ONE_HOT else classes[:, None])
    shares, nudge = counts / counts.sum(), np.linspace(-1, 1, width) ** 3 + np.eye(width)[0]
    moves = np.array([0, -1e-4, 1e-4, -1, 1, -0.1, 0.1])[:, None, None] * nudge + np.zeros((rows.height, 1))
    if _first_is_least(rows.totals(rows.scores_for(shares) + moves)):
        return "class probabilities"
    if rows.link == "identity" and _first_is_least(rows.totals(np.log(shares) + moves)):
        return "log of the class probabilities"
    return NONE_OF_THESE
