"""The local law that a plan ends in, and the distance from the goal that is natural for it."""

import numpy as np

from ..control.laws import Direct, Linear, LocalLaw
from ..control.linearise import Linearised, linearise
from ..control.region import verified
from ..core.checks import ChaosError
from ..core.types import Levels
from ..goals.orbit import Orbit
from ..systems.actuators import Actuator, Kick
from .problem import Problem

# The cost of the state beside that of the control. It is high, so that the hold settles quickly.
_STATE_COST = 10.0


def local_law(problem: Problem, samples_per_decision: int) -> tuple[LocalLaw | None, Levels]:
    """The hold's law, and the natural `tol`. Only an orbit has a law."""
    goal, actuator, size = problem.goal, problem.actuator, problem.dimension
    reach = _direct_reach(actuator, size)
    if not isinstance(goal, Orbit):
        tol = reach if problem.tol is None else problem.tol
        if tol is None:
            raise ChaosError(f"With this goal, {actuator!r} suggests no distance: pass `tol`.")
        return None, tol
    # Where one decision spans many samples, feedback can hold from far beyond a single kick.
    if reach is not None and actuator.bounds.is_even and samples_per_decision == 1:
        return Direct(reach / size**0.5 if actuator.bounds.rounded else reach), reach
    model = linearise(problem.model.system, goal, actuator)
    law = verified(model, model.regulator(_STATE_COST * np.eye(size)))
    return law, natural_tol(model, law)


def natural_tol(model: Linearised, law: Linear) -> Levels:
    """A kick's bound if it moves every component, and else about the size of the law's region."""
    reach = _direct_reach(model.actuator, model.goal.dimension)
    return np.minimum(model.scale, 4 * law.widths) if reach is None else reach


def _direct_reach(actuator: Actuator, dimension: int) -> Levels | None:
    """The bound of a kick that moves every component by itself."""
    limits = actuator.limits(dimension)
    return limits if isinstance(actuator, Kick) and actuator.acts_on_all and limits.all() else None
