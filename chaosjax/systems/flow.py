"""An ordinary differential equation, sampled at equal intervals."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.batch import FEW, is_eager
from ..core.checks import ArrayLike, ChaosError, Numbers, as_count, as_positive, require_type
from ..core.precision import in_float64
from ..core.reverse import hoisted
from .integrate import Integrator, differentiable, has_kinks
from .system import Sample, System, advance_batch, as_definition, describe, evaluate

ACCURACY = 1e-6


class Flow(System):
    """The flow `ds/dt = field(t, s, params)`, sampled every `dt`.

    Each trajectory chooses its own steps within a sample, so that the sample is right to
    `tolerance` times the state's size. One that is not is flagged, and an eager call raises.

    Args:
        field: A pure JAX function, as in Diffrax. It gets the true time, which starts at 0.
        params, start, domain: As for `Map`.
        dt: The time between samples.
        solver: Any Diffrax solver. The default is `diffrax.Tsit5()`.
        substeps: Take this many equal steps a sample instead, watched by the solver's error
            estimate. A solver that has no estimate needs it, and is not watched.
        tolerance: The error allowed in one sample, relative to the state's largest component.

    Example:
        >>> decay = cx.Flow(lambda t, s, p: -p["rate"] * s, {"rate": 2}, dt=0.5)
        >>> print(f"{decay([1.0])[0]:.5f}")
        0.36788
    """

    field: Callable
    params: Any
    dt: Numbers
    start: Numbers | None
    domain: tuple[Numbers, Numbers] | None
    solver: diffrax.AbstractSolver
    substeps: int | None
    tolerance: Numbers

    def __init__(
        self,
        field: Callable,
        params: Any = None,
        dt: ArrayLike = 0.1,
        start: ArrayLike = None,
        domain: Any = None,
        *,
        solver: diffrax.AbstractSolver | None = None,
        substeps: int | None = None,
        tolerance: float = ACCURACY,
    ) -> None:
        require_type("field", field, Callable, "a function field(t, state, params)")
        self.field = field
        self.params, self.start, self.domain = as_definition(params, start, domain)
        self.dt = as_positive("dt", dt)
        self.solver = diffrax.Tsit5() if solver is None else solver
        require_type("solver", self.solver, diffrax.AbstractSolver, "a Diffrax solver")
        self.substeps = None if substeps is None else as_count("substeps", substeps)
        self.tolerance = as_positive("tolerance", tolerance)
        if substeps is None and not isinstance(self.solver, diffrax.AbstractAdaptiveSolver):
            raise ChaosError(
                f"{type(solver).__name__} has no error estimate to choose its steps by: "
                "pass `substeps`, the number of steps a sample."
            )

    @property
    def continuous(self) -> bool:
        return True

    def velocity(self, time: Any, state: Array) -> Array:
        return evaluate(
            "field(t, state, params)", lambda s: self.field(time, s, self.params), state
        )

    def integrator(self, state: Array, time: Any, force: Array | None) -> Integrator:
        """The integration from `state` at `time`, with a constant force added to the field."""

        def field(t: Array, s: Array) -> Array:
            velocity = self.velocity(time + t, s)
            return velocity if force is None else velocity + force

        span, tolerance = (value.astype(state.dtype) for value in (self.dt, self.tolerance))
        # An embedded estimate can be a thousand times too small for a step across a kink.
        if self.substeps is None and has_kinks(jax.make_jaxpr(field)(span, state).jaxpr):
            tolerance = 1e-3 * tolerance
        return Integrator(field, self.solver, state, span, tolerance)

    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        if self.substeps is None:
            return _adaptive_sample(self.explicit(state), state, index, force)
        return self.integrator(state, index * self.dt, force).in_equal_steps(self.substeps)

    def explicit(self, state: Array) -> "Flow":
        """The same flow, with whatever its field closes over among its leaves."""
        field = hoisted(self.velocity, jnp.zeros((), state.dtype), state)
        return eqx.tree_at(
            lambda f: (f.field, f.params), self, (field, None), is_leaf=lambda x: x is None
        )

    def with_params(self, params: Any) -> "Flow":
        params, _, _ = as_definition(params, None, None)
        return eqx.tree_at(lambda flow: flow.params, self, params, is_leaf=lambda x: x is None)

    def refined(self, tolerance: Any) -> "Flow":
        return eqx.tree_at(lambda flow: flow.tolerance, self, np.asarray(tolerance, float))

    def sampled(self, dt: Any) -> "Flow":
        """The same flow, sampled at another interval."""
        return eqx.tree_at(lambda flow: flow.dt, self, dt)

    def adaptive(self) -> "Flow":
        """The same flow, choosing its own steps: with the default solver, if its own cannot."""
        able = isinstance(self.solver, diffrax.AbstractAdaptiveSolver)
        settings = (self.solver if able else diffrax.Tsit5()), None
        return eqx.tree_at(
            lambda f: (f.solver, f.substeps), self, settings, is_leaf=lambda x: x is None
        )

    def precise(self) -> "Flow":
        order: Any = self.solver.order(diffrax.ODETerm(self.field))
        return self.refined(1e-11) if self.substeps is None and order >= 5 else self

    def is_driven(self, state: Numbers) -> bool:
        """Whether the field reads the time."""
        jaxpr = jax.make_jaxpr(lambda t, s: self.velocity(t, s))(np.zeros(()), state).jaxpr
        return any(var is jaxpr.invars[0] for equation in jaxpr.eqns for var in equation.invars)

    @in_float64
    def require_time_invariance(self, state: Numbers) -> None:
        if not (is_eager() and self.is_driven(state)):
            return
        first, *later = (advance_batch(self, state[None], i).state for i in (0, 1, 2, 37))
        change = np.abs(np.subtract(later, first)).max()
        if change > 10 * max(self.tolerance, ACCURACY) * np.abs([state, first[0]]).max():
            raise ChaosError(
                f"This flow is driven, and its map over dt = {self.dt:g} changes from one step to "
                f"the next (by {change:.2g}). Set `dt` to the period of the drive."
            )

    @in_float64
    def audit(self, states: Numbers) -> None:
        if self.substeps is None and is_eager():
            audit_against(self.refined(self.tolerance / 100), self, self.tolerance, states)

    def __repr__(self) -> str:
        return f"Flow({describe(self.field, self.params)}, dt={self.dt})"


def audit_against(
    tighter: System,
    system: System,
    tolerance: Numbers,
    states: Numbers,
    floor: Any = 0,
    worst: Any = np.nanmax,
) -> None:
    """Compare with a tighter integration, since chaos can amplify errors within a sample."""
    states = states[:: -(-len(states) // FEW)]
    usual, tight = (advance_batch(each, states).state for each in (system, tighter))
    sizes = np.maximum(np.abs([states, tight]).max(axis=(0, 2)), floor)
    errors = np.abs(usual - tight).max(axis=1) / np.where(sizes > 0, sizes, 1)
    error = worst(errors) if np.isfinite(errors).any() else 0
    if error > max(tolerance, ACCURACY):
        raise ChaosError(
            f"The integration is inaccurate: errors grow to {error:.1e} of the "
            "state's size within one sample. Give the flow a shorter `dt` or a smaller `tolerance`."
        )


@differentiable
def _adaptive_sample(probed: bool, flow: Flow, state: Array, index: Any, force: Any) -> Sample:
    return flow.integrator(state, index * flow.dt, force).in_adaptive_steps(probed)
