"""One record for each function."""

from collections.abc import Callable
from typing import TypeVar

from lossdsl.functions.elementary import ELEMENTARY
from lossdsl.functions.logistic import LOGISTIC
from lossdsl.functions.operators import OPERATORS
from lossdsl.functions.piecewise import PIECEWISE
from lossdsl.functions.record import Function
from lossdsl.functions.reductions import ACROSS_OUTPUTS, ACROSS_ROWS
from lossdsl.functions.special import SPECIAL
from lossdsl.ir import Node

Result = TypeVar("Result")

KINDS = {
    "elementwise": OPERATORS + ELEMENTARY,
    "logistic": LOGISTIC,
    "special": SPECIAL,
    "piecewise": PIECEWISE,
    "across a row's outputs": ACROSS_OUTPUTS,
    "across the batch's rows": ACROSS_ROWS,
}
_LEAVES = [Function("const"), Function("input"), Function("list")]
FUNCTIONS = {function.name: function for kind in [*KINDS.values(), _LEAVES] for function in kind}
PUBLIC = {name: function for name, function in FUNCTIONS.items() if function.about}

OVER_BATCH = tuple(function.name for function in ACROSS_ROWS)
# Those whose result at one element depends on other elements.
MIXING = frozenset(f.name for f in ACROSS_OUTPUTS + ACROSS_ROWS) - {"position", "spread"}


def applied(field: Callable[..., Result], node: Node) -> Result:
    """Call one of a record's fields for `node`."""
    return field(*node.args) if node.value is None else field(*node.args, value=node.value)
