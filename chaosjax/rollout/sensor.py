"""What a controller sees of the state."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..core.types import ArrayLike, State
from .noise import Noise


class Sensor(eqx.Module):
    """`function(state)` plus noise. Without a function it sees the whole state."""

    function: Callable[[State], ArrayLike] | None
    noise: Noise | None

    def measure(self, state: State) -> Float[Array, " k"]:
        """The measurement, before noise."""
        if self.function is None:
            return state
        return jnp.ravel(jnp.asarray(self.function(state), state.dtype))

    def __call__(self, state: State, lane: Array, index: Array) -> Float[Array, " k"]:
        """What trajectory number `lane` sees at step number `index`."""
        seen = self.measure(state)
        return seen if self.noise is None else seen + self.noise(lane, index)
