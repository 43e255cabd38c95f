"""Run a function of one item over a batch: compiled once, on every CPU core or on every device.

XLA runs a loop on one core, and is fastest when the loop's arrays fit the cache. So a batch goes
through in chunks of a fixed width, on a pool of threads. The fixed width also means that a new
batch size compiles nothing, and that no result depends on the number of threads.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state
from jaxtyping import PyTree

from . import devices
from .calls import Calls
from .compiled import jitted, result_shapes
from .stages import Pace, Staged
from .stamps import partition
from .types import Index, Numbers

# The width of a chunk on a CPU, in lanes (trajectories): for a handful of items, for costly items,
# and for cheap ones. A wider chunk spreads the overhead of each operation over more lanes, but
# wastes more work on padding when the batch is small.
FEW, COSTLY, CHEAP = 16, 256, 1024

# The most numbers in the items of one chunk, so that wide states get fewer lanes. In float64 this
# is 256 kB on a CPU, to fit a core's cache, and 32 MB on a GPU, which needs many lanes to be busy.
_CPU_NUMBERS = 2**15
_GPU_NUMBERS = 2**22
# The most chunks in one call. A call from Python takes about as long as one cheap chunk, so this
# makes its overhead a few percent.
_CALL_CHUNKS = 32

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether we are outside every `jit`, `vmap` and `grad` of the user's."""
    return get_opaque_trace_state() == _UNTRANSFORMED


def run(function: Callable[..., PyTree], *shared: PyTree) -> PyTree:
    """`function(*shared)`, compiled. Arrays in `shared` are traced, and all else is static."""
    arrays, static = partition(shared)
    return jitted(function, static, False, is_eager())(arrays, ())


def bind(function: Callable[..., PyTree], *shared: PyTree) -> Callable[..., PyTree]:
    """`function(*shared, *arguments)` for eager calls, with `shared` put on the device once."""
    arrays, static = partition(shared)
    compiled, arrays = jitted(function, static, False, True), jax.device_put(arrays)
    return lambda *arguments: compiled(arrays, arguments)


def over_batch(
    function: Callable[..., PyTree],
    shared: tuple,
    items: tuple,
    lanes: int,
    size: int,
    fixed: bool = False,
) -> PyTree:
    """`function(*shared, *item)` for every item: NumPy arrays if eager, else tracers.

    `items` are pytrees of arrays with the batch first. `lanes` is the preferred width of a chunk,
    and `size` the count of numbers that one lane works on. A handful of items gets a narrow chunk,
    unless the width is `fixed`, which saves compiling that too.
    """
    arrays, static = partition(shared)
    chunk, (width, most) = jitted(function, static, True, False), _chunks(items, lanes, size, fixed)
    if not is_eager():
        return _in_trace(functools.partial(chunk, arrays), items, width)
    example = _like(items, width)
    shapes = result_shapes(chunk, arrays, example)
    calls = Calls(chunk, items, width, most, (example, shapes))
    shared = calls.placed(arrays)
    return calls.gather(lambda block: calls.compiled((shared, calls.filled), block), shapes)


def run_staged(loop: Staged, total: Index, *shared: PyTree) -> PyTree:
    """As `run`, for a loop of `total` steps that Ctrl-C can stop."""
    if not is_eager():
        return run(loop.whole, total, *shared)
    arrays, static = partition((np.int32(0), np.int32(0), *shared))
    shapes = result_shapes(jitted(_begun(loop), static, False, False), arrays, ())
    compiled, arrays = jitted(loop.stage, static, False, True), jax.device_put(arrays[2:])
    return Pace(int(total)).run(
        lambda first, last, carry: compiled([first, last, *arrays], (carry,)), _blank(shapes)
    )


def over_batch_staged(
    loop: Staged, total: Index, shared: tuple, items: tuple, lanes: int, size: int
) -> PyTree:
    """As `over_batch`, for a loop of `total` steps that Ctrl-C can stop."""
    if not is_eager():
        return over_batch(loop.whole, (total, *shared), items, lanes, size)
    arrays, static = partition((np.int32(0), np.int32(0), *shared))
    chunk, (width, most) = jitted(loop.stage, static, True, False), _chunks(items, lanes, size)
    example = _like(items, width)
    carried = result_shapes(jitted(_begun(loop), static, True, False), arrays, example)
    _, shapes = result_shapes(chunk, arrays, (*example, carried))
    calls, pace = Calls(chunk, items, width, most, (example, carried, shapes)), Pace(int(total))
    constant = calls.placed(arrays[2:])
    blank = _blank(_like(carried, calls.rows))
    blank = calls.placed(blank, split=True) if calls.spread > 1 else blank

    def finished(block: tuple) -> PyTree:
        def stage(first: np.int32, last: np.int32, carry: PyTree) -> tuple:
            return calls.compiled(([first, last, *constant], calls.filled), (*block, carry))

        return pace.run(stage, blank)

    return calls.gather(finished, shapes, pace.stopped.set)


@functools.cache
def _begun(loop: Staged) -> Callable[..., PyTree]:
    """The loop's `begin`, with the arguments of a stage. It is cached so that it compiles once."""
    return lambda first, last, *arguments: loop.begin(*arguments)


def _blank(shapes: PyTree) -> PyTree:
    """Zeros of these shapes on the device, as a placeholder for the carry of the first stage."""
    leaves, structure = jax.tree.flatten(shapes)
    return jax.tree.unflatten(structure, _zeros(tuple(leaves)))


# Putting arrays on the device is much of a small call's time. Few are kept, since some are large.
@functools.lru_cache(maxsize=4)
def _zeros(shapes: tuple[jax.ShapeDtypeStruct, ...]) -> list[Numbers]:
    def zeros(like: jax.ShapeDtypeStruct) -> Numbers:
        is_key = jax.dtypes.issubdtype(like.dtype, jax.dtypes.prng_key)
        return (jnp if is_key else np).zeros(like.shape, like.dtype)

    return jax.device_put(list(map(zeros, shapes)))


def _like(tree: PyTree, count: int) -> PyTree:
    """The shapes of a batch of `count` items like those in `tree`."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape[1:]), x.dtype), tree)


def _count(items: tuple) -> int:
    return len(jax.tree.leaves(items)[0])


def _chunks(items: tuple, lanes: int, size: int, fixed: bool = False) -> tuple[int, int]:
    """The width of a chunk, and the most chunks in a call."""
    narrow = _count(items) <= FEW < lanes and not fixed
    return _width(_count(items), FEW if narrow else lanes, size), 1 if narrow else _CALL_CHUNKS


def _in_trace(batched: Callable[[tuple], PyTree], items: tuple, width: int) -> PyTree:
    """Run one chunk after another inside the user's trace, where no thread pool can run."""
    count = _count(items)
    if count <= 2 * width or not devices.on_cpu():
        return batched(items)

    def chunks(item: Numbers) -> jax.Array:
        padded = jnp.pad(item, [(0, -count % width)] + [(0, 0)] * (item.ndim - 1), "edge")
        return padded.reshape(-1, width, *item.shape[1:])

    results = lax.map(batched, jax.tree.map(chunks, items))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def _width(count: int, lanes: int, size: int) -> int:
    """The lanes in a chunk, for `count` items of `size` numbers each."""
    if devices.on_cpu():
        width, room = lanes, _CPU_NUMBERS
    else:
        # A power of two of at least 1,024, so that few batch sizes need a compilation of their own.
        width, room = 1 << max(count - 1, 1023).bit_length(), _GPU_NUMBERS
    return min(width, 1 << max((room // size).bit_length() - 1, 0))
