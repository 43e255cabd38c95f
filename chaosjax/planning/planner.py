"""What `design` asks of a planner."""

import abc
import dataclasses
from typing import NamedTuple

import equinox as eqx
from numpy.random import Generator

from ..core.checks import ChaosError, as_count, as_levels
from ..core.types import Levels
from ..rollout.controller import Controller, as_controller
from .cost import Time
from .problem import Problem


class Plan(NamedTuple):
    """What a planner returns.

    Attributes:
        controller: One for the problem's goal and actuator, which sees the model's whole state.
        tol: `(d,)`: the distance from the goal that the planner counted as capture.
        steps: The mean steps to capture that it expects, or `None` if it cannot tell.
    """

    controller: Controller
    tol: Levels
    steps: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Planner(abc.ABC):
    """A way from a problem to a controller. Its fields are its settings.

    To write one, subclass this as a frozen dataclass, and define `plan`. `design` checks the
    arguments before it, and tries its controller in closed loop after it.

    Args:
        starts: How many states to draw from the attractor of a system, for the planner to work on.
        trial_starts: The starts of the closing trial. A large network gets fewer of both, with 2^18
            node states in all.
    """

    starts: int = 16_384
    trial_starts: int = 4096

    def __post_init__(self) -> None:
        for name in ("starts", "trial_starts"):
            object.__setattr__(self, name, as_count(name, getattr(self, name), 4, 10**7))

    @abc.abstractmethod
    def plan(self, problem: Problem, rng: Generator) -> Plan:
        """Make a controller.

        Args:
            problem: What to achieve, already checked.
            rng: The only source of chance, so that the same key gives the same controller.

        Returns:
            The controller, with what the planner expects of it.

        Raises:
            ChaosError: If this planner cannot solve such a problem. The message says why.
        """

    def checked_plan(self, problem: Problem, rng: Generator) -> Plan:
        """The plan, once it is known to be one for this problem."""
        plan, name = self.plan(problem, rng), f"{type(self).__name__}.plan"
        if not isinstance(plan, Plan) or plan.tol is None:
            raise ChaosError(
                f"`{name}` must return cx.Plan(controller, tol), with a `tol` of its own choice if "
                f"the problem has none, but returned {plan!r:.80}."
            )
        controller = as_controller(plan.controller, f"{name}'s controller")
        if not eqx.tree_equal(controller.actuator, problem.actuator):
            raise ChaosError(
                f"`{name}` must use the problem's actuator, {problem.actuator!r}, but its "
                f"controller has {controller.actuator!r}."
            )
        return Plan(controller, as_levels("tol", plan.tol, problem.dimension), plan.steps)

    def require_least_time(self, problem: Problem) -> None:
        if not isinstance(problem.cost, Time):
            raise ChaosError(
                f"{type(self).__name__} seeks the least time, and cannot weigh another cost: "
                "leave out `effort` and `cost`, or use cx.CellPlanner()."
            )
