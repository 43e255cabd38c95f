"""Copy a system's parameters, with numbers as floats unless they are used as counts."""

import copy
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ..core.checks import ChaosError, as_numbers


def as_params(params: PyTree, like: PyTree = None) -> PyTree:
    """A copy of `params` that later changes to the original do not affect.

    Numbers become floats, but a whole number stays an integer where `like` has an integer.
    """
    if isinstance(like, dict) and isinstance(params, dict) and (missing := like.keys() - params):
        raise ChaosError(
            f"`params` lacks {sorted(missing)}. To change some, pass `system.params | {{...}}`."
        )
    counts = {path for path, leaf in jax.tree.leaves_with_path(like) if type(leaf) is int}
    return jax.tree.map_with_path(
        lambda path, leaf: int(leaf) if path in counts and _is_whole(leaf) else _own(leaf), params
    )


def _own(leaf: PyTree) -> PyTree:
    """A private copy of one leaf. An integer becomes a float if float64 holds it exactly."""
    if isinstance(leaf, int | np.integer) and not isinstance(leaf, bool):
        return np.asarray(leaf, float) if abs(int(leaf)) <= 2**53 else leaf
    if isinstance(leaf, float) or (eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)):
        return as_numbers("params", leaf, finite=False)
    if isinstance(leaf, jax.Array):
        return leaf
    try:
        return copy.deepcopy(leaf)
    except TypeError:  # Such as a module, which is then read anew at each call.
        return leaf


def _is_whole(leaf: object) -> bool:
    if not isinstance(leaf, int | float | np.ndarray | np.generic) or isinstance(leaf, bool):
        return False
    return np.ndim(leaf) == 0 and np.isreal(leaf) and float(leaf).is_integer()


def with_counts(params: PyTree, attempt: Callable[[PyTree], object]) -> PyTree:
    """The parameters, with integers for the fewest whole numbers that let `attempt` succeed.

    Only using them shows which are counts or indices. If no integers help, nothing changes.
    """
    leaves, structure = jax.tree.flatten(params)
    places = {i for i, leaf in enumerate(leaves) if _is_whole(leaf) and type(leaf) is not int}

    def counted(places: set[int]) -> PyTree:
        return jax.tree.unflatten(
            structure, [int(x) if i in places else x for i, x in enumerate(leaves)]
        )

    def works(places: set[int]) -> bool:
        try:
            attempt(counted(places))
        except (ChaosError, ArithmeticError):
            return False
        return True

    if not places or not works(places):
        return params
    for place in sorted(places):
        if works(places - {place}):
            places.remove(place)
    return counted(places)
