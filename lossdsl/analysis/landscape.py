"""A loss with its gradient and curvature, on a few rows, at scores of our choosing. Nothing is compiled."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lossdsl.analysis.probe import Array, Probe
from lossdsl.backends.arrays import evaluate
from lossdsl.ir import COUNT, SCALAR, Shape
from lossdsl.loss import apply_output, compile
from lossdsl.passes.derivatives.hessian import PROBE
from lossdsl.passes.pipeline import MEAN, SHARE, Request, build_program
from lossdsl.syntax import Formula

_program = lru_cache(maxsize=256)(build_program)
_ITEMS_SHOWN = 6


class Sample(NamedTuple):
    """A derivative that wasn't asked for is empty."""

    value: Array
    gradient: Array
    curvature: Array


@dataclass(frozen=True)
class Landscape:
    """Scores are what a model gives, before `link`. A row's scores are those of each of `streams` in turn."""

    probe: Probe
    link: str = "identity"
    streams: tuple[str, ...] = ("pred",)

    @cached_property
    def formula(self) -> Formula:
        loss = self.probe.loss
        return loss.parsed if self.link == "identity" else compile(loss.formula, self.link).parsed

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        shapes = dict.fromkeys(self.streams, Shape(True, self.probe.outputs))
        shapes |= {name: Shape(True, column.shape[1]) for name, column in self.probe.columns.items()}
        shapes |= {name: Shape(False, np.size(value)) for name, value in self.probe.constants.items()}
        return shapes | dict.fromkeys(self.formula.penalties, SCALAR)

    @property
    def width(self) -> int:
        return self.probe.outputs * len(self.streams)

    @property
    def height(self) -> int:
        return self.probe.height

    @property
    def is_batch_level(self) -> bool:
        return self.probe.loss.is_batch_level

    def take(self, rows: ArrayLike) -> "Landscape":
        return replace(self, probe=self.probe.take(np.asarray(rows, np.intp)))

    def with_label(self, label: ArrayLike) -> "Landscape":
        return replace(self, probe=self.probe.with_label(np.asarray(label, float)))

    def start(self, number: int = 0) -> Array:
        """Scores (height, width) in no special place, and between 0 and 1 in case the formula needs that."""
        steps = np.arange(1, 1 + self.height * self.width).reshape(self.height, self.width)
        return np.asarray(0.12 + 0.76 * ((steps + 0.37 * number) * 0.6180339887 % 1))

    def at(self, scores: Array, order: int = 0) -> Sample:
        """For scores (n, height, width): each row's loss (n, height), and `order` derivatives.

        A batch's one value stands in each row.
        """
        if self.is_batch_level:
            parts = zip(*(self._evaluated(each, self.probe.columns, order) for each in scores), strict=True)
            value, gradient, curvature = map(np.stack, parts)
        else:
            columns = {name: np.tile(x, (len(scores), 1)) for name, x in self.probe.columns.items()}
            value, gradient, curvature = self._evaluated(scores.reshape(-1, self.width), columns, order)
        return Sample(
            value.reshape(scores.shape[:2]),
            gradient.reshape(scores.shape) if order > 0 else gradient,
            curvature.reshape(scores.shape) if order > 1 else curvature,
        )

    def totals(self, scores: Array) -> Array:
        """The mean loss for each of `scores`, with inf for what is undefined."""
        means = self.at(scores).value.mean(axis=1)
        return np.where(np.isnan(means), np.inf, means)

    def _evaluated(self, scores: Array, columns: Any, order: int) -> Sample:
        rows, outputs = len(scores), self.probe.outputs
        request = Request(
            tuple(self.shapes.items()), self.streams if order else (), order > 1, not self.is_batch_level
        )
        program = _program(self.formula, request)
        share = 1 / (rows * program.width) if self.is_batch_level else 1
        inputs = {**self.probe.constants, **columns, COUNT: rows, MEAN: 1, SHARE: share, PROBE: 0}
        inputs |= dict.fromkeys(self.formula.penalties, 1.0)
        inputs |= {name: scores[:, i * outputs : (i + 1) * outputs] for i, name in enumerate(self.streams)}
        whole = [program.per_row, program.once] if self.is_batch_level else []
        found = evaluate([*(result.node for result in program.results), *whole], inputs, rows, np.float64)
        by_kind: dict[str, list[Array]] = {"values": [], "gradient": [], "hessian": []}
        for result, array in zip(program.results, found, strict=False):
            for probe in range(1, program.probes if result.kind == "hessian" else 0):
                array = array + evaluate([result.node], inputs | {PROBE: probe}, rows, np.float64)[0]
            by_kind[result.kind].append(np.broadcast_to(array, (rows, result.shape.width)))
        if self.is_batch_level:
            value = np.full(rows, share * np.broadcast_to(found[-2], (rows, 1)).sum() + found[-1].sum())
        else:
            value = by_kind["values"][0].sum(axis=1)
        gradient, curvature = (np.hstack(by_kind[kind] or [np.empty(0)]) for kind in ("gradient", "hessian"))
        return Sample(value, gradient, curvature)

    def scores_for(self, pred: ArrayLike) -> Array:
        """The scores at which the formula sees `pred`; not finite where the link can't give it."""
        pred = np.asarray(pred, float)
        match self.link:
            case "exp" | "softmax":
                return np.asarray(np.log(pred))
            case "sigmoid":
                return np.asarray(np.log(pred) - np.log1p(-pred))
            case "softplus":
                return np.asarray(pred + np.log(-np.expm1(-pred)))
        return pred

    def output_name(self, column: int) -> str:
        stream, output = divmod(column, self.probe.outputs)
        return self.streams[stream] + (f"[{output}]" if self.probe.outputs > 1 else "")

    def inputs_at(self, row: int, scores: Array) -> dict[str, Any]:
        """One row as a user would give it: its columns, and its scores under the name of each stream."""
        values = {name: column[row] for name, column in self.probe.columns.items()}
        values |= dict(zip(self.streams, scores.reshape(len(self.streams), -1), strict=True))
        return {name: x.tolist() if len(x) > 1 else float(x[0]) for name, x in values.items()}

    def prediction(self, scores: Array) -> str:
        """What the formula sees at one row's scores, in words."""
        if (
            self.link == "identity"
            and self.streams == ("pred",)
            and self.width == 1
            and 0.9999 < scores[0] < 1
        ):
            return f"pred = 1 - {numbers(1 - scores)}"
        if self.link == "identity":
            parts = zip(self.streams, scores.reshape(len(self.streams), -1), strict=True)
            return ", ".join(f"{name} = {numbers(x)}" for name, x in parts)
        pred = apply_output(self.link, scores[None])[0]
        if self.link == "sigmoid" and len(pred) == 1 and pred[0] > 0.9999:
            return f"pred = 1 - {numbers(apply_output(self.link, -scores))}"
        return f"pred = {numbers(pred)}"

    def place(self, row: int, scores: Array) -> str:
        return ", ".join(filter(None, [self.given(row), self.prediction(scores)]))

    def given(self, row: int) -> str:
        return ", ".join(f"{name} = {numbers(x[row])}" for name, x in self.probe.columns.items())


def numbers(values: ArrayLike) -> str:
    """A number or a short list, to four digits."""
    items = [f"{x + 0.0:.4g}" for x in np.ravel(values)[:_ITEMS_SHOWN]]
    return (
        items[0] if np.size(values) == 1 else f"[{', '.join(items + ['…'] * (np.size(values) > len(items)))}]"
    )


@dataclass(frozen=True)
class Line:
    """One score of one row varies, and all others stay at `origin`, or else at the landscape's start."""

    landscape: Landscape
    row: int
    column: int
    origin: Array | None = None

    @cached_property
    def _rows(self) -> tuple[Landscape, int, Array]:
        start = self.landscape.start() if self.origin is None else self.origin
        if self.landscape.is_batch_level:
            return self.landscape, self.row, start
        return self.landscape.take([self.row]), 0, start[[self.row]]

    def scores(self, point: float) -> Array:
        """The row's scores at one point of the line."""
        _, row, start = self._rows
        return np.where(np.arange(start.shape[1]) == self.column, point, start[row])

    def all_outputs(self, points: ArrayLike, order: int) -> Sample:
        """The row's loss at each point, with its derivatives by every one of the row's scores."""
        landscape, row, start = self._rows
        scores = np.tile(start, (np.size(points), 1, 1))
        scores[:, row, self.column] = points
        return Sample(*(x[:, row] if x.size else x for x in landscape.at(scores, order)))

    def at(self, points: ArrayLike, order: int = 0) -> Sample:
        value, *derivatives = self.all_outputs(points, order)
        return Sample(value, *(x[:, self.column] if x.size else x for x in derivatives))

    def place(self, point: float) -> str:
        return self.landscape.place(self.row, self.scores(point))

    @cached_property
    def anchor(self) -> float:
        """The score at which this output equals its label, or 0 if there is none."""
        label = self.landscape.probe.columns.get("label", np.zeros((self.row + 1, 1)))[self.row]
        score = float(self.landscape.scores_for(label[self.column % len(label)]))
        return score if np.isfinite(score) else 0.0

    @cached_property
    def points(self) -> Array:
        """From far below to far above, close together near 0 and near the label, and on no round number."""
        density = 1 if self.landscape.is_batch_level else 8  # a batch is evaluated once for each point
        offsets = np.geomspace(1.0123e-5, 1.0123e9, 16 * density)
        near = np.linspace(-8, 8, 30 * density) + 0.00317
        around = (centre + sign * offsets for centre in (0, self.anchor) for sign in (-1, 1))
        return np.unique(np.concatenate([near, *around]))
