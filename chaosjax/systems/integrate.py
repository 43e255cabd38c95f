"""Integrate one state over one interval, in adaptive or in equal steps.

The loops are ours and the steps are Diffrax's: `diffeqsolve` carries far more than one sample
needs, and cannot run on scalars.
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
from jax.extend.core import jaxprs_in_params

from ..core import lanes
from ..core.reverse import by_jacobian
from .solver import prepared
from .system import DIVERGED, Sample

MAX_STEPS = 20_000
_KINKS = frozenset("abs ceil clamp floor ge gt le lt max min rem round sign".split())


class Cursor(NamedTuple):
    """An adaptive integration under way. `time` counts from its beginning."""

    time: Array
    state: Array
    memory: Any
    probe: Any
    step_size: Array
    attempts: Array


class Integrator:
    """The solution of `ds/dt = field(t, s)` from `state` at t = 0, on the time scale `span`."""

    def __init__(
        self, field: Callable, solver: Any, state: Array, span: Array, tolerance: Array
    ) -> None:
        self.field, self.stock, self.span = field, solver, span
        self.term: Any = diffrax.ODETerm(lambda t, s, _: field(t, s))
        self.tolerance = lanes.larger(tolerance, 100 * jnp.finfo(state.dtype).eps)
        self.size = lanes.norm(state)
        rtol = 0.1 * self.tolerance
        self.solver = prepared(solver, rtol, rtol * self.size + jnp.finfo(state.dtype).tiny)
        zero = jnp.zeros_like(span)
        memory = self.solver.init(self.term, zero, span, state, None)
        self.beginning = Cursor(zero, state, memory, None, span, jnp.int32(0))

    def step(self, t0: Array, t1: Array, state: Array, memory: Any) -> tuple[Array, Array, Any]:
        """One step of the solver: the state, its error as a share of its size, and the memory."""
        following, error, _, memory, result = self.solver.step(
            self.term, t0, t1, state, None, memory, False
        )
        if error is None:
            return following, jnp.zeros_like(t0), memory
        size = lanes.larger(lanes.norm(following), self.size) + jnp.finfo(state.dtype).tiny
        sound = jnp.isfinite(error.sum()) & (result == diffrax.RESULTS.successful)
        return following, jnp.where(sound, lanes.norm(error) / size, jnp.inf), memory

    def begin(self, probed: bool) -> Cursor:
        """The cursor at t = 0. A probed one also keeps the error of derivatives in check."""
        state = self.beginning.state
        probe = np.cos(np.arange(len(state)), dtype=state.dtype) if probed else None
        # The first step tries to move the state by 7% of its size.
        part = 0.07 * self.size / (self.span * lanes.norm(self.field(self.beginning.time, state)))
        first = self.span * lax.stop_gradient(jnp.where(part < 1, lanes.larger(part, 0.02), 1))
        finite = jnp.all(jnp.isfinite(state))
        return self.beginning._replace(probe=probe, step_size=jnp.where(finite, first, 0))

    def _probe(self, at: Cursor, time: Array) -> tuple[Array, Array]:
        """A small displacement after the step, scaled to size one, and the step's error in it.

        At an equilibrium the state has no error to choose the steps by, but its derivatives have.
        """

        def linearised(t: Array, v: Array) -> Array:
            return jax.jvp(lambda s: self.field(t, s), (at.state,), (v,))[1]

        linear = Integrator(linearised, self.stock, at.probe, self.span, self.tolerance)
        memory = linear.solver.init(linear.term, at.time, time, at.probe, None)
        probe, error = lax.stop_gradient(linear.step(at.time, time, at.probe, memory)[:2])
        # A field may have no derivative where it has a value.
        sound = jnp.isfinite(linearised(at.time, at.probe).sum())
        return jnp.where(sound, probe / lanes.norm(probe), at.probe), jnp.where(sound, error, 0)

    def in_equal_steps(self, count: int) -> Sample:
        """The state after `span`, flagged if the error estimates add up to over the tolerance."""
        h = self.span / count

        def body(index: Array, carry: tuple) -> tuple:
            state, total, memory = carry
            state, error, memory = self.step(index * h, index * h + h, state, memory)
            return state, total + error, memory

        zero, state, memory, *_ = self.beginning
        state, total, _ = lanes.repeat(body, (state, zero, memory), count)
        return Sample(state, self.span, total > self.tolerance)

    def in_adaptive_steps(self, probed: bool) -> Sample:
        """The state after `span`."""
        end = lanes.while_any(
            lambda at: at.step_size > 0, lambda at: self.attempt(at, self.span), self.begin(probed)
        )
        return self.outcome(end.state, self.span, end.time >= self.span)

    def attempt(self, at: Cursor, end: Array, share: Any = None) -> Cursor:
        """Try one step, no further than `end`, and choose the next one's size: zero to stop.

        The step may use `share` of the tolerance, by default one that suits its part of `span`.
        """
        time = at.time + at.step_size
        time = jnp.where(time < end, time, end)
        h = time - at.time
        state, error, memory = self.step(at.time, time, at.state, at.memory)
        probe = None
        if at.probe is not None:
            probe, probe_error = self._probe(at, time)
            error = lanes.larger(probe_error, error)
        if share is None:
            # Less a margin for the growth of its error, which is wider the more steps there are.
            # The floor lets it cross a jump in the field.
            part = lanes.larger(h * (1 / self.span), 1e-3)
            share = part * lanes.clip(3 * part, 0.03, 0.5)
        excess = lanes.stored(jnp.where(h > 0, error / (self.tolerance * share), jnp.inf))
        moved: Any = jax.tree.map(
            lambda new, old: jnp.where(excess <= 1, new, old), (time, state, memory, probe), at[:4]
        )
        # Square roots stand in for the power 1/(order - 1), which has no SIMD form.
        order = self.solver.error_order(self.term) or 2
        for _ in range(math.ceil(math.log2(max(order - 1, 2)))):
            excess = jnp.sqrt(excess)
        step_size = lax.stop_gradient(h * lanes.clip(0.9 / excess, 0.05, 5.0))
        bounded = lanes.norm(at.state) < DIVERGED * lanes.larger(self.size, 1.0)
        goes_on = (moved[0] < end) & bounded & (at.attempts < MAX_STEPS)
        return Cursor(*moved, jnp.where(goes_on, step_size, 0), at.attempts + 1)  # type: ignore[call-arg]

    def outcome(self, state: Array, elapsed: Array, finished: Array) -> Sample:
        """An unfinished integration has diverged if its state blew up, and is else inaccurate."""
        diverged = ~finished & ~jnp.all(jnp.abs(state) < 100 * lanes.larger(self.size, 1.0))
        return Sample(jnp.where(diverged, jnp.nan, state), elapsed, ~finished & ~diverged)


def has_kinks(jaxpr: Any) -> bool:
    """Whether a traced function may have a jump or a corner."""
    return any(
        (eqn.primitive.name in _KINKS and jnp.issubdtype(eqn.invars[0].aval.dtype, jnp.floating))
        or any(map(has_kinks, jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )


def differentiable(integrate: Callable[..., Sample]) -> Callable[..., Sample]:
    """`integrate(probed, ...)` without its first argument: it is probed when differentiated."""

    def in_floats(probed: bool, *arguments: Any) -> Array:
        state, elapsed, inaccurate = integrate(probed, *arguments)
        return jnp.append(state, jnp.array([elapsed, inaccurate], state.dtype))

    solve = by_jacobian(functools.partial(in_floats, False), functools.partial(in_floats, True))

    def sample(*arguments: Any) -> Sample:
        result = solve(*arguments)
        return Sample(result[:-2], result[-2], result[-1] > 0)

    return sample
