"""`x % y` in SIMD instructions. XLA calls the C library for it, which takes 50 times as long."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .any_lane import any_lane


def remainder(x: Array, y: Array) -> Array:
    """`lax.rem`, exactly. The C library is called only for a quotient that needs it."""
    # The fast method is exact only while the quotient fits in half of the mantissa's bits.
    large = jnp.abs(x) > 2.0 ** (np.finfo(x.dtype).nmant // 2) * jnp.abs(y)
    return lax.cond(any_lane(jnp.any(large)), lax.rem, _for_small_quotients, x, y)


def _for_small_quotients(x: Array, y: Array) -> Array:
    """Exact for quotients up to 2^26 in float64, and 2^11 in float32."""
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
