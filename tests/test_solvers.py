"""Every solver of Diffrax's, and the fields that are hard on an error estimate."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
import pytest
import scipy.integrate
import scipy.linalg
from support import slow_but

import chaosjax as cx
from chaosjax.systems.solver import has_estimate

MATRIX, START = np.array([[0, 1], [-4, -0.3]]), np.array([1.0, 0.0])
EXACT = scipy.linalg.expm(0.5 * MATRIX) @ START
LANGEVIN = {"ALIGN", "QUICSORT", "ShOULD"}
SOLVERS = {
    name: kind()
    for name, kind in vars(diffrax).items()
    if isinstance(kind, type) and issubclass(kind, diffrax.AbstractSolver)
    if not name.startswith("Abstract") and name not in {"HalfSolver", *LANGEVIN}
} | {
    f"HalfSolver({kind.__name__})": diffrax.HalfSolver(kind())
    for kind in (diffrax.Euler, diffrax.Tsit5, diffrax.Kvaerno3, diffrax.SemiImplicitEuler)
}
# One of each structure is enough for the quick tests.
QUICK = "EulerHeun HalfSolver(Tsit5) Heun KenCarp4 SemiImplicitEuler".split()


def linear(t, s, p):
    return MATRIX @ s


@pytest.mark.parametrize("name", slow_but(SOLVERS, *QUICK))
def test_any_solver_solves(name):
    solver = SOLVERS[name]
    adapts = has_estimate(solver)
    flow = cx.Flow(linear, dt=0.5, solver=solver, substeps=None if adapts else 20_000)
    np.testing.assert_allclose(flow(START), EXACT, atol=2e-6 if adapts else 2e-4, rtol=0)


def test_a_solver_for_another_equation_is_named():
    with pytest.raises(cx.ChaosError, match="Langevin"):
        cx.Flow(linear, solver=diffrax.ALIGN(), substeps=9)


def test_a_root_finder_is_kept():
    used = []

    class Noting(optx.Newton):
        def init(self, *arguments, **options):
            used.append(self.rtol)
            return super().init(*arguments, **options)

    solver = diffrax.Kvaerno5(root_finder=Noting(rtol=3e-9, atol=1e-11))
    flow = cx.Flow(linear, dt=0.5, solver=solver, substeps=50)
    np.testing.assert_allclose(flow(START), EXACT, atol=1e-6)
    assert set(used) == {3e-9}


def test_a_solver_of_a_low_order_follows_lorenz():
    start = cx.systems.Lorenz().start
    found = cx.systems.Lorenz(solver=diffrax.Heun())(start)
    np.testing.assert_allclose(found, cx.systems.Lorenz(tolerance=1e-10)(start), rtol=2e-6)


def test_a_stiff_reaction_keeps_its_smallest_species():
    def robertson(t, s, p):
        slow, fast = 0.04 * s[0] - 1e4 * s[1] * s[2], 3e7 * s[1] ** 2
        return -slow, slow - fast, fast

    field = jax.jit(lambda t, s: jnp.array(robertson(t, s, None)))
    exact = scipy.integrate.solve_ivp(field, (0, 40), [1, 0, 0], "Radau", rtol=1e-9, atol=1e-14)
    found = cx.Flow(robertson, dt=40.0, solver=diffrax.Kvaerno5())([1, 0, 0])
    np.testing.assert_allclose(found, exact.y[:, -1], rtol=5e-6)


def test_growth_is_followed_and_a_blow_up_is_named():
    assert cx.Flow(lambda t, s, p: np.log(1e40) * s, dt=1.0)([1.0]) == pytest.approx(1e40, rel=1e-6)
    with pytest.raises(cx.ChaosError, match="number 1 diverges within one sample"):
        cx.Flow(lambda t, s, p: s * s, dt=1.0)([[0.5], [2.0]])


def test_a_chain_at_rest_is_woken_link_by_link():
    matrix = np.eye(40, k=1) + np.eye(40, k=-1) - 2 * np.eye(40)
    found = cx.Flow(lambda t, s, p: matrix @ s, dt=2.0)(np.eye(40)[0])
    np.testing.assert_allclose(found[:15], scipy.linalg.expm(2 * matrix)[:15, 0], rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"substeps": 40}, {"solver": diffrax.Kvaerno5()}])
@pytest.mark.parametrize(
    "field",
    [
        lambda t, s, p: (s[1], 1 - jnp.exp(s[0]) - s[1]),
        lambda t, s, p: (s[1], jnp.sin(s[0] + np.pi) - s[1]),
        lambda t, s, p: (s[1], 10 * (0.981 - s[0]) - 9.81 - 2 * s[1]),
    ],
)
@pytest.mark.slow
def test_a_component_that_is_only_rounding_is_not_chased(field, options):
    series = cx.trajectory(cx.Flow(field, dt=0.5, **options), [0.5, 0], steps=400)
    assert np.abs(series[-1]).max() < 1e-14


def test_a_spectral_field_with_modes_at_the_level_of_rounding():
    waves = np.arange(17)

    def burgers(t, modes, p):
        u = jnp.fft.irfft(-1j * modes)
        return jnp.imag(0.5j * waves * jnp.fft.rfft(u * u)) - waves**2 * modes

    # So small a wave decays as a linear one.
    series = cx.trajectory(cx.Flow(burgers, dt=0.1), 1e-3 * np.eye(17)[1], steps=11)
    assert series[-1, 1] == pytest.approx(1e-3 / np.e, rel=1e-5)


def test_a_blow_up_is_given_up_long_before_the_most_steps():
    flow = cx.Flow(lambda t, s, p: jnp.array([s[1], s[2], s[1] ** 2 - 2 * s[2] - s[0]]), dt=0.5)
    integrator = flow.integrator(jnp.array([-9.0, 1, 9]), 0, None, height=lambda s: s[1])
    end = jax.lax.while_loop(
        lambda at: at.step_size > 0,
        lambda at: integrator.attempt(at, 99.0),
        integrator.begin(False),
    )
    assert integrator.has_blown_up(end.point) and end.attempts < 2000
