"""Random numbers as hashes of a key and a counter, so that none depends on which thread draws it."""

from typing import Any

from numba.core import types

from lossdsl.backends.numba.vector.binding import Argument, named_vector, operation
from lossdsl.backends.numba.vector.values import INT32, Lanes, broadcast, float_vector, list_constant

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
# The shifts and multipliers of SplitMix64, and of Chris Wellons's lowbias32.
_ROUNDS_64 = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_ROUNDS_32 = ((16, 0x7FEB352D), (15, 0x846CA68B))


def _mix(builder: Any, bits: Any, rounds: tuple[tuple[int, int], ...]) -> Any:
    """The high bits of the result are the well-mixed ones."""
    for shift, multiplier in rounds:
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, bits.type(shift))), bits.type(multiplier))
    return bits


def _hash(key: Argument, counter: Argument) -> Any:
    builder = key.builder
    spread = builder.mul(counter.index, key.index.type(_GOLDEN_RATIO))
    return _mix(builder, builder.add(key.index, spread), _ROUNDS_64)


@operation(lambda key, counter: types.int64)
def derive_key(key: Argument, counter: Argument) -> Any:
    return _hash(key, counter)


@operation(lambda key, counter, bound: types.int64)
def random_below(key: Argument, counter: Argument, bound: Argument) -> Any:
    """For a `bound` of up to 2^32."""
    builder, half = key.builder, key.index.type(32)
    return builder.lshr(builder.mul(builder.lshr(_hash(key, counter), half), bound.index), half)


@operation(lambda dtype, key, counter, first: named_vector(dtype))
def uniform(dtype: Argument, key: Argument, counter: Argument, first: Argument) -> Lanes:
    """Numbers in [0, 1): those from `first` on in the stream that `key` and `counter` name."""
    builder, bits = key.builder, dtype.type.dtype.bitwidth
    width = float_vector(bits).count
    stream = builder.add(builder.lshr(_hash(key, counter), key.index.type(32)), first.index)
    starts = broadcast(builder, builder.trunc(stream, INT32), width)
    mixed = _mix(builder, builder.add(starts.value, list_constant(INT32, range(width))), _ROUNDS_32)
    return starts.wrap(builder.lshr(mixed, mixed.type(8))).to_float(bits) * 2.0**-24
