"""Compile a function once for all the values of its arrays."""

import functools
from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

from . import devices
from .stamps import Static
from .types import Index, Numbers

_CPU_OPTIONS = (
    # Use the widest SIMD registers (AVX-512) where the processor has them.
    ("xla_cpu_prefer_vector_width", 512),
    # In jax 0.10 this pass removes the barriers of `lanes.stored` before they take effect.
    ("xla_disable_hlo_passes", "cse_barrier_expander"),
)


class Jitted(Protocol):
    """What `jax.jit` returns."""

    def __call__(self, *arguments: PyTree) -> PyTree: ...
    def __hash__(self) -> int: ...
    def eval_shape(self, *arguments: PyTree) -> PyTree: ...
    def lower(self, *arguments: PyTree) -> jax.stages.Lowered: ...


def jitted(
    function: Callable[..., PyTree], static: Static, batched: bool, outermost: bool
) -> Jitted:
    """Compile `(arrays, items) -> function(*shared, *items)`.

    `arrays` and `static` are the two parts of `partition(shared)`. With `batched`, the function is
    mapped over the items. `outermost` says that no other `jit` encloses this one.
    """
    compiled, kept = _jitted(function, static, batched, outermost)
    # A new shape traces again, and the function of an earlier call may have changed since.
    kept.leaves, kept.structure = static.leaves, static.structure
    return compiled


# The caches here are bounded so that a long sweep does not keep every program that it compiled.
@functools.lru_cache(maxsize=256)
def _jitted(
    function: Callable[..., PyTree], static: Static, batched: bool, outermost: bool
) -> tuple[Jitted, Static]:
    def flat(arrays: list[Numbers], items: tuple) -> PyTree:
        one = functools.partial(function, *static.combined(arrays))
        return jax.vmap(one)(*items) if batched else one(*items)

    return jax.jit(flat, compiler_options=_options(1) if outermost else None), static


@functools.lru_cache(maxsize=256)
def looped(chunk: Jitted, width: int, spread: bool) -> Jitted:
    """`((arrays, filled), items) -> results` for the first `filled` chunks of the items.

    A call from Python takes as long as a cheap chunk, so one call does several.
    """

    def loop(shared: tuple, items: tuple) -> PyTree:
        (arrays, filled), count = shared, len(jax.tree.leaves(items)[0])
        if count == width:
            return chunk(arrays, items)

        def part(number: Index) -> tuple:
            return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, number * width, width), items)

        def add(number: Index, results: PyTree) -> PyTree:
            def put(result: Array, new: Array) -> Array:
                return lax.dynamic_update_slice_in_dim(result, new, number * width, 0)

            return jax.tree.map(put, results, chunk(arrays, part(number)))

        shapes = chunk.eval_shape(arrays, part(0))
        blank = jax.tree.map(lambda s: jnp.zeros((count, *s.shape[1:]), s.dtype), shapes)
        return lax.fori_loop(0, filled, add, blank)

    return jax.jit(devices.sharded(loop) if spread else loop, compiler_options=_options(width))


def result_shapes(chunk: Jitted, arrays: list[Numbers], items: tuple) -> PyTree:
    """The shapes of what a chunk returns, which also depend on the 64-bit mode."""
    leaves, structure = jax.tree.flatten(items)
    x64 = jax.config.read("jax_enable_x64")
    return _result_shapes(chunk, tuple(map(jax.typeof, arrays)), structure, tuple(leaves), x64)


@functools.lru_cache(maxsize=256)
def _result_shapes(
    chunk: Jitted, arrays: tuple, structure: PyTreeDef, items: tuple, x64: bool
) -> PyTree:
    return chunk.eval_shape(list(arrays), structure.unflatten(items))


def _options(width: int) -> dict[str, int | str] | None:
    """XLA's options for chunks of this width. Only an outermost `jit` accepts options."""
    if not devices.on_cpu():
        return None
    if jax.__version_info__ < (0, 11) and width <= 16:
        # The older code generator compiles a third faster, and few lanes gain nothing from the new.
        return dict(_accepted((*_CPU_OPTIONS, ("xla_cpu_use_fusion_emitters", False))))
    return dict(_accepted(_CPU_OPTIONS))


@functools.cache
def _accepted(options: tuple) -> tuple:
    """The options that this XLA knows. They only add speed, and an unknown one is an error."""
    try:
        with jax.core.eval_context():
            jax.jit(lambda: None).lower().compile(dict(options))
    except (RuntimeError, ValueError):
        singly = (_accepted((option,)) for option in options if len(options) > 1)
        return sum(singly, ())
    return options
