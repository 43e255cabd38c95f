"""Send a batch through compiled code, a block at a time, on a pool of threads or on all devices."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from . import devices
from .compiled import looped

# The most bytes that go into one call and come out of it, so that they stay in the cache.
_CALL_BYTES = 2**21


class Calls:
    """Calls with room for up to `most` chunks on each device, of which `filled` are run.

    `moved` has the shapes of what goes into a chunk and comes out of it.
    """

    def __init__(self, chunk: Any, items: tuple, width: int, most: int, moved: Any) -> None:
        self.items, self.count = jax.tree.map(np.asarray, items), len(jax.tree.leaves(items)[0])
        weight = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(moved))
        room = min(max(_CALL_BYTES // weight, 1), most)
        # Each device gets chunks of the same width, so no result depends on how many there are.
        self.spread = jax.device_count() if self.count > width else 1
        self.threads = cores() if devices.on_cpu() and self.spread == 1 else 1
        filled = min(room, -(-self.count // (width * self.spread * 4 * self.threads)))
        self.filled, self.used = self.placed(np.int32(filled)), filled * width
        self.rows = self.spread * room * width
        self.compiled = looped(chunk, width, self.spread > 1)

    def placed(self, tree: Any, split: bool = False) -> Any:
        return devices.placed(tree, split) if self.spread > 1 else jax.device_put(tree)

    def gather(self, call: Callable, shapes: Any, stop: Callable = lambda: None) -> Any:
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
        self.compiled = _compiled_once(self.compiled)
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                list(pool.map(work, range(0, self.count, stride)))
            finally:
                stop()
        return results

    def _block(self, first: int) -> tuple:
        if self.spread == 1 and first + self.rows <= self.count:
            return jax.tree.map(lambda item: item[first : first + self.rows], self.items)
        starts = np.arange(self.spread) * self.used
        rows = first + np.add.outer(starts, np.arange(self.rows // self.spread)).ravel()
        parts = jax.tree.map(lambda item: item.take(rows, 0, mode="clip"), self.items)
        return self.placed(parts, split=True) if self.spread > 1 else parts


def _compiled_once(jitted: Any) -> Callable:
    """The jitted function, which the first thread to call compiles for all."""
    lock, compiled = threading.Lock(), list[Callable]()

    def call(*arguments: Any) -> Any:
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
