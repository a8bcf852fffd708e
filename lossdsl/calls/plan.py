"""Runs a kernel. A plan holds all that is the same for calls whose arguments have the same form."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import fsum, isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from lossdsl.backends.threads import map_chunks
from lossdsl.calls.arguments import Arguments, Array, Value, check_known, checked_arguments
from lossdsl.calls.diagnosis import explain_nan
from lossdsl.errors import InputError
from lossdsl.ir import PER_ROW, SCALAR, WEIGHT, Shape
from lossdsl.passes.hessian import PROBE
from lossdsl.passes.pipeline import Program, Request, build_program
from lossdsl.syntax import Formula, parse

_CHUNK = 1 << 17  # elements: enough to be worth a thread, and few enough to convert in the cache
_REDUCTIONS = ("mean", "sum", "none")
_TOTAL_WEIGHT = "where(0 <= pred < inf, pred, inf - inf)"


class Task(NamedTuple):
    reduction: str
    wrt: tuple[str, ...] = ()
    hessian: bool = False
    returns_value: bool = True


@lru_cache(maxsize=512)
def compiled(
    formula: Formula, request: Request, dtype: np.dtype[Any]
) -> tuple[Program, Callable[..., float]]:
    program = build_program(formula, request)
    from lossdsl.backends.numba.kernels import (
        array_kernel,  # so that a mistake is reported before Numba loads
    )

    return program, array_kernel(program, dtype)


def _can_be_one_column(formula: Formula, arguments: Arguments) -> bool:
    """Whether the outputs can count as further rows, so that one kernel serves any number of them."""
    shapes = set(arguments.shapes.values()) - {SCALAR}
    is_elementwise = not formula.across_outputs and not formula.is_batch_level
    return is_elementwise and len(shapes) == 1 and "pred" in formula.names


class Plan:
    def __init__(self, formula: Formula, task: Task, values: Mapping[str, Value]) -> None:
        if task.reduction not in _REDUCTIONS:
            raise InputError(f"reduction must be 'mean', 'sum' or 'none', not {task.reduction!r}")
        check_known(formula, set(task.wrt) - formula.penalties.keys())
        if unusable := [name for name in task.wrt if name not in values or name == WEIGHT]:
            raise InputError(f"There is no gradient by '{unusable[0]}', which is not among the call's inputs")
        self.formula, self.mean = formula, task.reduction == "mean"
        self.arguments = arguments = checked_arguments(formula, values, task.wrt)
        self.rows, self.dtype, shapes = arguments.rows, arguments.dtype, arguments.shapes
        self.per_row = prod(arguments.like[1:]) if _can_be_one_column(formula, arguments) else 1
        if self.per_row > 1:
            shapes = {name: PER_ROW if shape.rows else shape for name, shape in shapes.items()}
        request = Request(
            tuple(shapes.items()), task.wrt, task.hessian, task.reduction == "none" and task.returns_value
        )
        self.program, self.kernel = compiled(formula, request, self.dtype)
        self.result_shapes = [
            np.shape(values[result.by])
            if result.by
            else arguments.array_shape(Shape(result.shape.rows, result.shape.width * self.per_row))
            for result in self.program.results
        ]
        self.names = list(shapes)
        self.weights = (
            Plan(_weight_formula(), Task("sum"), {"pred": values[WEIGHT]}) if WEIGHT in shapes else None
        )
        widest = max(shape.width for shape in arguments.shapes.values()) if shapes else 1
        splittable = self.program.splittable and all(result.shape.rows for result in self.program.results)
        self.chunk_rows = max(1, _CHUNK // widest) if splittable else self.rows
        arrays = [value for name in shapes if isinstance(value := values[name], np.ndarray)]
        self.is_direct = (
            self.rows <= self.chunk_rows
            and self.program.probes == 1
            and PROBE not in self.program.inputs
            and all(array.flags.c_contiguous and array.dtype == self.dtype for array in arrays)
            and all(type(values[name]) is float for name, shape in shapes.items() if shape == SCALAR)
        )
        self.is_flat = all(array.ndim == 1 for array in arrays) and all(
            len(shape) == 1 for shape in self.result_shapes
        )

    def run(self, values: Mapping[str, Value], out: Any = None) -> tuple[float, Sequence[Array]]:
        """The reduced loss, and the arrays that the task asks for."""
        results = (
            [np.empty(shape, self.dtype) for shape in self.result_shapes]
            if out is None
            else self._checked(out, values)
        )
        count = self.rows * self.per_row if self.weights is None else self._total_weight(values[WEIGHT])
        if self.is_direct and (out is None or all(result.flags.c_contiguous for result in results)):
            arrays: list[Any] = [values[name] for name in self.names]
            arrays += results
            if not self.is_flat:
                arrays = [x if type(x) is float else x.ravel() for x in arrays]
            loss = self.kernel(self.rows * self.per_row, count, self.mean, *arrays)
            parts = [loss]
        else:
            chunks = -(-self.rows // self.chunk_rows)
            parts = map_chunks(
                lambda chunk: self._run_rows(self._rows_of(chunk), count, values, results), chunks
            )
            loss = fsum(parts) if isfinite(rough := sum(parts)) else rough
        if loss != loss:
            first = next((chunk for chunk, part in enumerate(parts) if part != part), None)
            rows = slice(0, self.rows) if first is None else self._rows_of(first)
            pairs = zip(self.program.results, results, strict=True)
            raise explain_nan(self.formula, self.arguments, values, rows, list(pairs))
        return loss, results

    def _rows_of(self, chunk: int) -> slice:
        return slice(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.rows))

    def _run_rows(
        self, rows: slice, count: float, values: Mapping[str, Any], results: Sequence[Array]
    ) -> float:
        inputs: list[Value] = []
        for name in self.names:
            value, shape = values[name], self.program.inputs[name]
            if shape == SCALAR:
                inputs.append(value if type(value) is float else float(value.item()))
            else:
                inputs.append(np.ascontiguousarray(value[rows] if shape.rows else value, self.dtype).ravel())
        targets = [
            array[rows] if result.shape.rows else array
            for result, array in zip(self.program.results, results, strict=True)
        ]
        flat = [target.ravel() for target in targets]  # a copy, if it is not contiguous
        start = ((rows.stop - rows.start) * self.per_row, count, self.mean, *inputs)
        loss = self.kernel(*start, *[0.0] * (PROBE in self.program.inputs), *flat)
        for probe in range(1, self.program.probes):
            more = [np.empty_like(array) for array in flat]
            loss += 0 * self.kernel(*start, float(probe), *more) if isfinite(loss) else 0
            for result, total, part in zip(self.program.results, flat, more, strict=True):
                if result.kind == "hessian":
                    total += part
        for target, array in zip(targets, flat, strict=True):
            if not target.flags.c_contiguous:
                target[...] = array.reshape(target.shape)
        return loss

    def _total_weight(self, weights: Any) -> float:
        assert self.weights
        try:
            total = self.weights.run({"pred": weights})[0]
        except ValueError:
            row = int(np.argmin(np.isfinite(weights) & (weights >= 0)))
            raise InputError(
                f"{WEIGHT} is {weights.ravel()[row]} at row {row}; it must be finite and not negative"
            ) from None
        if total == 0 and (self.mean or not self.program.splittable):
            raise InputError(f"Every {WEIGHT} is 0, so there are no rows to reduce")
        return total * self.per_row

    def _checked(self, out: Any, values: Mapping[str, Value]) -> Sequence[Array]:
        """The caller's buffers, which are for the last of the results."""
        given = list(out) if isinstance(out, tuple) else [out]
        spare = len(self.result_shapes) - len(given)
        if spare < 0 or any(result.kind != "values" for result in self.program.results[:spare]):
            raise InputError(f"out must be {len(self.result_shapes)} arrays, not {len(given)}")
        for array, shape in zip(given, self.result_shapes[spare:], strict=True):
            if (
                type(array) is not np.ndarray
                or array.shape != shape
                or array.dtype != self.dtype
                or not array.flags.writeable
            ):
                raise InputError(f"out must be a writable {self.dtype} array of the shape {shape}")
            for other in values.values():
                if type(other) is np.ndarray and (
                    other is array
                    or ((other.base is not None or array.base is not None) and np.shares_memory(array, other))
                ):
                    raise InputError("out overlaps an input, which would be changed")
        return (
            [*(np.empty(shape, self.dtype) for shape in self.result_shapes[:spare]), *given]
            if spare
            else given
        )


@lru_cache(maxsize=1)
def _weight_formula() -> Formula:
    return parse(_TOTAL_WEIGHT)
