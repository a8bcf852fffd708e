"""What a vector's lanes hold. In the source, `i` counts rows and `k` outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from lossdsl.backends.numba.emitter.code import Code
from lossdsl.backends.numba.emitter.folds import BLOCK, Fold
from lossdsl.ir import Shape

MOST_SHUFFLED_OUTPUTS = 20

# Writes a loop's body, given the mask of the lanes that are outputs, unless all are.
Body = Callable[[str | None], None]


class Layout(ABC):
    """A buffer holds one value for each output, of the rows at hand."""

    row_step: int
    output_step: int
    spacing: int  # between two outputs in a buffer

    def __init__(self, code: Code) -> None:
        self.code = code

    def buffer(self, stem: str, width: int) -> str:
        return self.code.buffer(stem, width * self.spacing + self.code.lanes - self.spacing)

    def at(self, output: str | int) -> str:
        if isinstance(output, int) or self.spacing == 1:
            return str(output * self.spacing)
        return f"({output}) * LANES" if " " in output else f"{output} * LANES"

    def for_outputs(self, span: str, body: Body) -> None:
        with self.code.block(f"for k in range({span}{', LANES' * (self.output_step > 1)})"):
            body(None)

    @contextmanager
    def block_of_rows(self) -> Iterator[None]:
        """A loop that sets `block` and `end`, and `live`: the lanes that count in a sum over rows."""
        self.code.line("end = 0")
        with self.code.block("while end < rows"):
            self.code.line("block, left = end, rows - end")
            self._size_block(BLOCK * self.row_step)
            yield

    def rows_of_block(self) -> AbstractContextManager[None]:
        return self.code.block(f"for i in range(block, end{', LANES' * (self.row_step > 1)})")

    @abstractmethod
    def _size_block(self, most: int) -> None: ...

    @abstractmethod
    def last_outputs(self, start: int, stop: int, body: Body) -> None:
        """The outputs that don't fill a vector."""

    @abstractmethod
    def transposed(self, shape: Shape) -> str | None:
        """A buffer that must stand between such an array and the vectors, if any."""

    @abstractmethod
    def read(self, array: str, shape: Shape) -> str: ...

    @abstractmethod
    def write(self, array: str, shape: Shape, value: str) -> None: ...

    @abstractmethod
    def position(self) -> str: ...

    @abstractmethod
    def start_total(self, fold: Fold) -> str:
        """A variable that gathers blocks of a row's outputs."""

    @abstractmethod
    def add_block(self, fold: Fold, total: str, part: str) -> None: ...

    @abstractmethod
    def across_outputs(self, fold: Fold, part: str, total: str | None) -> str:
        """The variable with a row's reduction, from its last block and the total of any others."""

    @abstractmethod
    def across_rows(self, fold: Fold, buffer: str) -> str:
        """Output `k` of a buffer of partial reductions over rows, as a scalar."""

    @abstractmethod
    def get(self, buffer: str, output: str | int) -> str:
        """One output of a buffer, as a vector."""

    @abstractmethod
    def put(self, buffer: str, output: str, value: str) -> None:
        """Sets one output of a buffer, from a vector such as `get` gives."""


class RowsInLanes(Layout):
    """For few outputs, and for arrays stored output by output (`planar`)."""

    def __init__(self, code: Code, planar: bool) -> None:
        super().__init__(code)
        self.planar = planar
        self.row_step, self.output_step, self.spacing = code.lanes, 1, code.lanes

    def _size_block(self, most: int) -> None:
        # Rows that don't fill a vector are a block of their own, so `n` is constant within a block.
        self.code.line("n = LANES if left >= LANES else left")
        self.code.line(f"end += {most} if left >= {most} else left & -LANES if left >= LANES else left")
        self.code.line("live = first_lanes(FLOAT, n)")

    def last_outputs(self, start: int, stop: int, body: Body) -> None:
        assert start == stop

    def transposed(self, shape: Shape) -> str | None:
        is_interleaved = shape.rows and shape.width > 1 and not self.planar
        return self.buffer("columns", shape.width) if is_interleaved else None

    def _index(self, shape: Shape) -> str:
        return "i" if shape.width == 1 else "k * stride + i"

    def read(self, array: str, shape: Shape) -> str:
        return f"load({array}, {self._index(shape)}, n)" if shape.rows else f"splat(FLOAT, {array}[k])"

    def write(self, array: str, shape: Shape, value: str) -> None:
        if shape.rows:
            self.code.line(f"store({array}, {self._index(shape)}, {value}, n)")
        else:
            self.code.line(f"store({array}, k, {value}, 1)")

    def position(self) -> str:
        return "splat(FLOAT, k)"

    def start_total(self, fold: Fold) -> str:
        return self.code.assign("total", fold.empty)

    def add_block(self, fold: Fold, total: str, part: str) -> None:
        self.code.line(f"{total} = {fold.joined(total, part)}")

    def across_outputs(self, fold: Fold, part: str, total: str | None) -> str:
        return total or part

    def across_rows(self, fold: Fold, buffer: str) -> str:
        return f"{fold.across_lanes}({self.get(buffer, 'k')})"

    def get(self, buffer: str, output: str | int) -> str:
        return f"load({buffer}, {self.at(output)})"

    def put(self, buffer: str, output: str, value: str) -> None:
        self.code.line(f"store({buffer}, {self.at(output)}, {value})")


class OutputsInLanes(Layout):
    """For many outputs: one row at a time, whose own values fill every lane."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self.row_step, self.output_step, self.spacing = 1, code.lanes, 1
        self._count = ""  # the last argument of a load or store, among the last outputs

    def _size_block(self, most: int) -> None:
        self.code.line(f"end += {most} if left >= {most} else left")
        self.code.line("live = first_lanes(FLOAT, 1)")

    def last_outputs(self, start: int, stop: int, body: Body) -> None:
        if start < stop:
            self.code.line(f"k = {start}")
            self._count = f", {stop - start}"
            body(self.code.assign("inside", f"first_lanes(FLOAT{self._count})"))
            self._count = ""

    def transposed(self, shape: Shape) -> str | None:
        return None

    def _index(self, shape: Shape) -> str:
        return f"i * {shape.width} + k" if shape.rows else "k"

    def read(self, array: str, shape: Shape) -> str:
        if shape.width == 1:
            return f"splat(FLOAT, {array}[i])"
        return f"load({array}, {self._index(shape)}{self._count})"

    def write(self, array: str, shape: Shape, value: str) -> None:
        index, count = ("i", ", 1") if shape.width == 1 else (self._index(shape), self._count)
        self.code.line(f"store({array}, {index}, {value}{count})")

    def position(self) -> str:
        return "iota(FLOAT) + k"

    def start_total(self, fold: Fold) -> str:
        return self.code.assign("total", fold.neutral)

    def add_block(self, fold: Fold, total: str, part: str) -> None:
        self.code.line(f"{total} = {fold.joined_in_float64(total, part)}")

    def across_outputs(self, fold: Fold, part: str, total: str | None) -> str:
        scalar = fold.joined_in_float64(total, part) if total else f"{fold.across_lanes}({part})"
        return self.code.assign("t", f"splat(FLOAT, {scalar})")

    def across_rows(self, fold: Fold, buffer: str) -> str:
        return f"{buffer}[k]"

    def get(self, buffer: str, output: str | int) -> str:
        return f"splat(FLOAT, {buffer}[{output}])"

    def put(self, buffer: str, output: str, value: str) -> None:
        self.code.line(f"store({buffer}, {output}, {value}, 1)")
