"""What a vector's lanes hold. In the source, `i` counts rows and `k` outputs."""

from abc import ABC, abstractmethod

from lossdsl.backends.numba.emitter.code import Code
from lossdsl.ir import Shape

MOST_SHUFFLED_OUTPUTS = 20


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
        if isinstance(output, int):
            return str(output * self.spacing)
        return (
            output if self.spacing == 1 else f"({output}) * LANES" if " " in output else f"{output} * LANES"
        )

    def transposed(self, array: str, shape: Shape) -> str | None:
        """A buffer that must stand between this array and the vectors, if any."""
        return None

    @abstractmethod
    def start_rows(self) -> None:
        """Sets `live`, the lanes that count in a sum over rows."""

    @abstractmethod
    def start_outputs(self, width: int) -> str | None:
        """Returns the mask of the lanes that count in a sum over outputs, unless all do."""

    @abstractmethod
    def read(self, array: str, shape: Shape) -> str: ...

    @abstractmethod
    def write(self, array: str, shape: Shape, value: str) -> None: ...

    @abstractmethod
    def position(self) -> str: ...

    @abstractmethod
    def across_outputs(self, fold: str, partial: str) -> str:
        """A row's reduction, from its partial one. `fold` is `lane_sum` or `lane_max`."""

    @abstractmethod
    def across_rows(self, fold: str, buffer: str) -> str:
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

    def transposed(self, array: str, shape: Shape) -> str | None:
        return (
            self.buffer("columns", shape.width)
            if shape.rows and shape.width > 1 and not self.planar
            else None
        )

    def start_rows(self) -> None:
        self.code.line("n = rows - i")
        self.code.line("live = first_lanes(FLOAT, n)")

    def start_outputs(self, width: int) -> str | None:
        return None

    def _index(self, shape: Shape) -> str:
        return "i" if shape.width == 1 else "k * stride + i"

    def read(self, array: str, shape: Shape) -> str:
        return f"load({array}, {self._index(shape)}, n)" if shape.rows else f"splat(FLOAT, {array}[k])"

    def write(self, array: str, shape: Shape, value: str) -> None:
        self.code.line(
            f"store({array}, {self._index(shape)}, {value}, n)"
            if shape.rows
            else f"{array}[k] = lane_max({value})"
        )

    def position(self) -> str:
        return "splat(FLOAT, k)"

    def across_outputs(self, fold: str, partial: str) -> str:
        return partial

    def across_rows(self, fold: str, buffer: str) -> str:
        return f"{fold}({self.get(buffer, 'k')})"

    def get(self, buffer: str, output: str | int) -> str:
        return f"load({buffer}, {self.at(output)})"

    def put(self, buffer: str, output: str, value: str) -> None:
        self.code.line(f"store({buffer}, {self.at(output)}, {value})")


class OutputsInLanes(Layout):
    """For many outputs: one row at a time, whose own values fill every lane."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self.row_step, self.output_step, self.spacing = 1, code.lanes, 1

    def start_rows(self) -> None:
        self.code.line("live = first_lanes(FLOAT, 1)")

    def start_outputs(self, width: int) -> str | None:
        return (
            self.code.assign("inside", f"first_lanes(FLOAT, {width} - k)")
            if width % self.code.lanes
            else None
        )

    def _place(self, shape: Shape) -> tuple[str, str]:
        count = f", {shape.width} - k" if shape.width % self.code.lanes else ""
        return f"i * {shape.width} + k" if shape.rows else "k", count

    def read(self, array: str, shape: Shape) -> str:
        index, count = self._place(shape)
        return f"splat(FLOAT, {array}[i])" if shape.width == 1 else f"load({array}, {index}{count})"

    def write(self, array: str, shape: Shape, value: str) -> None:
        index, count = ("i", ", 1") if shape.width == 1 else self._place(shape)
        self.code.line(f"store({array}, {index}, {value}{count})")

    def position(self) -> str:
        return "iota(FLOAT) + k"

    def across_outputs(self, fold: str, partial: str) -> str:
        return f"splat(FLOAT, {fold}({partial}))"

    def across_rows(self, fold: str, buffer: str) -> str:
        return f"{buffer}[k]"

    def get(self, buffer: str, output: str | int) -> str:
        return f"splat(FLOAT, {buffer}[{output}])"

    def put(self, buffer: str, output: str, value: str) -> None:
        self.code.line(f"store({buffer}, {output}, {value}, 1)")
