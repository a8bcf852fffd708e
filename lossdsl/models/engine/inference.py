"""One pass over a table that changes no weight. `threads=None` allows every core."""

from math import nan

import numpy as np

from lossdsl.models.engine.formula import feature_table
from lossdsl.models.engine.layers import Layers
from lossdsl.models.engine.layout import Array, padded_lines
from lossdsl.models.engine.network import Network, Weights
from lossdsl.models.engine.plan import Plan
from lossdsl.models.engine.problem import Problem
from lossdsl.models.engine.rows import WritePredictions
from lossdsl.models.engine.team import Cut, Team, forward_work


def predict(network: Network, features: Array, threads: int | None = None) -> Array:
    """The scores, (rows, outputs), before any output link. Each depends on its own row alone."""
    features, dtype = feature_table(network, features), network.dtype
    rows, width = len(features), network.widths[-1]
    scores = np.empty((rows, width), dtype)
    if rows == 0:
        return scores
    work = forward_work(network, rows)
    cut = Cut.of_rows(network, rows, work)
    team = Team(dtype, threads, cut.parts, work)
    programs = []
    for _ in range(team.workers):
        layers, planar = Layers(network, features, cut.chunk_size), padded_lines(width, cut.chunk_size, dtype)
        write = WritePredictions(
            dtype=dtype, planar=planar, stride=planar.shape[1], width=width, target=scores
        )
        programs.append([*layers.forward(False), *layers.write_scores(planar, False), write])
    team.batch.rows = rows
    team.run(team.stage(cut, programs), work)
    return scores


def _run(plan: Plan, threads: int | None) -> float:
    team = Team(plan.network.dtype, threads, plan.cut.parts, plan.work)
    team.batch.rows = plan.rows
    value = team.run(plan.build(team), plan.work)
    return value if team.batch.count else nan


def evaluate(network: Network, problem: Problem, threads: int | None = None) -> float:
    """The loss of the whole table as one batch. It may be NaN, and is if all sample weights are 0."""
    return _run(Plan(network, problem, problem.rows, gradient_scale=None), threads)


def value_and_grad(
    network: Network, problem: Problem, threads: int | None = None
) -> tuple[float, Weights, dict[str, float]]:
    """The loss of the whole table, and its gradients by the weights and by the learned scalars."""
    plan = Plan(network, problem, problem.rows, gradient_scale=1.0)
    value = _run(plan, threads)
    with np.errstate(over="ignore", invalid="ignore"):
        return value, *network.unpack(plan.gradients.sum(axis=0))
