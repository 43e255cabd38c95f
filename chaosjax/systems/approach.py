"""How adaptive steps get across a switch of the field.

No step crosses one. The steps close in on it along the tangent, and a last tiny Euler step, a hop,
takes the state across. The length of a hop is differentiated with the rest. That gives the
derivatives their jump, which is known as the saltation matrix.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..core import lanes
from .switches import Reading, changed

# An error estimate can be this many times too small for a step across a kink.
ACROSS_KINK = 1e3


class Approach(NamedTuple):
    """The switches around a state, and the field there.

    A hop goes `margin` roundings of the time too far. Each hop in a row has a wider margin, since
    a switch may be less sharp than the time is.
    """

    reading: Reading
    velocity: Array
    margin: Array

    @property
    def stalled(self) -> Array:
        """Whether hops lead nowhere: the switch is one of rounding, or the state slides on it."""
        return self.margin > jnp.finfo(self.margin.dtype).eps ** -0.6

    def next_margin(self, hops: Array) -> Array:
        return jnp.where(hops, 16 * self.margin, 1)

    def step(self, usual: Array, time: Array, tolerance: Array) -> tuple[Array, Array]:
        """The length of the step from `time`, if not the `usual` one, and whether it is a hop."""
        wait = jnp.where(self.stalled, jnp.inf, self.reading.wait)
        rounding = lax.stop_gradient(jnp.finfo(usual.dtype).eps * (jnp.abs(time) + usual))
        # Euler's error is the square of this share of a step, a millionth of the tolerance.
        reach = 1e-3 * jnp.sqrt(tolerance) * usual + 4 * rounding
        hops = wait <= reach
        # A step stops short by more than the path's curvature is likely to make up. What is left
        # shrinks quadratically, as in Newton's method.
        short = lax.stop_gradient(0.2 * wait * lanes.clip(wait / usual, 0, 1) + reach / 2)
        length = jnp.where(hops, wait + self.margin * rounding, wait - short)
        # Only a step that ends next to the switch need move with it.
        length = jnp.where(wait < 0.1 * usual, length, lax.stop_gradient(length))
        return jnp.where(hops | (length < usual), length, usual), hops

    def judge(self, after: "Approach", excess: Array) -> tuple[Array, Array, Array]:
        """For a step to `after`, whose estimated error is `excess` times that allowed: the excess
        to reckon with, whether the step is good, and whether it failed by overshooting a switch.

        Once stalled, a step may cross a jump, so that one of mere rounding does not hold it up.
        """
        jumped = changed(self.reading.jumps, after.reading.jumps)
        crossed = jumped | changed(self.reading.kinks, after.reading.kinks)
        excess = lanes.stored(jnp.where(crossed, ACROSS_KINK * excess, excess))
        good = (excess <= 1) & (self.stalled | ~jumped)
        return excess, good, crossed & ~good & ~self.stalled

    def after_overshoot(self, overshot: Array, length: Array) -> "Approach":
        """Expect the switch halfway along a step that overshot it, and keep the wait's slope."""
        wait = jnp.where(self.reading.wait < jnp.inf, self.reading.wait, 0)
        halved = wait + lax.stop_gradient(length / 2 - wait)
        wait = jnp.where(overshot, halved, self.reading.wait)
        return self._replace(reading=self.reading._replace(wait=wait))
