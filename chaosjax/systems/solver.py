"""Diffrax solvers, prepared for stepping many small states."""

from typing import Any, ClassVar

import diffrax
import equinox as eqx
import optimistix as optx
from jax import Array

from ..core import lanes


class Unrolled(diffrax.AbstractAdaptiveSolver):
    """An explicit Runge–Kutta solver of Diffrax's, with its stages written out.

    The stock solvers loop over their stages, which is several times slower on small states and
    differentiable in one mode only. The tableau, and so the answer, is the same.
    """

    solver: diffrax.AbstractERK
    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int | None:
        return self.solver.order(terms)

    def func(self, terms: Any, t0: Any, y0: Array, args: Any) -> Array:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any) -> Array | None:
        """The first slope, where the tableau hands one from step to step."""
        return terms.vf(t0, y0, args) if self.solver.tableau.fsal else None  # type: ignore[union-attr]

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Array, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        tableau: Any = self.solver.tableau
        h = t1 - t0
        reuse = tableau.fsal and made_jump is False
        slopes = [solver_state if reuse else terms.vf(t0, y0, args)]

        def increment(weights: Any) -> Array:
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


def prepared(solver: diffrax.AbstractSolver, rtol: Array, atol: Array) -> diffrax.AbstractSolver:
    """Fill in what `diffeqsolve` would, so that the solver can be stepped by hand."""
    if isinstance(solver, diffrax.AbstractERK):
        return Unrolled(solver)
    if isinstance(solver, diffrax.AbstractImplicitSolver):
        finder = diffrax.VeryChord(rtol, atol, norm=optx.max_norm)  # type: ignore[arg-type]
        solver = eqx.tree_at(lambda s: s.root_finder, solver, finder)
    if isinstance(solver, diffrax.AbstractRungeKutta):
        solver = eqx.tree_at(lambda s: s.scan_kind, solver, "lax", is_leaf=lambda x: x is None)
    return solver
