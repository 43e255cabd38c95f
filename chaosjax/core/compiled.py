"""Compile a function once for all the values of its arrays."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from . import devices
from .stamps import Static

_CPU_OPTIONS = (
    ("xla_cpu_prefer_vector_width", 512),
    # In jax 0.10 this pass removes the barriers of `lanes.stored` before they take effect.
    ("xla_disable_hlo_passes", "cse_barrier_expander"),
)


def jitted(function: Callable, static: Static, batched: bool, outermost: bool) -> Any:
    """`(arrays, items) -> function(*shared, *items)`, for the two parts of `partition(shared)`."""
    compiled, kept = _jitted(function, static, batched, outermost)
    # A new shape traces again, and the function of an earlier call may have changed since.
    kept.leaves, kept.structure = static.leaves, static.structure
    return compiled


@functools.lru_cache(maxsize=256)
def _jitted(function: Callable, static: Static, batched: bool, outermost: bool) -> tuple:
    def flat(arrays: list[Any], items: tuple) -> Any:
        one = functools.partial(function, *static.combined(arrays))
        return jax.vmap(one)(*items) if batched else one(*items)

    return jax.jit(flat, compiler_options=_options(1) if outermost else None), static


@functools.lru_cache(maxsize=256)
def looped(chunk: Any, width: int, spread: bool) -> Any:
    """`((arrays, filled), items) -> results` for the first `filled` chunks of the items.

    A call from Python takes as long as a cheap chunk, so one call does several.
    """

    def loop(shared: tuple, items: tuple) -> Any:
        (arrays, filled), count = shared, len(jax.tree.leaves(items)[0])
        if count == width:
            return chunk(arrays, items)

        def part(number: Any) -> tuple:
            return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, number * width, width), items)

        def add(number: Any, results: Any) -> Any:
            def put(result: Any, new: Any) -> Any:
                return lax.dynamic_update_slice_in_dim(result, new, number * width, 0)

            return jax.tree.map(put, results, chunk(arrays, part(number)))

        shapes = chunk.eval_shape(arrays, part(0))
        blank = jax.tree.map(lambda s: jnp.zeros((count, *s.shape[1:]), s.dtype), shapes)
        return lax.fori_loop(0, filled, add, blank)

    return jax.jit(devices.sharded(loop) if spread else loop, compiler_options=_options(width))


def result_shapes(chunk: Any, arrays: list, items: tuple) -> Any:
    """The shapes of what a chunk returns, which also depend on the 64-bit mode."""
    leaves, structure = jax.tree.flatten(items)
    x64 = jax.config.read("jax_enable_x64")
    return _result_shapes(chunk, tuple(map(jax.typeof, arrays)), structure, tuple(leaves), x64)


@functools.lru_cache(maxsize=256)
def _result_shapes(chunk: Any, arrays: tuple, structure: Any, items: tuple, x64: bool) -> Any:
    return chunk.eval_shape(list(arrays), structure.unflatten(items))


def _options(width: int) -> dict | None:
    """Only an outermost `jit` takes these."""
    if not devices.on_cpu():
        return None
    if jax.__version_info__ < (0, 11) and width <= 16:
        # The older code generator compiles a third faster, and few lanes gain nothing from the new.
        return dict(_accepted((*_CPU_OPTIONS, ("xla_cpu_use_fusion_emitters", False))))
    return dict(_accepted(_CPU_OPTIONS))


@functools.cache
def _accepted(options: tuple) -> tuple:
    """Those that this XLA knows. They only add speed, and an unknown one would be an error."""
    try:
        with jax.core.eval_context():
            jax.jit(lambda: None).lower().compile(dict(options))
    except (RuntimeError, ValueError):
        singly = (_accepted((option,)) for option in options if len(options) > 1)
        return sum(singly, ())
    return options
