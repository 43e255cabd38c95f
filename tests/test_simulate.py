import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32

import chaosjax as cx
from chaosjax.core import calls
from chaosjax.rollout.noise import threefry

STILL = cx.Map(lambda s, _: s)
ZERO = cx.Map(lambda s, _: 0 * s)


class Script(cx.Controller):
    """Walks a system that stands still through the given states."""

    path: jax.Array
    goal: cx.Orbit
    actuator: cx.Kick

    def init(self, observation):
        return 1

    def step(self, memory, observation):
        return memory + 1, self.path[memory] - observation


def measured(path, points, dwell):
    """The measures, straight from their definitions."""
    u = np.diff(path)

    def on_goal(first, count):
        cycles = (np.resize(np.roll(points, -p), count) for p in range(len(points)))
        return any(np.array_equal(path[first : first + count], cycle) for cycle in cycles)

    runs = [t for t in range(len(path) - dwell + 1) if on_goal(t, dwell)]
    first = runs[0] if runs else len(u)
    return {
        "capture_time": first if runs else np.nan,
        "held": len(path) - dwell in runs,
        "losses": sum(on_goal(t, 1) and not on_goal(t, 2) for t in range(first, len(u))),
        "effort": np.sum(u[:first] ** 2),
        "holding": np.sqrt(np.mean(u[first:] ** 2)) if runs else np.nan,
        "peak": np.abs(u).max(),
        "final": path[-1],
    }


@pytest.mark.parametrize("points", [[1.0], [1.0, 2.0], [0.0, 2.0, 1.0]])
@given(st.lists(st.sampled_from([0.0, 1.0, 1.0, 2.0]), min_size=17, max_size=17), st.integers(2, 4))
def test_measures_match_their_definitions(points, path, dwell):
    path = np.array(path)
    script = Script(jnp.array(path), cx.Orbit(np.array(points)[:, None]), cx.Kick())
    result = cx.simulate(STILL, script, path[0], steps=16, tol=0.1, dwell=dwell, check=False)
    for name, expected in measured(path, points, dwell).items():
        np.testing.assert_allclose(getattr(result, name).item(), expected, err_msg=name)


def test_a_record_follows_observe_act_evolve(henon, goal, starts):
    controller = cx.Feedback(lambda s: 0.3 * (goal - s), goal, cx.Kick([0.02, 0.01]))
    options = {"steps": 30, "tol": 0.01, "dwell": 5, "switch_on": 7}
    result = cx.simulate(henon, controller, starts[:20], record=True, **options)
    states, controls = np.asarray(result.states), np.asarray(result.controls)
    assert states.shape == (20, 31, 2)
    np.testing.assert_array_equal(states[:, 0], starts[:20])
    np.testing.assert_array_equal(controls[:, :7], 0)
    wanted = np.clip(0.3 * (goal - states[:, 7:-1]), [-0.02, -0.01], [0.02, 0.01])
    np.testing.assert_allclose(controls[:, 7:], wanted, atol=1e-15)
    following = henon((states[:, :-1] + controls).reshape(-1, 2))
    np.testing.assert_allclose(following, states[:, 1:].reshape(-1, 2), atol=1e-14)
    summary = cx.simulate(henon, controller, starts[:20], **options)
    np.testing.assert_allclose(summary.final, states[:, -1], atol=1e-9)


def test_capture_time_counts_from_the_switch_on():
    halving = cx.Map(lambda s, _: s / 2)
    times = [
        cx.simulate(halving, cx.NoControl(0), 1.0, steps=70, tol=1e-3, switch_on=on).capture_time
        for on in (0, 4, 15)
    ]
    assert np.ravel(times).tolist() == [10, 6, 0]


def test_an_escape_disturbs_no_other_start(henon, goal, starts):
    controller = cx.Hold(cx.NoControl(goal, cx.Kick(0.05)), 0.05)
    spoiled = np.vstack([[9.0, 9.0], starts[1:]])
    clean, result = (
        cx.simulate(henon, controller, s, steps=99, tol=0.01) for s in (starts, spoiled)
    )
    assert result.escaped.tolist() == [True] + [False] * (len(starts) - 1)
    assert not result.held[0] and np.isnan(result.final[0]).all() and result.effort[0] == 0
    np.testing.assert_array_equal(result.final[1:], clean.final[1:])


def test_a_controller_that_returns_nan_escapes():
    broken = cx.Feedback(lambda s: jnp.sqrt(s - 0.5), 0.75, cx.Kick(0.01))
    result = cx.simulate(cx.systems.Logistic(), broken, [0.2], steps=60, tol=0.01)
    assert result.escaped.all() and not result.held.any()
    assert np.isfinite(result.peak).all() and np.isfinite(result.effort).all()


def test_kicks_stop_at_the_domain_and_noise_is_reflected():
    box = cx.Map(lambda s, _: s, domain=(0, 1))
    options = {"steps": 2, "tol": 0.1, "dwell": 1, "record": True}
    result = cx.simulate(box, cx.Feedback(lambda s: 0.3, 0.5), [0.9, 0.1, 1.5], **options)
    np.testing.assert_allclose(result.controls[:, 0, 0], [0.1, 0.3, 0])
    noisy = cx.simulate(box, cx.NoControl(0.5), np.zeros(4000), process_noise=0.1, **options)
    assert scipy.stats.kstest(noisy.states[:, 1, 0], scipy.stats.halfnorm(0, 0.1).cdf).pvalue > 0.01


def test_the_generator_is_threefry():
    keys, counter = np.array([7, 2**32 - 5], np.uint32), np.array([123, 2**31], np.uint32)
    found = threefry(jnp.asarray(keys)[:, None], *jnp.asarray(counter))
    np.testing.assert_array_equal(np.ravel(found), threefry_2x32(keys, counter))


def test_noise_is_gaussian_and_independent():
    levels, mirror = np.array([1.0, 0.1, 10.0]), cx.Feedback(lambda s: s, np.zeros(3))
    noises = {"process_noise": levels, "observation_noise": 2.0}
    result = cx.simulate(ZERO, mirror, np.zeros((500, 3)), steps=99, tol=1, record=True, **noises)
    states = np.asarray(result.states)
    draws = np.dstack([states[:, 1:] / levels, (result.controls - states[:, :-1]) / 2])
    assert scipy.stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    neighbours = np.dstack([draws[1:, 1:], draws[:-1, 1:], draws[1:, :-1]]).reshape(-1, 18)
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(18)).max() < 0.02


def test_results_depend_on_the_key_and_not_on_threads_or_batch(henon, goal, starts, monkeypatch):
    def final(starts, seed):
        options = {"steps": 60, "tol": 0.01, "process_noise": 1e-4, "key": jax.random.key(seed)}
        return np.asarray(cx.simulate(henon, cx.NoControl(goal), starts, **options).final)

    expected = final(starts, 1)
    np.testing.assert_array_equal(final(starts[:100], 1), expected[:100])
    assert np.all(final(starts, 2) != expected)
    monkeypatch.setattr(calls, "cores", lambda: 1)
    np.testing.assert_array_equal(final(starts, 1), expected)


def test_simulate_runs_under_jit_vmap_and_grad():
    def effort(gain, start):
        controller = cx.Feedback(lambda s: -gain * s, 0.0)
        return cx.simulate(STILL, controller, start, steps=3, tol=1e-9, dwell=1).effort.sum()

    def exact(g, s):
        return (g * s) ** 2 * (1 + (1 - g) ** 2 + (1 - g) ** 4)

    slopes = jax.jit(jax.vmap(jax.grad(effort), (None, 0)))(0.3, jnp.array([1.0, 2.0]))
    np.testing.assert_allclose(slopes, [jax.grad(exact)(0.3, s) for s in (1.0, 2.0)])


def test_float32_holds_as_well(henon, targets, starts):
    result = cx.simulate(henon, cx.Nearest(targets), starts, steps=99, tol=0.02, dtype=jnp.float32)
    assert result.final.dtype == result.effort.dtype == np.float32
    assert result.held.all()


def test_a_controller_can_see_part_of_the_state(henon, goal, starts):
    def kick(seen):
        return jnp.where(jnp.abs(seen - goal[0]) < 0.1, goal[0] - seen, 0)

    controller = cx.Feedback(kick, goal[:1], cx.Kick(components=[0]))
    result = cx.simulate(henon, controller, starts, steps=400, tol=1e-6, observe=lambda s: s[0])
    assert result.held.mean() > 0.99
    np.testing.assert_allclose(result.final[np.argmax(result.held)], goal)


def test_any_object_with_the_interface_is_a_controller():
    class Plain:
        goal, actuator, gain = 0.0, cx.Kick(0.25), 1.0

        def init(self, observation):
            return None

        def step(self, memory, observation):
            return memory, -self.gain * observation

    class Module(eqx.Module):
        goal: float = 0.0
        actuator: cx.Kick = eqx.field(default_factory=lambda: cx.Kick(0.25))
        gain: float = 1.0
        init, step = Plain.init, Plain.step

    plain = Plain()
    for controller in (Module(), plain):
        assert cx.simulate(STILL, controller, 1.0, steps=60, tol=0.01).capture_time == 4
    plain.gain = 0.0
    assert not cx.simulate(STILL, plain, 1.0, steps=60, tol=0.01).held


def test_the_summary_counts_failures_as_never():
    sticky = cx.Map(lambda s, _: jnp.where(s > 50, s, jnp.maximum(s - 1, 0)))
    result = cx.simulate(
        sticky, cx.NoControl(0), [1, 2, 3, 4, 5, 6, 7, 8, 99, 99], steps=70, tol=0.1
    )
    summary = result.summary()
    interval = scipy.stats.binomtest(8, 10).proportion_ci(method="wilson")
    np.testing.assert_allclose([summary["held_low"], summary["held_high"]], interval, rtol=1e-6)
    assert (summary["capture_median"], summary["capture_mean"]) == (5, 4.5)
    assert "80.00% of 10 starts" in str(result) and "90% never" in str(result)
    frame = result.to_frame()
    assert frame["capture_time"][:8].tolist() == list(range(1, 9))
    assert frame["final_0"].tolist() == [0] * 8 + [99] * 2


def test_a_batch_in_chunks_under_jit_and_grad_is_the_plain_one():
    starts, controller = np.linspace(-1, 1, 2500), cx.Feedback(lambda s: -0.5 * s, 0.0)

    def effort(starts):
        return cx.simulate(STILL, controller, starts, steps=2, tol=1e-9, dwell=1).effort

    np.testing.assert_allclose(jax.jit(effort)(starts), 0.3125 * starts**2)
    np.testing.assert_allclose(jax.grad(lambda s: effort(s).sum())(starts), 0.625 * starts)


@pytest.mark.parametrize(
    ("points", "path"),
    [([-0.01, 0.01], [0.0]), ([0.0, 0.01, 0.02], [0.01]), ([0.0, 1.0, 0.02, 1.02], [0.01, 1.01])],
)
def test_a_shorter_orbit_within_tol_does_not_hold_a_longer_one(points, path):
    def held(path):
        path = np.resize(path, 17)
        script = Script(jnp.array(path), cx.Orbit(np.array(points)[:, None]), cx.Kick())
        return cx.simulate(STILL, script, path[0], steps=16, tol=0.1, dwell=8, check=False).held

    assert held(np.add(points, 0.002)) and not held(path)


def test_spiralling_into_a_small_cycle_does_not_hold_it():
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    circle = 0.01 * np.column_stack([np.cos(angles), np.sin(angles)])
    cycle, path = cx.Cycle(circle, duration=2 * np.pi), circle[::7]
    runs = [cx.score(shrink * path, np.zeros(len(path)), cycle, tol=0.05) for shrink in (1.1, 0.1)]
    assert [bool(run.held) for run in runs] == [True, False]
