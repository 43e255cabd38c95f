"""Plan on ever finer cells, which gather where the plan before led."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.random import Generator

from ...control.hold import Hold
from ...core.checks import ChaosError, as_count, as_counts
from ...core.memory import require_memory
from ...core.types import States
from ...models.surrogate import towards
from ...systems.flow import ACCURACY
from ...systems.space import Space
from ..local import ending
from ..planner import Plan, Planner
from ..problem import Problem
from .basin import surveyed
from .policy import Planned
from .sampling import anchors, enough_controls, samples_per_decision, unit_of_length, wander
from .task import Task, surroundings
from .values import Solution, solve

# The share of the cost that a round must have saved for the next one to run, by that one's number.
# The first four always run, since cells that are too coarse can hide a gain that is to come.
_WORTHWHILE = (0, 0, 0, 0, 0.015, 0.03)
# A flow's steps cost far more than a map's, so every round must have saved at least this.
_WORTHWHILE_FOR_FLOW = 0.01
# Cells smaller than this share of the unit of length gain nothing from being cut again.
_FINE = 0.004
# While planning, a flow's steps need only be right to this share of the unit of length.
_ROUGH = 0.1
# The safety horizon, in moves. A state that leaves the basin is nearly always out of the box by
# then.
_HORIZON = 12
# A round's trial ends after so many moves, or once it has made so many for each walker.
_TRIAL_MOVES, _TRIAL_WORK = 1000, 60
# In that trial, losing 1% of the starts counts as much as a cost that is 20% higher.
_PRICE_OF_LOSS = 20


class Outcome(NamedTuple):
    """A solution's trial: its mean cost and steps to the hold, and the states on the way."""

    solution: Solution
    cost: float
    steps: float
    visited: States


@dataclasses.dataclass(frozen=True, kw_only=True)
class CellPlanner(Planner):
    """Dynamic programming on the cells of a k-d tree, for attractors of up to three dimensions.

    It takes any goal, actuator and cost. Its controller is one lookup, and has `steps_to_go`.

    Args:
        rounds: The cells in each round, each a power of two. From the fifth on, a round runs only
            if the one before paid. The best of them is kept. Time and memory follow the largest.
        samples_per_cell: The states that stand for a cell, each of which tries every control.
        walkers: The runs that explore the attractor's surroundings, and that try each round's plan.
        starts, trial_starts: As for `Planner`.

    Example:
        >>> quick = cx.CellPlanner(rounds=[2**12], walkers=1024, trial_starts=256)
        >>> controller = cx.design(cx.systems.Logistic(), 0.75, cx.Kick(0.01), planner=quick)
        >>> float(controller.report.trial.held)
        1.0
    """

    rounds: Sequence[int] = (2**13, 2**15, 2**17, 2**18, 2**18, 2**19, 2**19)
    samples_per_cell: int = 4
    walkers: int = 32_768

    def __post_init__(self) -> None:
        super().__post_init__()
        rounds = tuple(as_counts("rounds", self.rounds, 2**7, 2**26))
        if any(cells & (cells - 1) for cells in rounds):
            raise ChaosError(f"`rounds` must list powers of two, but is {list(rounds)}.")
        object.__setattr__(self, "rounds", rounds)
        for name in ("samples_per_cell", "walkers"):
            object.__setattr__(self, name, as_count(name, getattr(self, name), most=2**24))
        # Each sample keeps where each of up to 34 controls takes it, twice over, and its own state.
        size = 400.0 * max(rounds) * self.samples_per_cell
        require_memory(f"A plan of {max(rounds):,} cells", size, "lower `rounds`")

    def plan(self, problem: Problem, rng: Generator) -> Plan:
        system, cloud, size = problem.model.system, problem.model.states, problem.dimension
        stride = np.asarray(samples_per_decision(system, cloud), np.int32)
        natural, law, core = ending(problem, int(stride))
        tol = natural if problem.tol is None else problem.tol
        goal = problem.goal.bare()
        points = system.space.wrapped(anchors(goal, cloud, tol))
        task = Task(
            system,
            goal,
            problem.actuator,
            problem.cost,
            core or law,
            # With no hold, the cells themselves keep the state on the goal, and need a margin.
            tol / 2 if law is None else tol,
            points,
            controls=problem.actuator.spanning(size, 3),
            stride=stride,
            box=surroundings(np.vstack([cloud, points]), natural, system.space),
            horizon=0 * stride,
            observation_noise=problem.observation_noise,
            process_noise=problem.process_noise,
            takeover=None if core is None else law,
        )
        best = self.solve(task, cloud, rng)
        solution = best.solution
        box, basin = surveyed(task, solution, cloud)
        policy = Planned(
            problem.goal,
            problem.actuator,
            solution.cells,
            choices=jax.device_put(solution.choices),
            controls=jax.device_put(solution.controls),
            steps=jax.device_put(solution.steps),
            tol=tol,
            box=box,
            basin=basin,
            space=Space(system.angles),
        )
        return Plan(policy if law is None else Hold(policy, law=law), tol, best.steps)

    def solve(self, task: Task, cloud: States, rng: Generator) -> Outcome:
        """The best of the rounds, for starts like those of `cloud`."""
        task = task.with_controls(enough_controls(task))
        unit = unit_of_length(task, cloud, rng)
        finest = np.min(unit / np.maximum(task.space.magnitudes(cloud), unit))
        tolerance = np.clip(_ROUGH * finest, ACCURACY, 1e-3)
        task = dataclasses.replace(task, system=task.system.refined(tolerance))
        # Random controls spread the walkers to wherever a plan can lead.
        walkers = cloud[rng.integers(len(cloud), size=self.walkers)]
        path, any_lost = wander(task, walkers, 32, rng)
        if any_lost:
            task = task.with_horizon(_HORIZON)
            path, _ = wander(task, walkers, 16, rng)

        walkers, visited, gain = path[-1], cloud[:0], np.inf
        outcomes: list[Outcome] = []  # Only the best so far is kept.
        for number, cells in enumerate(self.rounds):
            worthwhile = _WORTHWHILE[min(number, len(_WORTHWHILE) - 1)]
            worthwhile = max(worthwhile, _WORTHWHILE_FOR_FLOW * task.system.continuous)
            if gain < worthwhile or any(best.solution.coarseness < _FINE for best in outcomes):
                break
            samples, walkers = self._samples(task, cloud, walkers, visited, cells, rng)
            outcome = _trial(task, solve(task, samples, unit, cells, rng), walkers, rng)
            visited, least = outcome.visited, outcomes[0].cost if outcomes else np.inf
            gain = abs(1 - outcome.cost / max(least, 1e-9)) if outcomes else np.inf
            # A finer plan wins a tie within the trial's own scatter.
            outcomes = [outcome] if outcome.cost <= 1.005 * least else outcomes
        return outcomes[0]

    def _samples(
        self,
        task: Task,
        cloud: States,
        walkers: States,
        visited: States,
        cells: int,
        rng: Generator,
    ) -> tuple[States, States]:
        """A round's samples, and where the walkers have got to.

        Up to half are from where the last plan led, a 32nd from around the goal, and the rest from
        where random controls lead.
        """
        total, size = self.samples_per_cell * cells, task.goal.dimension
        followed = visited[rng.permutation(len(visited))[: total // 2]]
        near = towards(task.anchors, cloud, task.tol, total // 128, task.space, rng)
        near = wander(task, near, 4, rng)[0].reshape(-1, size)
        rest = total - len(followed) - len(near)
        path, _ = wander(task, walkers, rest // len(walkers) + 2, rng)
        return np.concatenate([followed, near, path.reshape(-1, size)[:rest]]), path[-1]


def _trial(task: Task, solution: Solution, starts: States, rng: Generator) -> Outcome:
    visited: list[States] = []
    states, cost, steps, arrived, lost, work = starts, 0.0, 0.0, 0, 0, 0
    while len(states) and len(visited) < _TRIAL_MOVES and work < _TRIAL_WORK * len(starts):
        visited.append(states)
        move = task.move(states, solution.control_at(states), task.draws(len(states), rng))
        cost += float(move.cost.sum(dtype=float))
        steps += float(move.steps.sum(dtype=float))
        # Without a hold nothing arrives, and what counts is to be on the goal in the end.
        arrived = int(
            np.sum(move.steps == 0) if task.hold is None else arrived + move.arrived.sum()
        )
        lost, work = lost + int(move.lost.sum()), work + len(states)
        states = move.state[~(move.arrived | move.lost)]
    # Time spent over arrivals is the mean of a waiting time, also when the trial is cut short.
    per_start = (1 + _PRICE_OF_LOSS * lost / len(starts)) / max(arrived, 0.5)
    return Outcome(solution, cost * per_start, steps * per_start, np.concatenate(visited))
