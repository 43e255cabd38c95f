"""The hold for any actuator, and the classical controllers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import assume, given
from hypothesis import strategies as st

import chaosjax as cx

KNOB = cx.Knob("a", 0.01)


def test_ogy_is_the_textbook_law_and_waits_where_shooting_does_not(henon, goal, starts):
    controller = cx.OGY(henon, goal, KNOB)
    values, vectors = np.linalg.eig(np.array([[-2.8 * goal[0], 1], [0.3, 0]]).T)
    unstable, offset = np.argmax(np.abs(values)), np.array([1e-4, -3e-4])
    left = vectors[:, unstable]
    expected = values[unstable] * left @ offset / (left[0] * goal[0] ** 2)
    assert controller(goal + offset) == pytest.approx(expected)
    assert controller(goal + 100 * offset[::-1]) == 0

    waited = cx.simulate(henon, controller, starts, steps=30_000, tol=0.01)
    assert waited.held.all() and 1500 < waited.capture_time.mean() < 3000
    shot = cx.simulate(henon, cx.Shooting(henon, goal, KNOB), starts, steps=120, tol=0.01)
    assert shot.held.all() and shot.capture_time.mean() < 13.5 and shot.peak.max() <= 0.01


def test_the_lqr_is_scipys(henon, goal):
    a, b = np.array([[-2.8 * goal[0], 1], [0.3, 0]]), np.array([[-(goal[0] ** 2)], [0]])
    cost = scipy.linalg.solve_discrete_are(a, b, np.diag([1, 5]), 0.1)
    gain = np.linalg.solve(0.1 + b.T @ cost @ b, b.T @ cost @ a)
    controller = cx.LQR(henon, goal, KNOB, wait=False, state_cost=[1, 5], control_cost=0.1)
    np.testing.assert_allclose(controller(goal + 1e-4 * np.eye(2)).T, -1e-4 * gain)
    assert abs(controller([0, 0])) == 0.01


@pytest.mark.parametrize(
    "actuator", [KNOB, cx.Kick(0.05, components=[1]), cx.Kick([0.2, 1e-3])], ids=str
)
@pytest.mark.parametrize("guess", [[[0.6, 0.2]], [[1, -0.1], [-0.5, 0.3]]])
def test_a_hold_holds_from_all_of_its_region(henon, actuator, guess):
    orbit = cx.periodic_orbit(henon, guess)
    hold = cx.Hold(cx.NoControl(orbit, actuator), system=henon)
    angles = np.linspace(0, 2 * np.pi, 500)
    circle = 0.999 * np.array([np.cos(angles), np.sin(angles)])
    rim = orbit.points[0] + (np.linalg.cholesky(np.linalg.inv(hold.law.shapes[0])) @ circle).T
    assert cx.simulate(henon, hold, rim, steps=150, tol=1e-9).held.all()
    assert np.max(np.abs(hold(rim)) / actuator.bound) > 0.7


def test_an_actuator_that_cannot_stabilise_is_refused():
    split = cx.Map(lambda s, p: jnp.array([2 * s[0], 0.5 * s[1] + p["c"]]), {"c": 0})
    for make in (cx.OGY, cx.LQR, cx.Shooting):
        with pytest.raises(cx.ChaosError, match="cannot stabilise"):
            make(split, [0, 0], cx.Knob("c", 1))


@pytest.mark.slow
def test_period_four_is_held_by_the_papers_method_and_by_a_knob(henon, starts):
    (orbit,) = cx.periodic_orbits(henon, 4)
    series = cx.trajectory(henon, steps=3000, discard=100)
    learned = cx.learn(cx.Nearest(cx.targets_from_series(series, orbit)), series)
    assert cx.simulate(henon, learned, starts, steps=120, tol=1e-9).held.all()
    assert cx.simulate(henon, cx.OGY(henon, orbit, KNOB), starts, steps=20_000, tol=1e-6).held.all()

    frozen = cx.Feedback(lambda s: orbit.points[0] - s, orbit)
    result = cx.simulate(henon, frozen, starts, steps=120, tol=0.01)
    np.testing.assert_allclose(result.final[0], orbit.points[1])
    assert not result.held.any()


RATIO = cx.Map(lambda s, p: p["mu"] * s + p["u"], {"mu": -2.0, "u": 0.0})


@given(st.floats(-5, -1.1), st.floats(-0.5, 4), st.floats(0, 0.8))
def test_delayed_feedback_is_stable_in_the_window_of_theory(mu, gain, memory):
    low, high = -(1 + mu) * (1 + memory) / 2, 1 - mu * memory
    assume(min(abs(gain - low), abs(gain - high)) > 0.05)
    system = RATIO.with_params({"mu": mu, "u": 0.0})
    controller = cx.Pyragas(system, 0, cx.Knob("u"), -gain, memory=memory)
    result = cx.simulate(system, controller, 1.0, steps=5000, tol=1e-6)
    assert result.held[0] == (low < gain < high)


@pytest.mark.slow
def test_ogy_is_the_published_pole_placement_on_the_double_rotor():
    rotor = cx.systems.DoubleRotor()
    orbit = cx.fixed_point(rotor, [4.872, 2.369, -4.555, 10.374])
    point, controller = orbit.points[0], cx.OGY(rotor, orbit, cx.Knob("f0", 1.0))
    a = jax.jacfwd(lambda s: rotor.f(s, rotor.params))(point)
    b = jax.jacfwd(lambda f0: rotor.f(point, {"f0": f0}))(9.0)

    # Ackermann's formula, for two poles at zero and the two stable ones where they are.
    polynomial = np.poly([0, 0, *orbit.multipliers[2:]])
    powers = [np.linalg.matrix_power(a, k) for k in range(5)]
    reach = np.column_stack([power @ b for power in powers[:4]])
    gain = np.linalg.inv(reach)[-1] @ np.tensordot(polynomial[::-1], powers, 1)
    starts = np.asarray(cx.sample_attractor(rotor, 5000))
    offsets = starts - point
    offsets[:, :2] = (offsets[:, :2] + np.pi) % (2 * np.pi) - np.pi
    expected = np.where(np.abs(offsets @ gain) <= 1, -offsets @ gain, 0)
    np.testing.assert_allclose(controller(starts)[:, 0], expected, atol=1e-7)
    assert expected.any()

    for waiting in (controller, cx.LQR(rotor, orbit, controller.actuator)):
        assert cx.simulate(rotor, waiting, starts[:256], steps=30_000, tol=0.05).held.mean() > 0.85


def test_a_law_that_is_reused_keeps_to_its_tested_region(henon, goal):
    starts = goal + np.random.default_rng(0).uniform(-0.2, 0.2, (5000, 2))
    published, tested = (cx.OGY(henon, goal, KNOB, anywhere=choice) for choice in (True, False))
    reused = cx.Hold(cx.NoControl(goal, KNOB), law=published.law)
    np.testing.assert_allclose(reused(starts), tested(starts))
    assert np.count_nonzero(published.alone()(starts)) > np.count_nonzero(tested(starts))
    # So does the hold around a learned controller, which is then free to act everywhere else.
    np.testing.assert_allclose(cx.learn(published, starts, cx.MLP())(starts), tested(starts))
