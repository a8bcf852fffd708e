"""Trains the best candidate on all rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lossdsl.data import Table
from lossdsl.models import MLP, Boosted
from lossdsl.models.rows import WEIGHT
from lossdsl.sweeps.candidates import Candidate
from lossdsl.sweeps.fits import Study


@dataclass(frozen=True)
class Refit:
    """It holds the arguments as they were given, so that the model knows which columns its inputs are."""

    study: Study
    table: Table
    y: Any
    sample_weight: Any
    inputs: Mapping[str, Any]
    _trained: dict[Candidate, MLP | Boosted] = field(default_factory=dict)

    def model(self, candidate: Candidate, threads: int | None) -> MLP | Boosted:
        if candidate not in self._trained:
            # A network is the same with any number of threads, but trees need not be.
            self._trained[candidate] = self._train(candidate, threads if candidate.kind == "mlp" else 1)
        return self._trained[candidate]

    def _train(self, candidate: Candidate, threads: int | None) -> MLP | Boosted:
        data, names = self.study.data, (WEIGHT, *candidate.loss.inputs)
        needed = {*self.table.wanted, *(column for name, column in data.rows.bound.items() if name in names)}
        unused = (
            set(data.rows.bound.values()) - needed - set(() if data.labels is None else data.labels.names)
        )
        inputs = {name: value for name, value in self.inputs.items() if name in names} | candidate.inputs
        model = self.study.trained(
            candidate, threads, self.table.drop(unused), self.y, self.sample_weight, inputs
        )
        model.verbose, model.threads = False, None
        return model
