"""Matrices, several knobs, knobs that are arrays, and uneven, one-sided and round bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from support import quick_design

import chaosjax as cx

HENON = cx.systems.Henon()
GOAL = np.array([0.6313544770895, 0.1894063431269])
# Hénon's map, with its parameters in one array.
PACKED = cx.Map(
    lambda s, p: jnp.array([p["c"] - p["w"][0] * s[0] ** 2 + s[1], p["w"][1] * s[0]]),
    {"w": np.array([1.4, 0.3]), "c": 1.0},
    start=[0.1, 0.1],
)


def one_step(system, actuator, u, state):
    controller = cx.Feedback(lambda s: jnp.array(u), state, actuator)
    run = cx.simulate(system, controller, state, steps=2, tol=1, dwell=1, record=True, check=False)
    return run.states[0, 1], run.controls[0, 0]


def test_a_matrix_spreads_a_kick_and_a_force():
    matrix, state = np.array([[1, 0, 2], [0.5, -1, 0]]), np.array([0.3, 0.1])
    following, u = one_step(HENON, cx.Kick(0.02, matrix=matrix), [0.01, -0.05, 0.02], state)
    np.testing.assert_allclose(u, [0.01, -0.02, 0.02])
    np.testing.assert_allclose(following, HENON(state + matrix @ u))

    decay = cx.Flow(lambda t, s, p: -s, dt=0.5)
    following, u = one_step(decay, cx.Force(matrix=matrix), [1.0, 2, 3], state)
    np.testing.assert_allclose(following, matrix @ u + (state - matrix @ u) * np.exp(-0.5), 1e-6)


def test_a_kick_along_a_matrix_stops_at_the_domain_and_keeps_its_direction():
    still = cx.Map(lambda s, p: s, domain=(0, 1))
    following, u = one_step(still, cx.Kick(matrix=[1, -2]), [0.4], np.array([0.5, 0.2]))
    np.testing.assert_allclose([*following, *u], [0.6, 0, 0.1], atol=1e-15)


def test_each_entry_of_each_knob_has_a_control():
    state, knob = np.array([0.3, 0.1]), cx.Knob(["c", "w"], [0.05, 0.02])
    following, u = one_step(PACKED, knob, [0.1, 0.01, -0.1], state)
    np.testing.assert_allclose(u, [0.05, 0.01, -0.02])
    np.testing.assert_allclose(following, [1.05 - 1.41 * 0.09 + 0.1, 0.28 * 0.3])
    assert cx.jiggle(PACKED, knob, 9)[1].shape == (9, 3)


def test_the_lqr_for_several_controls_is_scipys():
    a = np.array([[-2.8 * GOAL[0], 1], [0.3, 0]])
    matrix, by_knobs = np.array([[1, 2], [0.5, -1]]), np.diag([-(GOAL[0] ** 2), GOAL[0]])
    for system, actuator, b in (
        (HENON, cx.Kick(1, matrix=matrix), a @ matrix),
        (HENON, cx.Knob(["a", "b"], 1), by_knobs),
        (PACKED, cx.Knob("w", low=-1, high=2), by_knobs),
    ):
        cost = scipy.linalg.solve_discrete_are(a, b, np.eye(2), np.eye(2))
        gain = np.linalg.solve(np.eye(2) + b.T @ cost @ b, b.T @ cost @ a)
        controller = cx.LQR(system, GOAL, actuator, wait=False, state_cost=1)
        np.testing.assert_allclose(controller(GOAL + 1e-3 * np.eye(2)).T, -1e-3 * gain, 1e-6)


@given(st.integers(1, 5), st.integers(3, 40), st.sampled_from(["even", "uneven", "one", "round"]))
def test_tried_and_random_controls_fill_the_bounds_and_keep_within_them(size, count, kind):
    rng = np.random.default_rng(count)
    low, high = -rng.uniform(0.1, 9, size), rng.uniform(0.1, 9, size)
    options = {"uneven": {"low": low, "high": high}, "one": {"low": 0, "high": high}}
    kick = cx.Kick(**options.get(kind, {"bound": high, "norm": 2 if kind == "round" else np.inf}))
    tried, drawn = kick.spanning(size, count), kick.bounds.drawn(size, 4000, rng)
    assert not tried[0].any() and len(tried) <= count + 2 and kick.bounds.is_extreme(tried).any()
    for controls in (tried, drawn):
        with jax.disable_jit():
            np.testing.assert_allclose(jax.vmap(kick.clip)(controls[:40]), controls[:40], 1e-12)
    np.testing.assert_allclose(
        drawn.mean(axis=0), (kick.low + kick.high) / 2, atol=0.1 * high.max() + 0.2
    )


ACTUATORS = {
    "matrix": (HENON, cx.Kick(0.02, matrix=[1, 0.5])),
    "two knobs": (HENON, cx.Knob(["a", "b"], [0.03, 0.01])),
    "array": (PACKED, cx.Knob("w", 0.02)),
    "uneven": (HENON, cx.Kick(low=-0.03, high=0.01)),
    "one-sided": (HENON, cx.Knob("a", low=-0.04, high=0)),
    "round": (HENON, cx.Kick(0.02, norm=2)),
}


@pytest.mark.parametrize("name", ACTUATORS)
@pytest.mark.slow
def test_every_method_holds_with_any_actuator(name, starts):
    system, actuator = ACTUATORS[name]
    methods = cx.OGY, cx.LQR, cx.Shooting, quick_design
    times = []
    for method, steps in zip(methods, (20_000, 20_000, 200, 200), strict=True):
        controller = method(system, GOAL, actuator)
        result = cx.simulate(system, controller, starts[:300], steps=steps, tol=0.01)
        assert result.held.all() and np.abs(result.final - GOAL).max() < 1e-9
        u = np.asarray(controller(starts))
        assert np.all((u >= actuator.low) & (u <= actuator.high))
        times.append(result.capture_time.mean())
    assert max(times[2:]) < min(15, *times[:2])


def test_what_cannot_use_an_actuator_says_why():
    outwards = cx.Kick(low=0, high=0.01)
    ring = cx.Network(cx.systems.Logistic(), np.roll(np.eye(20), 1, axis=0))
    calls = {
        "pushes only one way": lambda: cx.LQR(cx.systems.Logistic(), 0, outwards),
        "OGY's rule acts only when all": lambda: cx.OGY(HENON, GOAL, outwards),
        "each node kicks itself": lambda: cx.design(ring, 0.75, outwards),
        "looks transposed": lambda: cx.OGY(HENON, GOAL, cx.Kick(1, matrix=[[1, 0]])),
        "must include zero": lambda: cx.Kick(low=0.1, high=0.2),
        "not both": lambda: cx.Force(1, high=2),
        "needs one, and no `low`": lambda: cx.Kick(low=0, high=1, norm=2),
        "distinct parameters": lambda: cx.Knob(["a", "a"]),
        r"one per component \(2\), but has 3": lambda: cx.OGY(
            PACKED, GOAL, cx.Knob("w", [1, 2, 3])
        ),
        "is a list": lambda: cx.jiggle(cx.Map(lambda s, p: s, {"w": [1.5]}, 0), cx.Knob("w", 1), 9),
    }
    for message, call in calls.items():
        with pytest.raises(cx.ChaosError, match=message):
            call()


@pytest.mark.slow
def test_an_uneven_knob_is_fitted_and_kept_to_the_side_that_was_jiggled():
    plant, knob = cx.systems.Logistic(3.8), cx.Knob("r", low=-0.05, high=0.005)
    model = cx.fit_model(*cx.jiggle(plant, knob, 1500), "r")
    controller, starts = quick_design(model, 0.737, knob), cx.sample_attractor(plant, 500)
    assert cx.simulate(plant, controller, starts, steps=300, tol=0.01).held.mean() > 0.99
    with pytest.raises(cx.ChaosError, match="beyond the knob's jiggle"):
        cx.design(model, 0.737, cx.Knob("r", 0.05))
