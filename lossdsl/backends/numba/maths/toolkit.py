"""What the maths functions are built from. All of it runs at lowering time, on `Lanes`."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, cast
from weakref import WeakKeyDictionary

from llvmlite import ir

from lossdsl.backends.numba.maths.coefficients import FLOAT32, FLOAT64
from lossdsl.backends.numba.vector.binding import Function, lanewise
from lossdsl.backends.numba.vector.values import Lanes, Operand, either, multiply_add, select

# The instructions that one function may add to a module by inlining. Later uses call one shared copy.
_INLINE_BUDGET = 400
_inlined: WeakKeyDictionary[Any, Counter[str]] = WeakKeyDictionary()


def _size(function: Any) -> int:
    return sum(len(block.instructions) for block in function.blocks)


def _shared_copy(name: str, emit: Callable[..., Lanes], arguments: Sequence[Lanes]) -> Any:
    module, vector = arguments[0].builder.module, arguments[0].value.type
    if name not in module.globals:
        copy = ir.Function(module, ir.FunctionType(vector, [vector] * len(arguments)), name)
        copy.linkage = "internal"
        copy.attributes.add("noinline")
        builder = ir.IRBuilder(copy.append_basic_block())
        builder.ret(emit(*(Lanes(builder, argument) for argument in copy.args)).value)
    return module.globals[name]


def inline_or_call(name: str, emit: Callable[..., Lanes], *arguments: Lanes) -> Lanes:
    """`emit(*arguments)`, without letting hundreds of uses multiply the code to compile."""
    builder, name = arguments[0].builder, f"lossdsl.{name}.{arguments[0].suffix}"
    spent = _inlined.setdefault(builder.module, Counter())
    if spent[name] > _INLINE_BUDGET:
        return Lanes(builder, builder.call(_shared_copy(name, emit, arguments), [x.value for x in arguments]))
    before = _size(builder.function)
    result = emit(*arguments)
    spent[name] += _size(builder.function) - before
    return result


def routine(function: Function) -> Function:
    """Like `lanewise`, for a function of more than a few instructions."""

    @wraps(function)
    def call(*arguments: Lanes) -> Lanes:
        return inline_or_call(function.__name__, function, *arguments)

    return cast(Function, lanewise(call))


def patch_all(
    results: Sequence[Lanes], mask: Lanes, emit: Callable[[], Sequence[Operand]], likely: bool | None = False
) -> list[Lanes]:
    """Replace `results` by `emit()` in the lanes of `mask`. Its code is skipped if there are none."""

    def side(needed: bool) -> Sequence[Lanes]:
        return [select(mask, *pair) for pair in zip(emit(), results, strict=True)] if needed else results

    return either(mask.builder, mask.any(), side, likely)


def patch(result: Lanes, mask: Lanes, emit: Callable[[], Operand], likely: bool | None = False) -> Lanes:
    return patch_all([result], mask, lambda: [emit()], likely)[0]


def coefficients(name: str, x: Lanes) -> Sequence[float]:
    return (FLOAT32 if x.bits == 32 else FLOAT64)[name]


def horner(x: Lanes, terms: Sequence[Operand]) -> Lanes:
    total = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        total = multiply_add(total, x, term)
    return total


def polynomial(name: str, x: Lanes) -> Lanes:
    terms = coefficients(name, x)
    if len(terms) < 8:
        return horner(x, terms)
    # Two chains of half the length overlap. The largest terms stay in one, which rounds less.
    square = x * x
    rest = multiply_add(horner(square, terms[3::2]), x, horner(square, terms[2::2]))
    return horner(x, [*terms[:2], rest])


def at_most(x: Lanes, limit: float) -> Lanes:
    """One instruction that passes NaN on."""
    return select(x > limit, limit, x)


def at_least(x: Lanes, limit: float) -> Lanes:
    return select(x < limit, limit, x)


def clamp(x: Lanes, limit: float) -> Lanes:
    return at_most(at_least(x, -limit), limit)


def copy_sign(magnitude: Lanes, x: Lanes) -> Lanes:
    return magnitude.intrinsic("copysign", x)


def has_sign_bit(x: Lanes) -> Lanes:
    return x.to_bits() < 0


def bits_of(number: float, x: Lanes) -> int:
    """The bits of `number` as a float of `x`'s type."""
    return int(x.limits.dtype.type(number).view(f"i{x.bits // 8}"))


def outside(x: Lanes, low: float, high: float) -> Lanes:
    """Not `low <= x < high`, in one comparison. The bounds are not negative."""
    return ~(x.to_bits() - bits_of(low, x)).below_unsigned(bits_of(high, x) - bits_of(low, x))


def round_product(x: Lanes, factor: float) -> tuple[Lanes, Lanes]:
    """The whole number nearest `x*factor`, as floats and as integers. It must be under 2^22 or 2^51."""
    # Adding this leaves no bits for a fraction, and the whole number in the lowest bits.
    shifter = 1.5 * 2.0**x.limits.nmant
    shifted = multiply_add(x, factor, shifter)
    return shifted - shifter, shifted.to_bits() - bits_of(shifter, x)


def subtract_multiple(x: Lanes, count: Lanes, pieces: Sequence[float]) -> Lanes:
    """`x - count*sum(pieces)`. All pieces but the last are so short that their products are exact."""
    for piece in pieces:
        x = multiply_add(count, -piece, x)
    return x


def short_pieces(digits: str, bits: int, count: int) -> list[float]:
    """A constant as `count` pieces of `bits` bits, and the rest."""
    whole, _, fraction = digits.partition(".")
    rest = (int(whole + fraction) << 256) // 10 ** len(fraction)
    pieces = []
    for _ in range(count):
        dropped = rest.bit_length() - bits
        pieces.append(rest >> dropped << dropped)
        rest -= pieces[-1]
    return [piece / 2.0**256 for piece in (*pieces, rest)]
