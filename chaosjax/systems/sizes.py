"""A size for each component of a state, in that component's own units."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.types import Numbers


def coupled_sizes(points: Numbers, start: Numbers | None, jacobians: Numbers) -> Array:
    """Each component's size on `(p, d)` points, or how far the others move it if that is more.

    So a component that is zero there has a size too, by way of the `(p, d, d)` Jacobians.
    """
    xp = np if isinstance(jacobians, np.ndarray) else jnp
    sizes = xp.maximum(xp.abs(points).max(axis=0), 0 if start is None else xp.abs(start))
    slopes = xp.nan_to_num(xp.abs(jacobians), posinf=0).max(axis=0)
    sizes = xp.maximum(sizes, (slopes * sizes).sum(axis=1))
    # One that nothing moves is as large as it takes to move the others by their own size.
    effects = (slopes / xp.where(sizes > 0, sizes, np.inf)[:, None]).max(axis=0)
    return xp.where(sizes > 0, sizes, 1 / xp.where(effects > 0, effects, 1))


def rough_sizes(points: np.ndarray, start: Numbers | None = None) -> np.ndarray:
    """For loose checks: the largest component, but no more than 100 times each one's own size."""
    sizes = np.maximum(np.abs(points).max(axis=0), 0 if start is None else np.abs(start))
    largest = sizes.max() or 1.0
    # A zero, or what rounding has left of one, says nothing of its units.
    return np.where(sizes > 1e-14 * largest, np.minimum(100 * sizes, largest), largest)
