"""A SIMD value type for jitted code."""

from lossdsl.backends.numba.target import lanes
from lossdsl.backends.numba.vector.arithmetic import (
    any_lane,
    first_lanes,
    fma,
    iota,
    lane_max,
    lane_sum,
    splat,
    where,
)
from lossdsl.backends.numba.vector.columns import join_columns, split_columns
from lossdsl.backends.numba.vector.memory import load, offset, pointer, pointer_at, stack, store

__all__ = [
    "any_lane",
    "first_lanes",
    "fma",
    "iota",
    "join_columns",
    "lane_max",
    "lane_sum",
    "lanes",
    "load",
    "offset",
    "pointer",
    "pointer_at",
    "splat",
    "split_columns",
    "stack",
    "store",
    "where",
]
