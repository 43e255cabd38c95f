"""The controller that `design` returns, inside its hold."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core import batch, lanes
from ..core.checks import as_states
from ..core.precision import cast
from ..core.types import Numbers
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
        box: `(low, high)`: the attractor's surroundings. The plan knows nothing beyond them.
        basin: If some states in the box escape, other cells, with a flag for the safe ones.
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
    box: tuple[Numbers, Numbers]
    basin: tuple[Cells, Numbers] | None

    @live
    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        cell = self.cells(observation)
        return None, lanes.take(self.controls, lanes.take(self.choices, cell))

    def steps_to_go(self, state: Any) -> Array:
        """The expected steps to capture, for one state or a batch.

        It is infinite for a state that may be lost, or that is far from the attractor.
        """
        states, single = as_states("state", state, self.goal.dimension)
        shared, items = (cast(self),), (cast(states),)
        steps = batch.over_batch(_steps_to_go, shared, items, batch.CHEAP, states.shape[1])
        return jax.device_put(steps[0] if single else steps)

    def __repr__(self) -> str:
        return f"Planned({len(self.cells):,} cells, {self.actuator!r})"


def _steps_to_go(plan: Planned, state: Array) -> Array:
    steps = lanes.take(plan.steps, plan.cells(state)).astype(state.dtype)
    on_goal = plan.goal.follow(state, 0, plan.tol)[1]
    safe = (steps < LOST / 100) & jnp.all((state >= plan.box[0]) & (state <= plan.box[1]))
    if plan.basin is not None:
        cells, flags = plan.basin
        safe &= lanes.take(flags, cells(state))
    return jnp.where(on_goal, 0, jnp.where(safe, steps, jnp.inf))
