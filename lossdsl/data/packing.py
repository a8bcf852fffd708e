"""Encoded features in little room: a category is one small number until a network needs its 0/1 inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import DTypeLike

from lossdsl.data.encoder import FeatureEncoder
from lossdsl.data.features import CategoryFeature, Feature
from lossdsl.data.notes import Notes, Tell
from lossdsl.data.table import Array, Table

_MOST_CELLS = 1 << 21


@dataclass(frozen=True)
class Packing:
    """`unpack(*pack(…))` is `encoder.transform(…)`."""

    encoder: FeatureEncoder

    @property
    def dense_width(self) -> int:
        return len(self.dense_inputs)

    @property
    def categories(self) -> int:
        return len(self._spans)

    def pack(self, table: Table, rows: Array | None, dtype: DTypeLike, tell: Tell) -> tuple[Array, Array]:
        """The encoded numbers and dates, and each category's code."""
        height = len(table) if rows is None else len(rows)
        codes = np.empty((height, self.categories), np.int16)
        if not self._spans:
            return self.encoder.transform(table, rows, dtype, tell), codes
        names = dict(zip(self.encoder.columns, self.encoder.match(table), strict=True))
        for position, (feature, _) in enumerate(self._spans):
            values = feature.read(table, names[feature.column], tell)
            codes[:, position] = values if rows is None else values[rows]
        if not self._dense.features:
            return np.empty((height, 0), dtype), codes
        others = table.select(names[name] for name in self._dense.columns)
        return self._dense.transform(others, rows, dtype, tell), codes

    def matrices(
        self, table: Table, rows: Array | None, dtype: DTypeLike, tell: Tell
    ) -> Iterator[tuple[int, Array]]:
        """`encoder.transform` in parts, each with its first row, so that the whole is never in memory."""
        height, step = len(table) if rows is None else len(rows), max(1, _MOST_CELLS // self.encoder.width)
        parts = [slice(start, start + step) for start in range(0, height, step)]
        if len(parts) < 2:
            yield 0, self.unpack(*self.pack(table, rows, dtype, tell))
        elif self._spans or not all(
            isinstance(table.column(n), np.ndarray) for n in self.encoder.match(table)
        ):
            # Text is understood by its whole column, and slowly.
            dense, codes = self.pack(table, rows, dtype, tell)
            yield from ((part.start, self.unpack(dense[part], codes[part])) for part in parts)
        else:
            notes = Notes()
            for part in parts:
                own = table.take(part) if rows is None else table.take(rows[part])
                yield part.start, self.encoder.transform(own, None, dtype, notes)
            notes.pass_on(tell)

    def unpack(self, dense: Array, codes: Array) -> Array:
        if not self._spans:
            return dense
        encoder = self.encoder
        # The inputs of a row that is in no category, in one, and in an unknown one.
        levels = np.stack([np.zeros_like(encoder.mean), np.ones_like(encoder.mean), encoder.mean])
        cold, hot, unknown = (levels - encoder.mean) * encoder.scale if encoder.standardize else levels
        out = np.empty((len(dense), encoder.width), dense.dtype)
        out[:] = np.pad(cold, (0, len(encoder.flagged))).astype(dense.dtype)
        for source, target in self._dense_runs:
            out[:, target] = dense[:, source]
        starts = np.arange(len(out)) * encoder.width
        for own, (_, span) in zip(codes.T, self._spans, strict=True):
            inputs = span.start + np.maximum(own, 0).astype(np.intp)
            out.ravel()[starts + inputs] = hot[inputs]
            out[own < 0, span] = unknown[span]
        return out

    @cached_property
    def _spans(self) -> list[tuple[CategoryFeature, slice]]:
        features = self.encoder.features
        ends = pairwise(accumulate((len(feature.inputs) for feature in features), initial=0))
        spans = zip(features, ends, strict=True)
        return [(feature, slice(*span)) for feature, span in spans if isinstance(feature, CategoryFeature)]

    @cached_property
    def dense_inputs(self) -> list[int]:
        one_hot = {index for _, span in self._spans for index in range(span.start, span.stop)}
        return [index for index in range(self.encoder.width) if index not in one_hot]

    @cached_property
    def _dense_runs(self) -> list[tuple[slice, slice]]:
        inputs = self.dense_inputs
        cuts = [i for i in range(len(inputs)) if not i or inputs[i] != inputs[i - 1] + 1]
        return [(slice(a, b), slice(inputs[a], inputs[b - 1] + 1)) for a, b in pairwise([*cuts, len(inputs)])]

    @cached_property
    def _dense(self) -> FeatureEncoder:
        """The encoder without its categories, which never have gaps to flag."""
        encoder = self.encoder
        inputs = [index for index in self.dense_inputs if index < len(encoder.mean)]
        features: list[Feature] = [own for own in encoder.features if not isinstance(own, CategoryFeature)]
        return replace(
            encoder,
            features=features,
            named=False,
            mean=encoder.mean[inputs],
            scale=encoder.scale[inputs],
            flagged=[inputs.index(index) for index in encoder.flagged],
        )
