"""Linear feedback at the goal: the method of Ott, Grebogi and Yorke, and the LQR."""

import dataclasses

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
from .region import verified, widest

# A trial that ranks a few laws in about a second on a map.
_TRIAL_STARTS, _TRIAL_STEPS = 256, 3000
# Costs of the state, from a law that is all but deadbeat to one that spends the least.
_COSTS = 10.0 ** np.arange(4, -5, -1)


@in_float64
def OGY(system: System, goal: GoalLike, actuator: Actuator) -> Hold:
    """Act whenever a control within the bound leads to the goal's stable manifold, and else wait.

    This is the method of Ott, Grebogi and Yorke (1990), in the form of Romeiras, Grebogi, Ott and
    Dayawansa (1992): `u = -K e`, where K places the unstable poles at zero and keeps the stable
    ones. With no bound, it acts as far from the goal as a test on the system shows to work.

    Args:
        system: The model.
        goal: An `Orbit`, or its points.
        actuator: Any actuator.

    Returns:
        A memoryless controller, which needs no model when it runs.

    Raises:
        ChaosError: If the goal is no orbit, or the actuator cannot stabilise it.
    """
    model = linearise(system, goal, actuator)
    return _waiting(model, verified(model, model.deadbeat(), saturates=False))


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
    state_cost: ArrayLike | None = None,
    control_cost: ArrayLike | None = None,
) -> Controller:
    """The feedback that minimises the sum of `eᵀQe + uᵀRu` over steps, for the linear model.

    Args:
        system, goal, actuator: As for `OGY`.
        wait: Act only where u is within the bound, or where the clipped feedback is tested to
            hold. Otherwise act everywhere, clipped to the bound, which can also throw the state off
            the attractor.
        state_cost, control_cost: Q and R: a number, a diagonal or a matrix. One that is left out
            is the identity. With neither, several are tried: for the widest region when waiting,
            and else for the quickest capture from the system's attractor.

    Returns:
        A memoryless controller, which needs no model when it runs.

    Raises:
        ChaosError: If the goal is no orbit, the actuator cannot stabilise it, or a cost is not
            positive definite.
    """
    model = linearise(system, goal, actuator)
    if state_cost is None and control_cost is None:
        return _waiting(model, widest(model)) if wait else _quickest(model)
    q = _as_cost("state_cost", state_cost, model.scale)
    r = _as_cost("control_cost", control_cost, np.where(model.strength > 0, model.strength, 1))
    regulator = model.regulator(q, r)
    if wait:
        return _waiting(model, verified(model, regulator))
    return Saturated(model.goal, model.actuator, model.law(regulator))


def _waiting(model: Linearised, law: Linear) -> Hold:
    law = dataclasses.replace(law, anywhere=bool(np.isfinite(model.edges).all()))
    return Hold(NoControl(model.goal, model.actuator), law=law)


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


def _quickest(model: Linearised) -> Saturated:
    laws = (model.law(model.regulator(cost * np.eye(model.goal.dimension))) for cost in _COSTS)
    controllers = [Saturated(model.goal, model.actuator, law) for law in laws]
    if model.system.start is None:
        return controllers[len(controllers) // 2]
    starts = sample_attractor(model.system, _TRIAL_STARTS)

    def mean_time(controller: Saturated) -> float:
        result = simulate(
            model.system, controller, starts, steps=_TRIAL_STEPS, tol=model.scale, check=False
        )
        return np.mean(np.where(result.held, result.capture_time, _TRIAL_STEPS)).item()

    return min(controllers, key=mean_time)
