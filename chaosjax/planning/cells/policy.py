"""The controller that dynamic programming makes: one control for each cell."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from ...core import batch, lanes
from ...core.checks import as_states
from ...core.precision import cast
from ...core.records import record
from ...core.types import ArrayLike, Box, Control, Levels, Numbers, Scalar, State
from ...goals.goal import Goal
from ...regression.cells import Cells
from ...rollout.controller import Controller, Tunable
from ...rollout.live import live
from ...systems.actuators import Actuator
from ...systems.space import Angles, Space
from .values import LOST


@record("planned", "goal actuator cells choices controls steps tol box basin angles")
class Planned(Controller):
    """Looks up the state's cell, and returns that cell's control.

    Attributes:
        choices, steps: For each cell, the number of its control and its expected steps to go.
        tol: The distance from the goal that counted as capture when planning.
        box: The attractor's surroundings. The plan knows nothing beyond them.
        basin: If some states in the box escape, other cells, with a flag for the safe ones.
        space: The cells divide each angle's range in this space.
    """

    goal: Goal
    actuator: Actuator
    cells: Cells
    choices: Int[Numbers, " cells"]
    controls: Float[Numbers, "k m"]
    steps: Float[Numbers, " cells"]
    tol: Levels
    box: Box
    basin: tuple[Cells, Bool[Numbers, " others"]] | None
    space: Space

    @classmethod
    def from_record(cls, angles: Angles, **fields: PyTree) -> Self:
        return cls(**fields, space=Space(angles))

    @property
    def angles(self) -> Angles:
        return self.space.angles

    @live
    def step(self, memory: None, observation: State) -> tuple[None, Control]:
        cell = self.cells(self.space.wrapped(observation))
        return None, lanes.take(self.controls, lanes.take(self.choices, cell))

    def steps_to_go(self, state: ArrayLike) -> Float[Array, " *n"]:
        states, single = as_states("state", state, self.goal.dimension)
        shared, items = (cast(self),), (cast(states),)
        steps = batch.over_batch(_steps_to_go, shared, items, batch.CHEAP, states.shape[1])
        return jax.device_put(steps[0] if single else steps)

    def tunable(self) -> Tunable:
        return {}

    def __repr__(self) -> str:
        return f"Planned({len(self.cells):,} cells, {self.actuator!r})"


def _steps_to_go(plan: Planned, state: State) -> Scalar:
    state = plan.space.wrapped(state)
    steps = lanes.take(plan.steps, plan.cells(state)).astype(state.dtype)
    # Above this, the chance of being lost is over 1%.
    safe = (steps < LOST / 100) & jnp.all((state >= plan.box[0]) & (state <= plan.box[1]))
    if plan.basin is not None:
        cells, flags = plan.basin
        safe &= lanes.take(flags, cells(state))
    return jnp.where(plan.goal.contains(state, plan.tol), 0, jnp.where(safe, steps, jnp.inf))
