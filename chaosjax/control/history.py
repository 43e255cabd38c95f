"""Controllers for a laboratory: one that keeps its own history, and a delay in the actuator."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from ..core.checks import as_count
from ..rollout.controller import Controller, Wrapper, as_controller, live
from ..systems.orbit import Orbit


class History(Wrapper):
    """Takes one measurement at a time, and shows `inner` the last few with its earlier commands.

    Its goal is that of the measurement. It commands nothing until it has seen enough.
    """

    measurements: int = eqx.field(static=True)

    def __init__(self, inner: Controller, measurements: int) -> None:
        self.inner, self.measurements = inner, measurements

    @property  # type: ignore[misc]
    def goal(self) -> Orbit:  # type: ignore[override]
        return Orbit(self.inner.goal.points[:, :1], self.inner.goal.multipliers)

    def init(self, observation: Any) -> tuple[Array, Array]:
        """How many measurements are still missing, and the state as of the step before."""
        return jnp.int32(self.measurements - 1), jnp.zeros(self.inner.goal.dimension)

    @live
    def step(self, memory: tuple[Array, Array], observation: Any) -> tuple[Any, Array]:
        (missing, state), count = memory, self.measurements
        latest = jnp.reshape(jnp.asarray(observation, state.dtype), 1)
        state = jnp.concatenate([latest, state[: count - 1], state[count:]])
        u = jnp.where(missing > 0, 0, self.inner.step(None, state)[1]).astype(state.dtype)
        commands = jnp.concatenate([u, state[count:]])[:-1]
        return (jnp.maximum(missing - 1, 0), jnp.concatenate([state[:count], commands])), u

    def __repr__(self) -> str:
        return f"History({self.measurements} measurements, {self.inner!r})"


class Lagged(Wrapper):
    """The controller behind an actuator that acts `delay` samples late, to try in `simulate`."""

    delay: int = eqx.field(static=True)

    def __init__(self, controller: Controller, delay: int) -> None:
        self.inner, self.delay = as_controller(controller), as_count("delay", delay, 0, 10_000)

    def init(self, observation: Array) -> tuple[Any, Array]:
        memory = self.inner.init(observation)
        size = eqx.filter_eval_shape(self.inner.step, memory, observation)[1].size
        return memory, jnp.zeros((self.delay, size))

    @live
    def step(self, memory: tuple[Any, Array], observation: Array) -> tuple[Any, Array]:
        remembered, u = self.inner.step(memory[0], observation)
        queue = jnp.concatenate([memory[1], jnp.reshape(u, (1, -1))])
        return (remembered, queue[1:]), queue[0]

    def __repr__(self) -> str:
        return f"Lagged({self.inner!r}, delay={self.delay})"
