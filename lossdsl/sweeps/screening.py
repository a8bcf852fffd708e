"""All that can be told about the candidates before any training."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lossdsl.data.choice import choose_features
from lossdsl.errors import InputError, LossError
from lossdsl.loss import Loss
from lossdsl.models.task import Task
from lossdsl.sweeps.candidates import Candidate
from lossdsl.sweeps.dataset import Dataset
from lossdsl.sweeps.fits import Study
from lossdsl.sweeps.folds import deal_folds
from lossdsl.sweeps.results import title
from lossdsl.sweeps.tally import failure
from lossdsl.sweeps.yardstick import check_folds, choose_yardstick


class Screening(NamedTuple):
    """The errors and the warnings are by the candidate's place in the grid."""

    study: Study
    refused: dict[int, str]
    doubts: dict[int, str]


def screen(
    data: Dataset,
    candidates: Sequence[Candidate],
    metric: str | Loss | None,
    maximize: bool,
    folds: int,
    seed: int,
    tell: Callable[[str], None],
) -> Screening:
    groups, refused = _group_by_task(data, candidates)
    if not groups:
        raise all_failed(candidates[0], refused[0])
    tasks = [task for task, _ in groups]
    for note in (
        [note for note in tasks[0].targets.notes() if "one-hot" not in note] if tasks[0].targets else ()
    ):
        tell(note)
    yardstick, strata = choose_yardstick(data, tasks, metric, maximize, tell)
    study = Study(data, yardstick, deal_folds(yardstick.rows, strata, folds, seed), seed)
    check_folds(yardstick, folds)
    choose_features(data.rows.table, yardstick.rows.index, tell)  # For its notes and its errors.
    doubts: dict[int, str] = {}
    for task, members in groups:
        try:
            yardstick.view.check(task)
        except InputError as error:
            refused |= dict.fromkeys(members, str(error))
            continue
        if doubt := yardstick.doubt(task, tasks):
            doubts |= dict.fromkeys(members, doubt)
            tell(f"Warning: {title(candidates[members[0]].name)}: {doubt}.")
    if len(refused) == len(candidates):
        raise all_failed(candidates[0], refused[0])
    for index in sorted(refused):
        tell(failure(candidates[index], refused[index]))
    return Screening(study, refused, doubts)


def all_failed(first: Candidate, error: str) -> InputError:
    return InputError(
        f"Every trial failed. The first is {title(first.name, first.inputs, first.settings)}: {error}"
    )


def _group_by_task(
    data: Dataset, candidates: Sequence[Candidate]
) -> tuple[list[tuple[Task, list[int]]], dict[int, str]]:
    """One inference serves the candidates that differ only in their inputs' values or in how they train."""
    groups: dict[Any, tuple[Task, list[int]]] = {}
    refused = {}
    for index, candidate in enumerate(candidates):
        shapes = tuple(map(np.shape, candidate.inputs.values()))
        key = (candidate.loss, shapes, candidate.settings.get("output"), candidate.settings.get("outputs"))
        try:
            if key not in groups:
                groups[key] = (data.task_for(candidate), [])
            groups[key][1].append(index)
        except LossError as error:
            refused[index] = str(error)
    return list(groups.values()), refused
