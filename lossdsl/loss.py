"""The Loss object."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from lossdsl.calls.arguments import Array, Value, as_value, check_known
from lossdsl.calls.caller import ALIASES, Caller, Inputs
from lossdsl.calls.trace import Trace, trace
from lossdsl.errors import FormulaError, InputError
from lossdsl.extras import require
from lossdsl.ir import Node
from lossdsl.library import CALLABLE, LIBRARY
from lossdsl.passes.pipeline import Request, build_program
from lossdsl.passes.showing.readable import readable_text
from lossdsl.passes.specialise import stream_names, typical_shapes
from lossdsl.syntax import Formula, parse
from lossdsl.syntax.constants import default_node
from lossdsl.syntax.formula import NET_WEIGHTS
from lossdsl.syntax.latex import formula_latex
from lossdsl.syntax.printing import expression_text

if TYPE_CHECKING:
    from lossdsl.adapters.catboost import CatBoostObjective
    from lossdsl.adapters.jax import JaxLoss
    from lossdsl.adapters.keras import KerasLoss
    from lossdsl.adapters.lightgbm import LightGBMObjective
    from lossdsl.adapters.torch import TorchLoss
    from lossdsl.adapters.xgboost import XGBoostObjective

OUTPUTS = ("identity", "sigmoid", "softmax", "exp", "softplus")

Wrt = str | Sequence[str]


def compile(formula: str | Loss, output: str | None = None, inputs: Inputs = None, **values: Any) -> Loss:
    """A loss from its formula, or from the name of a standard loss.

    With an `output`, the loss takes raw scores and the formula sees `output(scores)` as `pred`.
    Other keywords are defaults for the formula's inputs; a list has one value for each output.
    """
    values = {**values, **(inputs or {})}
    if isinstance(formula, Loss):
        return Loss(formula.formula, formula.with_output(output).output, formula.defaults | values)
    return Loss(formula, output, values)


@lru_cache(maxsize=256)
def _parsed(text: str, output: str | None) -> Formula:
    if output not in (None, "identity"):
        return _parsed(text, None).with_link(output)
    return LIBRARY[text.strip()].formula if text.strip() in LIBRARY else parse(text, CALLABLE)


def _default(name: str, value: Any) -> Any:
    """A float, a list with one for each output, or an array of our own."""
    checked = as_value(name, value)
    if isinstance(checked, float):
        return checked
    return (
        checked.astype(float).tolist()
        if isinstance(value, list | tuple) and checked.ndim == 1
        else checked.copy()
    )


def apply_output(link: str | None, scores: Array) -> Array:
    """What the formula sees as `pred`."""
    if link in (None, "identity") or not scores.size:
        return scores
    return compile(f"{link}(pred)").trace(scores)["loss"]


class Loss:
    """A compiled formula. Each kind of call gets its own kernel, when it is first made.

    Every method that takes `pred` also takes `reduction` ("mean", "sum" or "none"), `sample_weight`, and
    the formula's inputs by name, or in `inputs` where a name clashes with a keyword.
    """

    def __init__(self, formula: str, output: str | None = None, defaults: Inputs = None) -> None:
        if not isinstance(formula, str):
            raise FormulaError(f"A formula is text, such as '(pred - label)^2', not {type(formula).__name__}")
        if output not in (None, *OUTPUTS):
            raise InputError(f"output must be one of {', '.join(OUTPUTS)}, not {output!r}")
        self.formula, self.output = formula, output
        self.parsed = _parsed(formula, output)
        if output not in (None, "identity") and not self.uses_pred:
            raise InputError(f"output='{output}' applies to pred, which the formula doesn't use")
        check_known(self.parsed, defaults or {})
        self.defaults: dict[str, Any] = self.parsed.defaults | {
            name: _default(name, x) for name, x in (defaults or {}).items()
        }
        bound = {
            name: (np.array([x]) if len(x) > 1 else x[0]) if isinstance(x, list) else x
            for name, x in self.defaults.items()
        }
        self._caller = Caller(self.parsed, bound)

    def __call__(
        self,
        /,
        pred: ArrayLike | None = None,
        label: ArrayLike | None = None,
        *,
        reduction: str = "mean",
        sample_weight: ArrayLike | None = None,
        out: Array | None = None,
        inputs: Inputs = None,
        **values: Any,
    ) -> Any:
        """The loss: a float, or with `reduction="none"` an array."""
        loss, results = self._caller.run(
            (reduction,), self._caller.given(pred, label, sample_weight, inputs, values), out
        )
        return _plain(results[0]) if results else loss

    def value_and_grad(
        self,
        /,
        pred: ArrayLike | None = None,
        label: ArrayLike | None = None,
        *,
        reduction: str = "mean",
        sample_weight: ArrayLike | None = None,
        out: Array | tuple[Array, ...] | None = None,
        wrt: Wrt = "pred",
        inputs: Inputs = None,
        **values: Any,
    ) -> tuple[Any, Any]:
        """The loss and its gradient. With `reduction="none"` the gradient is that of the sum."""
        given = self._caller.given(pred, label, sample_weight, inputs, values)
        loss, results = self._caller.run((reduction, wrt if type(wrt) is str else tuple(wrt)), given, out)
        if reduction == "none":
            return _plain(results[0]), _by_name(wrt, results[1:])
        return loss, results[0] if wrt == "pred" else _by_name(wrt, results)

    def grad(
        self,
        /,
        pred: ArrayLike | None = None,
        label: ArrayLike | None = None,
        *,
        reduction: str = "mean",
        sample_weight: ArrayLike | None = None,
        out: Array | tuple[Array, ...] | None = None,
        wrt: Wrt = "pred",
        inputs: Inputs = None,
        **values: Any,
    ) -> Any:
        """The gradient by the input `wrt`, in that input's shape. A tuple of names gives a tuple."""
        task = (reduction, wrt if type(wrt) is str else tuple(wrt), False, False)
        return _by_name(
            wrt,
            self._caller.run(task, self._caller.given(pred, label, sample_weight, inputs, values), out)[1],
        )

    def grad_and_hess(
        self,
        /,
        pred: ArrayLike | None = None,
        label: ArrayLike | None = None,
        *,
        reduction: str = "mean",
        sample_weight: ArrayLike | None = None,
        out: tuple[Array, ...] | None = None,
        wrt: Wrt = "pred",
        inputs: Inputs = None,
        **values: Any,
    ) -> tuple[Any, Any]:
        """The gradient and the exact diagonal of the Hessian, which may be zero or negative."""
        task = (reduction, wrt if type(wrt) is str else tuple(wrt), True, False)
        _, results = self._caller.run(
            task, self._caller.given(pred, label, sample_weight, inputs, values), out
        )
        return _by_name(wrt, results[::2]), _by_name(wrt, results[1::2])

    def trace(
        self,
        /,
        pred: ArrayLike | None = None,
        label: ArrayLike | None = None,
        *,
        reduction: str = "none",
        sample_weight: ArrayLike | None = None,
        inputs: Inputs = None,
        **values: Any,
    ) -> Trace:
        """Each definition's values, and the loss before any reduction. A NaN is shown, not raised."""
        given = self._caller.given(pred, label, sample_weight, inputs, values)
        return trace(self.parsed, {name: as_value(name, value) for name, value in given.items()})

    def derivative(self, order: int = 1, wrt: str | None = None) -> str:
        """A formula for the first or second derivative of the sum. For an elementwise loss it compiles.

        It is by `pred`, or by the first input that stands for it, unless `wrt` names another.
        """
        if order not in (1, 2):
            raise InputError(f"order must be 1 or 2, not {order!r}")
        wrt = ALIASES.get(wrt, wrt) if wrt else (*stream_names(self.parsed, self.defaults), "pred")[0]
        check_known(self.parsed, [wrt])
        return self._as_text(order, wrt)

    def stabilised(self) -> str:
        """The formula with the rewrites that keep it accurate."""
        return self._as_text(0, "pred")

    def _as_text(self, order: int, wrt: str) -> str:
        declared = {name: value for name, value in self.defaults.items() if not isinstance(value, ndarray)}
        lines = [f"param {name} = {expression_text(default_node(value))}" for name, value in declared.items()]
        return "\n".join([*lines, readable_text(self.parsed, self.bound_defaults, wrt, order)])

    def latex(self) -> str:
        return formula_latex(self.parsed.root, {node: name for name, node in self.parsed.definitions.items()})

    @property
    def source(self) -> str:
        """The Numba source of the latest new kernel; before any call, that of `value_and_grad`."""
        from lossdsl.backends.numba.emitter import kernel_source

        if plan := self._caller.latest_plan:
            return kernel_source(plan.program, plan.dtype, mean=plan.task.reduction == "mean", planar=False)
        shapes = typical_shapes(self.parsed, self.bound_defaults)
        wrt = ("pred",) if self.uses_pred else tuple(name for name in self.inputs if shapes[name].rows)
        program = build_program(self.parsed, Request(tuple(shapes.items()), wrt))
        return kernel_source(program, np.float32, mean=True, planar=False)

    def to_xgboost(self, hessian: str = "safe", inputs: Inputs = None, **values: Any) -> XGBoostObjective:
        """An objective for XGBoost, with `.metric`, `.initial_score(y)` and `.predict(booster, X)`."""
        require("xgboost", "xgboost")
        from lossdsl.adapters.xgboost import XGBoostObjective

        return XGBoostObjective(self, hessian, {**values, **(inputs or {})})

    def to_lightgbm(self, hessian: str = "safe", inputs: Inputs = None, **values: Any) -> LightGBMObjective:
        """An objective for LightGBM, with `.metric`, `.initial_score(y)` and `.predict(booster, X)`."""
        require("lightgbm", "lightgbm")
        from lossdsl.adapters.lightgbm import LightGBMObjective

        return LightGBMObjective(self, hessian, {**values, **(inputs or {})})

    def to_catboost(
        self, hessian: str = "safe", multi_target: bool = False, inputs: Inputs = None, **values: Any
    ) -> CatBoostObjective:
        """The same for CatBoost, which needs `multi_target` for a label with several columns."""
        require("catboost", "catboost")
        from lossdsl.adapters.catboost import CatBoostObjective, MultiTargetObjective

        kind = MultiTargetObjective if multi_target else CatBoostObjective
        return kind(self, hessian, {**values, **(inputs or {})})

    def to_torch(self) -> TorchLoss:
        """An `nn.Module` that is called as this loss is, on any device and under any transform."""
        require("torch", "torch")
        from lossdsl.adapters.torch import TorchLoss

        return TorchLoss(self)

    def to_jax(self) -> JaxLoss:
        """A function of JAX arrays that is called as this loss is, under any transform."""
        require("jax", "jax")
        from lossdsl.adapters.jax import JaxLoss

        return JaxLoss(self)

    def to_keras(
        self,
        name: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
        inputs: Inputs = None,
        **values: Any,
    ) -> KerasLoss:
        """A `keras.Loss` that saves with its model. Other keywords are values for the formula's inputs."""
        require("keras", "keras")
        from lossdsl.adapters.keras import KerasLoss

        return KerasLoss(compile(self, inputs=values | dict(inputs or {})), name, reduction, dtype)

    @property
    def bound_defaults(self) -> dict[str, Value]:
        """The defaults as a call would give them: a list has become one row."""
        return self._caller.defaults.copy()

    def with_output(self, output: str | None) -> Loss:
        """This loss, taking raw scores. A link is never applied twice."""
        if output in (None, self.output):
            return self
        if self.output is not None:
            raise InputError(
                f"The loss was compiled with output='{self.output}', which conflicts with '{output}'"
            )
        return Loss(self.formula, output, self.defaults)

    @property
    def graph(self) -> Node:
        """The formula as it was written."""
        return self.parsed.root

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names that the formula reads or declares, besides pred and label."""
        names = dict.fromkeys([*self.parsed.names, *self.parsed.defaults])
        return tuple(name for name in names if name not in ("pred", "label", NET_WEIGHTS))

    @property
    def learned(self) -> tuple[str, ...]:
        return self.parsed.learned

    @property
    def uses_pred(self) -> bool:
        return "pred" in self.parsed.names

    @property
    def uses_label(self) -> bool:
        return "label" in self.parsed.names

    @property
    def uses_net_weights(self) -> bool:
        return bool(self.parsed.penalties)

    @property
    def is_batch_level(self) -> bool:
        return self.parsed.is_batch_level

    @property
    def mixes_outputs(self) -> bool:
        """Whether the formula reduces across the outputs of `pred`."""
        return self.parsed.reduces_outputs

    @property
    def least_outputs(self) -> int:
        """The fewest outputs that the formula's indices, slices and lists need."""
        return self.parsed.least_outputs

    @property
    def indexes_by_label(self) -> bool:
        return self.parsed.indexes_by_label

    @property
    def masks_missing_labels(self) -> bool:
        return bool(self.parsed.calls("isnan", of="label"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Loss, (self.formula, self.output, self.defaults)

    def __repr__(self) -> str:
        given = {name: x for name, x in self.defaults.items() if x is not self.parsed.defaults.get(name)}
        keywords = [f"{name}={x!r}" for name, x in ({"output": self.output} | given).items() if x is not None]
        return f"Loss({', '.join([repr(self.formula), *keywords])})"

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"


def _plain(array: Array) -> Value:
    return array if array.ndim else float(array)


def _by_name(wrt: Wrt, results: Sequence[Array]) -> Any:
    return _plain(results[0]) if isinstance(wrt, str) else tuple(map(_plain, results))
