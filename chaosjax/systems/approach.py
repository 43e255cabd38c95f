"""Event location: how adaptive steps get across a switch of the field.

No ordinary step crosses a switch. The steps close in on it by linear extrapolation, and a last tiny
Euler step, called a hop, takes the state across. The length of the hop is differentiated with the
rest, which gives the derivatives their jump (the saltation matrix).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import lanes
from ..core.types import Flag, Scalar, State
from .pieces import Switch, side
from .solver import Field
from .switches import find

# An error estimate can be this many times too small for a step across a kink.
ACROSS_KINK = 1e3
# The longest hop, as a share of a step, since Euler's method is accurate only over a short one. If
# rounding makes the time of a switch more uncertain than this, no hop is tried.
_LONGEST_HOP = 4e-5


class Reading(NamedTuple):
    """The smooth piece that a state is in, and when its tangent reaches the next piece.

    Attributes:
        jumps, kinks: The labels of the switches. One that rounding alone could flip is NaN.
        wait: The time until the first switch.
        uncertainty: The uncertainty of that time, due to the rounding of the state.
    """

    jumps: list[Array]
    kinks: list[Array]
    wait: Scalar
    uncertainty: Scalar


def read(
    field: Field,
    time: Scalar,
    state: State,
    velocity: State,
    step: Scalar,
    height: Callable[[State], Scalar] | None,
) -> Reading:
    """Locate the switches around a point, for steps of about the length `step`.

    If there is a `height` function, its zero is listed as the first jump.
    """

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
    wait, uncertainty = jnp.full_like(time, jnp.inf), jnp.zeros_like(time)

    def labelled(switch: Switch, rates: tuple, noises: tuple, least: float = 0) -> Array:
        """The switch's label. Also lowers `wait` to the time at which its first gap closes.

        A gap that moves by less than `least` in a step is ignored.
        """
        nonlocal wait, uncertainty
        label = switch.label
        for gap, rate, noise in zip(switch.gaps, rates, map(jnp.abs, noises), strict=True):
            moved = jnp.abs(rate) * step
            slow = _LONGEST_HOP * moved < noise
            closing = (rate < 0) & (gap >= 0) & ~slow & (moved >= least)
            speed = jnp.where(closing, -rate, 1)
            waits = jnp.where(closing, gap / speed, jnp.inf).astype(time.dtype)
            own = jnp.max(jnp.where(closing & (waits == waits.min()), noise / speed, 0))
            sooner = waits.min() < wait
            wait, uncertainty = (
                jnp.where(sooner, waits.min(), wait),
                jnp.where(sooner, own, uncertainty),
            )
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
    return Reading(
        above + labels[1], labels[2], wait, lax.stop_gradient(uncertainty.astype(time.dtype))
    )


def _changed(before: list[Array], after: list[Array]) -> Array:
    """Whether any label differs. A NaN does not count."""
    differ = (jnp.any((a < b) | (a > b)) for a, b in zip(before, after, strict=True))
    return jnp.any(jnp.array([False, *differ]))


class Approach(NamedTuple):
    """The switches around a state, and the field's velocity there.

    A hop overshoots its switch by `margin` times the rounding error of the time. Each consecutive
    hop has a wider margin, since rounding may affect the switch more than it does the time. No step
    may be longer than `limit`.
    """

    reading: Reading
    velocity: State
    margin: Scalar
    limit: Scalar

    @property
    def stalled(self) -> Array:
        """Whether hops make no progress: the switch is only rounding, or the state slides on it."""
        # With the margin's sixteenfold growth, this is 8 consecutive hops in float64 and 4 in
        # float32.
        return self.margin > jnp.finfo(self.margin.dtype).eps ** -0.6

    def next_margin(self, hops: Array) -> Array:
        return jnp.where(hops, 16 * self.margin, 1)

    def step(self, usual: Scalar, time: Scalar, tolerance: Scalar) -> tuple[Scalar, Flag]:
        """The length of the next step from `time`, at most `usual`, and whether it is a hop."""
        wait = jnp.where(self.stalled, jnp.inf, self.reading.wait)
        rounding = lax.stop_gradient(jnp.finfo(usual.dtype).eps * (jnp.abs(time) + usual))
        # The longest hop. Euler's relative error is the square of the hop's share of a step, so the
        # factor 1e-3 keeps it to a millionth of the tolerance. The other terms allow for rounding.
        reach = 1e-3 * jnp.sqrt(tolerance) * usual + 4 * rounding + 2 * self.reading.uncertainty
        hops = wait <= reach
        # A step stops short of the predicted switch by up to a fifth of the way, to allow for the
        # path's curvature. The remaining distance shrinks quadratically, as in Newton's method.
        short = lax.stop_gradient(0.2 * wait * lanes.clip(wait / usual, 0, 1) + reach / 2)
        length = jnp.where(
            hops, wait + self.margin * rounding + self.reading.uncertainty, wait - short
        )
        # Only a step that ends next to the switch needs the derivative of the switch's time.
        length = jnp.where(wait < 0.1 * usual, length, lax.stop_gradient(length))
        longest = jnp.minimum(usual, lanes.larger(self.limit, reach))
        return jnp.where(hops | (length < longest), length, longest), hops

    def judge(self, after: "Approach", excess: Scalar) -> tuple[Scalar, Flag, Flag]:
        """Accept or reject a step to `after`, whose error estimate is `excess` times that allowed.

        Once hops have stalled, a step may cross a jump, so that rounding noise does not stop the
        integration.

        Returns:
            The error ratio, raised if the step crossed a switch; whether the step is accepted; and
            whether it was rejected for overshooting a switch.
        """
        jumped = _changed(self.reading.jumps, after.reading.jumps)
        crossed = jumped | _changed(self.reading.kinks, after.reading.kinks)
        excess = lanes.stored(jnp.where(crossed, ACROSS_KINK * excess, excess))
        good = (excess <= 1) & (self.stalled | ~jumped)
        return excess, good, crossed & ~good & ~self.stalled

    def after_overshoot(self, overshot: Array, length: Array) -> "Approach":
        """Bisect: expect the switch halfway along a step that overshot it.

        The derivative of `wait` is kept, since the saltation matrix comes from it.
        """
        wait = jnp.where(self.reading.wait < jnp.inf, self.reading.wait, 0)
        halved = wait + lax.stop_gradient(length / 2 - wait)
        wait = jnp.where(overshot, halved, self.reading.wait)
        return self._replace(reading=self.reading._replace(wait=wait))
