"""Offers a standalone module's fixed derivatives to `bindings`. This source is copied into that module."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, eq=False)
class _Table:
    """By name: a function, the inputs that it differentiates by, and one that each is shaped like."""

    functions: dict[str, tuple[Any, tuple[int, ...], tuple[int, ...]]]
    zeros_like: Any
    limit: str


@dataclass(frozen=True)
class _Operation:
    """A function that gets the inputs at `slots`, the rest being 0, and returns the results at `picks`."""

    table: _Table
    name: str
    slots: tuple[int, ...]
    picks: tuple[int, ...]

    def run(self, *arrays: Any) -> list[Any]:
        function, _, likes = self.table.functions[self.name]
        given = dict(zip(self.slots, arrays, strict=True))
        for slot, like in enumerate(likes):
            if slot not in given:
                given[slot] = self.table.zeros_like(given[like])
        results = function(*(given[slot] for slot in range(len(likes))))
        return [results[pick] for pick in self.picks]

    def pulled(self, places: tuple[int, ...]) -> "_Operation":
        return replace(self._after("_vjp", self.picks), picks=self._among("_vjp", places))

    def pushed(self, places: tuple[int, ...]) -> "_Operation":
        return self._after("_jvp", self._among("_jvp", places))

    def _among(self, step: str, places: tuple[int, ...]) -> tuple[int, ...]:
        _, by, _ = self.table.functions.get(self.name + step, (None, (), ()))
        if any(self.slots[place] not in by for place in places):
            raise NotImplementedError(self.table.limit)
        return tuple(by.index(self.slots[place]) for place in places)

    def _after(self, step: str, seeds: tuple[int, ...]) -> "_Operation":
        count = len(self.table.functions[self.name][2])
        return replace(self, name=self.name + step, slots=self.slots + tuple(count + seed for seed in seeds))
