import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import quick_design

import chaosjax as cx
from chaosjax.regression.cells import Cells

LOGISTIC = cx.systems.Logistic()
UNITS = np.array([1e3, 1e-3])
LOZI = cx.Map(
    lambda s, p: jnp.array([UNITS[0] - p["a"] * jnp.abs(s[0]) + 1e6 * s[1], 0.5e-6 * s[0]]),
    {"a": 1.7},
    start=0.1 * UNITS,
)


def trial(system, controller, tol, **options):
    starts = cx.sample_attractor(system, 20_000, jax.random.key(1))
    return starts, cx.simulate(system, controller, starts, steps=150, tol=tol, **options)


@given(st.integers(0, 99), st.integers(0, 6))
def test_cells_hold_equally_many_of_their_samples(seed, depth):
    samples = np.random.default_rng(seed).normal(size=(256, 3)) ** 3
    cells, order = Cells.around(samples, np.ones(3), 2**depth)
    np.testing.assert_array_equal(cells.locate(samples[order]), np.arange(256) >> (8 - depth))


def test_the_logistic_map_is_captured_in_the_least_possible_time():
    # The exact mean steps to go: widen the set that has arrived by the bound, and pull it back.
    x = np.sin(np.pi / 2 * (np.arange(400_000) + 0.5) / 400_000) ** 2
    arrived, optimum = np.abs(x - 0.75) <= 0.01, 0.0
    while not arrived.all():
        optimum += 1 - arrived.mean()
        before = np.cumsum(np.append(0, np.interp(4 * x * (1 - x), x, arrived) > 0.5))
        arrived |= before[np.searchsorted(x, x + 0.01)] > before[np.searchsorted(x, x - 0.01)]

    controller = quick_design(LOGISTIC, 0.75, cx.Kick(0.01))
    starts, result = trial(LOGISTIC, controller, 0.01)
    assert result.held.all() and result.capture_time.mean() == pytest.approx(optimum, rel=0.01)
    assert np.mean(np.abs(controller.steps_to_go(starts) - result.capture_time) < 0.5) > 0.98
    assert np.abs(controller(starts)).max() <= 0.01
    np.testing.assert_array_equal(jax.jit(jax.vmap(controller))(starts[:9]), controller(starts[:9]))

    assert jax.jit(controller)(starts[0]) == controller(starts[0])

    _, learned = trial(LOGISTIC, cx.learn(controller, starts), 0.01)
    assert learned.capture_time.mean() < 1.01 * optimum
    np.testing.assert_array_equal(
        cx.plot.steps_to_go(controller, starts[:99]).collections[0].get_offsets()[:, 1].max(),
        controller.steps_to_go(starts[:99]).max(),
    )
    plt.close("all")


def test_a_noisy_recording_is_enough(henon, goal):
    rng = np.random.default_rng(0)
    parts = [
        cx.trajectory(henon, [0.1, y], 1500, 99) + rng.normal(0, 5e-4, (1500, 2)) for y in (0, 0.1)
    ]
    controller = quick_design(parts, goal, cx.Kick(0.01))
    np.testing.assert_allclose(
        np.hypot(controller.observation_noise, controller.process_noise), 5e-4, rtol=0.4
    )
    _, result = trial(henon, controller, 0.02, observation_noise=5e-4)
    assert result.held.mean() >= 0.999 and np.nanmean(result.capture_time) < 8


@pytest.mark.slow
def test_a_knob_holds_a_cycle_in_any_units_and_beats_shooting():
    (orbit,), knob = cx.periodic_orbits(LOZI, 2), cx.Knob("a", 0.02)
    starts, result = trial(LOZI, quick_design(LOZI, orbit, knob), 0.01 * UNITS)
    shot = cx.simulate(
        LOZI, cx.Shooting(LOZI, orbit, knob), starts[:1000], steps=150, tol=0.01 * UNITS
    )
    assert result.held.all() and result.capture_time.mean() < np.nanmean(shot.capture_time)


@pytest.mark.slow
def test_no_kick_leaves_the_basin(henon, goal):
    starts = np.asarray(cx.sample_attractor(henon, 50_000))
    worst = starts + 0.1 * np.sign(starts)
    assert cx.simulate(henon, cx.NoControl(goal), worst, steps=60, tol=1).escaped.mean() > 0.05
    kicked = starts + quick_design(henon, goal, cx.Kick(0.1))(starts)
    assert not cx.simulate(henon, cx.NoControl(goal), kicked, steps=60, tol=1).escaped.any()


@pytest.mark.slow
def test_a_finely_sampled_flow_is_steered_by_a_force():
    flow = cx.systems.Lorenz(dt=0.02)
    controller = quick_design(flow, [72**0.5, 72**0.5, 27], cx.Force(20, components=[1]))
    result = cx.simulate(flow, controller, cx.sample_attractor(flow, 500), steps=1500, tol=0.5)
    assert result.held.mean() > 0.99 and np.nanmean(result.capture_duration) < 4


@pytest.mark.slow
def test_a_job_that_cannot_be_done_says_why(series, goal):
    low = cx.systems.Logistic(3.7)
    with pytest.raises(cx.ChaosError, match=r"within 0\.26 of it, and the bound of 0\.001"):
        quick_design(low, 0, cx.Kick(0.001))
    with pytest.raises(cx.ChaosError, match=r"Noise of 0\.02 knocks"):
        quick_design(LOGISTIC, 0.75, cx.Kick(0.01), observation_noise=0.02)
    far = [part for part in np.split(series, 250) if np.abs(part - goal).max(axis=1).min() > 0.3]
    with pytest.raises(cx.ChaosError, match=r"no closer to the goal than 0\.297"):
        quick_design(
            np.array(far) + np.random.default_rng(0).normal(0, 0.01, np.shape(far)),
            goal,
            cx.Kick(0.002),
        )


def test_steps_to_go_is_infinite_for_what_escapes(henon, goal, starts):
    controller = quick_design(henon, goal, cx.Kick(0.01))
    around = np.random.default_rng(0).uniform([-2.5, -1], [2.5, 1], (4000, 2))
    escaped = np.asarray(cx.simulate(henon, controller, around, steps=99, tol=0.01).escaped)
    finite = np.isfinite(controller.steps_to_go(around))
    assert 0.2 < escaped.mean() < 0.8 and finite[escaped].mean() < 0.005
    assert np.isfinite(controller.steps_to_go(np.vstack([starts, [0, 0]]))).all()
    assert controller.steps_to_go([100, 100]) == np.inf


def test_delay_coordinates_are_known_by_their_values(series, goal):
    point, kick = goal[[0, 0]], cx.Kick(0.01)
    signal = series[:, 0]
    copies = np.array(cx.embed(signal, 2, 1))[9:], jnp.asarray(cx.embed(signal, 2, 3))
    for states in (*copies, np.column_stack([signal[:-4], signal[4:]]).tolist()):
        with pytest.raises(cx.ChaosError, match="delayed coordinates"):
            quick_design(states, point, kick)
    # Hénon's map can be written so that these are its state.
    assert cx.Nearest(cx.targets_from_series(copies[0], point, delayed=False))(point + 0.001).any()
    own = [(0.2, 0.1)]
    for _ in range(2000):
        own.append((1 - 1.4 * own[-1][0] ** 2 + 0.3 * own[-1][1], own[-1][0]))
    with pytest.raises(cx.ChaosError, match="delayed coordinates"):
        quick_design(own, point, kick, delayed=True)
    assert cx.Nearest(cx.targets_from_series(own, point))(point + 0.001).any()
