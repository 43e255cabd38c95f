"""A condition that all the trajectories of a batch share."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether the flag is true for any trajectory (lane) of the batch.

    Under `vmap`, a branch on a per-lane flag computes both sides. This result is the same for all
    lanes, so a branch on it computes only one.
    """
    return flag


@any_lane.def_vmap
def _(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_lane(jnp.any(flags)), False
