"""The checks and reductions of a standalone module. This source is copied into it, so it imports little."""

from dataclasses import dataclass
from math import inf, nan, prod
from typing import Any


@dataclass(frozen=True)
class _Layout:
    """What the functions of this module were written for."""

    # For each input: whether it has rows, its width (None for the first's), and what else it may be.
    inputs: tuple[tuple[str, bool, int | None, str], ...]
    least_outputs: int
    leaves_rows: bool
    reductions: tuple[str, ...]

    def matrices(self, library: Any, arrays: list[Any]) -> list[Any]:
        """The inputs with two axes each, rows and outputs."""
        like = tuple(arrays[0].shape)
        if not like or 0 in like or prod(like[1:]) < self.least_outputs:
            raise ValueError(
                f"{self.inputs[0][0]} has the shape {like}, "
                f"but needs rows, and {self.least_outputs} or more outputs"
            )
        rows, outputs, found = like[0], prod(like[1:]), []
        for (name, has_rows, width, also), array in zip(self.inputs, arrays, strict=True):
            given, wanted = tuple(array.shape), (rows if has_rows else 1, width or outputs)
            size = (given[0] if given else 1, prod(given[1:]))
            limit = (rows, outputs) if also == "any" else wanted
            fits = size[0] == limit[0] or (size[0] == 1 and (not given or size[1] > 1))
            is_transposed = len(given) == len(like) > 2 and size[1] > 1 and given[1:] != like[1:]
            if is_transposed or not fits or not (size[1] == limit[1] or (size[1] == 1 and also)):
                raise ValueError(
                    f"{name} has the shape {given}, but beside {like} this module takes {wanted}"
                )
            matrix = library.reshape(array, size)
            found.append(matrix if also == "any" and not has_rows else library.broadcast_to(matrix, wanted))
        weight = found[-1]  # traced code can't raise, so one that isn't allowed makes the loss NaN
        return [*found[:-1], library.where((weight >= 0) & (weight < inf), weight, nan)]

    def share(self, values: Any, weight: Any, reduction: str) -> Any:
        """What the sum of the values is multiplied by."""
        if reduction not in self.reductions:
            raise ValueError(f"reduction must be one of {self.reductions}, not {reduction!r}")
        count = values.shape[1] * (weight.sum() if self.leaves_rows else 1)
        return 1 / count if reduction == "mean" else 1

    def reduced(self, values: Any, like: Any, weight: Any, reduction: str) -> Any:
        share = self.share(values, weight, reduction)
        if reduction != "none":
            return values.sum() * share
        width = values.shape[1]
        is_full = width == prod(like.shape[1:]) and (self.leaves_rows or width > 1)
        outputs = tuple(like.shape[1:]) if is_full else (width,) * (width > 1)
        return values.reshape((like.shape[0],) * self.leaves_rows + outputs)
