"""Gaussian noise that depends only on the key, the start's index and the step.

It is Threefry-2x32 (Salmon, Moraes, Dror and Shaw, 2011), JAX's own generator, with the index
and the step as its counter. Written out, it fuses into the step, where JAX's is a loop of its own.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import lanes
from ..core.checks import is_traced
from ..core.types import Numbers

# Threefry-2x32's own constants.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


class Noise(eqx.Module):
    """Independent noise on each component, with standard deviations `levels`.

    One key gives an independent `stream` for each purpose.
    """

    levels: Numbers
    keys: tuple[Numbers, Numbers]

    def __init__(self, levels: Numbers, key: Array, stream: int = 0) -> None:
        words = jax.random.key_data(key)
        words = (words if is_traced(words) else np.asarray(words))[:2, None]
        pairs = np.arange((len(levels) + 1) // 2, dtype=np.uint32)
        self.levels, self.keys = levels, threefry(words, pairs, np.full_like(pairs, stream))

    def __call__(self, lane: Array, index: Array) -> Array:
        words = threefry(self.keys, lane.astype(np.uint32), index.astype(np.uint32))
        bits = jnp.concatenate(words)[: len(self.levels)]
        # Odd multiples of 2⁻²⁴ in (-1, 1). As in float32 `jax.random.normal`, tails end at 5.4 sd.
        odd = lanes.stored((bits.astype(np.int32) >> 7) | 1)
        normal = lanes.stored(lax.erf_inv(odd.astype(np.float32) * np.float32(2**-24)))
        return (self.levels * 2**0.5) * normal.astype(self.levels.dtype)


def threefry(keys: Numbers, first: Numbers, second: Numbers) -> tuple[Numbers, Numbers]:
    """Two random words from a key of two words and a counter of two, in NumPy or in JAX."""
    schedule = [keys[0], keys[1], keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA)]
    a, b = first + schedule[0], second + schedule[1]
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << turn) | (b >> (32 - turn))) ^ a
        a, b = a + schedule[group % 3], b + schedule[(group + 1) % 3] + group
    return a, b
