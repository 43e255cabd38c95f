"""An ordinary differential equation, sampled at equal intervals."""

from collections.abc import Callable
from typing import Self

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ..core import lanes
from ..core.batch import FEW, is_eager, over_batch
from ..core.checks import ChaosError, as_count, as_positive, is_traced, require_type
from ..core.jaxprs import hoisted
from ..core.modules import replaced
from ..core.precision import in_float64
from ..core.stamps import analysed
from ..core.types import ArrayLike, Index, Numbers, Scalar, State
from . import switches
from .integrate import MAX_STEPS, Integrator, differentiable
from .params import as_params
from .solver import has_estimate, orders, require_usable
from .space import Angles, Space
from .system import (
    Sample,
    System,
    advance_batch,
    as_geometry,
    describe,
    evaluate,
    first_params,
    stamp_function,
)

# The error that a sample may have by default, relative to each component.
ACCURACY = 1e-6
# A hundredth of this, for comparison, is all that rounding leaves of float64.
_TIGHTEST = 1e-12
# After so many samples, float32 no longer holds the time to a thousandth of one.
_FLOAT32_SAMPLES = 8192


class Flow(System):
    """The flow `ds/dt = field(t, s, params)`, sampled every `dt`.

    Each trajectory chooses its own steps within a sample, so that each component is right to
    `tolerance` times its own size. One that is not is flagged, and an eager call raises. The field
    may have kinks, jumps and pulses: the steps end on them, and derivatives allow for them.

    Args:
        field: A pure JAX function, as in Diffrax. It gets the true time, which starts at 0.
        params, start, domain, angles: As for `Map`. The field must repeat with each angle.
        dt: The time between samples.
        solver: Any Diffrax solver. The default is `diffrax.Tsit5()`.
        substeps: Take this many equal steps a sample instead, watched by the solver's error
            estimate. A solver that has no estimate needs it, and is not watched. A field with
            a jump or a pulse takes equal steps only where it slides along the jump.
        tolerance: The error allowed in one sample, relative to the size of each component.

    Raises:
        ChaosError: If the solver cannot step an ordinary equation, or needs `substeps`.

    Example:
        >>> decay = cx.Flow(lambda t, s, p: -p["rate"] * s, {"rate": 2}, dt=0.5)
        >>> print(f"{decay([1.0])[0]:.5f}")
        0.36788
    """

    field: Callable
    params: PyTree
    dt: Numbers
    start: Numbers | None
    space: Space
    solver: diffrax.AbstractSolver
    substeps: int | None
    tolerance: Numbers

    def __init__(
        self,
        field: Callable,
        params: PyTree = None,
        dt: ArrayLike = 0.1,
        start: ArrayLike | None = None,
        domain: tuple[ArrayLike, ArrayLike] | None = None,
        *,
        angles: Angles | None = None,
        solver: diffrax.AbstractSolver | None = None,
        substeps: int | None = None,
        tolerance: float = ACCURACY,
    ) -> None:
        require_type("field", field, Callable, "a function field(t, state, params)")
        self.field = field
        self.start, self.space = as_geometry(start, domain, angles)
        self.params = first_params(_some_velocity, field, params, self.start)
        self.dt = as_positive("dt", dt)
        self.solver = diffrax.Tsit5() if solver is None else solver
        require_type("solver", self.solver, diffrax.AbstractSolver, "a Diffrax solver")
        self.substeps = None if substeps is None else as_count("substeps", substeps)
        self.tolerance = as_positive("tolerance", tolerance)
        require_usable(self.solver)
        if substeps is None and not has_estimate(self.solver):
            raise ChaosError(
                f"{type(solver).__name__} has no error estimate to choose its steps by: "
                "pass `substeps`, the number of steps a sample."
            )

    @property
    def continuous(self) -> bool:
        return True

    def velocity(self, time: Scalar | float, state: State) -> State:
        return _velocity(self.field, self.params, time, state)

    def integrator(
        self,
        state: State,
        time: Scalar | float,
        force: State | None,
        height: Callable | None = None,
    ) -> Integrator:
        """The integration from `state` at `time`, with a constant force added to the field."""

        def field(t: Scalar, s: State) -> State:
            return self.velocity(t, s) if force is None else self.velocity(t, s) + force

        time, span, tolerance = (
            jnp.asarray(x, state.dtype) for x in (time, self.dt, self.tolerance)
        )
        return Integrator(field, self.solver, state, time, span, tolerance, height)

    def advance(self, state: State, index: Index = 0, force: State | None = None) -> Sample:
        def in_equal_steps() -> Sample:
            return self.integrator(state, index * self.dt, force).in_equal_steps(count)

        count = self.substeps or 0
        survey = _survey(self, jnp.zeros((), state.dtype), state)
        if count and not survey.abrupt:
            sample = in_equal_steps()
        else:
            flow = self.adaptive().of_high_order() if count else self
            sample = _adaptive_sample(flow.explicit(state), state, index, force)
        if count and survey.abrupt and (slid := sample.inaccurate) is not None:
            across = lanes.if_any(slid, in_equal_steps)
            sample = jax.tree.map(lambda a, b: jnp.where(slid, a, b), across, sample)
        if survey.driven and state.dtype == np.float32:
            flagged = jnp.asarray(sample.inaccurate)
            sample = sample._replace(inaccurate=(jnp.abs(index) > _FLOAT32_SAMPLES) | flagged)
        return sample._replace(state=self.space.wrapped(sample.state))

    def explicit(self, state: State) -> Self:
        """The same flow, with whatever its field closes over among its leaves."""
        field = hoisted(self.velocity, jnp.zeros((), state.dtype), state)
        return replaced(self, field=field, params=None)

    def with_params(self, params: PyTree) -> Self:
        return replaced(self, params=as_params(params, self.params))

    def stamped(self, dimension: int) -> Self:
        self.space.require_dimension(dimension)
        field, params = stamp_function(_some_velocity, self.field, self.params, dimension)
        return replaced(self, field=field, params=params)

    def refined(self, tolerance: Numbers | float) -> Self:
        return replaced(self, tolerance=np.asarray(tolerance, float))

    def sampled(self, dt: Numbers) -> Self:
        """The same flow, sampled at another interval."""
        return replaced(self, dt=dt)

    def adaptive(self) -> Self:
        """The same flow, choosing its own steps: with the default solver, if its own cannot."""
        solver = self.solver if has_estimate(self.solver) else diffrax.Tsit5()
        return self if self.substeps is None else replaced(self, solver=solver, substeps=None)

    def of_high_order(self) -> Self:
        """The same flow, with a solver that can reach any tolerance."""
        implicit = isinstance(self.solver, diffrax.AbstractImplicitSolver)
        better = diffrax.Kvaerno5() if implicit else diffrax.Tsit5()
        return self if orders(self.solver)[0] >= 5 else replaced(self, solver=better)

    def precise(self) -> Self:
        return (self if self.substeps else self.of_high_order()).refined(10 * _TIGHTEST)

    def survey(self, dimension: int) -> switches.Survey:
        """Whether the field is driven, and how smooth it is."""
        return analysed(_survey, self, np.zeros(()), np.zeros(dimension))

    def is_driven(self, dimension: int) -> bool:
        return self.survey(dimension).driven

    @in_float64
    def require_time_invariance(self, state: Numbers) -> None:
        if not (is_eager() and self.is_driven(len(state))):
            return
        first, *later = (advance_batch(self, state[None], i) for i in (0, 1, 2, 37))
        change = np.abs([self.space.difference(sample.state, first.state) for sample in later]).max(
            axis=0
        )
        if np.any(change > 10 * max(self.tolerance, ACCURACY) * np.asarray(first.size)):
            raise ChaosError(
                f"This flow is driven, and its map over dt = {self.dt:g} changes from one step to "
                f"the next (by {change.max():.2g}). Set `dt` to the period of the drive."
            )

    @in_float64
    def audited(self, states: Numbers, index: int = 0) -> "Flow":
        if not is_eager():
            return self
        self.require_periodic_field(states)
        return self if self.substeps else tightened(self, lambda flow: flow, states, index, np.max)

    def require_periodic_field(self, states: Numbers) -> None:
        """Raise if a whole turn of some angle changes the field at these `(n, d)` states."""
        if not self.angles:
            return
        # Off the states themselves, where a symmetry could hide a wrong period.
        periods = self.space.periods(states.shape[1])
        states = states[:FEW] + 0.0731 * periods
        here = over_batch(_motion, (self,), (states,), FEW, len(periods))
        for angle in self.angles:
            turned = states + periods * (np.arange(len(periods)) == angle)
            change = over_batch(_motion, (self,), (turned,), FEW, len(periods)) - here
            if np.any(
                np.abs(change) > 1e-4 * np.abs(here).max(axis=0) + 1e-12 * np.abs(here).max()
            ):
                raise ChaosError(
                    f"`angles` gives component {angle} the period {periods[angle]:g}, but the "
                    "field is different one such period on. Check the period and the component."
                )

    def require_accuracy(self, inaccurate: Numbers, dimension: int) -> None:
        if is_traced(inaccurate) or not np.any(inaccurate):
            return
        stiff = "pass an implicit `solver`, such as diffrax.Kvaerno5()"
        if self.substeps is not None:
            cause = f"Give the flow more `substeps`, or none so that it adapts. If stiff, {stiff}."
        elif self.survey(dimension).abrupt:
            cause = (
                "The state may be sliding along a jump of the field, as under dry friction. Smooth "
                "the jump, as with tanh(v / width) for sign(v), or step across it with "
                f"`solver=diffrax.Euler()` and many `substeps`. If the flow is stiff, {stiff}."
            )
        elif orders(self.solver)[0] < 4:
            cause = "The order of its `solver` is too low: use the default, or raise `tolerance`."
        else:
            cause = (
                f"A sample took over {MAX_STEPS:,} steps, or the field was not finite. Shorten "
                f"`dt` or, if the flow is stiff, {stiff}."
            )
        raise ChaosError(
            f"The integration is inaccurate for {np.sum(inaccurate):,} of {np.size(inaccurate):,} "
            f"starts. {cause}"
        )

    def require_sample(self, sample: Sample) -> None:
        super().require_sample(sample)
        if not is_traced(sample) and not (finite := np.isfinite(sample.state).all(axis=1)).all():
            raise ChaosError(
                f"The orbit from state number {np.argmin(finite)} diverges within one sample."
            )

    def __repr__(self) -> str:
        return f"Flow({describe(self.field, self.params)}, dt={self.dt})"


def _velocity(field: Callable, params: PyTree, time: Scalar | float, state: State) -> State:
    return evaluate("field(t, state, params)", lambda s: field(time, s, params), state)


def _some_velocity(field: Callable, params: PyTree, state: State) -> State:
    """The velocity at a time that is just as unknown as the state, for tracing."""
    return _velocity(field, params, state.sum(), state)


def _motion(flow: Flow, state: State) -> State:
    return flow.velocity(0 * flow.dt, state) * flow.dt


def _survey(flow: Flow, time: Scalar, state: State) -> switches.Survey:
    return switches.survey(flow.velocity, time, state)


def tightened(
    flow: Flow, sampler: Callable[[Flow], System], states: Numbers, index: int, worst: Callable
) -> Flow:
    """The flow, at a tolerance at which the samples of `sampler(flow)` keep its promise.

    Chaos can amplify errors within a sample, so a few are compared with a tighter integration.
    `worst` makes one figure of their errors.
    """
    states, promised = states[:: -(-len(states) // FEW)], max(flow.tolerance, ACCURACY)
    error = 0.0
    while True:
        pair = flow, flow.of_high_order().refined(flow.tolerance / 100)
        usual, tight = (advance_batch(sampler(each), states, index) for each in pair)
        errors = sampler(flow).space.difference(usual.state, tight.state)
        errors = (np.abs(errors) / usual.size).max(axis=1)
        # A run that is flagged says nothing of this error, and is reported by whoever uses it.
        errors = errors[np.isfinite(errors) & ~np.logical_or(usual.inaccurate, tight.inaccurate)]
        error = worst(errors) if len(errors) else error
        if error <= promised:
            return flow
        if flow.tolerance <= _TIGHTEST or not len(errors):
            raise ChaosError(
                f"The integration is inaccurate: errors grow to {error:.1e} of a component's size "
                "within one sample, and smaller steps do not cure it. Shorten `dt`."
            )
        flow = flow.refined(max(flow.tolerance * promised / error / 4, _TIGHTEST))


@differentiable
def _adaptive_sample(
    probed: bool, flow: Flow, state: State, index: Index, force: State | None
) -> Sample:
    return flow.integrator(state, index * flow.dt, force).in_adaptive_steps(probed)
