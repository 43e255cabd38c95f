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

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state

from . import devices
from .compiled import jitted, looped, partition, result_shapes

# Lanes in a CPU chunk: for a handful of items, for costly items, and for cheap ones.
FEW, COSTLY, CHEAP = 16, 256, 1024

# Numbers in the items of a chunk, so that wide states get fewer lanes.
_CPU_NUMBERS = 2**15
_GPU_NUMBERS = 2**22
# The most chunks in one call, and the most bytes in their items and results.
_CALL_CHUNKS, _CALL_BYTES = 32, 2**20

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether we are outside every `jit`, `vmap` and `grad` of the user's."""
    return get_opaque_trace_state() == _UNTRANSFORMED


def run(function: Callable, *shared: Any) -> Any:
    """`function(*shared)`, compiled. Arrays in `shared` are traced, and all else is static."""
    arrays, static = partition(shared)
    return jitted(function, static, False, is_eager())(arrays, ())


def bind(function: Callable, *shared: Any) -> Callable:
    """`function(*shared, *arguments)` for eager calls, with `shared` put on the device once."""
    arrays, static = partition(shared)
    compiled, arrays = jitted(function, static, False, True), jax.device_put(arrays)
    return lambda *arguments: compiled(arrays, arguments)


def over_batch(
    function: Callable, shared: tuple, items: tuple, lanes: int, size: int, fixed: bool = False
) -> Any:
    """`function(*shared, *item)` for every item: NumPy arrays if eager, else tracers.

    `items` are arrays with the batch first. `lanes` is the preferred width of a chunk, and `size`
    the count of numbers that one lane works on. A handful of items gets a narrow chunk, unless the
    width is `fixed`, which saves compiling that too.
    """
    arrays, static = partition(shared)
    count, chunk = len(items[0]), jitted(function, static, True, False)
    narrow = count <= FEW < lanes and not fixed
    width = _width(count, FEW if narrow else lanes, size)
    if not is_eager():
        return _in_trace(functools.partial(chunk, arrays), items, width)
    return _in_calls(chunk, arrays, items, width, 1 if narrow else _CALL_CHUNKS)


def _in_calls(chunk: Any, arrays: list, items: tuple, width: int, most: int) -> Any:
    """Calls with `room` for up to `most` chunks on each device, of which `filled` are run."""
    count, items = len(items[0]), tuple(map(np.asarray, items))
    example = tuple(jax.ShapeDtypeStruct((width, *item.shape[1:]), item.dtype) for item in items)
    x64 = jax.config.read("jax_enable_x64")
    shapes, structure = result_shapes(chunk, tuple(map(jax.typeof, arrays)), example, x64)
    weight = sum(leaf.size * leaf.dtype.itemsize for leaf in (*example, *shapes))
    room = min(max(_CALL_BYTES // weight, 1), most)

    # Each device gets chunks of the same width, so no result depends on how many there are.
    spread = jax.device_count() if count > width else 1
    threads = cores() if devices.on_cpu() and spread == 1 else 1
    filled = min(room, -(-count // (width * spread * 4 * threads)))
    compiled, stride = looped(chunk, width, spread > 1), spread * filled * width
    shared = arrays, np.int32(filled)
    shared = devices.placed(shared, split=False) if spread > 1 else jax.device_put(shared)

    def block(first: int) -> tuple:
        if spread == 1 and first + room * width <= count:
            return tuple(item[first : first + room * width] for item in items)
        rows = np.add.outer(np.arange(spread) * filled * width, np.arange(room * width)).ravel()
        parts = tuple(item.take(first + rows, 0, mode="clip") for item in items)
        return devices.placed(parts, split=True) if spread > 1 else parts

    results = [_aligned((count, *shape.shape[1:]), shape.dtype) for shape in shapes]

    def work(first: int) -> None:
        with jax.enable_x64(x64):  # JAX's contexts do not reach other threads.
            parts = jax.tree.leaves(compiled(shared, block(first)))
        for result, part in zip(results, devices.gathered(parts, spread), strict=True):
            done = part[:, : filled * width].reshape(stride, *result.shape[1:])
            result[first : first + stride] = done[: min(stride, count - first)]

    if count <= stride:
        work(0)
    else:
        compiled = compiled.lower(shared, block(0)).compile()  # Once, and not in every thread.
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(0, count, stride)))
    return jax.tree.unflatten(structure, results)


def _in_trace(batched: Callable, items: tuple, width: int) -> Any:
    """One chunk after another, inside the user's trace, where no pool can run."""
    count = len(items[0])
    if count <= 2 * width or not devices.on_cpu():
        return batched(items)

    def chunks(item: Any) -> jax.Array:
        padded = jnp.pad(item, [(0, -count % width)] + [(0, 0)] * (item.ndim - 1), "edge")
        return padded.reshape(-1, width, *item.shape[1:])

    results = lax.map(batched, tuple(map(chunks, items)))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def cores() -> int:
    """How many CPU cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _width(count: int, lanes: int, size: int) -> int:
    if devices.on_cpu():
        width, room = lanes, _CPU_NUMBERS
    else:
        width, room = 1 << max(count - 1, 1023).bit_length(), _GPU_NUMBERS
    return min(width, 1 << max((room // size).bit_length() - 1, 0))


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX can then adopt without a copy."""
    raw = np.empty(np.prod(shape) * dtype.itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: raw.size - 64].view(dtype).reshape(shape)
