"""The local law that a plan ends in, and the distance from the goal that is natural for it."""

from typing import NamedTuple

import numpy as np

from ..control.laws import Direct, Linear, LocalLaw
from ..control.linearise import Linearised, linearise
from ..control.region import is_one_sided, verified
from ..core.checks import ChaosError
from ..core.types import Levels
from ..goals.orbit import Orbit
from ..systems.actuators import Actuator, Kick
from .problem import Problem

# The cost of the state beside that of the control. It is high, so that the hold settles quickly.
_STATE_COST = 10.0


class Ending(NamedTuple):
    """How a plan ends. Only an orbit has a local law: on any other goal, the plan itself must stay.

    Attributes:
        tol: The distance from the goal that is natural for the actuator.
        law: The hold's.
        core: If a state can still leave the hold's region, the part of it from which none does.
    """

    tol: Levels
    law: LocalLaw | None = None
    core: LocalLaw | None = None


def ending(problem: Problem, samples_per_decision: int) -> Ending:
    goal, actuator, size = problem.goal, problem.actuator, problem.dimension
    reach = _direct_reach(actuator, size)
    if not isinstance(goal, Orbit):
        tol = reach if problem.tol is None else problem.tol
        if tol is None:
            raise ChaosError(f"With this goal, {actuator!r} suggests no distance: pass `tol`.")
        return Ending(tol)
    # Where one decision spans many samples, feedback can hold from far beyond a single kick.
    if reach is not None and actuator.bounds.is_even and samples_per_decision == 1:
        return Ending(reach, Direct(reach / size**0.5 if actuator.bounds.rounded else reach))
    model = linearise(problem.model.system, goal, actuator)
    law = verified(model, model.regulator(_STATE_COST * np.eye(size)))
    if not is_one_sided(model):
        return Ending(natural_tol(model, law), law)
    # On the actuator's weak side the state runs free for about a period. Twice its growth is
    # allowed.
    growth = 2 * max(np.abs(np.linalg.eigvals(model.monodromy())).max(), 1)
    return Ending(natural_tol(model, law), law, Linear(law.gains, law.shapes * growth**2))


def natural_tol(model: Linearised, law: Linear) -> Levels:
    """A kick's bound if it moves every component, and else about the size of the law's region."""
    reach = _direct_reach(model.actuator, model.goal.dimension)
    return np.minimum(model.scale, 4 * law.widths) if reach is None else reach


def _direct_reach(actuator: Actuator, dimension: int) -> Levels | None:
    """The bound of a kick that moves every component by itself."""
    limits = actuator.limits(dimension)
    return limits if isinstance(actuator, Kick) and actuator.acts_on_all and limits.all() else None
