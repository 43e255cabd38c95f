"""Send a batch through compiled code, a block at a time, on a pool of threads or on all devices."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import PyTree

from . import devices
from .compiled import Jitted, looped

# The most bytes that go into one call and come out of it, so that they stay in the cache.
_CALL_BYTES = 2**21


class Calls:
    """The compiled calls that work through one batch, a block of chunks at a time.

    A call has room for up to `most` chunks of `width` items on each device, and runs the first
    `filled` of them. `moved` has the shapes of a chunk's inputs and outputs.
    """

    def __init__(self, chunk: Jitted, items: tuple, width: int, most: int, moved: PyTree) -> None:
        self.items, self.count = jax.tree.map(np.asarray, items), len(jax.tree.leaves(items)[0])
        chunk_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(moved))
        room = min(max(_CALL_BYTES // chunk_bytes, 1), most)
        # Each device gets chunks of the same width, so no result depends on how many there are.
        self.spread = jax.device_count() if self.count > width else 1
        self.threads = cores() if devices.on_cpu() and self.spread == 1 else 1
        # Aim for at least four calls a thread, so that the threads finish at about the same time.
        filled = min(room, -(-self.count // (width * self.spread * 4 * self.threads)))
        self.filled, self.used = self.placed(np.int32(filled)), filled * width
        self.rows = self.spread * room * width
        self._looped = looped(chunk, width, self.spread > 1)
        self.compiled: Callable[..., PyTree] = self._looped

    def placed(self, tree: PyTree, split: bool = False) -> PyTree:
        return devices.placed(tree, split) if self.spread > 1 else jax.device_put(tree)

    def gather(
        self,
        call: Callable[[tuple], PyTree],
        shapes: PyTree,
        stop: Callable[[], None] = lambda: None,
    ) -> PyTree:
        """The results of `call` on each block of the items. An error or Ctrl-C calls `stop`."""
        results = jax.tree.map(lambda s: _aligned((self.count, *s.shape[1:]), s.dtype), shapes)
        stride, x64 = self.spread * self.used, jax.config.read("jax_enable_x64")

        def work(first: int) -> None:
            with jax.enable_x64(x64):  # JAX's contexts do not reach other threads.
                parts = devices.gathered(jax.tree.leaves(call(self._block(first))), self.spread)
            for result, part in zip(jax.tree.leaves(results), parts, strict=True):
                done = part[:, : self.used].reshape(stride, *result.shape[1:])
                result[first : first + stride] = done[: min(stride, self.count - first)]

        if self.count <= stride:
            work(0)
            return results
        self.compiled = _compiled_once(self._looped)
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                list(pool.map(work, range(0, self.count, stride)))
            finally:
                stop()
        return results

    def _block(self, first: int) -> tuple:
        """The items of one call, from number `first` on, padded with copies of the last item."""
        if self.spread == 1 and first + self.rows <= self.count:
            return jax.tree.map(lambda item: item[first : first + self.rows], self.items)
        starts = np.arange(self.spread) * self.used
        rows = first + np.add.outer(starts, np.arange(self.rows // self.spread)).ravel()
        parts = jax.tree.map(lambda item: item.take(rows, 0, mode="clip"), self.items)
        return self.placed(parts, split=True) if self.spread > 1 else parts


def _compiled_once(jitted: Jitted) -> Callable[..., PyTree]:
    """The jitted function, which the first thread to call compiles for all."""
    lock, compiled = threading.Lock(), list[jax.stages.Compiled]()

    def call(*arguments: PyTree) -> PyTree:
        with lock:
            if not compiled:
                compiled.append(jitted.lower(*arguments).compile())
        return compiled[0](*arguments)

    return call


def cores() -> int:
    """How many CPU cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX can then adopt without a copy."""
    raw = np.empty(np.prod(shape) * dtype.itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: raw.size - 64].view(dtype).reshape(shape)
