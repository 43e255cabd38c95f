"""A system's parameters: its own copy of them, with numbers as floats unless they are counts."""

import copy
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..core.checks import ChaosError, as_numbers


def as_params(params: Any, like: Any = None) -> Any:
    """A copy that no later change to `params` reaches. Integers stay where `like` has them."""
    counts = {path for path, leaf in jax.tree.leaves_with_path(like) if type(leaf) is int}
    return jax.tree.map_with_path(
        lambda path, leaf: int(leaf) if path in counts and _is_whole(leaf) else _own(leaf), params
    )


def _own(leaf: Any) -> Any:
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


def _is_whole(leaf: Any) -> bool:
    known = isinstance(leaf, int | float | np.ndarray | np.generic) and not isinstance(leaf, bool)
    return known and np.ndim(leaf) == 0 and np.isreal(leaf) and float(leaf).is_integer()


def with_counts(params: Any, attempt: Callable[[Any], object]) -> Any:
    """The parameters, with integers for the fewest whole numbers that let `attempt` succeed.

    Only using them shows which are counts or indices. If no integers help, nothing changes.
    """
    leaves, structure = jax.tree.flatten(params)
    places = {i for i, leaf in enumerate(leaves) if _is_whole(leaf) and type(leaf) is not int}

    def counted(places: set[int]) -> Any:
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
