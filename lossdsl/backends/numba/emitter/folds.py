"""How a reduction is written."""

from dataclasses import dataclass

BLOCK = 32  # a sum is taken in blocks of this many steps, so that rounding errors don't pile up


@dataclass(frozen=True)
class Fold:
    neutral: str
    vector_step: str
    scalar_step: str
    across_lanes: str

    @property
    def empty(self) -> str:
        return f"splat(FLOAT, {self.neutral})"

    def joined(self, total: str, value: str, mask: str | None = None) -> str:
        step = self.vector_step.format(total, value)
        return f"where({mask}, {step}, {total})" if mask else step

    def joined_in_float64(self, total: str, vector: str) -> str:
        return self.scalar_step.format(total, f"{self.across_lanes}({vector})")


FOLDS = {
    "sum": Fold("0.0", "{0} + {1}", "{0} + {1}", "lane_sum"),
    "largest": Fold("-inf", "maximum({0}, {1})", "np.maximum({0}, {1})", "lane_max"),
}
