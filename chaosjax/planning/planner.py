"""What `design` asks of a planner."""

import abc
import dataclasses
from typing import NamedTuple

from numpy.random import Generator

from ..core.checks import ChaosError, as_count
from ..core.types import Levels
from ..rollout.controller import Controller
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
        trial_starts: The starts of that closing trial. A large network gets fewer, with 2^18 node
            states in all.
    """

    trial_starts: int = 4096

    def __post_init__(self) -> None:
        as_count("trial_starts", self.trial_starts, most=10**7)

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

    def require_least_time(self, problem: Problem) -> None:
        if not isinstance(problem.cost, Time):
            raise ChaosError(
                f"{type(self).__name__} seeks the least time, and cannot weigh another cost: "
                "leave out `effort` and `cost`, or use cx.CellPlanner()."
            )
