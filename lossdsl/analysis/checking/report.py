"""What a check found."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

FAULTS = ("no-gradient", "unbounded-below", "dead-zone")
NONE_OF_THESE = "none of these"
_LINE_WIDTH = 100


@dataclass(frozen=True)
class Finding:
    """`example` holds one row that shows it. Under an output link, its `pred` is the raw score."""

    code: str
    problem: str
    fix: str = ""
    example: dict[str, Any] = field(default_factory=dict)
    proved: bool = False

    @property
    def is_fault(self) -> bool:
        return self.code in FAULTS

    @property
    def message(self) -> str:
        return f"{self.problem} {self.fix}".strip()

    def as_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "message": self.message,
            "fault": self.is_fault,
            "proved": self.proved,
            "example": self.example,
            "fix": self.fix or None,
        }


@dataclass(frozen=True, repr=False)
class Report:
    """It prints as `lossdsl check` shows it, and `report["findings"]` reads it as `--json` gives it."""

    findings: list[Finding]
    estimates: str
    labels: str
    output: str
    assumed: dict[str, Any]  # the values tried for inputs that had none
    lower_bound: float | None  # if one was proved
    setting: dict[str, str]  # the labels, the output and the assumptions, in words

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_fault]

    @property
    def ok(self) -> bool:
        return not self.faults

    def as_dict(self) -> dict[str, Any]:
        return {
            "findings": [finding.as_dict() for finding in self.findings],
            "estimates": self.estimates,
            "labels": self.labels,
            "output": self.output,
            "assumed": self.assumed,
            "lower_bound": self.lower_bound,
            "ok": self.ok,
        }

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]

    def __repr__(self) -> str:
        heading = dict(self.setting)
        if self.estimates != NONE_OF_THESE:
            heading["Estimates"] = f"{self.estimates} (sampled)"
        elif self.ok:
            heading["Estimates"] = "none of mean, median, quantile, expectile, log of the mean or log-odds"
        blocks = ["\n".join(_wrapped(text, f"{name + ':':11}") for name, text in heading.items())]
        for finding in self.findings:
            title = f"{'FAULT' if finding.is_fault else 'note'} {finding.code}"
            lines = [
                f"{title} ({'proved' if finding.proved else 'sampled'})",
                _wrapped(finding.problem, " " * 4),
            ]
            blocks.append("\n".join(lines + [_wrapped(finding.fix, "    Fix: ")] * bool(finding.fix)))
        return "\n\n".join([*blocks, self._verdict()])

    def _verdict(self) -> str:
        if self.faults:
            return f"{len(self.faults)} fault{'s' * (len(self.faults) > 1)}."
        if self.lower_bound is None:
            return "No fault at the points sampled; that is no proof."
        return f"No fault. Proved: the loss is never below {self.lower_bound + 0.0:.4g}. The rest is sampled."


def _wrapped(text: str, start: str) -> str:
    # A quoted formula stays on one line, to be copied.
    parts = [part.replace(" ", "\0") if index % 2 else part for index, part in enumerate(text.split("`"))]
    return textwrap.fill(
        "`".join(parts),
        _LINE_WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")
