"""Gathers a call's inputs, and finds the plan for their form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from lossdsl.calls.arguments import Array, Value, as_value
from lossdsl.calls.plan import Plan, Task
from lossdsl.calls.trace import trace
from lossdsl.errors import InputError
from lossdsl.ir import WEIGHT
from lossdsl.syntax import Formula
from lossdsl.syntax.formula import NET_WEIGHTS

ALIASES = {"y_pred": "pred", "y_true": "label"}
_MOST_PLANS = 256

Inputs = Mapping[str, Any] | None


class Caller:
    def __init__(self, formula: Formula, defaults: dict[str, Value]) -> None:
        self.formula, self.defaults = formula, defaults
        self._plans: dict[tuple[Any, ...], Plan] = {}

    @property
    def latest_plan(self) -> Plan | None:
        return next(reversed(self._plans.values()), None)

    def given(
        self, pred: Any, label: Any, weight: Any, inputs: Inputs, values: dict[str, Any]
    ) -> dict[str, Any]:
        """All of a call's inputs by name, defaults included."""
        given = self.defaults.copy()
        if values or inputs:
            given |= {ALIASES.get(name, name): value for name, value in (values | dict(inputs or {})).items()}
        if pred is not None:
            given["pred"] = pred
        if label is not None:
            given["label"] = label
        if weight is not None:
            given[WEIGHT] = (
                np.full(np.shape(given.get("pred", ()))[:1], weight) if np.isscalar(weight) else weight
            )
        if self.formula.penalties:
            given |= self._penalties(given)
        return given

    def _penalties(self, given: dict[str, Any]) -> dict[str, float]:
        matrices = given.pop(NET_WEIGHTS, None)
        if not isinstance(matrices, list | tuple) or not matrices:
            raise InputError(
                "This formula needs a network: train it with MLP, or pass net_weights=[W1, W2, …]"
            )
        given = given | {NET_WEIGHTS: np.concatenate([np.ravel(as_value(NET_WEIGHTS, x)) for x in matrices])}
        found = {}
        for name in self.formula.penalties:
            formula, reduction = self.formula.penalty(name)
            values = {key: as_value(key, given[key]) for key in formula.names if key in given}
            found[name] = float(getattr(trace(formula, values)["loss"], reduction)(dtype=float))
        return found

    def run(self, task: tuple[Any, ...], given: dict[str, Any], out: Any) -> tuple[float, Sequence[Array]]:
        """`task` holds the fields of a `Task`, as a plain tuple is quicker to make."""
        form: list[Any] = [task]
        for name, value in given.items():
            if type(value) is float:
                form.append(name)
            elif type(value) is ndarray and (shape := value.shape):
                form += name, shape, value.strides, value.dtype
            else:
                return self.run(task, {name: as_value(name, value) for name, value in given.items()}, out)
        plan = self._plans.get(key := tuple(form))
        if plan is None:
            plan = self._plan(task, given)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan.run(given, out)

    def _plan(self, task: tuple[Any, ...], given: dict[str, Value]) -> Plan:
        asked = Task(*task)
        wrt = tuple(
            ALIASES.get(name, name) for name in ([asked.wrt] if isinstance(asked.wrt, str) else asked.wrt)
        )
        for name in self.formula.penalties:
            if inside := set(wrt) & set(self.formula.penalty(name)[0].names):
                raise InputError(
                    f"The gradient by '{min(inside)}' runs through net_weights, so only an MLP has it"
                )
        return Plan(self.formula, asked._replace(wrt=wrt), given)
