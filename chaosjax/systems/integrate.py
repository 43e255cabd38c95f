"""Integrate one state over one interval, in adaptive or in equal steps.

The loops are ours and the steps are Diffrax's: `diffeqsolve` carries far more than one sample
needs, and cannot run on scalars. Each component's error is judged by that component's own size, so
no choice of units matters.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PyTree

from ..core import lanes
from ..core.reverse import by_jacobian
from ..core.rounding import magnitude
from ..core.types import Flag, Scalar, State
from . import switches
from .approach import ACROSS_KINK, Approach, read
from .solver import Field, Stepper
from .system import Sample, beyond_any_units

# The most attempted steps in one sample, so that a stiff or singular flow ends with a flag instead
# of running for ever.
MAX_STEPS = 20_000
# Errors are judged relative to a component's size. For one far from zero, such as a phase, that
# size is capped at `_MOTIONS` times its motion in the sample plus `_OFFSET_SHARE` of its value. So
# an offset of a million times the motion costs no accuracy.
_MOTIONS, _OFFSET_SHARE = 30.0, 1e-4
# The absolute tolerance of a component that begins at exactly zero, and so has no size to be
# relative to. It is far below the size of any physical quantity.
_NEGLIGIBLE = 1e-50
# Where a narrow pulse may begin, the steps restart at this share of their size so as not to pass
# over it. They then grow fivefold each time, and so recover in about seven steps.
_RESTART = 1e-5

# Steps below this share of a sample could barely finish it within the most steps that are allowed.
_SINGULAR = 1e-4


class Point(NamedTuple):
    """Where an adaptive integration has got to.

    Attributes:
        time: The time since the integration began.
        memory: The solver's internal state.
        size: The largest size of each component so far, by which its error is judged.
        probe: If derivatives are wanted, a tangent vector whose error also limits the steps.
        approach: If there are switches, those around the state.
    """

    time: Scalar
    state: State
    memory: PyTree
    size: State
    probe: State | None
    approach: Approach | None


class Cursor(NamedTuple):
    """A point, and the size of the step to try from it: zero to stop."""

    point: Point
    step_size: Scalar
    attempts: Int[Array, ""]


class Integrator:
    """The solution of `ds/dt = field(t, s)` from `state` at `time`, on the time scale `span`.

    With a `height`, a function of the state, its zeros are located as the field's jumps are.
    """

    def __init__(
        self,
        field: Field,
        solver: diffrax.AbstractSolver,
        state: State,
        time: Scalar,
        span: Scalar,
        tolerance: Scalar,
        height: Callable[[State], Scalar] | None = None,
    ) -> None:
        self.origin, self.start, self.span, self.height = time, state, span, height
        self.solver, self.true_field, self.floats = solver, field, jnp.finfo(state.dtype)
        self.survey = switches.survey(field, time, state)
        # Rounding puts a tolerance near the machine's epsilon out of reach.
        self.tolerance = lanes.larger(tolerance, 100 * self.floats.eps)
        self.huge = beyond_any_units(lax.stop_gradient(state))
        self.noise = self._noise()
        self.floor = self.floats.tiny + jnp.where(state == 0, _NEGLIGIBLE, 0).astype(state.dtype)
        self.stepper = self._stepper(self.field, state, self.noise)
        # A low order needs far shorter steps, so each order under 4 gets ten times as many.
        self.most_steps = MAX_STEPS * 10 ** max(4 - self.stepper.order, 0)

    def field(self, time: Scalar, state: State) -> State:
        """The field, at a time counted from the beginning."""
        return self.true_field(self.origin + time, state)

    def _noise(self) -> Array:
        """The rounding error of each component of the field, which no step size can reduce."""
        terms = magnitude(self.true_field, self.origin, self.start)
        velocity = lax.stop_gradient(self.true_field(self.origin, self.start))
        resting = jnp.any(jnp.abs(velocity) < self.floats.eps**0.5 * terms)
        # Near an equilibrium, rounding error in one component also reaches those that it drives. It
        # is propagated for about one short step, which is far shorter for the fast components of a
        # stiff flow.
        implicit = isinstance(self.solver, diffrax.AbstractImplicitSolver)
        duration = lax.stop_gradient(self.span) / (5e4 if implicit else 50)

        def spread() -> Array:
            def once(_: Array, terms: Array) -> Array:
                return magnitude(self.true_field, self.origin, self.start, extra=duration * terms)

            return lanes.repeat(once, terms, 2)

        return self.floats.eps * jnp.where(resting, lanes.if_any(resting, spread), terms)

    def _stepper(self, field: Field, state: Array, noise: Array | float) -> Stepper:
        """A stepper for `field`, with tolerances for an implicit solver's root finder.

        These are a hundredth of the step's tolerance, so that they add little to its error, but
        well above the field's rounding `noise`, so that the iteration can converge.
        """
        rtol = 0.01 * self.tolerance
        atol = rtol * jnp.abs(state) / lanes.larger(self.span, 1.0) + 1e4 * noise
        return Stepper(field, self.solver, len(state), rtol, atol + self.floats.tiny**0.5)

    def in_equal_steps(self, count: int) -> Sample:
        """The state after `span`, flagged if the error estimates add up to over the tolerance."""
        h, start = self.span / count, self.start

        def body(index: Array, carry: tuple) -> tuple:
            state, size, total, memory = carry
            state, error, memory = self.stepper.step(index * h, index * h + h, state, memory)
            return state, lanes.larger(jnp.abs(state), size), total + error, memory

        init = start, jnp.abs(start), jnp.zeros_like(start), self.stepper.init(0 * h, h, start)
        state, size, total, _ = lanes.repeat(body, init, count)
        size, total = lax.stop_gradient((size, total))
        # These steps cannot shrink while a component passes through zero, so one that is within a
        # factor of 100 of the largest counts as equally large.
        excess = total - self.tolerance * jnp.minimum(lanes.norm(size), 100 * size)
        over_tolerance = ~jnp.all(excess <= 0)

        # The rounding error is estimated only for a batch in which some sample needs it.
        def beyond_rounding() -> Array:
            # Using `self.noise` here would compute it for every sample.
            return ~jnp.all(excess <= 10 * self.span * self._noise() + _NEGLIGIBLE)

        inaccurate = over_tolerance & lanes.if_any(over_tolerance, beyond_rounding)
        return Sample(state, self.span, inaccurate, size)

    def in_adaptive_steps(self, probed: bool) -> Sample:
        """The state after `span`."""
        end = lanes.while_any(
            lambda at: at.step_size > 0, lambda at: self.attempt(at, self.span), self.begin(probed)
        ).point
        # An unfinished integration has diverged if its state blew up, and is else inaccurate.
        unfinished, grown = ~(end.time >= self.span), self.has_blown_up(end)
        state = jnp.where(unfinished & grown, jnp.nan, end.state)
        return Sample(state, self.span, unfinished & ~grown, self.resolved_size(end))

    def has_blown_up(self, point: Point) -> Flag:
        """Whether the state is not finite, or is 100 times the larger of 1 and the start's size."""
        return ~jnp.all(jnp.abs(point.state) < 100 * lanes.larger(lanes.norm(self.start), 1.0))

    def resolved_size(self, point: Point) -> Array:
        """Each component's size, or that at which rounding would use up the tolerance."""
        ends = lanes.larger(jnp.abs(self.start), jnp.abs(point.state))
        rounding = 100 * (point.time * self.noise + self.floats.eps * ends) + self.floor
        return lax.stop_gradient(lanes.larger(point.size, ends) + rounding / self.tolerance)

    def begin(self, probed: bool) -> Cursor:
        """The cursor at the start. A probed one also keeps the error of derivatives in check."""
        state, zero = self.start, jnp.zeros_like(self.span)
        size = lax.stop_gradient(jnp.abs(state))
        probe = np.cos(np.arange(len(state)), dtype=state.dtype) * _unit(size) if probed else None
        memory = self.stepper.init(zero, self.span, state)
        # The first step tries to move the components by 7% of their sizes, on average.
        motion = self.span * jnp.abs(self.field(zero, state))
        rate = jnp.mean(motion / (size + motion + self.floor))
        part = 0.07 * (1 - rate) / rate
        first = self.span * lax.stop_gradient(jnp.where(part < 1, lanes.larger(part, 0.02), 1))
        approach = None
        if self.survey.switches or self.survey.timed_peaks or self.height is not None:
            limit = first * (_RESTART if self.survey.timed_peaks else jnp.inf)
            approach = self._approach(zero, state, first, zero + 1, limit)
        point = Point(zero, state, memory, _OFFSET_SHARE * size, probe, approach)
        return Cursor(point, jnp.where(jnp.isfinite(state.sum()), first, 0), jnp.int32(0))

    def attempt(self, at: Cursor, end: Scalar, share: float | None = None) -> Cursor:
        """Try one step, no further than `end`, and choose the next one's size.

        The step may use `share` of the tolerance, by default one that suits its part of `span`.
        """
        point, running = at.point, at.step_size > 0
        if point.approach is None:
            trial, excess = self._trial(point, at.step_size, end, share)
            excess = lanes.stored(excess)
            good, step_size = excess <= 1, (trial.time - point.time) * self._growth(excess)
        else:
            point, trial, good, step_size = self._among_switches(at, point.approach, end, share)
        point = jax.tree.map(lambda new, old: jnp.where(good & running, new, old), trial, point)
        # An orbit that is huge and needs ever shorter steps is blowing up, and would hold up its
        # whole batch. One that only grows exponentially keeps its steps.
        size = lanes.norm(at.point.state)
        blowing_up = (size > self.huge) & (at.step_size < _SINGULAR * self.span)
        bounded = (size < np.sqrt(self.floats.max)) & ~blowing_up
        goes_on = running & (point.time < end) & bounded & (at.attempts < self.most_steps)
        return Cursor(point, lax.stop_gradient(jnp.where(goes_on, step_size, 0)), at.attempts + 1)

    def _trial(
        self, point: Point, length: Scalar, end: Scalar, share: float | None
    ) -> tuple[Point, Scalar]:
        """The point after one step, and the step's error over that allowed."""
        time = jnp.where(point.time + length < end, point.time + length, end)
        h = time - point.time
        state, error, memory = self.stepper.step(point.time, time, point.state, point.memory)
        size, probe = lanes.larger(self._size(state), point.size), None
        allowed = self.tolerance * (self._share(h) if share is None else share)
        allowed = allowed / ACROSS_KINK if self.survey.hidden else allowed
        # A component that leaves zero has no size yet, so any error would be too large. Its first
        # step is accepted if it is very short.
        error = jnp.where((point.size == 0) & (h < 1e-6 * self.span), 0, error)
        excess = lanes.norm(error / (allowed * size + h * self.noise + self.floor))
        if point.probe is not None:
            probe, probe_error = self._probe(point, point.probe, time, size)
            excess = lanes.larger(probe_error / allowed, excess)
        valid = (h > 0) & jnp.isfinite(error.sum() + state.sum())
        return Point(time, state, memory, size, probe, None), jnp.where(valid, excess, jnp.inf)

    def _size(self, state: Array) -> Array:
        """The size of each component, relative to which its error is judged."""
        start, state = lax.stop_gradient((self.start, state))
        value = lanes.larger(jnp.abs(start), jnp.abs(state))
        # Without local extrapolation, steps shrink in proportion to the error allowed, so the
        # stricter size below would cost too many.
        if not self.stepper.extrapolates:
            return value
        moved = _MOTIONS * jnp.abs(state - start) + _OFFSET_SHARE * value
        return jnp.where(moved < value, moved, value)

    def _share(self, h: Scalar) -> Scalar:
        """The share of the tolerance that a step may use."""
        part = h * (1 / self.span)
        if not self.stepper.extrapolates:  # The estimates are the errors, and they add up.
            return lanes.larger(part, 1 / self.most_steps) / 2
        # The error is of a higher order than its estimate. Chaos amplifies it within the sample,
        # the more so the more steps there are. These numbers keep the catalogue's flows within
        # their tolerance, for samples from a hundredth of a turn to a whole one.
        return lanes.clip(25 * part * part, 3e-3 if self.stepper.order > 3 else 0.03, 0.25)

    def _growth(self, excess: Scalar) -> Scalar:
        """The factor for the next step's size, after an error of `excess` times that allowed."""
        # Square roots stand in for the power 1/(order - 1), which has no SIMD form.
        for _ in range(math.ceil(math.log2(max(self.stepper.error_order - 1, 2)))):
            excess = jnp.sqrt(excess)
        # As in the usual step-size controller, 0.9 is a safety factor against rejections, and the
        # limits keep one unreliable estimate from changing the step too much.
        return lanes.clip(0.9 / excess, 0.05, 5.0)

    def _probe(self, point: Point, probe: Array, time: Array, size: Array) -> tuple[Array, Array]:
        """The probe after the step, scaled to size one, and the step's error in it.

        At an equilibrium the state has no error to choose the steps by, but its derivatives have.
        """
        t0, t1, state = lax.stop_gradient((point.time, time, point.state))

        def linearised(t: Array, v: Array) -> Array:
            return jax.jvp(lambda s: self.field(t0, s), (state,), (v,))[1]

        linear = self._stepper(linearised, probe, 0.0)
        after, error, _ = lax.stop_gradient(linear.step(t0, t1, probe, linear.init(t0, t1, probe)))
        weights = 1 / _unit(lanes.larger(size, lax.stop_gradient(jnp.abs(self.start))))
        length = lanes.norm(after * weights)
        error = lanes.norm(error * weights) / lanes.larger(lanes.norm(probe * weights), length)
        error = jnp.where(jnp.isfinite(after.sum()), error, jnp.inf)
        # A field may have no derivative where it has a value.
        valid = jnp.isfinite(linearised(t0, probe).sum())
        return jnp.where(valid, after / length, probe), jnp.where(valid, error, 0)

    def _approach(
        self, time: Array, state: Array, step: Array, margin: Array, limit: Array
    ) -> Approach:
        velocity = self.field(time, state)
        reading = read(self.true_field, self.origin + time, state, velocity, step, self.height)
        return Approach(reading, velocity, margin, limit)

    def _among_switches(
        self, at: Cursor, approach: Approach, end: Scalar, share: float | None
    ) -> tuple[Point, Point, Flag, Scalar]:
        """Try one step of a field that has switches.

        Returns:
            The point to continue from if the step is rejected, the point if it is accepted, whether
            it is accepted, and the size of the next step.
        """
        point, usual = at.point, at.step_size
        length, hops = approach.step(usual, jnp.abs(self.origin) + point.time, self.tolerance)
        trial, excess = self._trial(point, length, end, share)
        h = trial.time - point.time
        state = jnp.where(hops, point.state + h * approach.velocity, trial.state)
        limit = jnp.where(hops & self.survey.peaks, _RESTART * usual, 5 * approach.limit)
        # The step that follows may be up to five times as long.
        after = self._approach(trial.time, state, 5 * usual, approach.next_margin(hops), limit)
        excess, good, overshot = approach.judge(after, excess)

        # A step that was cut short for a switch, or overshot one, is no reason to shrink the usual
        # step.
        step_size = h * self._growth(excess)
        step_size = jnp.where(good & (h < 0.99 * usual), lanes.larger(step_size, usual), step_size)
        step_size = jnp.where(hops | overshot, usual, step_size)
        sliding = approach.stalled & (step_size < self.floats.eps**0.5 * self.span)

        fresh = self.stepper.init(trial.time, trial.time + step_size, state)
        memory, size, probe = jax.tree.map(
            lambda hopped, stepped: jnp.where(hops, hopped, stepped),
            (fresh, point.size, point.probe),
            (trial.memory, trial.size, trial.probe),
        )
        point = point._replace(approach=approach.after_overshoot(overshot, h))
        trial = Point(trial.time, state, memory, size, probe, after)
        return point, trial, hops | good, jnp.where(sliding, 0, step_size)


def _unit(size: Array) -> Array:
    """The unit to measure each component in: its size, or 1 if that is practically zero."""
    return jnp.where(size > np.finfo(size.dtype).tiny ** 0.5, size, 1)


def differentiable(integrate: Callable[..., Sample]) -> Callable[..., Sample]:
    """Make `integrate(probed, ...)` differentiable in any mode, and drop its first argument.

    `probed` is true only under differentiation, when the steps must keep derivatives accurate too.
    """

    def in_floats(probed: bool, *arguments: PyTree) -> Array:
        state, elapsed, inaccurate, size = integrate(probed, *arguments)
        return jnp.concatenate([state, size, jnp.array([elapsed, inaccurate], state.dtype)])

    solve = by_jacobian(functools.partial(in_floats, False), functools.partial(in_floats, True))

    def sample(*arguments: PyTree) -> Sample:
        result = solve(*arguments)
        state, size = jnp.split(result[:-2], 2)
        return Sample(state, result[-2], result[-1] > 0, size)

    return sample
