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
from jax.flatten_util import ravel_pytree

from ..core import lanes
from .solver import prepared
from .system import DIVERGED, Sample

MAX_STEPS = 20_000
# The share of the tolerance that the steps may use. The rest is for the growth of their errors.
MARGIN = 0.1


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
        self, field: Callable, solver: Any, state: Array, span: Array, tolerance: Array
    ) -> None:
        self.term: Any = diffrax.ODETerm(lambda t, s, _: field(t, s))
        self.span = span
        self.tolerance = lanes.larger(tolerance, 100 * jnp.finfo(state.dtype).eps)
        self.size = lanes.norm(state)
        rtol = MARGIN * self.tolerance
        self.solver = prepared(solver, rtol, rtol * self.size + jnp.finfo(state.dtype).tiny)
        zero = jnp.zeros_like(span)
        memory = self.solver.init(self.term, zero, span, state, None)
        self.beginning = Cursor(zero, state, memory, span, jnp.int32(0))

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
        end = lanes.while_loop(
            lambda at: (at.time < self.span) & self.can_go_on(at),
            lambda at: self.attempt(at, self.span),
            self.beginning,
        )
        return self.outcome(end.state, self.span, end.time >= self.span)

    def attempt(self, at: Cursor, end: Array) -> Cursor:
        """Try one step, no further than `end`, and choose the size of the next."""
        time = at.time + at.step_size
        time = jnp.where(time < end, time, end)
        h = time - at.time
        state, error, memory = self.step(at.time, time, at.state, at.memory)
        # Each step gets its share of the tolerance. The floor lets it cross a jump in the field.
        excess = error / (MARGIN * self.tolerance * lanes.larger(h / self.span, 1e-3))
        accepted = excess <= 1
        # Square roots stand in for the power 1/(order - 1), which has no SIMD form.
        order = self.solver.error_order(self.term) or 2
        for _ in range(math.ceil(math.log2(max(order - 1, 2)))):
            excess = jnp.sqrt(excess)
        step_size = lax.stop_gradient(h * lanes.clip(0.85 / excess, 0.05, 5.0))
        moved = jax.tree.map(
            lambda new, old: jnp.where(accepted, new, old), (time, state, memory), at[:3]
        )
        return Cursor(*moved, step_size, at.attempts + 1)  # type: ignore[call-arg]

    def can_go_on(self, at: Cursor) -> Array:
        bounded = jnp.all(jnp.abs(at.state) < DIVERGED * lanes.larger(self.size, 1.0))
        return bounded & (at.attempts < MAX_STEPS) & (at.time + at.step_size > at.time)

    def outcome(self, state: Array, elapsed: Array, finished: Array) -> Sample:
        """An unfinished integration has diverged if its state blew up, and is else inaccurate."""
        diverged = ~finished & ~jnp.all(jnp.abs(state) < 100 * lanes.larger(self.size, 1.0))
        return Sample(jnp.where(diverged, jnp.nan, state), elapsed, ~finished & ~diverged)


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
