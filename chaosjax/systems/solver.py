"""Diffrax solvers, prepared for stepping many small states."""

import typing
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jax import Array, lax
from jaxtyping import Float, PyTree

from ..core import lanes
from ..core.checks import ChaosError
from ..core.types import Numbers, Scalar, State

# A vector field, `(time, state) -> velocity`.
Field = Callable[[Scalar, State], State]
# A time, as Diffrax may pass it.
Time: TypeAlias = float | Numbers

# What an implicit solver's tolerances are until `diffeqsolve` fills them in.
_UNSET = diffrax.Kvaerno5().root_finder.rtol  # type: ignore[attr-defined]


class Unrolled(diffrax.AbstractAdaptiveSolver):
    """An explicit Runge–Kutta solver of Diffrax's, with its stages written out.

    The stock solvers loop over their stages, which is several times slower on small states and
    differentiable in one mode only. The tableau, and so the answer, is the same.
    """

    solver: diffrax.AbstractERK
    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: diffrax.ODETerm) -> int | None:
        return self.solver.order(terms)

    def func(self, terms: diffrax.ODETerm, t0: Time, y0: State, args: PyTree) -> State:
        return terms.vf(t0, y0, args)

    def init(
        self, terms: diffrax.ODETerm, t0: Time, t1: Time, y0: State, args: PyTree
    ) -> State | None:
        """The first slope, if the tableau reuses each step's last slope ("first same as last")."""
        return terms.vf(t0, y0, args) if self.solver.tableau.fsal else None  # type: ignore[union-attr]

    def step(
        self,
        terms: diffrax.ODETerm,
        t0: Time,
        t1: Time,
        y0: State,
        args: PyTree,
        solver_state: PyTree,
        made_jump: bool | Numbers,
    ) -> tuple:
        tableau: diffrax.ButcherTableau = self.solver.tableau  # type: ignore[assignment]
        h = t1 - t0
        reuse = tableau.fsal and made_jump is False
        slopes = [solver_state if reuse else terms.vf(t0, y0, args)]

        def increment(weights: Float[np.ndarray, " stages"]) -> State:
            first, *rest = (float(w) * k for w, k in zip(weights, slopes, strict=True) if w)
            return h * sum(rest, first)

        for weights, fraction in zip(tableau.a_lower, tableau.c, strict=True):
            y1 = lanes.stored(y0 + increment(weights))
            slopes.append(lanes.stored(terms.vf(t0 + float(fraction) * h, y1, args)))
        if not tableau.ssal:
            y1 = y0 + increment(tableau.b_sol)
        handed_on = slopes[-1] if tableau.fsal else None
        dense = {"y0": y0, "y1": y1}
        return y1, increment(tableau.b_error), dense, handed_on, diffrax.RESULTS.successful


class Stepper:
    """One step at a time of any Diffrax solver, on `ds/dt = field(t, s)`.

    A solver for a pair of states takes the two halves of ours. One for an explicit and an implicit
    term treats the whole field implicitly, and one for a stochastic equation gets no noise. `rtol`
    and `atol` are for the root finder of an implicit one, unless the user has set its own.
    """

    def __init__(
        self, field: Field, solver: diffrax.AbstractSolver, dimension: int, rtol: Array, atol: Array
    ) -> None:
        self.field, self.half = field, dimension // 2
        self.paired = isinstance(solver.term_structure, tuple)
        self.estimates, (self.order, self.error_order) = has_estimate(solver), orders(solver)
        # Local extrapolation: most solvers continue from a solution of a higher order than the one
        # whose error they estimate.
        self.extrapolates = self.error_order <= self.order
        self.solver = _prepared(solver, *lax.stop_gradient((rtol, atol)))

    def init(self, t0: Scalar, t1: Scalar, state: State) -> PyTree:
        """The solver's internal state, called its memory here, which it keeps from step to step."""
        return self.solver.init(self._terms(state), t0, t1, self._parts(state), None)

    def step(
        self, t0: Scalar, t1: Scalar, state: State, memory: PyTree
    ) -> tuple[State, State, PyTree]:
        """The state, the size of each component's error estimate, and the memory."""
        parts, error, _, memory, result = self.solver.step(
            self._terms(state), t0, t1, self._parts(state), None, memory, False
        )
        following = self._whole(parts)
        error = jnp.abs(self._whole(error)) if self.estimates else jnp.zeros_like(state)
        if not isinstance(self.solver, Unrolled):
            error = jnp.where(result == diffrax.RESULTS.successful, error, jnp.inf)
        return following, lax.stop_gradient(error), memory

    def _parts(self, state: Array) -> PyTree:
        return (state[: self.half], state[self.half :]) if self.paired else state

    def _whole(self, parts: PyTree) -> Array:
        return jnp.concatenate(parts) if self.paired else parts

    def _terms(self, state: Array) -> PyTree[diffrax.AbstractTerm]:
        if self.paired:  # Each half moves by the latest value of the other.
            first, second = self._parts(state)
            return (
                diffrax.ODETerm(lambda t, v, _: self.field(t, jnp.append(first, v))[: self.half]),
                diffrax.ODETerm(lambda t, x, _: self.field(t, jnp.append(x, second))[self.half :]),
            )
        whole: diffrax.ODETerm = diffrax.ODETerm(lambda t, s, _: self.field(t, s))
        if typing.get_origin(self.solver.term_structure) is not diffrax.MultiTerm:
            return whole
        if isinstance(self.solver, diffrax.AbstractRungeKutta):
            return diffrax.MultiTerm(diffrax.ODETerm(lambda t, s, _: jnp.zeros_like(s)), whole)
        silent: diffrax.ControlTerm = diffrax.ControlTerm(
            lambda t, s, _: jnp.zeros_like(state), _NoNoise()
        )
        return diffrax.MultiTerm(whole, silent)


class _NoNoise(diffrax.AbstractPath):
    """A Brownian path that stays at zero."""

    t0: ClassVar = -np.inf
    t1: ClassVar = np.inf

    def evaluate(
        self, t0: Time, t1: Time | None = None, left: bool = True, use_levy: bool = False
    ) -> Array | diffrax.SpaceTimeTimeLevyArea:
        span = t1 - t0  # type: ignore[operator]
        zero = jnp.zeros_like(span)
        return diffrax.SpaceTimeTimeLevyArea(span, zero, zero, zero) if use_levy else zero


def orders(solver: diffrax.AbstractSolver) -> tuple[int, float]:
    """The order of the solver, and the power of the step that its error estimate goes with."""
    term: diffrax.ODETerm = diffrax.ODETerm(lambda t, s, _: s)
    if isinstance(solver, diffrax.ItoMilstein | diffrax.StratonovichMilstein):
        return 1, 1  # With no noise they are Euler's method, but Diffrax gives no order.
    order = solver.order(term) or 1
    return order, solver.error_order(term) or order  # type: ignore[return-value]


def has_estimate(solver: diffrax.AbstractSolver) -> bool:
    """Whether the solver estimates its error. The stochastic ones do so only for the noise."""
    stochastic = issubclass(type(solver), diffrax.AbstractSRK)
    return isinstance(solver, diffrax.AbstractAdaptiveSolver) and not stochastic


def require_usable(solver: diffrax.AbstractSolver) -> None:
    if isinstance(solver, diffrax.AbstractFosterLangevinSRK):
        raise ChaosError(
            f"`solver` is {type(solver).__name__}, which solves only Langevin's stochastic "
            "equation, and a flow is an ordinary one. Pass one such as diffrax.Tsit5()."
        )


def _residual(changes: PyTree) -> Array:
    """The maximum norm, in units of the tolerance, but zero where it is negligible.

    Otherwise a root finder takes two changes that are both rounding for a failure to converge.
    """
    size = optx.max_norm(changes)
    # A change of a thousandth of the tolerance cannot matter to the step's accuracy.
    return jnp.where(size < 1e-3, 0, size)


def _prepared(solver: diffrax.AbstractSolver, rtol: Array, atol: Array) -> diffrax.AbstractSolver:
    """Fill in what `diffeqsolve` would, so that the solver can be stepped by hand."""
    # Diffrax's `isinstance` looks through a wrapper, so those are opened first.
    if issubclass(type(solver), diffrax.AbstractWrappedSolver):
        inner = _prepared(solver.solver, rtol, atol)  # type: ignore[attr-defined]
        return eqx.tree_at(lambda s: s.solver, solver, inner)
    if isinstance(solver, diffrax.AbstractERK) and type(solver).step is diffrax.AbstractERK.step:
        return Unrolled(solver)
    if isinstance(solver, diffrax.AbstractImplicitSolver):
        settings = {"rtol": rtol, "atol": atol, "norm": _residual}
        unset = [name for name in settings if getattr(solver.root_finder, name) is _UNSET]
        values = [settings[name] for name in unset]
        solver = eqx.tree_at(lambda s: [getattr(s.root_finder, n) for n in unset], solver, values)
    if isinstance(solver, diffrax.AbstractRungeKutta):
        solver = eqx.tree_at(lambda s: s.scan_kind, solver, "lax", is_leaf=lambda x: x is None)
    return solver
