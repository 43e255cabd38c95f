"""Linear feedback at the goal: the method of Ott, Grebogi and Yorke, and the LQR."""

import dataclasses
from typing import TypeVar

import numpy as np

from ..core.checks import ChaosError, as_numbers
from ..core.precision import in_float64
from ..core.records import record
from ..core.types import ArrayLike, Control, State
from ..goals.orbit import GoalLike, Orbit
from ..rollout.controller import Controller, Tunable
from ..rollout.feedback import NoControl
from ..rollout.free import sample_attractor
from ..rollout.live import live
from ..rollout.simulate import simulate
from ..systems.actuators import Actuator
from ..systems.system import System
from .hold import Hold
from .laws import Linear
from .linearise import Linearised, linearise
from .region import regulators, verified

C = TypeVar("C", bound=Controller)

# The starts and the steps of a trial, which ranks a few laws to within 5% in about a second.
_TRIAL, _TRIAL_OF_FLOW = (4096, 3000), (128, 1000)
# A step of feedback costs the period times the dimension squared. Beyond the first size a trial
# gets fewer starts. Beyond the second, a state hardly ever comes by, so waiting laws cannot be
# ranked.
_CHEAP_LAW, _DEAR_LAW = 4, 256
# Costs of the state: an even one, then from all but deadbeat to a law that spends the least.
_COSTS = 10.0 ** np.array([0, 4, 3, 2, 1, -1, -2, -3, -4])


@in_float64
def OGY(
    system: System, goal: GoalLike, actuator: Actuator, *, anywhere: bool | None = None
) -> Hold:
    """Act whenever a control within the bound leads to the goal's stable manifold, and else wait.

    This is the method of Ott, Grebogi and Yorke (1990), in the form of Romeiras, Grebogi, Ott and
    Dayawansa (1992): `u = -K e`, where K places the unstable poles at zero and keeps the stable
    ones.

    Args:
        system: The model.
        goal: An `Orbit`, or its points.
        actuator: Any actuator.
        anywhere: With `True`, the published rule: act wherever u is within the bound, however far
            from the goal. With `False`, only as far out as a test on the system shows to work. The
            default is the published rule, unless there is no bound, or a short trial from the
            attractor shows the other to be clearly quicker.

    Returns:
        A memoryless controller, which needs no model when it runs.

    Raises:
        ChaosError: If the goal is no orbit, or the actuator cannot stabilise it.
    """
    model = linearise(system, goal, actuator)
    return _waiting(model, [verified(model, model.deadbeat(), saturates=False)], anywhere)


@record("saturated", "goal actuator law")
class Saturated(Controller):
    """Linear feedback from everywhere, clipped to the bound."""

    goal: Orbit
    actuator: Actuator
    law: Linear

    @live
    def step(self, memory: None, observation: State) -> tuple[None, Control]:
        _, u = self.law.level(observation, self.goal)
        return None, self.actuator.clip(u)

    def tunable(self) -> Tunable:
        gains = np.abs(self.law.gains)
        return {"law.gains": gains.max(axis=(0, 1)) + gains}

    def __repr__(self) -> str:
        return f"LQR({self.actuator!r}, wait=False)"


@in_float64
def LQR(
    system: System,
    goal: GoalLike,
    actuator: Actuator,
    *,
    wait: bool = True,
    anywhere: bool | None = None,
    state_cost: ArrayLike | None = None,
    control_cost: ArrayLike | None = None,
) -> Controller:
    """The feedback that minimises the sum of `eᵀQe + uᵀRu` over steps, for the linear model.

    Args:
        system, goal, actuator: As for `OGY`.
        wait: Act only where the clipped feedback is tested to hold or, subject to `anywhere`, where
            u is within the bound. Otherwise act everywhere, clipped to the bound, which can also
            throw the state off the attractor.
        anywhere: As for `OGY`.
        state_cost, control_cost: Q and R: a number, a diagonal or a matrix. One that is left out
            is the identity. With neither, several are tried, for the quickest capture from the
            system's attractor.

    Returns:
        A memoryless controller, which needs no model when it runs.

    Raises:
        ChaosError: If the goal is no orbit, the actuator cannot stabilise it, or a cost is not
            positive definite.
    """
    model = linearise(system, goal, actuator)
    if state_cost is None and control_cost is None:
        if wait:
            return _waiting(model, regulators(model), anywhere)
        laws = (model.law(model.regulator(cost * np.eye(len(model.scale)))) for cost in _COSTS)
        return _quickest(model, [Saturated(model.goal, model.actuator, law) for law in laws])
    q = _as_cost("state_cost", state_cost, model.scale)
    r = _as_cost("control_cost", control_cost, np.where(model.strength > 0, model.strength, 1))
    regulator = model.regulator(q, r)
    if wait:
        return _waiting(model, [verified(model, regulator)], anywhere)
    return Saturated(model.goal, model.actuator, model.law(regulator))


def _waiting(model: Linearised, laws: list[Linear], anywhere: bool | None) -> Hold:
    """The first law, acting anywhere, unless a trial shows another choice to be quicker."""
    if not np.isfinite(model.edges).all():
        if anywhere:
            raise ChaosError(f"`anywhere=True` needs finite bounds, but got {model.actuator!r}.")
        anywhere = False
    idle = NoControl(model.goal, model.actuator)
    holds = [
        Hold.from_record(idle, dataclasses.replace(law, anywhere=np.bool_(choice)))
        for choice in ((True, False) if anywhere is None else (anywhere,))
        for law in laws
    ]
    return holds[0] if model.a.size > _DEAR_LAW else _quickest(model, holds, margin=2)


def _quickest(model: Linearised, controllers: list[C], margin: float = 0) -> C:
    """The first controller, unless a trial finds another quicker by `margin` standard errors."""
    system = model.system
    if system.start is None or len(controllers) == 1:
        return controllers[0]
    count, steps = _TRIAL_OF_FLOW if system.continuous else _TRIAL
    count = int(np.clip(count * _CHEAP_LAW // model.a.size, _TRIAL_OF_FLOW[0], count))
    try:
        starts = sample_attractor(system, count)
    except ChaosError:  # Transient chaos has no attractor to try them on.
        return controllers[0]

    def mean_wait(controller: C) -> tuple[float, float]:
        """Its logarithm, and the standard error of that. Both hold for runs that are cut short."""
        run = simulate(system, controller, starts, steps=steps, tol=model.scale, check=False)
        times = np.where(run.held, run.capture_time, steps)
        # A start that is thrown off the attractor outweighs any wait.
        total = times.sum() + 100.0 * steps * np.sum(run.escaped) + 1
        captures = max(np.count_nonzero(run.held), 0.5)
        return np.log(total / captures), captures**-0.5

    waits, errors = np.transpose(list(map(mean_wait, controllers)))
    best = np.argmin(waits)
    return controllers[best * (waits[0] - waits[best] > margin * np.hypot(errors[0], errors[best]))]


def _as_cost(name: str, cost: ArrayLike | None, units: np.ndarray) -> np.ndarray:
    cost, size = as_numbers(name, 1 if cost is None else cost), len(units)
    if cost.shape not in ((), (size,), (size, size)):
        raise ChaosError(
            f"`{name}` must be a number, or have shape ({size},) or ({size}, {size}), "
            f"but has shape {cost.shape}."
        )
    cost = (cost + cost.T) / 2 if cost.ndim == 2 else cost * np.eye(size)
    try:
        np.linalg.cholesky(cost)
    except np.linalg.LinAlgError:
        raise ChaosError(f"`{name}` must be positive definite.") from None
    return cost * np.outer(units, units)
