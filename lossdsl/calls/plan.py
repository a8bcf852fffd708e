"""A plan holds all that is the same for calls whose arguments have the same form, so a call does little."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from math import fsum, isfinite, isnan, prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy import empty, ndarray

from lossdsl.calls.arguments import (
    Arguments,
    Array,
    Value,
    as_value,
    check_known,
    check_reduction,
    checked_arguments,
)
from lossdsl.calls.chunks import ChunkedCall, chunks_of_rows
from lossdsl.calls.diagnosis import explain_nan, explain_opposite_infinities
from lossdsl.errors import InputError, NumericError
from lossdsl.ir import PER_ROW, SCALAR, WEIGHT, Shape
from lossdsl.passes.derivatives.hessian import PROBE
from lossdsl.passes.pipeline import Program, Request, build_program
from lossdsl.syntax import Formula, parse

if TYPE_CHECKING:
    from lossdsl.backends.numba.kernels import ArrayKernel


class Task(NamedTuple):
    reduction: str
    wrt: tuple[str, ...] = ()
    hessian: bool = False
    returns_value: bool = True


@lru_cache(maxsize=512)
def _compiled(
    formula: Formula, request: Request, dtype: np.dtype[Any], mean: bool
) -> tuple[Program, "ArrayKernel"]:
    program = build_program(formula, request)
    # Imported here, so that a mistake is reported before Numba loads.
    from lossdsl.backends.numba.kernels import ArrayKernel

    return program, ArrayKernel(program, dtype, mean)


@cache
def _checked_weight() -> Formula:
    return parse("where(0 <= pred < inf, pred, inf - inf)")


def _can_be_one_column(formula: Formula, arguments: Arguments) -> bool:
    """Whether the outputs can count as further rows, so that one kernel serves any number of them."""
    shapes = set(arguments.shapes.values()) - {SCALAR}
    is_elementwise = not formula.across_outputs and not formula.is_batch_level
    return is_elementwise and len(shapes) == 1 and "pred" in formula.names


class Plan:
    def __init__(self, formula: Formula, task: Task, values: Mapping[str, Value], dtype: Any = None) -> None:
        check_reduction(task.reduction)
        check_known(formula, set(task.wrt) - formula.penalties.keys())
        if unusable := [name for name in task.wrt if name not in values or name == WEIGHT]:
            raise InputError(f"There is no gradient by '{unusable[0]}', which is not among the call's inputs")
        if len(set(task.wrt)) < len(task.wrt):
            raise InputError(f"wrt names an input twice: {task.wrt}")
        for name, value in values.items():
            as_value(name, value)  # an array's type is part of the call's form, so it is checked only here
        self.formula, self.task, self.mean = formula, task, task.reduction == "mean"
        self.arguments = arguments = checked_arguments(formula, values, task.wrt)
        self.dtype, shapes = dtype or arguments.dtype, arguments.shapes
        self.per_row = prod(arguments.like[1:]) if _can_be_one_column(formula, arguments) else 1
        self.rows = arguments.rows * self.per_row
        if self.per_row > 1:
            shapes = {name: PER_ROW if shape.rows else shape for name, shape in shapes.items()}
        unreduced = task.reduction == "none" and task.returns_value
        request = Request(tuple(shapes.items()), task.wrt, task.hessian, unreduced, task.returns_value)
        self.program, self.kernel = _compiled(formula, request, self.dtype, self.mean)
        self.wake = self.kernel.waker(self.rows)
        self.names = list(shapes)
        self.result_shapes = [
            np.shape(values[by]) if by else arguments.array_shape(Shape(rows, width * self.per_row))
            for _, by, _, (rows, width) in self.program.results
        ]
        weights = {"pred": values[WEIGHT]} if WEIGHT in shapes else None
        self.weights = weights and Plan(_checked_weight(), Task("sum"), weights, self.dtype)
        widest = max(shape.width for shape in [PER_ROW, *arguments.shapes.values()])
        self.chunks = chunks_of_rows(self.program, arguments.rows, widest)
        # The kernel checks nothing: it is called directly only with just the types that it was made for.
        inputs = [(values[name], shape) for name, shape in shapes.items()]
        self.is_direct = PROBE not in self.program.inputs
        self.is_direct &= all(
            shape != SCALAR and x.flags.c_contiguous and x.dtype == self.dtype
            for x, shape in inputs
            if isinstance(x, ndarray)
        )
        axes = [*(x.ndim if isinstance(x, ndarray) else 1 for x, _ in inputs), *map(len, self.result_shapes)]
        self.to_flatten = [place for place, count in enumerate(axes) if count != 1]

    def run(self, values: Mapping[str, Value], out: Any = None) -> tuple[float, Sequence[Array]]:
        """The reduced loss, and the arrays that the task asks for."""
        # Plain loops: a comprehension would add a tenth to a small call.
        results: list[Array] = []
        inputs: list[Any] = []
        is_direct = self.is_direct
        if out is None:
            for shape in self.result_shapes:
                results.append(empty(shape, self.dtype))
        else:
            results = self._with_buffers(out, values)
            for result in results:
                is_direct = is_direct and result.flags.c_contiguous
        for name in self.names:
            inputs.append(values[name])
        count = self._total_weight(values[WEIGHT]) if self.weights else self.rows
        if is_direct:
            arrays = inputs + results
            for place in self.to_flatten:
                arrays[place] = arrays[place].ravel()
            if self.wake:
                self.wake()
            loss = self.kernel.run(self.rows, count, *arrays)
            if loss == loss:  # else it runs again in chunks, to see which holds the NaN
                return loss, results
        parts = self._run_in_chunks(count, inputs, results)
        if isnan(loss := sum(parts)):
            self._report_nan(values, results, parts)
        return fsum(parts) if isfinite(loss) else loss, results

    def _run_in_chunks(self, count: float, inputs: list[Value], results: list[Array]) -> list[float]:
        def kernel(rows: int, *arrays: Value) -> float:
            if self.wake:
                self.wake()
            return self.kernel.run(rows * self.per_row, count, *arrays)

        return ChunkedCall(self.program, kernel, self.dtype, inputs, results).run(self.chunks)

    def _report_nan(self, values: Mapping[str, Value], results: list[Array], parts: list[float]) -> None:
        pairs = list(zip(self.program.results, results, strict=True))
        for rows, part in zip(self.chunks, parts, strict=True):
            if isnan(part) and (error := explain_nan(self.formula, self.arguments, values, rows, pairs)):
                raise error
        if self.task.returns_value and self.task.reduction != "none":
            rows = next(
                (rows for rows, part in zip(self.chunks, parts, strict=True) if not isfinite(part)),
                self.chunks[0],
            )
            raise explain_opposite_infinities(self.formula, self.arguments, values, rows)

    def _total_weight(self, weights: Any) -> float:
        assert self.weights
        try:
            total = self.weights.run({"pred": weights})[0]
        except NumericError as error:
            found = f"{WEIGHT} is {weights.ravel()[error.row]} at row {error.row}"
            raise InputError(f"{found}; it must be finite and not negative") from None
        if total == 0 and (self.mean or not self.program.splittable):
            raise InputError(f"Every {WEIGHT} is 0, so there are no rows to reduce")
        return total

    def _with_buffers(self, out: Any, values: Mapping[str, Value]) -> list[Array]:
        """The results, with the caller's buffers for all of them, or for all but the unreduced loss."""
        given = list(out) if type(out) is tuple else [out]
        if len(given) == len(self.result_shapes) - 1 and self.program.results[0].kind == "values":
            given.insert(0, empty(self.result_shapes[0], self.dtype))
        if len(given) != len(self.result_shapes):
            raise InputError(f"This call fills {len(self.result_shapes)} arrays, but out has {len(given)}")
        others = [*values.values()]
        for place, array in enumerate(given):
            shape = self.result_shapes[place]
            fits = type(array) is ndarray and array.shape == shape and array.dtype == self.dtype
            if not (fits and array.flags.writeable):
                raise InputError(f"out must be a writable {self.dtype} array of the shape {shape}")
            for other in others:
                is_view = type(other) is ndarray and (other.base is not None or array.base is not None)
                if other is array or (is_view and np.shares_memory(array, other)):
                    raise InputError("out overlaps an input or another result")
            others.append(array)
        return given
