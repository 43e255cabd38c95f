"""Plan on ever finer cells, which gather where the plan before led."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from ..systems.flow import ACCURACY
from .sampling import WALKERS, enough_controls, gauge, towards, wander
from .task import Task
from .values import Plan, solve

# Each round's cells, as a power of two, and the share of the time to capture that the round before
# must have saved for it to run.
_ROUNDS = ((13, 0), (15, 0), (17, 0), (18, 0), (18, 0.015), (19, 0.03), (19, 0.03))
# Cells smaller than this share of a control's reach gain nothing from being cut again.
_FINE = 0.004
_ROUGH = 0.1
_LOOKOUT = 12
_TRIAL_MOVES, _TRIAL_WORK = 1000, 60 * WALKERS


class Trial(NamedTuple):
    """The mean steps to the hold, with a charge for failures, and the states passed on the way."""

    steps: float
    visited: np.ndarray


def best_plan(
    task: Task, cloud: np.ndarray, rng: Generator, most_cells: float = np.inf, per_cell: int = 4
) -> tuple[Plan, float]:
    """The best plan for starts like those of `cloud`, and its mean steps to the hold."""
    task = task.with_controls(enough_controls(task))
    reach = gauge(task, cloud, rng)
    # A flow's steps need only be right to a small part of a cell.
    finest = np.min(reach / np.maximum(np.abs(cloud).max(axis=0), reach))
    tolerance = np.clip(_ROUGH * finest, ACCURACY, 1e-3)
    task = dataclasses.replace(task, system=task.system.refined(tolerance))
    walkers = cloud[rng.integers(len(cloud), size=WALKERS)]
    path, risky = wander(task, walkers, 32, rng)
    if risky:
        task = task.looking(_LOOKOUT)
        path, _ = wander(task, walkers, 16, rng)

    walkers, visited = path[-1], cloud[:0]
    best: Any = None
    gain = np.inf
    for depth, worthwhile in _ROUNDS:
        # A flow's steps cost far more than a map's, so a round must promise more.
        worthwhile = max(worthwhile, 0.01 * task.system.continuous)
        if gain < worthwhile or 1 << depth > most_cells or (best and best[0].coarseness < _FINE):
            break
        total = per_cell << depth
        followed = visited[rng.permutation(len(visited))[: total // 2]]
        near = towards(task.goal.points, cloud, task.tol, total // 128, rng)
        near = wander(task, near, 4, rng)[0].reshape(-1, len(reach))
        rest = total - len(followed) - len(near)
        path, _ = wander(task, walkers, rest // WALKERS + 2, rng)
        samples = np.concatenate([followed, near, path.reshape(-1, len(reach))[:rest]])
        plan, walkers = solve(task, samples, reach, 1 << depth, rng), path[-1]

        steps, visited = _trial(task, plan, walkers, rng)
        gain = abs(1 - steps / best[1]) if best else np.inf
        # A finer plan wins a tie within the trial's own scatter.
        best = (plan, steps) if not best or steps < 1.005 * best[1] else best
    return best


def _trial(task: Task, plan: Plan, starts: np.ndarray, rng: Generator) -> Trial:
    visited: list[np.ndarray] = []
    states, steps, arrived, lost, work = starts, 0.0, 0, 0, 0
    while len(states) and len(visited) < _TRIAL_MOVES and work < _TRIAL_WORK:
        visited.append(states)
        u = task.controls[plan.choices[plan.cells.locate(states)]]
        move = task.move(states, u, task.luck(len(states), rng))
        steps, work = steps + move.cost.sum(dtype=float), work + len(states)
        arrived, lost = arrived + move.arrived.sum(), lost + move.lost.sum()
        states = move.state[~(move.arrived | move.lost)]
    # Time spent over arrivals is the mean of a waiting time, also when the trial is cut short.
    return Trial(steps / max(arrived, 0.5) * (1 + 20 * lost / len(starts)), np.concatenate(visited))
