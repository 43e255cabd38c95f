"""The controller that `design` returns, inside its hold."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core import batch, lanes
from ..core.checks import Numbers, as_states
from ..core.precision import cast
from ..regression.cells import Cells
from ..rollout.controller import Controller, live
from ..systems.actuators import Actuator
from ..systems.orbit import Orbit
from .values import LOST


class Planned(Controller):
    """Looks up the state's cell, and returns that cell's control.

    Attributes:
        tol: The distance from the goal that counted as capture when planning.
        observation_noise, process_noise: The levels that it was planned for, given or estimated.
    """

    goal: Orbit
    actuator: Actuator
    cells: Cells
    choices: Numbers
    controls: Numbers
    steps: Numbers
    tol: Numbers
    observation_noise: Numbers
    process_noise: Numbers

    @live
    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        cell = self.cells(observation)
        return None, lanes.take(self.controls, lanes.take(self.choices, cell))

    def steps_to_go(self, state: Any) -> Array:
        """The expected steps to capture, for one state or a batch: infinite if it may be lost."""
        states, single = as_states("state", state, self.goal.dimension)
        shared, items = (cast(self),), (cast(states),)
        steps = batch.over_batch(_steps_to_go, shared, items, batch.CHEAP, states.shape[1])
        return jax.device_put(steps[0] if single else steps)

    def __repr__(self) -> str:
        return f"Planned({len(self.cells):,} cells, {self.actuator!r})"


def _steps_to_go(plan: Planned, state: Array) -> Array:
    steps = lanes.take(plan.steps, plan.cells(state)).astype(state.dtype)
    on_goal = plan.goal.follow(state, 0, plan.tol)[1]
    return jnp.where(on_goal, 0, jnp.where(steps < LOST / 100, steps, jnp.inf))
