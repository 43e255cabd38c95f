"""An orbit's multipliers: the eigenvalues of the product of its `(p, d, d)` Jacobians."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Below this share of the largest, rounding in the product shows in a multiplier.
_SWAMPED = 1e-6
# Each sweep parts two directions by the ratio of their multipliers, so these part any that differ
# by a factor of 10. Those that are closer than that do not swamp each other.
_SWEEPS = 16


def multipliers(jacobians: Array) -> Array:
    """Largest first, and differentiable."""
    product = jax.lax.scan(lambda m, j: (j @ m, None), jacobians[0], jacobians[1:])[0]
    values = jnp.linalg.eigvals(jnp.nan_to_num(product))
    values = values[jnp.argsort(-jnp.abs(values))]
    # If only the smallest is swamped, the determinants still give it.
    small = jnp.abs(values) < _SWAMPED * jnp.abs(values[0])
    swamped = small[-1] & (small.sum() == 1)
    smallest = jnp.prod(jnp.linalg.det(jacobians)) / jnp.where(swamped, values[:-1].prod().real, 1)
    return values.at[-1].set(jnp.where(swamped, smallest, values[-1]))


def resolved(values: np.ndarray, jacobians: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The same multipliers, worked out again if several are swamped.

    Orthogonal iteration round the orbit makes each Jacobian triangular (the periodic Schur form).
    A product of triangles keeps every digit of its diagonal.
    """
    if np.sum(np.abs(values) < _SWAMPED * np.abs(values[0])) < 2:
        return values
    size = len(values)
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    for _ in range(_SWEEPS):
        first, product = basis, np.eye(size)
        for jacobian in jacobians * scale / scale[:, None]:
            basis, triangle = np.linalg.qr(jacobian @ basis)
            product = triangle @ product
    turn = first.T @ basis
    # The turn mixes only directions with like multipliers, which make up a block.
    ends = [k for k in range(1, size) if np.abs(turn[k:, :k]).max() < 1e-10]
    blocks = (np.ix_(part, part) for part in np.split(np.arange(size), ends))
    found = np.concatenate([np.linalg.eigvals(turn[block] @ product[block]) for block in blocks])
    return found[np.argsort(-np.abs(found), kind="stable")]
