"""Reverse mode for functions with a `while` loop, which JAX differentiates only forwards."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree


def by_jacobian(
    function: Callable[..., Array], differentiated: Callable[..., Array] | None = None
) -> Callable[..., Array]:
    """The same function, with derivatives of every order and mode from its forward Jacobian.

    `differentiated` is an equivalent function to take that Jacobian of. The result must be one
    array, since under `vmap` JAX needs a value and its derivative to be batched alike.
    """
    wrapped = eqx.filter_custom_jvp(function)

    @wrapped.def_jvp
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        moves = jax.tree.map(lambda t: t is not None, tangents, is_leaf=lambda t: t is None)

        def linearised(*primals: PyTree) -> Array:
            moving, fixed = eqx.partition(primals, moves)
            point, unflatten = ravel_pytree(moving)

            def flat(point: Array) -> tuple[Array, Array]:
                result = (differentiated or function)(*eqx.combine(unflatten(point), fixed))
                return result, result

            jacobian, result = jax.jacfwd(flat, has_aux=True)(point)
            return jnp.concatenate([result[..., None], jacobian], axis=-1)

        both = by_jacobian(linearised)(*primals)
        return both[..., 0], both[..., 1:] @ ravel_pytree(tangents)[0]

    return wrapped
