"""The state in delay coordinates, kept up from one measurement at a time."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from ..core.records import record
from ..core.types import Control, Flag, State
from ..goals.goal import Goal
from ..goals.orbit import Orbit
from .estimator import Estimator


@record("delay line", "measurements commands")
class DelayLine(Estimator):
    """The last `measurements` of one signal, then the last `commands`, each with the latest first.

    Its memory is the count of measurements that are still missing, and the state before.
    """

    measurements: int = eqx.field(static=True)
    commands: int = eqx.field(static=True)

    def init(self, measurement: Array) -> tuple[Array, State]:
        return jnp.int32(self.measurements - 1), jnp.zeros(self.measurements + self.commands)

    def update(
        self, memory: tuple[Array, State], measurement: Array, u: Control
    ) -> tuple[tuple[Array, State], State, Flag]:
        missing, before = memory
        parts = zip((measurement, u), jnp.split(before, [self.measurements]), strict=True)
        state = jnp.concatenate([jnp.append(new.astype(old.dtype), old)[:-1] for new, old in parts])
        return (jnp.maximum(missing - 1, 0), state), state, missing == 0

    def judged_by(self, goal: Goal) -> Goal:
        return Orbit(goal.points[:, :1], goal.multipliers) if isinstance(goal, Orbit) else goal

    def __repr__(self) -> str:
        return f"{self.measurements} measurements"
