"""Linear feedback at the goal: the method of Ott, Grebogi and Yorke, and the LQR."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from ..core.checks import ChaosError, as_numbers
from ..core.precision import in_float64
from ..core.types import ArrayLike
from ..rollout.controller import Controller, NoControl, live
from ..rollout.free import sample_attractor
from ..rollout.simulate import simulate
from ..systems.actuators import Actuator
from ..systems.orbit import Goal, Orbit
from ..systems.system import System
from .hold import Hold
from .laws import Linear
from .linearise import Linearised, linearise
from .region import verified, widest

_TRIAL_STARTS, _TRIAL_STEPS = 256, 3000
_COSTS = 10.0 ** np.arange(4, -5, -1)


@in_float64
def OGY(system: System, goal: Goal, actuator: Actuator) -> Hold:
    """Wait until a control within the bound can put the state on the goal's stable manifold.

    This is the method of Ott, Grebogi and Yorke (1990). Where there are more unstable directions
    than controls, it takes the fewest steps that will do. It acts as far along the manifold as a
    test on the system shows to work.
    """
    model = linearise(system, goal, actuator)
    law = verified(model, *model.deadbeat(), saturates=False)
    return Hold(NoControl(model.goal, model.actuator), law=law)


class Saturated(Controller):
    """Linear feedback from everywhere, clipped to the bound."""

    goal: Orbit
    actuator: Actuator
    law: Linear

    @live
    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        _, u = self.law.level(observation, self.goal)
        return None, self.actuator.clip(u)

    def __repr__(self) -> str:
        return f"LQR({self.actuator!r}, wait=False)"


@in_float64
def LQR(
    system: System,
    goal: Goal,
    actuator: Actuator,
    *,
    wait: bool = True,
    state_cost: ArrayLike | None = None,
    control_cost: ArrayLike | None = None,
) -> Controller:
    """The feedback that minimises the sum of `eᵀQe + uᵀRu` over steps, for the linear model.

    Args:
        system, goal, actuator: The model, the orbit to hold, and the means.
        wait: Act only in a region in which the feedback is tested to hold. Otherwise act
            everywhere, clipped to the bound, which can also throw the state off the attractor.
        state_cost, control_cost: Q and R: a number, a diagonal or a matrix. One that is left out
            is the identity. With neither, several are tried: for the widest region when waiting,
            and else for the quickest capture from the system's attractor.
    """
    model = linearise(system, goal, actuator)
    if state_cost is None and control_cost is None:
        law = widest(model) if wait else _quickest(model)
    else:
        q = _as_cost("state_cost", state_cost, model.scale)
        r = _as_cost("control_cost", control_cost, np.where(model.strength > 0, model.strength, 1))
        law = verified(model, *model.regulator(q, r)) if wait else model.law(*model.regulator(q, r))
    if wait:
        return Hold(NoControl(model.goal, model.actuator), law=law)
    return Saturated(model.goal, model.actuator, law)


def _as_cost(name: str, cost: Any, units: np.ndarray) -> np.ndarray:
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


def _quickest(model: Linearised) -> Linear:
    identity = np.eye(model.goal.dimension)
    laws = [model.law(*model.regulator(cost * identity)) for cost in _COSTS]
    if model.system.start is None:
        return laws[len(laws) // 2]
    starts = sample_attractor(model.system, _TRIAL_STARTS)
    controller = Saturated(model.goal, model.actuator, laws[0])
    options: Any = {"steps": _TRIAL_STEPS, "tol": model.scale, "check": False}

    def mean_time(law: Linear) -> float:
        result = simulate(model.system, dataclasses.replace(controller, law=law), starts, **options)
        return np.mean(np.where(result.held, result.capture_time, _TRIAL_STEPS)).item()

    return min(laws, key=mean_time)
