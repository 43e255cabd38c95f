"""Integrate one state over one interval, in adaptive or in equal steps.

The loops are ours and the steps are Diffrax's: `diffeqsolve` carries far more than one sample
needs, and cannot run on scalars.

Each component's error is judged by that component's own size, so no choice of units matters. No
step crosses a switch of the field: the steps close in on it, and a last tiny Euler step, a hop,
takes the state across. The length of a hop is differentiated, which gives the derivatives their
jump (the saltation matrix).
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import lanes
from ..core.reverse import by_jacobian
from ..core.rounding import magnitude
from . import switches
from .solver import Stepper
from .switches import Reading
from .system import Sample

MAX_STEPS = 20_000
# A component far from zero, such as a phase, is as large as this many times its motion in a
# sample, but at least this share of its value.
_MOTIONS, _OFFSET_SHARE = 30.0, 1e-4
# An error estimate can be this many times too small for a step across a kink.
_ACROSS_KINK = 1e3
# A component that begins at zero has no size. This is far below that of any physical quantity.
_NEGLIGIBLE = 1e-50


class Nearby(NamedTuple):
    """What is known of the switches around a state."""

    reading: Reading
    velocity: Array
    # A hop goes this many roundings of the time too far. It grows with each hop in a row.
    excess: Array


class Cursor(NamedTuple):
    """An adaptive integration under way. `time` counts from its beginning."""

    time: Array
    state: Array
    memory: Any
    size: Array
    probe: Array | None
    nearby: Nearby | None
    step_size: Array
    attempts: Array


class Integrator:
    """The solution of `ds/dt = field(t, s)` from `state` at `time`, on the time scale `span`.

    With a `height`, a function of the state, its zeros are located as those of a switch are.
    """

    def __init__(
        self,
        field: Callable[[Array, Array], Array],
        solver: diffrax.AbstractSolver,
        state: Array,
        time: Array,
        span: Array,
        tolerance: Array,
        height: Callable[[Array], Array] | None = None,
    ) -> None:
        self.origin, self.start, self.span, self.height = time, state, span, height
        self.solver, self.absolute, self.floats = solver, field, jnp.finfo(state.dtype)
        self.survey = switches.survey(field, time, state)
        self.tolerance = lanes.larger(tolerance, 100 * self.floats.eps)
        self.stepper = Stepper(self.field, solver, state, self.tolerance, self._slope_floor)
        # A step of a lower order is so much shorter.
        self.most_steps = MAX_STEPS * 10 ** max(4 - self.stepper.order, 0)

    def field(self, time: Array, state: Array) -> Array:
        return self.absolute(self.origin + time, state)

    @functools.cached_property
    def noise(self) -> Array:
        """The rounding error of the field, below which no step can bring its error."""
        return self.floats.eps * magnitude(self.absolute, self.origin, self.start)

    def _slope_floor(self, state: Array | None = None) -> Array:
        """An error in the slope that would not show in a sample. A probe has no rounding to add."""
        size = jnp.abs(self.start if state is None else state) / lanes.larger(self.span, 1.0)
        return 0.01 * self.tolerance * size + (1e4 * self.noise if state is None else 0)

    def _size(self, state: Array) -> Array:
        start, state = lax.stop_gradient((self.start, state))
        value = lanes.larger(jnp.abs(start), jnp.abs(state))
        if not self.stepper.extrapolates:  # Its steps shrink in proportion to the error allowed.
            return value
        moved = _MOTIONS * jnp.abs(state - start) + _OFFSET_SHARE * value
        return jnp.where(moved < value, moved, value)

    def in_equal_steps(self, count: int) -> Sample:
        """The state after `span`, flagged if the error estimates add up to over the tolerance."""
        h, zeros = self.span / count, jnp.zeros_like(self.start)

        def body(index: Array, carry: tuple) -> tuple:
            state, size, total, memory = carry
            state, error, memory = self.stepper.step(index * h, index * h + h, state, memory)
            return state, lanes.larger(jnp.abs(state), size), total + error, memory

        init = self.start, jnp.abs(self.start), zeros, self.stepper.init(0 * h, h, self.start)
        state, size, total, _ = lanes.repeat(body, init, count)
        size, total = lax.stop_gradient((size, total))
        # These steps cannot shrink while a component passes through zero, so one that is within a
        # factor of 100 of the largest counts as equally large.
        excess = total - self.tolerance * jnp.minimum(lanes.norm(size), 100 * size)
        doubtful = ~jnp.all(excess <= 0)

        def beyond_rounding() -> Array:
            error = self.span * self.floats.eps * magnitude(self.absolute, self.origin, self.start)
            for _ in range(2):  # It spreads to the components that are driven by these.
                change = self.field(0 * h, self.start + error) - self.field(0 * h, self.start)
                error += self.span * jnp.abs(lax.stop_gradient(change))
            return ~jnp.all(excess <= error + _NEGLIGIBLE)

        return Sample(state, self.span, doubtful & lanes.if_any(doubtful, beyond_rounding), size)

    def in_adaptive_steps(self, probed: bool) -> Sample:
        """The state after `span`."""
        end = lanes.while_any(
            lambda at: at.step_size > 0, lambda at: self.attempt(at, self.span), self.begin(probed)
        )
        finished = end.time >= self.span
        # An unfinished integration has diverged if its state blew up, and is else inaccurate.
        reference = 100 * lanes.larger(lanes.norm(self.start), 1.0)
        diverged = ~finished & ~jnp.all(jnp.abs(end.state) < reference)
        state = jnp.where(diverged, jnp.nan, end.state)
        return Sample(state, self.span, ~finished & ~diverged, self.resolved_size(end))

    def resolved_size(self, at: Cursor) -> Array:
        """Each component's size, or that at which rounding would use up the tolerance."""
        rounding = 100 * (at.time * self.noise + self.floats.eps * jnp.abs(at.state))
        size = lanes.larger(lanes.larger(at.size, jnp.abs(self.start)), jnp.abs(at.state))
        return lax.stop_gradient(size + (rounding + _NEGLIGIBLE) / self.tolerance)

    def begin(self, probed: bool) -> Cursor:
        """The cursor at the start. A probed one also keeps the error of derivatives in check."""
        state, zero = self.start, jnp.zeros_like(self.span)
        velocity, size = self.field(zero, state), lax.stop_gradient(jnp.abs(state))
        probe = np.cos(np.arange(len(state)), dtype=state.dtype) * _unit(size) if probed else None
        self.floor = self.floats.tiny + jnp.where(size == 0, _NEGLIGIBLE, 0).astype(state.dtype)
        # The first step tries to move the components by 7% of their sizes, on average.
        motion = self.span * jnp.abs(velocity)
        rate = jnp.mean(motion / (size + motion + self.floor))
        part = 0.07 * (1 - rate) / rate
        first = self.span * lax.stop_gradient(jnp.where(part < 1, lanes.larger(part, 0.02), 1))
        locates = self.survey.switches or self.height is not None
        return Cursor(
            time=zero,
            state=state,
            memory=self.stepper.init(zero, self.span, state),
            size=_OFFSET_SHARE * size,
            probe=probe,
            nearby=self._nearby(zero, state, 1) if locates else None,
            step_size=jnp.where(jnp.isfinite(state.sum() + 0 * self.noise.sum()), first, 0),
            attempts=jnp.int32(0),
        )

    def attempt(self, at: Cursor, end: Array, share: float | None = None) -> Cursor:
        """Try one step, no further than `end`, and choose the next one's size: zero to stop.

        The step may use `share` of the tolerance, by default one that suits its part of `span`.
        """
        length, hops = (at.step_size, False) if at.nearby is None else self._towards_switch(at)
        time = at.time + length
        time = jnp.where(time < end, time, end)
        h = time - at.time
        state, error, memory = self.stepper.step(at.time, time, at.state, at.memory)
        if at.nearby is not None:
            state = jnp.where(hops, at.state + h * at.nearby.velocity, state)
        size = lanes.larger(self._size(state), at.size)

        allowed = self.tolerance * (self._share(h) if share is None else share)
        if self.survey.hidden:
            allowed = allowed / _ACROSS_KINK
        # The first move of a component is all error, by its own size. So it must be a short one.
        error = jnp.where((at.size == 0) & (h < 1e-6 * self.span), 0, error)
        excess = lanes.norm(error / (allowed * size + h * self.noise + self.floor))
        probe = None
        if at.probe is not None:
            probe, probe_error = self._probe(at, time, size)
            excess = lanes.larger(probe_error / allowed, excess)
        sound = jnp.isfinite(error.sum() + state.sum())
        excess = jnp.where((h > 0) & sound, excess, jnp.inf)

        trial = Cursor(time, state, memory, size, probe, None, h, at.attempts + 1)
        if at.nearby is None:
            excess = lanes.stored(excess)
            trial, accepted = trial._replace(step_size=h * self._growth(excess)), excess <= 1
        else:
            at, trial, accepted = self._judged_at_switches(at, trial, excess, hops)
        accepted &= at.step_size > 0
        moved = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), trial[:6], at[:6])
        bounded = lanes.norm(at.state) < np.sqrt(self.floats.max)
        goes_on = (moved[0] < end) & bounded & (at.attempts < self.most_steps) & (at.step_size > 0)
        step_size = lax.stop_gradient(jnp.where(goes_on, trial.step_size, 0))
        return Cursor(*moved, step_size, at.attempts + (at.step_size > 0))  # type: ignore[call-arg]

    def _share(self, h: Array) -> Array:
        """The share of the tolerance that a step may use."""
        part = h * (1 / self.span)
        if not self.stepper.extrapolates:  # The estimates are the errors, and they add up.
            return lanes.larger(part, 1 / self.most_steps) / 2
        # The error is of a higher order than its estimate. Chaos amplifies it within the sample,
        # the more so the more steps there are. These numbers keep the catalogue's flows within
        # their tolerance, for samples from a hundredth of a turn to a whole one.
        least = 3e-3 if self.stepper.order > 3 else 0.03
        return lanes.clip(25 * part * part, least, 0.25)

    def _growth(self, excess: Array) -> Array:
        # Square roots stand in for the power 1/(order - 1), which has no SIMD form.
        for _ in range(math.ceil(math.log2(max(self.stepper.error_order - 1, 2)))):
            excess = jnp.sqrt(excess)
        return lanes.clip(0.9 / excess, 0.05, 5.0)

    def _probe(self, at: Cursor, time: Array, size: Array) -> tuple[Array, Array]:
        """A small displacement after the step, scaled to size one, and the step's error in it.

        At an equilibrium the state has no error to choose the steps by, but its derivatives have.
        """
        t0, t1, state, before = lax.stop_gradient((at.time, time, at.state, at.probe))

        def linearised(t: Array, v: Array) -> Array:
            return jax.jvp(lambda s: self.field(t0, s), (state,), (v,))[1]

        linear = Stepper(
            linearised, self.solver, before, self.tolerance, lambda: self._slope_floor(before)
        )
        probe, error, _ = lax.stop_gradient(
            linear.step(t0, t1, before, linear.init(t0, t1, before))
        )
        weights = 1 / _unit(lanes.larger(size, lax.stop_gradient(jnp.abs(self.start))))
        length = lanes.norm(probe * weights)
        error = lanes.norm(error * weights) / lanes.larger(lanes.norm(before * weights), length)
        # A field may have no derivative where it has a value.
        sound = jnp.isfinite(linearised(t0, before).sum())
        error = jnp.where(jnp.isfinite(probe.sum()), error, jnp.inf)
        return jnp.where(sound, probe / length, before), jnp.where(sound, error, 0)

    def _nearby(self, time: Array, state: Array, excess: Any) -> Nearby:
        velocity = self.field(time, state)
        reading = switches.read(self.absolute, self.origin + time, state, velocity, self.height)
        return Nearby(reading, velocity, jnp.asarray(excess, state.dtype))

    def is_stalled(self, nearby: Nearby) -> Array:
        """Whether hops lead nowhere: the switch is one of rounding, or the state slides on it."""
        return nearby.excess > self.floats.eps**-0.6

    def _towards_switch(self, at: Cursor) -> tuple[Array, Array]:
        """The length of the next step, and whether it is a hop."""
        nearby: Any = at.nearby
        wait = jnp.where(self.is_stalled(nearby), jnp.inf, nearby.reading.wait)
        tick = lax.stop_gradient(self.floats.eps * (jnp.abs(self.origin) + at.time + at.step_size))
        # Euler's error is the square of this share of a step, a millionth of the tolerance.
        reach = 1e-3 * jnp.sqrt(self.tolerance) * at.step_size + 4 * tick
        hops = wait <= reach
        # A step stops short by more than the path's curvature is likely to make up. What is left
        # shrinks quadratically, as in Newton's method.
        short = lax.stop_gradient(0.2 * wait * lanes.clip(wait / at.step_size, 0, 1) + reach / 2)
        length = jnp.where(hops, wait + nearby.excess * tick, wait - short)
        # Only a step that ends next to the switch need move with it.
        length = jnp.where(wait < 0.1 * at.step_size, length, lax.stop_gradient(length))
        return jnp.where(hops | (length < at.step_size), length, at.step_size), hops

    def _judged_at_switches(
        self, at: Cursor, trial: Cursor, excess: Array, hops: Array
    ) -> tuple[Cursor, Cursor, Array]:
        """The cursors to go on from if the trial fails and if it passes, and whether it does."""
        before: Any = at.nearby
        nearby = self._nearby(trial.time, trial.state, jnp.where(hops, 16 * before.excess, 1))
        jumped = switches.changed(before.reading.jumps, nearby.reading.jumps)
        kinked = switches.changed(before.reading.kinks, nearby.reading.kinks)
        stalled, h = self.is_stalled(before), trial.step_size
        excess = lanes.stored(jnp.where(jumped | kinked, _ACROSS_KINK * excess, excess))
        passes = (excess <= 1) & (stalled | ~jumped)
        step_size = h * self._growth(excess)
        # A step that was cut short for a switch says nothing against a longer one. Nor does one
        # that overshot a switch: the next goes half as far, as if the tangent had said so.
        overshot = (jumped | kinked) & ~(passes | hops | stalled)
        cut = hops | overshot | (passes & (h < 0.99 * at.step_size))
        step_size = jnp.where(
            cut, lanes.larger(step_size * passes * ~hops, at.step_size), step_size
        )
        wait = jnp.where(before.reading.wait < jnp.inf, before.reading.wait, 0)
        halved = before.reading._replace(wait=wait + lax.stop_gradient(h / 2 - wait))
        before = jax.tree.map(
            lambda a, b: jnp.where(overshot, a, b), before._replace(reading=halved), before
        )
        sliding = stalled & (step_size < self.floats.eps**0.5 * self.span)
        fresh = self.stepper.init(trial.time, trial.time + step_size, trial.state)
        memory = jax.tree.map(lambda a, b: jnp.where(hops, a, b), fresh, trial.memory)
        step_size = jnp.where(sliding, 0, step_size)
        trial = trial._replace(memory=memory, nearby=nearby, step_size=step_size)
        return at._replace(nearby=before), trial, hops | passes


def _unit(size: Array) -> Array:
    """A size to measure each component in, where one of zero has none of its own."""
    return jnp.where(size > np.finfo(size.dtype).tiny ** 0.5, size, 1)


def differentiable(integrate: Callable[..., Sample]) -> Callable[..., Sample]:
    """`integrate(probed, ...)` without its first argument: it is probed when differentiated."""

    def in_floats(probed: bool, *arguments: Any) -> Array:
        state, elapsed, inaccurate, size = integrate(probed, *arguments)
        return jnp.concatenate([state, size, jnp.array([elapsed, inaccurate], state.dtype)])

    solve = by_jacobian(functools.partial(in_floats, False), functools.partial(in_floats, True))

    def sample(*arguments: Any) -> Sample:
        result = solve(*arguments)
        state, size = jnp.split(result[:-2], 2)
        return Sample(state, result[-2], result[-1] > 0, size)

    return sample
