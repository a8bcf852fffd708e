"""Arithmetic, comparisons and logic."""

from functools import reduce

import numpy as np

from lossdsl.functions.record import Function
from lossdsl.ir import CONDITIONS, NAN, ONE, ZERO, F, Node, bottom_up
from lossdsl.ir.ranges import POSITIVE, REAL, UNIT, Range

_LOGARITHMS = {"log", "ln", "log1p", "log2", "log10", "log_sigmoid", "log_softmax", "log_normal_cdf"}


def condition(x: Node) -> Node:
    """`x` as true or false: any number but 0 is true."""
    return x if x.op in CONDITIONS else F.not_equal(x, 0)


def choose(test: Node, if_true: Node, if_false: Node) -> Node:
    if test.op == "masked" and test.args[1] is ONE:  # onehot, which keeps its check of the index
        return F.where(test.args[0], if_true, if_false + test.args[2])
    return F.where(condition(test), if_true, if_false)


def multiply(a: Node, b: Node) -> Node:
    """A user's product. A comparison among its factors acts as `where`."""
    for mask, other in ((a, b), (b, a)):
        if mask.op in CONDITIONS:
            return F.masked(mask, other, 0)
        if mask.op == "masked":
            test, kept, otherwise = mask.args
            return F.masked(test, multiply(kept, other), otherwise)
    return Node("mul", a, b)


def subtract(a: Node, b: Node) -> Node:
    if a is ONE and b.op == "masked" and b.args[1] is ONE:
        return F.masked(~b.args[0], 1 + b.args[2], 0)
    return ~b if a is ONE and b.op in CONDITIONS else Node("add", a, -b)


def divide(a: Node, b: Node) -> Node:
    return multiply(a, Node("pow", b, -ONE))


def negate(x: Node) -> Node:
    return multiply(-ONE, x)


@bottom_up()
def is_logarithm(node: Node) -> bool:
    """Whether `node`, as a user wrote it, is a log, or logs that are added, scaled or picked."""
    match node.op:
        case "plus" | "sub" | "neg" | "where" | "take" | "subscript" | "sum" | "mean":
            return any(map(is_logarithm, node.args))
        case "div":
            return is_logarithm(node.args[0])
        case "times":
            return any(map(is_logarithm, node.args)) and any(arg.op == "const" for arg in node.args)
    return node.op in _LOGARITHMS


def _class_index(index: Node, value: int) -> Node:
    return F.where((index >= 0) & (index < value) & F.equal(F.floor(index), index), index, NAN)


def _other_factors(*factors: Node) -> tuple[Node, ...]:
    return tuple(Node("mul", ONE, *factors[:i], *factors[i + 1 :]) for i in range(len(factors)))


def _power_slopes(x: Node, y: Node) -> tuple[Node, Node]:
    return y * x ** (y - 1), x**y * F.yielding(F.log(x))


def _test(name: str, symbol: str, numpy: np.ufunc) -> Function:
    kernel = f"{{0}} {symbol} {{1}}"
    return Function(name, parameters="a, b", numpy=numpy, kernel=kernel, range=UNIT, jumps=True)


def _logic(name: str, parameters: str, numpy: np.ufunc, kernel: str) -> Function:
    def means(*args: Node) -> Node:
        return Node(name, *map(condition, args))

    return Function(name, parameters=parameters, means=means, numpy=numpy, kernel=kernel, range=UNIT)


def identity(x: Node) -> Node:
    return x


def _marker(name: str, range: Range = REAL) -> Function:
    """A function that is `x` itself, and tells a later pass something about it."""
    return Function(
        name,
        numpy=identity,
        slopes=lambda x: ONE,
        computed=identity,
        shown=identity,
        range=range,
        rising=True,
        keeps_sign=True,
    )


OPERATORS = [
    # `plus` and `times` are as the user wrote them; `add` and `mul` may be reordered.
    Function("plus", parameters="a, b", means=lambda a, b: Node("add", a, b)),
    Function("times", parameters="a, b", means=multiply),
    Function("sub", parameters="a, b", means=subtract, numpy=np.subtract, kernel="{0} - {1}"),
    Function("div", parameters="a, b", means=divide, numpy=np.divide, kernel="{0} / {1}"),
    Function("neg", means=negate, numpy=np.negative, kernel="-{0}"),
    Function("add", parameters="a, b", numpy=np.add, slopes=lambda a, b: (ONE, ONE), kernel="{0} + {1}"),
    Function(
        "mul",
        parameters="a, b, …",
        numpy=lambda *factors: reduce(np.multiply, factors),
        slopes=_other_factors,
        kernel="{0} * {1}",
    ),
    Function(
        "pow", "x to the power y", "x, y", numpy=np.power, slopes=_power_slopes, kernel="power({0}, {1})"
    ),
    Function("masked", parameters="test, x, otherwise"),  # a `where` that later factors go into
    _marker("yielding"),  # a factor whose infinity yields to a zero in the same product
    _marker("as_written"),  # divided exactly, since a jump depends on it
    _marker("positive", range=POSITIVE),  # a scalar, in the branch where it is positive
    Function("rounded", numpy=identity, slopes=lambda x: ONE, shown=identity, rising=True),  # never fused
    # An index into `value` outputs, or NaN if it is not whole or out of range.
    Function("class_index", computed=_class_index, shown=lambda index, value: index),
    Function(
        "nan_or_zero", numpy=lambda x: x - x, kernel="{0} - {0}", shown=lambda x: ZERO, range=Range(0, 0)
    ),
    _test("less", "<", np.less),
    _test("less_equal", "<=", np.less_equal),
    _test("equal", "==", np.equal),
    _test("not_equal", "!=", np.not_equal),
    _logic("and", "a, b", np.logical_and, "{0} & {1}"),
    _logic("or", "a, b", np.logical_or, "{0} | {1}"),
    _logic("not", "x", np.logical_not, "~{0}"),
]
