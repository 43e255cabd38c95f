"""Which floats the library computes in."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import PyTree

P = ParamSpec("P")
T = TypeVar("T")

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)


def in_float64(function: Callable[P, T]) -> Callable[P, T]:
    """Run a fit or an orbit search in 64-bit mode, whatever mode the user chose."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


def cast(tree: T, dtype: DTypeLike = float) -> T:
    """Convert every array of real floats in a pytree. `float` is the current mode's widest."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)

    def convert(leaf: PyTree) -> PyTree:
        is_real = eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return leaf.astype(dtype) if is_real and leaf.dtype != dtype else leaf

    return jax.tree.map(convert, tree)
