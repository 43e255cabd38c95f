"""How adaptive steps get across a switch of the field.

No step crosses one. The steps close in on it along the tangent, and a last tiny Euler step, a hop,
takes the state across. The length of a hop is differentiated with the rest. That gives the
derivatives their jump, which is known as the saltation matrix.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import lanes
from .pieces import Switch, side
from .solver import Field
from .switches import find

# An error estimate can be this many times too small for a step across a kink.
ACROSS_KINK = 1e3
# A switch that rounding blurs by more than this share of a step is too slow to hop across.
_LONGEST_HOP = 4e-5


class Reading(NamedTuple):
    """The piece that a state is in, and when its tangent reaches the next.

    Attributes:
        jumps, kinks: The labels of the switches. One that rounding alone could flip is NaN.
        wait: The time until the first switch.
        blur: How far that time is uncertain, from the rounding of the state.
    """

    jumps: list[Array]
    kinks: list[Array]
    wait: Array
    blur: Array


def read(
    field: Field, time: Array, state: Array, velocity: Array, step: Array, height: Callable | None
) -> Reading:
    """The switches at a point, for steps of about `step`. That of `height` is the first jump."""

    def gaps(time: Array, state: Array) -> tuple[tuple, tuple]:
        jumps, kinks, edges = find(field, time, state)
        kinds = ([] if height is None else [side(height(state))]), jumps, kinks, edges
        return tuple([switch.gaps for switch in kind] for kind in kinds), kinds

    # Unequal weights keep the roundings of two components from cancelling in their difference.
    weights = np.finfo(state.dtype).eps * (3 + 2 * np.cos(np.arange(len(state)) ** 2.0))
    errors = lax.stop_gradient(weights.astype(state.dtype) * state)
    _, rates, (planes, jumps, kinks, edges) = jax.jvp(
        gaps, (time, state), (jnp.ones_like(time), velocity), has_aux=True
    )
    noises = jax.jvp(gaps, (time, state), (jnp.zeros_like(time), errors), has_aux=True)[1]
    wait, blur = jnp.full_like(time, jnp.inf), jnp.zeros_like(time)

    def labelled(switch: Switch, rates: tuple, noises: tuple, least: float = 0) -> Array:
        """The switch's label, after taking account of each gap that a step closes by `least`."""
        nonlocal wait, blur
        label = switch.label
        for gap, rate, noise in zip(switch.gaps, rates, map(jnp.abs, noises), strict=True):
            moved = jnp.abs(rate) * step
            slow = _LONGEST_HOP * moved < noise
            closing = (rate < 0) & (gap >= 0) & ~slow & (moved >= least)
            speed = jnp.where(closing, -rate, 1)
            waits = jnp.where(closing, gap / speed, jnp.inf).astype(time.dtype)
            own = jnp.max(jnp.where(closing & (waits == waits.min()), noise / speed, 0))
            sooner = waits.min() < wait
            wait, blur = jnp.where(sooner, waits.min(), wait), jnp.where(sooner, own, blur)
            if gap.shape == label.shape:
                label = jnp.where(slow & (gap < 2 * moved + 4 * noise), jnp.nan, label)
        return lax.stop_gradient(label.astype(time.dtype))

    labels = [
        list(map(labelled, *kind))
        for kind in zip((planes, jumps, kinks), rates, noises, strict=False)
    ]
    for edge in zip(edges, rates[3], noises[3], strict=True):
        labelled(*edge, least=1)
    above = [plane.label for plane in planes]
    return Reading(above + labels[1], labels[2], wait, lax.stop_gradient(blur.astype(time.dtype)))


def _changed(before: list[Array], after: list[Array]) -> Array:
    """Whether any label differs. A NaN does not count."""
    differ = (jnp.any((a < b) | (a > b)) for a, b in zip(before, after, strict=True))
    return jnp.any(jnp.array([False, *differ]))


class Approach(NamedTuple):
    """The switches around a state, and the field there.

    A hop goes `margin` roundings of the time too far. Each hop in a row has a wider margin, since
    a switch may be less sharp than the time is. No step may be longer than `limit`.
    """

    reading: Reading
    velocity: Array
    margin: Array
    limit: Array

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
        reach = 1e-3 * jnp.sqrt(tolerance) * usual + 4 * rounding + 2 * self.reading.blur
        hops = wait <= reach
        # A step stops short by more than the path's curvature is likely to make up. What is left
        # shrinks quadratically, as in Newton's method.
        short = lax.stop_gradient(0.2 * wait * lanes.clip(wait / usual, 0, 1) + reach / 2)
        length = jnp.where(hops, wait + self.margin * rounding + self.reading.blur, wait - short)
        # Only a step that ends next to the switch need move with it.
        length = jnp.where(wait < 0.1 * usual, length, lax.stop_gradient(length))
        longest = jnp.minimum(usual, lanes.larger(self.limit, reach))
        return jnp.where(hops | (length < longest), length, longest), hops

    def judge(self, after: "Approach", excess: Array) -> tuple[Array, Array, Array]:
        """For a step to `after`, whose estimated error is `excess` times that allowed: the excess
        to reckon with, whether the step is good, and whether it failed by overshooting a switch.

        Once stalled, a step may cross a jump, so that one of mere rounding does not hold it up.
        """
        jumped = _changed(self.reading.jumps, after.reading.jumps)
        crossed = jumped | _changed(self.reading.kinks, after.reading.kinks)
        excess = lanes.stored(jnp.where(crossed, ACROSS_KINK * excess, excess))
        good = (excess <= 1) & (self.stalled | ~jumped)
        return excess, good, crossed & ~good & ~self.stalled

    def after_overshoot(self, overshot: Array, length: Array) -> "Approach":
        """Expect the switch halfway along a step that overshot it, and keep the wait's slope."""
        wait = jnp.where(self.reading.wait < jnp.inf, self.reading.wait, 0)
        halved = wait + lax.stop_gradient(length / 2 - wait)
        wait = jnp.where(overshot, halved, self.reading.wait)
        return self._replace(reading=self.reading._replace(wait=wait))
