"""Compile a function once for all the values of its arrays."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from . import devices

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # In jax 0.10 this pass removes the barriers of `lanes.stored` before they take effect.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}


def partition(tree: Any) -> tuple[list[Any], Any]:
    """The arrays of a pytree, and all the rest in a form that can be hashed."""
    leaves, structure = jax.tree.flatten(tree)
    arrays = [leaf for leaf in leaves if eqx.is_array(leaf)]
    return arrays, (structure, tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves))


@functools.lru_cache(maxsize=256)
def jitted(function: Callable, static: Any, batched: bool, outermost: bool) -> Any:
    """`(arrays, items) -> function(*shared, *items)`, for the two parts of `partition(shared)`."""
    structure, others = static

    def flat(arrays: list[Any], items: tuple) -> Any:
        supply = iter(arrays)
        shared = structure.unflatten(next(supply) if leaf is None else leaf for leaf in others)
        one = functools.partial(function, *shared)
        return jax.vmap(one)(*items) if batched else one(*items)

    return jax.jit(flat, compiler_options=_options(1) if outermost else None)


@functools.lru_cache(maxsize=256)
def looped(chunk: Any, width: int, spread: bool) -> Any:
    """`((arrays, filled), items) -> results` for the first `filled` chunks of the items.

    A call from Python takes as long as a cheap chunk, so one call does several.
    """

    def loop(shared: tuple, items: tuple) -> Any:
        arrays, filled = shared
        if len(items[0]) == width:
            return chunk(arrays, items)

        def part(number: Any) -> tuple:
            return tuple(lax.dynamic_slice_in_dim(item, number * width, width) for item in items)

        def add(number: Any, results: Any) -> Any:
            def put(result: Any, new: Any) -> Any:
                return lax.dynamic_update_slice_in_dim(result, new, number * width, 0)

            return jax.tree.map(put, results, chunk(arrays, part(number)))

        shapes = chunk.eval_shape(arrays, part(0))
        blank = jax.tree.map(lambda s: jnp.zeros((len(items[0]), *s.shape[1:]), s.dtype), shapes)
        return lax.fori_loop(0, filled, add, blank)

    return jax.jit(devices.sharded(loop) if spread else loop, compiler_options=_options(width))


@functools.lru_cache(maxsize=256)
def result_shapes(chunk: Any, arrays: tuple, items: tuple, x64: bool) -> tuple[list, Any]:
    """The flattened shapes of what a chunk returns, which also depend on the 64-bit mode."""
    return jax.tree.flatten(chunk.eval_shape(list(arrays), items))


def _options(width: int) -> dict | None:
    """Only an outermost `jit` takes these."""
    if not devices.on_cpu():
        return None
    if jax.__version_info__ < (0, 11) and width <= 16:
        # The older code generator compiles a third faster, and few lanes gain nothing from the new.
        return _CPU_OPTIONS | {"xla_cpu_use_fusion_emitters": False}
    return _CPU_OPTIONS
