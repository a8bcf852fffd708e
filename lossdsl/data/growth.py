"""Lets an encoder take in what later training rows bring: new categories, and life in a constant column."""

from dataclasses import replace

import numpy as np

from lossdsl.data.choice import MOST_CATEGORIES
from lossdsl.data.encoder import FeatureEncoder
from lossdsl.data.features import CategoryFeature, Feature, match_categories
from lossdsl.data.notes import Tell, say_nothing
from lossdsl.data.source import Source
from lossdsl.data.table import Array, Table, listed

NEW = -1


def grown(
    encoder: FeatureEncoder, table: Table, rows: Array | None, weights: Array | None, tell: Tell
) -> tuple[FeatureEncoder, Array | None]:
    """The encoder for these rows too, and each input's index in the old one, or NEW. None if all stay."""
    names = encoder.match(table)
    features = [
        _with_new_categories(f, table, name, rows) for f, name in zip(encoder.features, names, strict=True)
    ]
    if features == encoder.features and (encoder.scale.all() or not encoder.standardize):
        return encoder, None
    old_inputs = iter(range(encoder.width))
    origins = np.array(
        [
            next(old_inputs) if index < len(old.inputs) else NEW
            for old, new in zip(encoder.features, features, strict=True)
            for index in range(len(new.inputs))
        ]
    )
    flagged = [int(np.argmax(origins == index)) for index in encoder.flagged]
    # So NEW picks the 0 and the 1.
    mean, scale = np.append(encoder.mean, 0)[origins], np.append(encoder.scale, 1)[origins]
    source = Source(table, features, names, say_nothing)
    moments = source.moments(rows, weights)
    size = np.where(moments.spread > 0, moments.spread, abs(moments.mean - mean))
    wakes = (scale == 0) & (size > 0) & (moments.count > 0) & encoder.standardize
    is_category = np.array([isinstance(feature, CategoryFeature) for feature in features])[source.owners]
    mean[wakes], scale[wakes] = moments.mean[wakes], 1 / np.where(is_category, 1, size)[wakes]
    origins[wakes] = NEW
    if NEW not in origins:
        return encoder, None
    encoder = replace(encoder, features=features, mean=mean, scale=scale, flagged=flagged)
    inputs = encoder.input_names
    tell(f"Now in use: {listed([inputs[index] for index in np.flatnonzero(origins == NEW)])}.")
    return encoder, np.append(origins, np.fromiter(old_inputs, int))


def _with_new_categories(feature: Feature, table: Table, name: str, rows: Array | None) -> Feature:
    if not isinstance(feature, CategoryFeature) or feature.pools_rare:
        return feature
    column = table.text_column(name)
    values = [value for value, _ in (column if rows is None else column[rows]).tally().most_common()]
    new = [values[index] for index in np.flatnonzero(match_categories(values, feature.categories) < 0)]
    room = max(0, MOST_CATEGORIES - len(feature.categories))
    return replace(feature, categories=[*feature.categories, *new[:room]])
