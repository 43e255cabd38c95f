"""No result depends on the units of any one component, or on how far from zero it lies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import chaosjax as cx

HENON, LORENZ = cx.systems.Henon(), cx.systems.Lorenz()


def henon(s, p):
    return p["units"] * HENON.f(s / p["units"], p)


def lorenz(t, s, p):
    return p["units"] * LORENZ.field(t, s / p["units"], p)


def rescaled(system, units, **options):
    params, start = {**system.params, "units": units}, units * system.start
    if system is HENON:
        return cx.Map(henon, params, start)
    return cx.Flow(lorenz, params, system.dt, start, **options)


def in_any_units(size):
    """Gives a test the units of each component, the two extremes among them."""
    powers = st.lists(st.floats(-9, 9), min_size=size, max_size=size)
    extremes = np.resize([1e-9, 1e9], size)
    drawn = given(units=powers.map(lambda powers: 10.0 ** np.array(powers)))
    return lambda test: example(units=extremes)(example(units=1 / extremes)(drawn(test)))


STATES = np.asarray(cx.trajectory(LORENZ, steps=12, discard=50))
IMAGES = np.asarray(cx.systems.Lorenz(tolerance=1e-11)(STATES))


@pytest.mark.parametrize("options", [{}, {"substeps": 20}])
@in_any_units(3)
def test_a_sample(options, units):
    found = rescaled(LORENZ, units, **options)(units * STATES) / units
    np.testing.assert_array_less(np.abs(found - IMAGES), 1e-6 * np.abs([STATES, IMAGES]).max(0))


@in_any_units(3)
def test_too_few_equal_steps_are_flagged(units):
    def beside_a_constant(t, s, p):
        return jnp.append(lorenz(t, s[:3], p), 0)

    flow = cx.Flow(beside_a_constant, {**LORENZ.params, "units": units}, substeps=1)
    with pytest.raises(cx.ChaosError, match="more `substeps`"):
        flow(np.column_stack([units * STATES, np.full(12, 300)]))


@in_any_units(3)
@pytest.mark.slow
def test_an_equilibrium_and_a_cycle(units):
    flow = rescaled(LORENZ, units)
    point = cx.fixed_point(flow, units * [8, 8, 25])
    np.testing.assert_allclose(point.points[0] / units, [72**0.5, 72**0.5, 27], rtol=1e-12)
    rates = np.roots([1, 41 / 3, 304 / 3, 1440])
    np.testing.assert_allclose(np.sort(point.multipliers), np.sort(np.exp(0.1 * rates)), rtol=1e-8)
    cycle = cx.periodic_orbit(flow, units * [-13.7, -19.5, 27], period=1.56)
    assert cycle.period == pytest.approx(1.5586522107162, rel=1e-9)
    assert cycle.multipliers[1] == pytest.approx(1, abs=1e-7)


@in_any_units(2)
def test_orbits_of_a_map(units):
    system = rescaled(HENON, units)
    point = cx.fixed_point(system, units * [0.6, 0])
    np.testing.assert_allclose(point.points[0] / units, [0.6313544770895, 0.1894063431269])
    np.testing.assert_allclose(point.multipliers, [-1.9237388581534, 0.1559463223028])
    assert len(cx.periodic_orbits(system, 6, guesses=512)) == 2


@in_any_units(2)
def test_exponents_of_a_map(units):
    """Over so few steps that rounding cannot part the orbits, and from a start with a zero."""
    found = cx.lyapunov(rescaled(HENON, units), units * [0.1, 0], steps=20, discard=20)
    np.testing.assert_allclose(found, cx.lyapunov(HENON, [0.1, 0], steps=20, discard=20), 1e-6)


@in_any_units(3)
@pytest.mark.slow
def test_exponents_of_a_flow(units):
    found = cx.lyapunov(rescaled(LORENZ, units), steps=30, discard=10)
    np.testing.assert_allclose(found, cx.lyapunov(LORENZ, steps=30, discard=10), atol=1e-4)


@pytest.mark.parametrize("made", [cx.OGY, cx.LQR])
@in_any_units(2)
@settings(max_examples=4)
def test_a_controller_and_its_run(made, starts, units):
    def run(units):
        system = rescaled(HENON, units)
        controller = made(system, units * [0.6314, 0.1894], cx.Knob("a", 0.3))
        some = units * np.vstack([starts[:999], [[0, 0], [3, 0]]])
        return cx.simulate(system, controller, some, steps=25, tol=0.01 * units, dwell=5)

    found, expected = run(units), run(np.ones(2))
    assert expected.held.sum() > 5 and expected.escaped.tolist() == [False] * 1000 + [True]
    for name in ("capture_time", "escaped", "effort"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-4, 1e-9)


@pytest.mark.slow
def test_an_attractor_beside_a_large_constant():
    def field(t, s, p):
        return jnp.append(1e-6 * LORENZ.field(t, 1e6 * s[:3], LORENZ.params), 0.1 * (300 - s[3]))

    flow = cx.Flow(field, start=[1e-6, 1e-6, 2e-5, 300])
    spread = 1e6 * cx.sample_attractor(flow, 1000).std(axis=0)[:3]
    np.testing.assert_allclose(spread, [7.92, 9.01, 8.62], rtol=0.1)


def test_phases_far_from_zero_are_as_right_as_near_it():
    def rotors(t, s, p):
        return jnp.array([3.0, 1.0]) + 1.5 * jnp.sin(s[::-1] - s)

    flow, starts = cx.Flow(rotors, dt=3.0), np.random.default_rng(0).uniform(0, 6, (9, 2))
    turns = 2 * np.pi * 20_000
    np.testing.assert_allclose(flow(starts + turns) - turns, flow(starts), atol=2e-5, rtol=0)


def test_a_population_grows_from_one_to_billions():
    flow = cx.Flow(lambda t, s, p: s * (1 - s / 5e9), dt=1.0, start=[1.0])
    assert cx.trajectory(flow, steps=60)[-1, 0] == pytest.approx(5e9)
    np.testing.assert_allclose(cx.sample_attractor(flow, 9), 5e9, rtol=1e-5)
    with pytest.raises(cx.ChaosError, match="diverges"):
        cx.sample_attractor(cx.Map(lambda s, p: 1.008 * s, start=[1.0]), 9, jax.random.key(1))


def test_a_population_that_all_but_dies_out_has_an_attractor():
    ricker = cx.Map(lambda s, p: s * jnp.exp(4 * (1 - s)), start=[0.3])
    assert cx.sample_attractor(ricker, 2000).min() > 0


def test_a_section_through_a_component_far_from_zero():
    def rossler(t, s, p):
        x, y, z = (s[0] - 300) / 1e-4, s[1], s[2]
        return (-y - z) * 1e-4, x + 0.2 * y, 0.2 + z * (x - 5.7)

    point = cx.fixed_point(cx.Section(cx.Flow(rossler), 0, 300), [-8.4, 0.03])
    np.testing.assert_allclose(point.points[0], [-8.38094174, 0.02959006], rtol=1e-6)
