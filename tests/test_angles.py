"""Angles. Most tests put the goal on the cut, and compare with the same system cut elsewhere."""

import itertools

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from support import QUICK_NODES, quick_design, slow_but

import chaosjax as cx
from chaosjax.systems.space import Space

TURN = 2 * np.pi


def rotor(s, p):
    momentum = 0.5 * s[1] + p["k"] * jnp.sin(s[0] + np.pi)
    return jnp.array([s[0] + momentum, momentum])


# A kicked rotor, whose fixed point at (0, 0) lies on the first one's cut.
ON_CUT = cx.Map(rotor, {"k": 6.0}, [1.0, 1.0], angles={0: TURN})
OFF_CUT = cx.Map(rotor, {"k": 6.0}, [1.0, 1.0], angles={0: (-np.pi, np.pi)})
ORIGIN, KICK = np.zeros(2), cx.Kick(0.05)


def apart(a, b):
    """The distance between angles, by way of complex numbers."""
    return np.abs(np.angle(np.exp(1j * (np.asarray(a) - b))))


@given(st.floats(-1e3, 1e3), st.floats(-1e3, 1e3), st.floats(-9, 9), st.floats(1e-3, 50))
def test_the_space_subtracts_and_wraps_as_complex_numbers_do(a, b, low, period):
    space, rate = Space({1: (low, low + period)}), TURN / period
    for array in (np.array, jnp.array):
        offset = np.asarray(space.difference(array([a, a]), array([b, b])))
        inside = np.asarray(space.wrapped(array([a, a])))
        assert offset[0] == a - b and abs(offset[1]) <= period / 2 + 1e-9
        assert inside[0] == a and low - 1e-12 <= inside[1] < low + period
        assert (
            max(apart(rate * offset[1], rate * (a - b)), apart(rate * inside[1], rate * a)) < 1e-6
        )


def test_the_double_rotor_has_all_its_fixed_points():
    # Each turns its rods by whole numbers of turns, which fixes its rates and the two sines.
    friction = np.array([[-2.0, 1], [1, -1]])
    slowing = scipy.linalg.expm(friction)
    turning, expected = np.linalg.solve(friction, slowing - np.eye(2)), []
    for turns in itertools.product(range(-9, 10), repeat=2):
        rates = np.linalg.solve(turning, TURN * np.array(turns))
        sines = (rates - slowing @ rates) / 9 * [2**0.5, 1]
        if np.all(np.abs(sines) <= 1):
            branches = ((angle, np.pi - angle) for angle in np.arcsin(sines))
            expected += [[*angles, *rates] for angles in itertools.product(*branches)]
    found = np.array([orbit.points[0] for orbit in cx.periodic_orbits(cx.systems.DoubleRotor(), 1)])
    assert len(found) == len(expected) == 36 and np.all((found[:, :2] >= 0) & (found[:, :2] < TURN))
    for point in np.array(expected):
        misses = apart(found[:, :2], point[:2]) + np.abs(found[:, 2:] - point[2:])
        assert misses.max(axis=1).min() < 1e-9


@pytest.mark.slow
def test_orbits_do_not_depend_on_the_cut():
    for guess in ([6.2, 0.1], [0.05, 0], [-40 * TURN, 0]):
        np.testing.assert_array_equal(cx.fixed_point(ON_CUT, guess).points[:, 0], 0)
    on, off = (cx.periodic_orbits(system, 2) for system in (ON_CUT, OFF_CUT))
    assert len(on) == len(off) > 3
    np.testing.assert_allclose(*(sorted(abs(o.multipliers[0]) for o in each) for each in (on, off)))
    with pytest.raises(cx.ChaosError, match="shorter period"):
        cx.periodic_orbit(ON_CUT, [[1e-3, 0], [TURN - 1e-3, 0]])


def test_a_goal_on_the_cut_is_measured_and_drawn_as_one():
    noise = 1e-3 * np.random.default_rng(0).normal(size=(80, 2))
    states, goal = np.column_stack([noise[:, 0] % TURN, noise[:, 1]]), np.zeros((1, 2))
    run = cx.score(states, np.zeros(80), cx.Orbit(goal, angles={0: TURN}), tol=0.01)
    assert run.held.all() and not cx.score(states, np.zeros(80), goal, tol=0.01).held.any()
    assert np.ptp(cx.plot.states(run).lines[0].get_ydata()) < 0.01

    free = cx.simulate(ON_CUT, cx.NoControl(ORIGIN), [1, 1], steps=99, tol=1, record=True)
    assert np.nanmax(np.abs(np.diff(cx.plot.states(free).lines[0].get_ydata()))) <= np.pi
    plt.close("all")


def recording(system, steps=3000):
    return np.asarray(cx.trajectory(system, steps=steps, discard=100))


def teacher(system):
    goal = cx.orbits_from_series(recording(system), angles=system.angles)
    goal = min(goal, key=lambda orbit: apart(orbit.points[0, 0], 0) + abs(orbit.points[0, 1]))
    assert apart(goal.points[0, 0], 0) < 0.01
    return cx.Nearest(cx.targets_from_series(recording(system), goal))


METHODS = {
    "a bare hold": lambda system: cx.Hold(cx.NoControl(ORIGIN, cx.Kick(0.15)), 0.15),
    "OGY": lambda system: cx.OGY(system, ORIGIN, KICK),
    "LQR": lambda system: cx.LQR(system, ORIGIN, KICK, wait=False),
    "shooting": lambda system: cx.Shooting(system, ORIGIN, KICK, tries=41, horizon=6),
    "design": lambda system: quick_design(system, ORIGIN, KICK, observation_noise=1e-3),
    "design from data": lambda system: quick_design(
        recording(system), cx.Orbit(ORIGIN[None], angles=system.angles), KICK
    ),
    "nearest": teacher,
    "learned": lambda system: cx.learn(teacher(system), recording(system), cx.Table()),
}


@pytest.mark.parametrize("name", slow_but(METHODS, "a bare hold"))
def test_a_goal_on_the_cut_is_captured_as_soon_as_one_off_it(name):
    means = []
    for system in (ON_CUT, OFF_CUT):
        starts, controller = cx.sample_attractor(system, 1500), METHODS[name](system)
        result = cx.simulate(system, controller, starts, steps=2500, tol=0.06, process_noise=5e-4)
        assert result.held.all() and result.losses.mean() < 0.1
        means.append(result.capture_time.mean().item())
    assert means[0] == pytest.approx(means[1], rel=0.15)


def test_delayed_feedback_vanishes_on_an_orbit_that_goes_round():
    drift = cx.Map(lambda s, p: s + TURN / 7.5, angles={0: TURN})
    controller = cx.Pyragas(drift, 0, cx.Kick(), gain=0.3, delay=7.5, memory=0.5)
    run = cx.simulate(drift, controller, 0.0, steps=60, tol=1, record=True, check=False)
    assert np.abs(run.controls).max() < 1e-12


@pytest.mark.slow
def test_tuning_finds_the_same_gains_on_the_cut_and_off_it():
    def tuned(system):
        weak = cx.LQR(system, ORIGIN, cx.Kick(0.3), wait=False, state_cost=1e-3)
        near = np.random.default_rng(0).normal(0, 0.05, (200, 2))
        gains = cx.tune(
            system, weak, near, steps=9, iterations=20, window=3, progress=False
        ).law.gains
        assert not np.allclose(gains, weak.law.gains)
        return gains

    np.testing.assert_allclose(tuned(ON_CUT), tuned(OFF_CUT), rtol=0.02)


def test_a_network_draws_angles_together_the_short_way():
    still = cx.Map(lambda s, p: s, start=[1.0], angles={0: TURN})
    pair = cx.Network(still, [[0, 1], [1, 0]], coupling=0.25)
    np.testing.assert_allclose(pair([0.1, TURN - 0.3]), [0, TURN - 0.2], atol=1e-12)


@pytest.mark.slow
def test_a_network_is_held_on_the_cut():
    node = cx.Map(lambda s, p: s - 4.2 * jnp.sin(s), start=[1.0], angles={0: TURN})
    ring = cx.Network(node, np.roll(np.eye(20), 1, axis=0), 0.01)
    controller = cx.design(ring, 0.0, cx.Kick(0.1), planner=QUICK_NODES)
    result = cx.simulate(ring, controller, cx.sample_attractor(ring, 200), steps=150, tol=0.1)
    assert result.held.all() and result.capture_time.mean() < 15


def driven(t, s):
    return [s[1], 1.5 * np.cos(2 * t / 3) - 0.5 * s[1] - np.sin(s[0])]


@pytest.mark.slow
def test_a_pendulums_rotating_orbit_is_a_fixed_point_and_is_held():
    pendulum = cx.systems.Pendulum()
    orbit = cx.fixed_point(pendulum, [0, 2.4])
    end = solve_ivp(driven, (0, 3 * np.pi), orbit.points[0], "DOP853", rtol=1e-12, atol=1e-12).y
    np.testing.assert_allclose(end[:, -1] - orbit.points[0], [TURN, 0], atol=1e-8)
    controller = cx.OGY(pendulum, orbit, cx.Force(0.05, [1]), anywhere=True)
    starts = cx.sample_attractor(pendulum, 64)
    assert cx.simulate(pendulum, controller, starts, steps=5000, tol=0.02).held.all()


@pytest.mark.slow
def test_a_phase_gives_sections_and_rotating_cycles():
    def field(t, s, p):
        return jnp.array([s[1], 1.5 * jnp.cos(s[2]) - 0.5 * s[1] - jnp.sin(s[0]), 2 / 3])

    flow = cx.Flow(field, dt=0.5, start=[0.1, 0.1, 1], angles={0: (-np.pi, np.pi), 2: TURN})
    strobe, pendulum = cx.Section(flow, component=2), cx.systems.Pendulum()
    states = np.random.default_rng(0).uniform(-2, 2, (9, 2))
    assert apart(strobe(states), np.asarray(pendulum(states))).max() < 1e-4

    point = cx.fixed_point(pendulum, [0, 2.4])
    cycle = cx.periodic_orbit(flow, [0, 2.4, 0], period=9.3)
    assert cycle.period == pytest.approx(3 * np.pi)
    assert cycle.multipliers[0] == pytest.approx(point.multipliers[0])
    np.testing.assert_allclose(cx.periodic_orbit(strobe, cycle).points, point.points, atol=1e-8)
    along = cx.trajectory(flow, cycle.points[0], steps=60)
    assert cx.score(along, np.zeros(60), cycle, tol=0.01).capture_time[0] == 0

    # The pendulum passes the bottom and the top in both directions. Only one of the four counts.
    bottom = cx.Section(flow, component=0, direction=-1)
    rates, phases = np.asarray(cx.trajectory(bottom, steps=30)).T

    def event(t, s):
        return np.sin(s[0] / 2)

    for rate, phase, following in zip(rates, phases, rates[1:], strict=False):
        times = 1.5 * phase, 1.5 * phase + 200
        run = solve_ivp(
            driven, times, [-1e-9, rate], "DOP853", events=event, rtol=1e-11, atol=1e-11
        )
        assert next(s[1] for s in run.y_events[0] if s[1] < 0) == pytest.approx(following, abs=1e-3)


def test_angles_that_do_not_fit_are_refused():
    def swing(t, s, p):
        return jnp.array([s[1], -jnp.sin(s[0])])

    calls = {
        "names component 2": lambda: cx.Map(rotor, start=[1, 1], angles={2: TURN}),
        "different one such period on": lambda: cx.Flow(swing, angles={0: np.pi})([0, 0]),
        "does not meet itself": lambda: cx.Section(cx.Flow(swing, angles={0: TURN}), normal=[1, 1]),
    }
    for message, call in calls.items():
        with pytest.raises(cx.ChaosError, match=message):
            call()


def test_a_whole_turn_in_a_sample_is_no_equilibrium():
    def damped(t, s, p):
        return jnp.array([s[1], 0.5 - 0.1 * s[1] - jnp.sin(s[0])])

    found = cx.fixed_point(cx.Flow(damped, dt=TURN, angles={0: TURN}), [0.4, 0.95])
    np.testing.assert_allclose(found.points[0], [np.pi / 6, 0], atol=1e-12)


def test_what_was_learned_without_angles_keeps_its_coordinates():
    series = recording(ON_CUT, 300)
    learned = cx.learn(cx.Feedback(lambda s: 0.001 * s, ORIGIN), series, cx.Table(32))
    run = cx.simulate(ON_CUT, learned, series, steps=2, tol=1, dwell=1, record=True)
    np.testing.assert_allclose(run.controls[:, 0], learned(series))


def test_a_spread_does_not_count_the_cut():
    swings = 0.3 * np.random.default_rng(0).normal(size=(99, 1))
    space = Space({0: TURN})
    assert space.centred(space.wrapped(swings)).std() == pytest.approx(swings.std())


@pytest.mark.slow
def test_a_refusal_points_out_an_angle_that_was_not_declared():
    with pytest.raises(cx.ChaosError, match="Component 0 spans one turn"):
        quick_design(recording(ON_CUT), ORIGIN, KICK)
