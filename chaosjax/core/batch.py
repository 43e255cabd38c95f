"""Run a function of one item over a batch: compiled once, on every CPU core or on every device.

XLA runs a loop on one core, and is fastest when the loop's arrays fit the cache. So a batch goes
through in chunks of a fixed width, on a pool of threads. The fixed width also means that a new
batch size compiles nothing, and that no result depends on the number of threads.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from . import devices

# Lanes in a CPU chunk: for a handful of items, for costly items, for a cheap loop, and for a
# single cheap step, which would take less time than the call.
FEW, COSTLY, CHEAP, WIDE = 16, 256, 1024, 8192
# Numbers in the items of a chunk, so that wide states get fewer lanes.
_CPU_NUMBERS = 2**15
_GPU_NUMBERS = 2**22
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # In jax 0.10 this pass removes the barriers of `lanes.stored` before they take effect.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether we are outside every `jit`, `vmap` and `grad` of the user's."""
    return get_opaque_trace_state() == _UNTRANSFORMED


def run(function: Callable, *shared: Any) -> Any:
    """`function(*shared)`, compiled. Arrays in `shared` are traced, and all else is static."""
    arrays, static = _partition(shared)
    return _compiled(function, static, False, is_eager())(arrays, ())


def bind(function: Callable, *shared: Any) -> Callable:
    """`function(*shared, *arguments)` for eager calls, with `shared` put on the device once."""
    arrays, static = _partition(shared)
    compiled, arrays = _compiled(function, static, False, True), jax.device_put(arrays)
    return lambda *arguments: compiled(arrays, arguments)


def over_batch(
    function: Callable, shared: tuple, items: tuple, lanes: int, size: int, fixed: bool = False
) -> Any:
    """`function(*shared, *item)` for every item: NumPy arrays if eager, else tracers.

    `items` are arrays with the batch first. `lanes` is the preferred width of a chunk, and `size`
    the count of numbers that one lane works on. A handful of items gets a narrow chunk, unless the
    width is `fixed`, which saves compiling that too.
    """
    arrays, static = _partition(shared)
    compiled = _compiled(function, static, True, is_eager())
    count = len(items[0])
    width = _width(max(count, lanes) if fixed else count, lanes, size)
    if not is_eager():
        return _in_trace(functools.partial(compiled, arrays), items, width)

    items = tuple(np.asarray(item) for item in items)
    # Each device gets a chunk of the same width, so no result depends on how many there are.
    spread = jax.device_count() > 1 and count > width
    if spread:
        compiled, width = _compiled(function, static, True, True, True), width * jax.device_count()
    arrays = devices.placed(arrays, split=False) if spread else jax.device_put(arrays)

    def chunk(first: int) -> tuple:
        rows: Any = slice(first, first + width)
        if first + width > count:
            rows = np.minimum(np.arange(first, first + width), count - 1)
        parts = tuple(item[rows] for item in items)
        return devices.placed(parts, split=True) if spread else parts

    if count <= width and not spread:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], compiled(arrays, chunk(0)))

    executable = compiled.lower(arrays, chunk(0)).compile()
    shapes, structure = jax.tree.flatten(executable.out_info)
    results = [_aligned((count, *shape.shape[1:]), shape.dtype) for shape in shapes]
    x64 = jax.config.read("jax_enable_x64")

    def work(first: int) -> None:
        with jax.enable_x64(x64):  # JAX's contexts do not reach other threads.
            parts = devices.gathered(jax.tree.leaves(executable(arrays, chunk(first))))
        for result, part in zip(results, parts, strict=True):
            result[first : first + width] = np.asarray(part)[: count - first]

    with ThreadPoolExecutor(cores() if _on_cpu() and not spread else 1) as pool:
        list(pool.map(work, range(0, count, width)))
    return jax.tree.unflatten(structure, results)


def _in_trace(batched: Callable, items: tuple, width: int) -> Any:
    """One chunk after another, inside the user's trace, where no pool can run."""
    count = len(items[0])
    if count <= 2 * width or not _on_cpu():
        return batched(items)

    def chunks(item: Any) -> jax.Array:
        padded = jnp.pad(item, [(0, -count % width)] + [(0, 0)] * (item.ndim - 1), "edge")
        return padded.reshape(-1, width, *item.shape[1:])

    results = lax.map(batched, tuple(map(chunks, items)))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def cores() -> int:
    """How many CPU cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _width(count: int, lanes: int, size: int) -> int:
    if _on_cpu():
        width, room = FEW if count <= FEW else lanes, _CPU_NUMBERS
    else:
        width, room = 1 << max(count - 1, 1023).bit_length(), _GPU_NUMBERS
    return min(width, 1 << max((room // size).bit_length() - 1, 0))


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX can then adopt without a copy."""
    raw = np.empty(np.prod(shape) * dtype.itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: raw.size - 64].view(dtype).reshape(shape)


def _partition(tree: Any) -> tuple[list[Any], Any]:
    leaves, structure = jax.tree.flatten(tree)
    arrays = [leaf for leaf in leaves if eqx.is_array(leaf)]
    return arrays, (structure, tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves))


@functools.lru_cache(maxsize=256)
def _compiled(
    function: Callable, static: Any, batched: bool, eager: bool, spread: bool = False
) -> Any:
    structure, others = static

    def flat(arrays: list[Any], items: tuple) -> Any:
        supply = iter(arrays)
        shared = structure.unflatten(next(supply) if leaf is None else leaf for leaf in others)
        one = functools.partial(function, *shared)
        return jax.vmap(one)(*items) if batched else one(*items)

    # Only an outermost `jit` takes options.
    options = _CPU_OPTIONS if eager and _on_cpu() else None
    return jax.jit(devices.sharded(flat) if spread else flat, compiler_options=options)
