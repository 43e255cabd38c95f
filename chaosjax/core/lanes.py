"""Loops and helpers for code that is written for one trajectory and runs under `vmap`.

One trajectory of a batch is a lane. The loops are those of `jax.lax`, with small arrays carried
as scalars (see `scalarize`).
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from .any_lane import any_lane
from .devices import on_cpu
from .scalarize import CARRIED, Unpacked, on_scalars, pack, unpack
from .types import Index, Numbers

T = TypeVar("T")

# An example of a loop's index, for tracing the body.
_INDEX = np.int32(0)
# A scan of up to this many steps stores them all: checkpoints would save little memory, and would
# compute every step twice.
_UNCHECKPOINTED = 64


def call(function: Callable[..., T], *arguments: PyTree) -> T:
    """`function(*arguments)`, on scalars."""
    unpacked, shapes = on_scalars(function, *arguments)
    return pack(unpacked(*map(unpack, arguments)), shapes)


def repeat(body: Callable[[Array, T], T], init: T, count: Index, first: Index = 0) -> T:
    """Apply `body(index, carry)` for each index from `first` to `count - 1`.

    Reverse-mode differentiation needs both bounds to be known, not traced.
    """
    step, _ = on_scalars(body, _INDEX, init)

    def looped(index: Array, carry: list[Unpacked]) -> list[Unpacked]:
        return step([[index.astype(np.int32)]], carry)

    return pack(lax.fori_loop(first, count, looped, unpack(init)), init)


def scan(
    body: Callable[[Array, T], tuple[T, PyTree]], init: T, count: int, checkpoint: bool = False
) -> tuple[T, PyTree]:
    """As `repeat`, for a body that also returns something to keep from every step.

    With `checkpoint`, reverse mode stores about √count steps, and computes the others again.
    """
    step, (_, kept) = on_scalars(body, _INDEX, init)
    carried = len(jax.tree.leaves(init))

    def scanned(carry: list[Unpacked], index: Array) -> tuple[list[Unpacked], PyTree]:
        parts = step([[index]], carry)
        return parts[:carried], pack(parts[carried:], kept)

    indices = jnp.arange(count, dtype=np.int32)
    if not checkpoint or count <= _UNCHECKPOINTED:
        carry, history = lax.scan(scanned, unpack(init), indices)
        return pack(carry, init), history

    def padded(carry: list[Unpacked], index: Array) -> tuple[list[Unpacked], PyTree]:
        following, keep = scanned(carry, index)
        return jax.tree.map(lambda a, b: jnp.where(index < count, a, b), following, carry), keep

    size = math.isqrt(count - 1) + 1
    blocks = jnp.arange(-(-count // size) * size, dtype=np.int32).reshape(-1, size)
    block = jax.checkpoint(
        lambda carry, indices: lax.scan(padded, carry, indices), prevent_cse=False
    )
    carry, history = lax.scan(block, unpack(init), blocks)
    return pack(carry, init), jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], history)


def while_any(test: Callable[[T], Array], body: Callable[[T], T], init: T) -> T:
    """Apply `body` to every lane for as long as any lane passes `test`.

    `body` must leave unchanged the lanes that no longer pass.
    """
    goes_on, _ = on_scalars(test, init)
    step, _ = on_scalars(body, init)
    return pack(lax.while_loop(lambda c: any_lane(goes_on(c)[0][0]), step, unpack(init)), init)


def if_any(needed: Array, function: Callable[[], T]) -> T:
    """`function()`, or zeros without computing it when no lane needs it."""
    compute, shapes = on_scalars(function)
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return pack(lax.cond(any_lane(needed), compute, lambda: unpack(zeros)), shapes)


def stored(array: Array) -> Array:
    """The same array, computed once. XLA on a CPU would compute it anew for each of its uses."""
    return lax.optimization_barrier(array) if on_cpu() else array


def take(array: Array, index: Numbers | int) -> Array:
    """`array[index]`, for an index that is known to be in range."""
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


# XLA's own maximum and minimum spend extra instructions to propagate NaN. The functions below are
# cheaper, and each says what it does with a NaN.


def clip(value: Numbers | float, low: Numbers | float, high: Numbers | float) -> Array:
    """Clip, keeping a NaN in `value`."""
    return jnp.where(value < low, low, jnp.where(value > high, high, value))


def larger(a: Numbers | float, b: Numbers | float) -> Array:
    """The larger of two, or `b` if either is NaN."""
    return jnp.where(a > b, a, b)


def norm(vector: Array) -> Array:
    """The maximum norm. It may overlook a NaN."""
    sizes = jnp.abs(vector)
    return functools.reduce(larger, sizes) if len(sizes) <= CARRIED else sizes.max()
