"""`x % y` in SIMD instructions. XLA calls the C library for it, which takes 50 times as long."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def remainder(x: Any, y: Any) -> Array:
    """`lax.rem`, exactly so for quotients up to 2^26 in float64 and 2^11 in float32.

    Beyond that it can be off by the spacing of the floats around x, unless y is a power of two.
    """
    size, period = jnp.abs(x), jnp.abs(y)
    times = jnp.floor(size / period)
    # Each half of the period's digits gives an exact product (Cody and Waite, 1980).
    bits = np.finfo(x.dtype)
    upper = lax.reduce_precision(lax.stop_gradient(period), bits.nexp, bits.nmant // 2 - 1)
    rest = (size - times * upper) - times * (period - upper)
    # A quotient just short of a whole number can round up to it.
    rest = jnp.where(rest < 0, rest + period, rest)
    rest = jnp.where((rest < 0) | (rest >= period), 0, rest)
    return jnp.where(size < period, x, jnp.where(x < 0, -rest, rest))
