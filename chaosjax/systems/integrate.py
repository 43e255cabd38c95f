"""Integrate one state over one interval, in adaptive or in equal steps.

The loops are ours and the steps are Diffrax's: `diffeqsolve` carries far more than one sample
needs, and cannot run on scalars.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxprs_in_params
from jax.flatten_util import ravel_pytree

from ..core import lanes
from .solver import prepared
from .system import DIVERGED, Sample

MAX_STEPS = 20_000
_KINKS = frozenset("abs ceil clamp floor ge gt le lt max min rem round sign".split())


class Cursor(NamedTuple):
    """An adaptive integration under way. `time` counts from its beginning."""

    time: Array
    state: Array
    memory: Any
    step_size: Array
    attempts: Array


class Integrator:
    """The solution of `ds/dt = field(t, s)` from `state` at t = 0, with `span` as its time scale."""

    def __init__(
        self, field: Callable, solver: Any, state: Array, span: Array, tolerance: Array, adaptive: bool
    ) -> None:
        self.term: Any = diffrax.ODETerm(lambda t, s, _: field(t, s))
        self.span = span
        # An embedded estimate can be a thousand times too small for a step across a kink.
        if adaptive and _has_kinks(jax.make_jaxpr(field)(span, state).jaxpr):
            tolerance = 1e-3 * tolerance
        self.tolerance = lanes.larger(tolerance, 100 * jnp.finfo(state.dtype).eps)
        self.size = lanes.norm(state)
        rtol = 0.1 * self.tolerance
        self.solver = prepared(solver, rtol, rtol * self.size + jnp.finfo(state.dtype).tiny)
        zero = jnp.zeros_like(span)
        memory = self.solver.init(self.term, zero, span, state, None)
        first = jnp.where(jnp.all(jnp.isfinite(state)), span, 0)
        self.beginning = Cursor(zero, state, memory, first, jnp.int32(0))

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

    def in_adaptive_steps(self) -> Sample:
        """The state after `span`."""
        end = lanes.while_any(
            lambda at: at.step_size > 0, lambda at: self.attempt(at, self.span), self.beginning
        )
        return self.outcome(end.state, self.span, end.time >= self.span)

    def attempt(self, at: Cursor, end: Array) -> Cursor:
        """Try one step, no further than `end`, and choose the next one's size: zero to stop."""
        time = at.time + at.step_size
        time = jnp.where(time < end, time, end)
        h = time - at.time
        state, error, memory = self.step(at.time, time, at.state, at.memory)
        # A step gets its share of the tolerance, less a margin for the growth of its error, which
        # is wider the more steps there are. The floor lets it cross a jump in the field.
        part = lanes.larger(h * (1 / self.span), 1e-3)
        share = self.tolerance * part * lanes.clip(3 * part, 0.03, 0.5)
        excess = lanes.stored(jnp.where(h > 0, error / share, jnp.inf))
        moved: Any = jax.tree.map(
            lambda new, old: jnp.where(excess <= 1, new, old), (time, state, memory), at[:3]
        )
        # Square roots stand in for the power 1/(order - 1), which has no SIMD form.
        order = self.solver.error_order(self.term) or 2
        for _ in range(math.ceil(math.log2(max(order - 1, 2)))):
            excess = jnp.sqrt(excess)
        step_size = lax.stop_gradient(h * lanes.clip(0.85 / excess, 0.05, 5.0))
        bounded = lanes.norm(at.state) < DIVERGED * lanes.larger(self.size, 1.0)
        goes_on = (moved[0] < end) & bounded & (at.attempts < MAX_STEPS)
        return Cursor(*moved, jnp.where(goes_on, step_size, 0), at.attempts + 1)  # type: ignore[call-arg]

    def outcome(self, state: Array, elapsed: Array, finished: Array) -> Sample:
        """An unfinished integration has diverged if its state blew up, and is else inaccurate."""
        diverged = ~finished & ~jnp.all(jnp.abs(state) < 100 * lanes.larger(self.size, 1.0))
        return Sample(jnp.where(diverged, jnp.nan, state), elapsed, ~finished & ~diverged)


def _has_kinks(jaxpr: Any) -> bool:
    return any(
        (eqn.primitive.name in _KINKS and jnp.issubdtype(eqn.invars[0].aval.dtype, jnp.floating))
        or any(map(_has_kinks, jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )


def differentiable(function: Callable[..., Sample]) -> Callable[..., Sample]:
    """Give reverse mode to a function with a `while` loop, by way of its forward Jacobian."""
    wrapped = eqx.filter_custom_jvp(function)

    @wrapped.def_jvp
    def _(primals: tuple, tangents: tuple) -> tuple[Sample, Sample]:
        moves = jax.tree.map(lambda t: t is not None, tangents, is_leaf=lambda t: t is None)
        moving, fixed = eqx.partition(primals, moves)
        point, unflatten = ravel_pytree(moving)

        def flat(point: Array) -> tuple[Any, Sample]:
            sample = function(*eqx.combine(unflatten(point), fixed))
            return sample[:2], sample

        jacobians, sample = jax.jacfwd(flat, has_aux=True)(point)
        direction, _ = ravel_pytree(tangents)
        state, elapsed = (jacobian @ direction for jacobian in jacobians)
        return sample, Sample(state, elapsed, np.zeros((), jax.dtypes.float0))  # type: ignore[arg-type]

    return wrapped
