"""A condition that all the trajectories of a batch share."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether the flag is up in any lane. A branch on it stays a branch under `vmap`."""
    return flag


@any_lane.def_vmap
def _(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_lane(jnp.any(flags)), False
