"""Functions across a row's outputs and across the batch's rows."""

from collections.abc import Callable

from lossdsl.functions.operators import multiply
from lossdsl.functions.record import Function
from lossdsl.ir import ONE, F, Node
from lossdsl.ir.ranges import NONNEGATIVE, PROBABILITY, UNIT, Range


def _share(name: str, about: str, rest: str) -> list[Function]:
    """A softmax, or 1 minus it, and its log. These callables also get the axis."""

    def along(op: str) -> Callable[..., Node]:
        return lambda x, value=None: Node(op, x, value=value)

    return [
        Function(
            name,
            about,
            range=PROBABILITY,
            scaled=lambda x, value=None: (ONE, along(f"log_{name}")(x, value)),
            ends=lambda x, value=None: (0, 1, along(rest)(x, value), along(name)(x, value)),
            shown=None if about else lambda x, value=None: 1 - along(rest)(x, value),
        ),
        Function(
            f"log_{name}",
            about and f"log({name}(x))",
            range=-NONNEGATIVE,
            shown=None if about else lambda x, value=None: F.log(1 - along(rest)(x, value)),
        ),
    ]


ACROSS_OUTPUTS = [
    Function("sum", "the sum"),
    Function("mean", "the mean", means=lambda x: F.sum(x) / x.shape.width),
    Function("logsumexp", "log(sum(exp(x)))"),
    *_share("softmax", "exp(x)/sum(exp(x))", "softmax_rest"),
    *_share("softmax_rest", "", "softmax"),
    Function("norm", "sqrt(sum(x^2))", means=lambda x: F.sum(x**2) ** 0.5),
    Function("dot", "sum(a*b)", "a, b", means=lambda a, b: F.sum(multiply(a, b))),
    Function("cumsum", "the running sum"),
    Function("onehot", "1 at output number x, else 0"),
    Function("stack", parameters="a, …"),  # a list that holds more than numbers
    Function("largest"),
    # The largest value, as a shift that cancels, and the test for the one element that attains it.
    Function("peak"),
    Function("is_peak", range=UNIT),
    Function("take", parameters="x, index"),
    Function("subscript"),  # a slice as written, whose ends may be open or negative
    Function("slice"),
    Function("pad"),
    Function("spread", slopes=lambda x, value: ONE, shown=lambda x, value: x),
    Function("position", range=Range(0.0)),
]

ACROSS_ROWS = [
    Function("batch_sum", "the sum, weighted by sample_weight"),
    Function("batch_mean", "the mean, weighted by sample_weight"),
]
