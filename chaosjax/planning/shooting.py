"""Shooting as a planner: all the planning is done while the controller runs."""

import dataclasses

from numpy.random import Generator

from ..control.linearise import linearise
from ..control.shooting import HORIZON, TRIES, as_sizes, shooting
from .local import natural_tol
from .planner import Plan, Planner
from .problem import Problem


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShootingPlanner(Planner):
    """The controller of `cx.Shooting`, with `design`'s closing trial and report.

    It works in any dimension, and from recordings too. It needs the model while it runs, and has no
    `steps_to_go`.

    Args:
        tries: How many controls to try at each step, spread over the bound.
        horizon: How many steps to follow each.
        starts, trial_starts: As for `Planner`. The trial is small, since its steps are dear.
    """

    tries: int = TRIES
    horizon: int = HORIZON
    trial_starts: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        as_sizes(self.tries, self.horizon)

    def plan(self, problem: Problem, rng: Generator) -> Plan:
        self.require_least_time(problem)
        model = linearise(problem.model.system, problem.goal, problem.actuator)
        hold, law = shooting(model, *as_sizes(self.tries, self.horizon))
        return Plan(hold, natural_tol(model, law) if problem.tol is None else problem.tol)
