"""An orbit's multipliers: the eigenvalues of the product of its `(p, d, d)` Jacobians."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact

# A multiplier below this share of the largest loses digits to rounding in the product.
_UNRESOLVED = 1e-6
# Each sweep of orthogonal iteration separates two directions by the ratio of their multipliers. So
# 16 sweeps separate, to the 16 digits of float64, any that differ by a factor of 10. Multipliers
# that are closer than that do not cost each other digits.
_SWEEPS = 16


def multipliers(jacobians: Float[Array, "p d d"]) -> Complex[Array, " d"]:
    """The Floquet multipliers, largest in magnitude first. They are differentiable."""
    product = jax.lax.scan(lambda m, j: (j @ m, None), jacobians[0], jacobians[1:])[0]
    values = jnp.linalg.eigvals(jnp.nan_to_num(product))
    values = values[jnp.argsort(-jnp.abs(values))]
    # If only the smallest is lost to rounding, the product of the determinants still gives it.
    small = jnp.abs(values) < _UNRESOLVED * jnp.abs(values[0])
    unresolved = small[-1] & (small.sum() == 1)
    smallest = jnp.prod(jnp.linalg.det(jacobians)) / jnp.where(
        unresolved, values[:-1].prod().real, 1
    )
    return values.at[-1].set(jnp.where(unresolved, smallest, values[-1]))


def resolved(
    values: Inexact[np.ndarray, " d"],
    jacobians: Float[np.ndarray, "p d d"],
    scale: Float[np.ndarray, " d"],
) -> Inexact[np.ndarray, " d"]:
    """The same multipliers, computed again if several are too small for the plain product.

    Orthogonal iteration round the orbit makes each Jacobian triangular (the periodic Schur form).
    A product of triangles keeps every digit of its diagonal.
    """
    if np.sum(np.abs(values) < _UNRESOLVED * np.abs(values[0])) < 2:
        return values
    size = len(values)
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    for _ in range(_SWEEPS):
        first, product = basis, np.eye(size)
        for jacobian in jacobians * scale / scale[:, None]:
            basis, triangle = np.linalg.qr(jacobian @ basis)
            product = triangle @ product
    rotation = first.T @ basis
    # The basis rotates only among directions with similar multipliers, which form a diagonal block.
    # A block ends where the entries below it are no more than rounding.
    ends = [k for k in range(1, size) if np.abs(rotation[k:, :k]).max() < 1e-10]
    blocks = (np.ix_(part, part) for part in np.split(np.arange(size), ends))
    found = np.concatenate(
        [np.linalg.eigvals(rotation[block] @ product[block]) for block in blocks]
    )
    return found[np.argsort(-np.abs(found), kind="stable")]
