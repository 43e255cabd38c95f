import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import chaosjax as cx

LOGISTIC_BRANCHES = (
    lambda s, p: 0.5 - jnp.sqrt(0.25 - s / p["r"]),
    lambda s, p: 0.5 + jnp.sqrt(0.25 - s / p["r"]),
)


def assert_closed(system, targets):
    """The nearest target to each image is one step closer, down to the goal itself."""
    nearest = cdist(system(targets.points), targets.points).argmin(axis=1)
    np.testing.assert_array_equal(
        targets.steps_to_go[nearest], np.maximum(targets.steps_to_go - 1, 0)
    )
    arrived = targets.points[targets.steps_to_go == 0]
    np.testing.assert_array_equal(np.sort(arrived, axis=0), np.sort(targets.goal.points, axis=0))


def test_symbols_at_r_4_are_the_closed_form():
    targets = cx.targets_from_symbols(cx.systems.Logistic(), 0.75, length=6)
    angles = [(j + third) / 64 for j in range(32) for third in (1 / 3, 2 / 3)]
    np.testing.assert_allclose(np.sort(targets.points[:, 0]), np.sin(np.pi * np.array(angles)) ** 2)
    assert targets.radius == pytest.approx(np.sort(np.abs(targets.points[:, 0] - 0.75))[1] / 2)


@pytest.mark.parametrize("branches", [None, LOGISTIC_BRANCHES])
@given(st.floats(3.7, 4.0), st.integers(1, 8))
def test_symbols_give_every_preimage_and_its_word(branches, r, length):
    system, goal = cx.systems.Logistic(r), 1 - 1 / r
    targets = cx.targets_from_symbols(system, goal, length, branches=branches)
    preimages = np.array([goal])
    for _ in range(length):
        half = np.sqrt(0.25 - preimages[preimages <= r / 4] / r)
        preimages = np.concatenate([0.5 - half, 0.5 + half])
    np.testing.assert_allclose(np.sort(targets.points[:, 0]), np.sort(preimages), atol=1e-9)

    x, itinerary = targets.points[:, 0], []
    for _ in range(length):
        itinerary.append(np.where(x > 0.5, "1", "0"))
        x = r * x * (1 - x)
    assert targets.words == ["".join(word) for word in zip(*itinerary, strict=True)]
    assert_closed(system, targets)


@pytest.mark.parametrize(
    ("system", "guess"),
    [
        (cx.Map(lambda s, _: jnp.sin(jnp.pi * s), domain=(0, 1)), 0.7),
        (cx.Map(lambda s, _: s * s - 1.9, start=0.1), -1.0),
        (cx.Map(lambda s, _: jnp.minimum(s / 0.3, (1 - s) / 0.7), domain=(0, 1)), 0.6),
    ],
)
def test_symbols_work_for_any_unimodal_map(system, guess):
    targets = cx.targets_from_symbols(system, cx.fixed_point(system, guess), 6)
    assert len(targets) > 15
    assert_closed(system, targets)


def test_symbols_lead_to_a_periodic_orbit():
    system, cycle = cx.systems.Logistic(), np.sin(np.pi * np.array([[1], [2], [4]]) / 7) ** 2
    targets = cx.targets_from_symbols(system, cycle, 5)
    assert len(targets) == 3 * 32
    assert_closed(system, targets)
    starts = np.linspace(0.01, 0.99, 99)
    assert cx.simulate(system, cx.Nearest(targets), starts, steps=70, tol=1e-6).held.all()


@given(st.integers(0, 1499), st.integers(2, 100), st.integers(1, 12))
def test_a_set_from_a_series_is_closed(henon, goal, starts, start, count, depth):
    series = cx.trajectory(henon, starts[start], steps=1000)
    targets = cx.targets_from_series(series, goal, count, depth)
    assert_closed(henon, targets)
    assert np.abs(targets.points[1:] - goal).max(axis=1).min(initial=np.inf) > targets.radius


def test_segments_are_orbits_that_end_on_the_goal(henon, goal, targets):
    segments = targets.segments()
    assert len(np.unique(np.concatenate(segments), axis=0)) == len(targets) > 150
    for segment in segments:
        np.testing.assert_array_equal(segment[-1], goal)
        assert np.abs(henon(segment[:-1]) - segment[1:]).max() <= targets.radius


def test_no_segment_spans_two_recordings(henon, goal, starts):
    lengths = [3, 40, 400, 11, 700]
    recordings = [
        cx.trajectory(henon, s, steps=1000)[:n] for s, n in zip(starts, lengths, strict=False)
    ]
    assert_closed(henon, cx.targets_from_series(recordings, goal))
    printed = cx.targets_from_series(recordings, goal, closed=False)
    ends = cx.trajectory(henon, printed.points, steps=10)[:, -1]
    assert len(printed) == 64
    assert np.linalg.norm(ends - goal, axis=1).max() == pytest.approx(printed.radius)


def test_the_printed_set_needs_coasting(henon, goal, series, starts):
    printed = cx.targets_from_series(series, goal, closed=False)
    options = {"steps": 80, "tol": 0.02}
    assert cx.simulate(henon, cx.Nearest(printed, hold=False), starts, **options).held.mean() < 0.1
    result = cx.simulate(henon, cx.Coast(cx.Nearest(printed), 9), starts, **options)
    assert result.held.all() and result.capture_time.max() <= 10


def test_the_printed_symbols_end_near_the_goal():
    logistic = cx.systems.Logistic()
    printed = cx.targets_from_symbols(logistic, 0.75, 4, closed=False, depth=10)
    misses = np.abs(cx.trajectory(logistic, printed.points, steps=5)[:, -1, 0] - 0.75)
    assert len(printed) == 16 and misses.min() > 1e-6 and misses.max() < 0.02
    controller = cx.Coast(cx.Nearest(printed), printed.steps_to_go[0])
    assert cx.simulate(logistic, controller, np.linspace(0, 1, 99), steps=60, tol=1e-9).held.all()


@pytest.mark.parametrize("dimension", [1, 2])
def test_nearest_is_the_brute_force_rule(targets, dimension):
    if dimension == 1:
        targets = cx.targets_from_symbols(cx.systems.Logistic(3.9), 1 - 1 / 3.9, 7)
    states = np.random.default_rng(0).uniform(-1.5, 1.5, (300, dimension))
    expected = targets.points[cdist(states, targets.points).argmin(axis=1)] - states
    np.testing.assert_allclose(cx.Nearest(targets, hold=False)(states), expected)
    bounded = cx.Nearest(targets, cx.Kick(0.05), hold=False)
    np.testing.assert_allclose(bounded(states[0]), np.clip(expected[0], -0.05, 0.05))


def test_steps_to_go_bound_the_capture_time(henon, targets):
    for hold in (True, False):
        controller = cx.Nearest(targets, hold=hold)
        result = cx.simulate(henon, controller, targets.points, steps=99, tol=1e-9)
        assert np.all(result.capture_time <= targets.steps_to_go + 1)
