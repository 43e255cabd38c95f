"""Fields with kinks, jumps and pulses, against closed forms, SciPy and finite differences."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from support import slow_but

import chaosjax as cx

KNOTS = np.array([-0.6, -0.2, 0.1, 0.45])
# Functions of x, each written in a way of its own.
KINKS = {
    "max of an array": lambda x: jnp.max(jnp.array([x, 0.0, -2 * x - 1])),
    "sort": lambda x: jnp.sort(jnp.array([x, 0.1, -x]))[1],
    "relu": jax.nn.relu,
    "root of a square": lambda x: jnp.sqrt(x**2),
    "interp": lambda x: jnp.interp(x, KNOTS, jnp.array([1.0, 0.0, 2.0, -1.0])),
    "cumulative max": lambda x: lax.cummax(jnp.array([0.0, x]))[1],
}
JUMPS = {
    "sign": jnp.sign,
    "argmax": lambda x: 1.0 * jnp.argmax(jnp.array([0.0, x, 2 * x - 0.3])),
    "argsort": lambda x: 1.0 * jnp.argsort(jnp.array([0.2, x, -0.3]))[1],
    "searchsorted": lambda x: 1.0 * jnp.searchsorted(KNOTS, x),
    "cast": lambda x: 1.0 * (3 * x).astype(int),
    "remainder": lambda x: (2 * x) % 0.7,
    "round": lambda x: jnp.round(2 * x) - jnp.ceil(x),
    "branch": lambda x: lax.cond(x > 0.1, lambda: jnp.floor(4 * x), lambda: -x),
    "loop": lambda x: lax.fori_loop(0, 3, lambda i, y: y + (x > 0.2 * i), 0.0),
    "angle": lambda x: jnp.arctan2(x, -1.0),
    "copysign": lambda x: jnp.copysign(0.5, x),
    "window": lambda x: 50.0 * (jnp.abs(x - 0.123) < 0.004),
}


def integral(function, low, high):
    """By the midpoint rule, on so many points that a jump costs under a millionth."""
    edges = np.linspace(low, high, 4_000_001)
    return jax.jit(jax.vmap(function))((edges[1:] + edges[:-1]) / 2).mean() * (high - low)


@pytest.mark.parametrize("name", slow_but(KINKS | JUMPS, "branch", "window", "remainder"))
def test_a_sample_and_its_derivative_across_any_switch(name):
    function = (KINKS | JUMPS)[name]
    flow = cx.Flow(lambda t, s, p: (1.0, function(s[0])), dt=1.0)
    starts = np.column_stack([np.linspace(-0.93, -0.11, 3), np.ones(3)])
    images, slopes = jax.jit(lambda s: jax.jvp(flow, (s,), (s * 0 + np.eye(2)[0],)))(starts)
    exact = [1 + integral(function, x, x + 1) for x in starts[:, 0]]
    np.testing.assert_allclose(images[:, 1], exact, atol=1e-5 if name == "window" else 2e-6)
    ends = jax.vmap(function)(starts[:, 0] + 1) - jax.vmap(function)(starts[:, 0])
    np.testing.assert_allclose(slopes[:, 1], ends, atol=2e-4 if name.startswith("cum") else 1e-5)


PULSES = {
    "window": lambda t, at, width: 1.0 * ((t > at) & (t < at + width)),
    "train": lambda t, at, width: 1.0 * ((t + 1 - at) % 1 < width),
    "crest": lambda t, at, width: 1.0 * (jnp.cos(2 * np.pi * (t - at)) > jnp.cos(np.pi * width)),
    "triangle": lambda t, at, width: jnp.maximum(0, 1 - jnp.abs(t - at) / width),
    "Gaussian": lambda t, at, width: jnp.exp(-(((t - at) / width) ** 2) * np.pi),
    "synapse": lambda t, at, width: (x := jnp.maximum(t - at, 0) * 4 / width) * jnp.exp(-x) * 4,
    "from the start": lambda t, at, width: (t / width) * jnp.exp(-t / width),
    "loop": lambda t, at, width: lax.fori_loop(
        0, 99, lambda i, total: total + (t > at + i / 999) * (t < at + i / 999 + width) / 99, 0.0
    ),
    "two edges": lambda t, at, width: (
        (jnp.tanh(9 * (t - at) / width) - jnp.tanh(9 * (t - at - width) / width)) / 2
    ),
}


@pytest.mark.parametrize("name", PULSES)
@given(st.floats(0.2, 0.8), st.floats(-4, -1.5))
@pytest.mark.slow
def test_no_pulse_is_stepped_over(name, at, exponent):
    """Each has the area `width`, and finds the state at rest."""
    flow = cx.Flow(lambda t, s, p: PULSES[name](t, *p) + 0 * s, (at, 10**exponent), dt=1.0)
    np.testing.assert_allclose(flow([0.0]), 10**exponent, rtol=3e-6)


@pytest.mark.parametrize("options", [{}, {"substeps": 4}])
@pytest.mark.slow
def test_pulses_on_the_edges_of_samples_count_once(options):
    flow = cx.Flow(lambda t, s, p: jnp.where(t % 0.3 < 1e-3, 1e3, 0) + 0 * s, dt=0.3, **options)
    series = cx.trajectory(flow, 0.0, steps=40, discard=5000)
    np.testing.assert_allclose(series[:, 0], np.arange(5000, 5040), atol=1e-4, rtol=0)


def test_a_peak_between_the_turns_of_its_sines():
    def wave(t):
        return 0.6 * jnp.cos(2 * np.pi * t) + 0.8 * jnp.sin(2 * np.pi * t)

    flow = cx.Flow(lambda t, s, p: jnp.exp(1e4 * (wave(t) - 1)) + 0 * s, dt=1.0)
    assert flow([1.0]) - 1 == pytest.approx(scipy.special.i0e(1e4), abs=1e-6)


def test_a_smooth_window_in_a_state():
    def field(t, s, p):
        return 1.0, jax.nn.sigmoid((s[0] - 2.37) / 1e-4) * jax.nn.sigmoid((2.38 - s[0]) / 1e-4)

    assert cx.Flow(field, dt=1.0)([2.0, 1.0])[1] == pytest.approx(1.01, abs=1e-6)


def test_a_slow_crossing_far_from_zero():
    flow = cx.Flow(lambda t, s, p: (1e-6, jnp.where(s[0] > 300, 1.0, 0.0)), dt=1.0)
    assert flow([300 - 2.5e-7, 1.0])[1] == pytest.approx(1.75, abs=1e-6)


@pytest.mark.slow
def test_two_flows_synchronise_across_a_switch():
    lorenz = cx.systems.Lorenz()

    def pair(t, s, p):
        gap = s[:3] - s[3:]
        pull = jnp.where(gap > 0, 10 * gap, 5 * gap)
        return jnp.append(lorenz.velocity(t, s[:3]), lorenz.velocity(t, s[3:]) + pull)

    last = cx.trajectory(cx.Flow(pair), [1, 1, 20, 2, 3, 22], steps=1000)[-1]
    np.testing.assert_allclose(last[:3], last[3:], rtol=0, atol=1e-10)


def test_a_pulse_in_a_phase_that_is_a_state():
    flow = cx.Flow(lambda t, s, p: (1.0, 1.0 * (jnp.cos(s[0]) < -0.9999)), dt=6 * np.pi)
    assert flow([0.0, 0.0])[1] == pytest.approx(6 * np.arccos(0.9999), rel=1e-6)


def rough(t, s, p):
    """An oscillator with a kink, a relay and a pulse, whose places are parameters."""
    pulse = jnp.where((t > p["on"]) & (t < p["on"] + 0.05), 4.0, 0.0)
    wall = 9 * jnp.maximum(s[0] - p["wall"], 0)
    return s[1], pulse - s[0] - wall - 0.1 * s[1] - 0.3 * jnp.sign(s[0] - p["relay"])


def outcome(numbers):
    params = dict(zip(("on", "wall", "relay"), numbers[2:], strict=True))
    return cx.Flow(rough, params, dt=5.0, tolerance=1e-10)(numbers[:2])


SLOPES, OUTCOMES = jax.jit(jax.jacrev(outcome)), jax.jit(jax.vmap(outcome))


@given(st.integers(0, 10**6))
def test_derivatives_agree_with_finite_differences(seed):
    numbers = np.random.default_rng(seed).uniform([0.8, -1, 0.5, 0.1, -0.3], [2, 1, 4, 0.5, 0.3])
    above, below = (OUTCOMES(numbers + sign * 1e-5 * np.eye(5)) for sign in (1, -1))
    np.testing.assert_allclose(SLOPES(numbers), (above - below).T / 2e-5, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_second_derivative_across_a_jump():
    flow = cx.Flow(lambda t, s, p: jnp.where(s > 1, 3.0, s), dt=1.0)  # 1 + 3 (1 + log s).
    assert jax.hessian(lambda s: flow(s)[0])(0.5) == pytest.approx(-3 / 0.5**2, rel=1e-4)


def relay(t, s, p):
    return s[1], -s[0] - 0.2 * s[1] + 0.5 * jnp.sign(s[1])


@pytest.mark.slow
def test_a_relays_cycle_has_its_multipliers_also_on_the_switching_plane():
    # Each half turn shrinks the distance from its centre, at ± 0.5, by this factor.
    shrink = np.exp(-0.1 * np.pi / np.sqrt(0.99))
    flow = cx.Flow(relay, dt=0.5, start=[2, 1])
    point = cx.fixed_point(cx.Section(flow, 1, 0, -1), [3.0])
    assert point.points.item() == pytest.approx(0.5 * (1 + shrink) / (1 - shrink), rel=1e-9)
    assert point.multipliers.item() == pytest.approx(shrink**2, rel=1e-7)
    exponents = cx.lyapunov(flow, steps=5000)
    np.testing.assert_allclose(exponents, [0, -0.1], atol=1e-3)


@pytest.mark.slow
def test_the_exponents_of_a_jerk_flow_with_a_sign():
    def jerk(t, s, p):
        return s[1], s[2], -0.8 * (s[2] + s[1] + s[0] - jnp.sign(s[0]))

    exponents = cx.lyapunov(cx.Flow(jerk, dt=1.0, start=[0.1, 0.2, 0]), steps=50_000)
    np.testing.assert_allclose(exponents, [0.077, 0, -0.877], atol=4e-3)


def test_sliding_is_named_and_the_advice_works():
    def friction(t, s, p):
        return s[1], -s[0] - 0.3 * jnp.sign(s[1])

    with pytest.raises(cx.ChaosError, match="sliding along a jump"):
        cx.Flow(friction, dt=10.0)([1.0, 0.0])
    # Each swing is shorter by 0.6, until the spring is weaker than the friction.
    stepped = cx.Flow(friction, dt=10.0, solver=diffrax.Euler(), substeps=20_000)
    np.testing.assert_allclose(stepped([1.0, 0.0]), [-0.2, 0], atol=2e-3)


def test_a_switch_that_only_rounding_flips_is_passed():
    def twins(t, s, p):
        gap = s[0] - s[1]
        return jnp.cos(t) - s[0] + jnp.where(gap > 0, -gap, gap), (jnp.cos(t) / 3 - s[1] / 3) * 3

    exact = scipy.integrate.solve_ivp(
        lambda t, x: np.cos(t) - x, (0, 30), [1.0], rtol=1e-10, atol=0
    )
    series = cx.trajectory(cx.Flow(twins, dt=1.0), [1.0, 1.0], steps=31)
    np.testing.assert_allclose(series[-1], exact.y[0, -1], atol=2e-6)
