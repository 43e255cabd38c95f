"""Long runs stay true to the real numbers, and can be stopped."""

import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import chaosjax as cx
from chaosjax.core import stages
from chaosjax.rollout import free

LOGISTIC = cx.systems.Logistic()
STARTS = np.random.default_rng(0).random(4000)


def free_run(system, starts, steps, **options):
    null = cx.NoControl(np.zeros(system.dimension))
    return cx.simulate(system, null, starts, steps=steps, tol=1e-30, check=False, **options)


def test_the_logistic_map_keeps_its_measure_in_float32():
    series = cx.trajectory(LOGISTIC, STARTS, steps=1, discard=5000, dtype=np.float32)
    run = jax.jit(lambda starts: free_run(LOGISTIC, starts, 5000, dtype=np.float32).final)
    for last in (series, run(STARTS), free_run(LOGISTIC, STARTS, 5000, dtype=np.float32).final):
        assert last.dtype == np.float32 and last.all()
        assert scipy.stats.kstest(np.ravel(last), scipy.stats.arcsine.cdf).statistic < 0.05
    one = np.asarray(cx.trajectory(LOGISTIC, steps=100_000, dtype=np.float32))
    assert len(np.unique(one[50_000:])) > 15_000  # Plain floats cycle within a few thousand.


def test_a_map_that_drives_another_does_not_stick_in_float32():
    driven = cx.Map(lambda s, p: (4 * s[0] * (1 - s[0]), s[1] + 1), start=[0.3, 0])
    final = free_run(driven, np.column_stack([STARTS, 0 * STARTS]), 5000, dtype=np.float32).final
    assert final[:, 0].all() and (final[:, 1] == 5000).all()
    one = np.asarray(cx.trajectory(driven, steps=100_000, dtype=np.float32))
    assert len(np.unique(one[50_000:, 0])) > 15_000


def baker(s, p):
    return 2 * s[0] % 1, (s[1] + jnp.floor(2 * s[0])) / 2


@pytest.mark.parametrize(
    "system",
    [
        cx.systems.Tent(2),
        cx.Map(lambda s, p: p * s % 1, 10, start=[0.1234]),
        cx.Map(lambda s, p: (2 * s[0] % 1, 0.2 * s[1] + jnp.cos(4 * np.pi * s[0])), start=[0.3, 0]),
        cx.Map(baker, start=[0.3, 0.6]),
    ],
)
@pytest.mark.slow
def test_a_map_that_shifts_its_digits_out_stays_uniform(system):
    samples = np.asarray(cx.sample_attractor(system, 4000))
    series = cx.trajectory(system, steps=80_000)[::20]
    for states in (samples, series, free_run(system, samples, 200).final):
        assert scipy.stats.kstest(np.asarray(states)[:, 0], "uniform").statistic < 0.04
    np.testing.assert_allclose(system(series[:2])[0], cx.trajectory(system, series[0], 2)[1], 1e-11)


def test_an_even_slope_among_others_under_vmap():
    series = jax.vmap(lambda a: cx.trajectory(cx.systems.Tent(a), steps=200))(np.array([1.9, 2]))
    assert series[:, 100:].std(axis=1).min() > 0.2


def test_what_is_exact_stays_so():
    assert cx.trajectory(cx.systems.Tent(2), 0.125, 6)[:, 0].tolist() == [0.125, 0.25, 0.5, 1, 0, 0]
    lozi = cx.Map(lambda s, p: (1 - 1.7 * jnp.abs(s[0]) + s[1], 0.5 * s[0]))
    series = np.asarray(cx.trajectory(lozi, [0.1, 0.1], 99))
    np.testing.assert_array_equal(series[1:, 1], series[:-1, 0] / 2)


@pytest.mark.slow
def test_a_driven_flow_keeps_its_time_in_float32():
    duffing = cx.systems.Duffing(omega=1.1, delta=0.5, gamma=0.1)  # It settles on one orbit.
    late = cx.trajectory(duffing, steps=2, discard=20_000, dtype=np.float32)
    assert late.dtype == np.float32
    np.testing.assert_allclose(late, cx.trajectory(duffing, steps=2, discard=99), atol=2e-6)
    with jax.enable_x64(False):
        run = free_run(cx.systems.Duffing(), np.ones((2, 2)), 9000)
    assert run.final.dtype == np.float32 and not run.inaccurate.any()


@pytest.mark.slow
def test_stages_and_pieces_change_no_result(henon, goal, starts, monkeypatch):
    controller = cx.Lagged(cx.Hold(cx.NoControl(goal, cx.Kick(0.05)), 0.05), 1)
    options = {"steps": 99, "tol": 0.3, "dwell": 3, "switch_on": 7, "observation_noise": 1e-3}
    driven = cx.Flow(lambda t, s, p: jnp.cos(t) + 0 * s)

    def results():
        run = cx.simulate(henon, controller, starts, **options)
        records = [cx.trajectory(driven, start, 150, 140) for start in (0.0, [0.0, 1.0])]
        return jax.tree.leaves((run, cx.lyapunov(henon, steps=50, discard=9), records))

    whole = results()
    monkeypatch.setattr(stages, "_MOST_GROWTH", 1)
    monkeypatch.setattr(free, "_PIECE", 1)
    for found, expected in zip(results(), whole, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


ENDLESS = {
    "simulate": lambda steps: free_run(LOGISTIC, STARTS, steps),
    "lyapunov": lambda steps: cx.lyapunov(cx.systems.Lorenz(), steps=steps),
    "trajectory": lambda steps: cx.trajectory(cx.systems.Lorenz(), steps=1, discard=steps),
}


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_ends_a_run_of_hours(name):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    ENDLESS[name](60)
    threads, main = threading.active_count(), threading.main_thread().ident
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            ENDLESS[name](2 * 10**9)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert threading.active_count() <= threads
