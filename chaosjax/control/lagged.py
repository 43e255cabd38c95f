"""A delay in the actuator."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from ..core.checks import as_count
from ..core.records import record
from ..core.types import Control, State
from ..rollout.controller import Controller, Wrapper, as_controller
from ..rollout.live import live


@record("lagged", "inner delay")
class Lagged(Wrapper):
    """A controller behind an actuator that acts late, to try in `simulate`.

    Args:
        controller: Any controller.
        delay: The samples between a command and its effect, up to 10,000.
    """

    delay: int = eqx.field(static=True)

    def __init__(self, controller: Controller, delay: int) -> None:
        self.inner, self.delay = as_controller(controller), as_count("delay", delay, 0, 10_000)

    @classmethod
    def from_record(cls, inner: Controller, delay: int) -> Self:
        return cls(inner, delay)

    def init(self, observation: State) -> tuple[PyTree, Array]:
        memory = self.inner.init(observation)
        size = eqx.filter_eval_shape(self.inner.step, memory, observation)[1].size
        return memory, jnp.zeros((self.delay, size))

    @live
    def step(self, memory: tuple[PyTree, Array], observation: State) -> tuple[PyTree, Control]:
        remembered, u = self.inner.step(memory[0], observation)
        queue = jnp.concatenate([memory[1], jnp.reshape(u, (1, -1))])
        return (remembered, queue[1:]), queue[0]

    def applied(self, memory: PyTree, u: Control) -> PyTree:
        """What took effect is an earlier command, so the controller is not told."""
        return memory

    def __repr__(self) -> str:
        return f"Lagged({self.inner!r}, delay={self.delay})"
