"""Periodic orbits, sections and Lyapunov spectra, against published values and mathematics."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import chaosjax as cx

# Viswanath, Nonlinearity 16, 1035: LR, LLR, LLLR and LLRR.
LORENZ_PERIODS = [1.5586522107162, 2.3059072639398, 3.0235837034339, 3.0842767758221]
HENON_COUNTS = dict(enumerate([2, 1, 0, 1, 0, 2, 4, 7, 6, 10, 14, 19, 32, 44], 1))
LORENZ = cx.systems.Lorenz()


@pytest.mark.parametrize("period", [1, 3, 8, 14])
def test_henon_has_its_known_orbits(henon, period):
    orbits = cx.periodic_orbits(henon, period)
    assert len(orbits) == HENON_COUNTS[period]
    for orbit in orbits:
        np.testing.assert_allclose(henon(orbit.points), np.roll(orbit.points, -1, 0), atol=1e-12)
        assert np.prod(orbit.multipliers) == pytest.approx((-0.3) ** period, rel=1e-6)


def test_the_full_logistic_map_has_an_orbit_for_each_binary_necklace():
    orbits = cx.periodic_orbits(cx.systems.Logistic(), 10)
    assert len(orbits) == (2**10 - 2**5 - 2**2 + 2) // 10
    np.testing.assert_allclose([abs(orbit.multipliers[0]) for orbit in orbits], 2**10, rtol=1e-6)


def test_one_orbit_is_refined_and_a_shorter_one_is_refused(henon, goal):
    root = np.sqrt(4 * 1.4 - 3 * 0.7**2)
    orbit = cx.periodic_orbit(henon, [1, -0.1], period=2)
    np.testing.assert_allclose(orbit.points[:, 0], (0.7 + np.array([root, -root])) / 2.8)
    with pytest.raises(cx.ChaosError, match="shorter period"):
        cx.periodic_orbit(henon, goal + 1e-3, period=2)


@pytest.mark.slow
def test_lorenz_has_its_published_cycles():
    cycles = cx.periodic_orbits(LORENZ, 3.1)
    expected = np.repeat(LORENZ_PERIODS, [1, 2, 2, 1])  # LLR and LLLR have mirror images.
    np.testing.assert_allclose([cycle.period for cycle in cycles], expected, atol=1e-8, rtol=0)
    for cycle in cycles:
        assert cycle.multipliers[1] == pytest.approx(1, abs=1e-7)
        assert np.log(np.prod(cycle.multipliers)) == pytest.approx(-41 / 3 * cycle.period, rel=1e-4)
    with pytest.raises(cx.ChaosError, match="through a section"):
        cx.targets_from_series(cycles[0].points, cycles[0])


@pytest.mark.parametrize(
    "plane", [{"component": 2, "value": 27, "direction": -1}, {"normal": [1, -2, 0.5], "value": 10}]
)
@pytest.mark.slow
def test_a_section_is_the_next_crossing_in_its_direction(plane):
    section = cx.Section(LORENZ, **plane)
    normal = plane.get("normal", [0, 0, 1])

    def event(t, s):
        return np.dot(normal, s) - plane["value"]

    event.direction = plane.get("direction", 1)
    field = jax.jit(lambda t, s: LORENZ.velocity(t, s))
    series = np.asarray(cx.trajectory(section, steps=9))
    for state, following in itertools.pairwise(series):
        start = section.lift(state)
        exact = solve_ivp(field, (0, 4), start, "DOP853", events=event, rtol=1e-11, atol=1e-11)
        crossing = exact.y_events[0][exact.t_events[0] > 1e-6][0]
        np.testing.assert_allclose(section.lift(following), crossing, atol=1e-6 * 27)


def test_a_section_sees_a_graze_and_flags_an_orbit_that_never_returns():
    circles = cx.Flow(lambda t, s, p: jnp.array([-s[1], s[0]]))
    grazed = cx.Section(circles, 0, 0.999)
    height = -np.sqrt(1 - 0.999**2)
    assert grazed([height]).item() == pytest.approx(height, rel=1e-3)

    spiral = cx.Flow(lambda t, s, p: jnp.array([-s[1], s[0]]) - 0.1 * s)
    result = cx.simulate(
        cx.Section(spiral, 0, 1.0),
        cx.NoControl(0),
        [-1e6, -0.1],
        steps=3,
        tol=1,
        dwell=1,
        check=False,
    )
    assert result.escaped.tolist() == [False, True]
    with pytest.raises(cx.ChaosError, match="never crosses"):
        cx.Section(LORENZ, 2, 500)


@pytest.mark.parametrize(
    ("name", "expected", "error", "total"),
    [
        ("Logistic", [np.log(2)], 1e-3, None),
        ("Tent", [np.log(1.99)], 1e-9, None),
        ("Henon", [0.41922, -1.62319], 2e-3, np.log(0.3)),
        ("Ikeda", [0.50752, -0.71824], 3e-3, 2 * np.log(0.9)),
        ("Lorenz", [0.9056, 0, -14.5723], 5e-3, -41 / 3),
        ("Rossler", [0.0714, 0, -5.3943], 3e-3, None),
    ],
)
@pytest.mark.slow
def test_spectra_are_the_published_ones(name, expected, error, total):
    system = getattr(cx.systems, name)()
    starts = np.linspace(1, 1.01, 16)[:, None] * system.start
    spectrum = cx.lyapunov(system, starts, steps=30_000, discard=1000).mean(axis=0)
    np.testing.assert_allclose(spectrum, expected, atol=error, rtol=1e-3)  # The sampling error.
    assert total is None or spectrum.sum() == pytest.approx(total, rel=1e-6)


def test_a_decay_keeps_its_exponent_long_after_it_underflows():
    decay = cx.Flow(lambda t, s, p: -s, dt=30.0)
    np.testing.assert_allclose(
        cx.lyapunov(decay, [[1.0], [-2.0]], steps=500), [[-1], [-1]], rtol=1e-6
    )


def test_a_linear_map_has_the_logarithms_of_its_eigenvalues():
    rng = np.random.default_rng(0)
    sizes, basis = np.array([0.9, 0.7, 0.5, 0.3, 0.1]), rng.normal(size=(5, 5))
    matrix = basis * sizes @ np.linalg.inv(basis)
    spectrum = cx.lyapunov(cx.Map(lambda s, m: m @ s, matrix), np.ones(5), steps=100)
    np.testing.assert_allclose(spectrum, np.log(sizes), atol=1e-9)


def test_an_orbit_off_the_attractor_can_be_left_out(henon, goal):
    assert len(cx.periodic_orbits(henon, 1)) == 2
    (kept,) = cx.periodic_orbits(henon, 1, within=0.01)
    np.testing.assert_allclose(kept.points[0], goal)


def test_a_fixed_point_at_the_origin_is_exact_and_can_be_held():
    system = cx.Map(lambda s, p: 2.7 * s - s**3, start=0.5)
    origin = cx.fixed_point(system, 0.1)
    assert not origin.points.any()
    assert cx.OGY(system, 1e-40, cx.Kick(0.1))(0.01) == pytest.approx(-0.01)


def test_every_multiplier_of_a_long_orbit_has_its_digits():
    """Hénon's map drives a spiral and a decay, in coordinates that mix them all."""
    mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]

    def step(state, _):
        x, y, a, b, c = mixing.T @ state
        return mixing @ jnp.array([1 - 1.4 * x * x + y, 0.3 * x, x - 0.02 * b, 0.02 * a, 1e-3 * c])

    (own,) = cx.periodic_orbits(cx.systems.Henon(), 4)
    orbit = cx.periodic_orbit(cx.Map(step), np.pad(own.points, ((0, 0), (0, 3))) @ mixing.T)
    np.testing.assert_allclose(orbit.multipliers, [*own.multipliers, *[0.02**4] * 2, 1e-12], 1e-7)


def test_equal_steps_keep_an_exponent_that_a_sample_swamps():
    flow = cx.Flow(lambda t, s, p: np.array([[-31, 29], [29, -31]]) @ s, dt=1.0, substeps=2000)
    np.testing.assert_allclose(cx.lyapunov(flow, [1.0, 0.0], steps=9), [-2, -60], rtol=1e-5)


def test_a_driven_flow_has_no_section_even_without_a_start():
    with pytest.raises(cx.ChaosError, match="needs an autonomous flow"):
        cx.Section(cx.Flow(cx.systems.Duffing().field, cx.systems.Duffing().params), 0)([1.0])
