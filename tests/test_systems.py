import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from scipy.integrate import solve_ivp
from support import slow_but

import chaosjax as cx


def lorenz(t, s, _=None):
    return jnp.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])


def kinked(t, s, _=None):
    return jnp.array([s[1], -s[0] - 4 * jnp.abs(s[0] - 0.2) * (s[0] > 0)])


def reference(field, state, t0, t1):
    field = jax.jit(field)
    return solve_ivp(field, (t0, t1), state, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]


@pytest.mark.parametrize(
    "name", slow_but(cx.systems.__all__, "Henon", "Logistic", "Lorenz", "PaperNetwork")
)
def test_every_catalogue_system_conforms(name):
    system = getattr(cx.systems, name)()
    series = np.asarray(cx.trajectory(system, steps=600, discard=100))
    assert series.shape == (600, system.dimension)
    np.testing.assert_allclose(system(series[:-1]), series[1:], rtol=1e-6, atol=1e-6)
    assert np.ptp(series[300:], axis=0).min() > 0.1

    state, nudge = series[0], 1e-5 * np.ones(system.dimension)
    slope = jax.jit(jax.jacrev(system))(state) @ nudge
    differences = np.asarray(system(np.array([state + nudge, state - nudge])))
    np.testing.assert_allclose(slope, (differences[0] - differences[1]) / 2, atol=1e-7)


def test_trajectory_is_the_hand_written_iteration(henon):
    states = [(0.1, 0.2)]
    for _ in range(12):
        x, y = states[-1]
        states.append((1 - 1.4 * x * x + y, 0.3 * x))
    np.testing.assert_allclose(cx.trajectory(henon, [0.1, 0.2], steps=10, discard=3), states[3:])
    batch = cx.trajectory(henon, [[0, 0], [0.1, 0.2]], steps=10, discard=3)
    np.testing.assert_allclose(batch[1], states[3:])


def test_scalars_and_integers_are_states():
    logistic = cx.systems.Logistic(r=4)
    assert cx.trajectory(logistic, 0.5, steps=3).tolist() == [[0.5], [1], [0]]
    assert logistic([0, 1, 0.25]).tolist() == [[0], [0], [0.75]]
    assert cx.Map(lambda s, p: p * s[0], 2)(3).tolist() == [6]


def test_samples_follow_the_invariant_measure():
    samples = np.asarray(cx.sample_attractor(cx.systems.Logistic(), 50_000, jax.random.key(3)))
    assert scipy.stats.kstest(samples[:, 0], scipy.stats.arcsine.cdf).pvalue > 0.01
    again = cx.sample_attractor(cx.systems.Logistic(), 100, jax.random.key(3))
    np.testing.assert_array_equal(again, samples[:100])


@pytest.mark.slow
def test_a_finely_sampled_flow_is_sampled_all_over():
    samples = np.asarray(cx.sample_attractor(cx.systems.Lorenz(dt=0.002), 600))
    # On the attractor, the mean of dz/dt = xy - βz vanishes, and that of z is 23.55.
    assert abs(samples[:, 2].mean() - 23.55) < 1.5
    assert 0.3 < np.mean(samples[:, 0] > 0) < 0.7


@pytest.mark.parametrize(
    ("field", "dt", "options"),
    [
        (lorenz, 0.1, {}),
        (lorenz, 1.0, {}),
        (lorenz, 0.1, {"solver": diffrax.Dopri8()}),
        (lorenz, 0.1, {"solver": diffrax.Kvaerno5()}),
        (lorenz, 0.1, {"substeps": 16}),
        (kinked, 1.0, {}),
    ],
)
@pytest.mark.slow
def test_a_sample_is_right_to_a_millionth(field, dt, options):
    flow = cx.Flow(field, None, dt, **options)
    rng = np.random.default_rng(1)
    states = rng.normal([0, 0, 25], 9, (12, 3)) if field is lorenz else rng.normal(size=(12, 2))
    exact = np.array([reference(field, state, 0, dt) for state in states])
    errors = np.abs(flow(states) - exact) / np.abs([states, exact]).max(axis=(0, 1))
    assert errors.max() < 1e-6


@pytest.mark.parametrize("solver", [diffrax.Tsit5(), diffrax.Heun(), diffrax.Euler()])
def test_equal_steps_are_those_of_diffrax(solver):
    start = jnp.array([1.0, 2.0, 20.0])
    flow = cx.Flow(lorenz, None, 0.125, solver=solver, substeps=16, tolerance=1)
    stock = diffrax.diffeqsolve(diffrax.ODETerm(lorenz), solver, 0, 0.125, 0.125 / 16, start)
    np.testing.assert_allclose(flow(start), stock.ys[0], rtol=1e-13)


def test_a_driven_field_gets_the_true_time():
    flow = cx.Flow(lambda t, s, p: jnp.cos(t) + 0 * s, dt=0.5)
    series = cx.trajectory(flow, 0.0, steps=5, discard=2)
    np.testing.assert_allclose(series[:, 0], np.sin(0.5 * np.arange(2, 7)), atol=1e-6)
    with pytest.raises(cx.ChaosError, match="period of the drive"):
        cx.fixed_point(flow, 0.3)


def test_inaccuracy_raises_or_is_flagged():
    coarse, null = cx.systems.Lorenz(substeps=1), cx.NoControl([0, 0, 0])
    with pytest.raises(cx.ChaosError, match="inaccurate"):
        cx.trajectory(coarse, steps=10)
    with pytest.raises(cx.ChaosError, match="inaccurate"):
        cx.simulate(coarse, null, coarse.start, steps=60, tol=1)
    assert cx.simulate(coarse, null, coarse.start, steps=60, tol=1, check=False).inaccurate.all()
    with pytest.raises(cx.ChaosError, match=r"errors grow.*Shorten `dt`"):
        cx.systems.Lorenz(dt=25)(coarse.start)


def test_a_long_sample_is_integrated_as_tightly_as_chaos_needs():
    start = cx.systems.Lorenz().start
    np.testing.assert_allclose(
        cx.systems.Lorenz(dt=8)(start), reference(lorenz, start, 0, 8), 0, 3e-5
    )


def test_a_blow_up_is_an_escape():
    flow = cx.Flow(lambda t, s, p: s * s - s, dt=1.0)
    result = cx.simulate(flow, cx.NoControl(0), [0.5, 3.0], steps=70, tol=0.01)
    assert result.escaped.tolist() == [False, True]
    assert result.held.tolist() == [True, False]


def test_a_flow_is_differentiable_in_its_parameters():
    def final(rate):
        return cx.trajectory(cx.Flow(lambda t, s, p: (p + rate) * s / 2, rate, 0.5), 2.0, steps=5)[
            -1, 0
        ]

    np.testing.assert_allclose(jax.grad(final)(-0.3), 4 * np.exp(-0.6), rtol=1e-5)


def test_the_papers_network_has_the_papers_matrix():
    network, state = cx.systems.PaperNetwork(), np.linspace(0.1, 0.7, 6)
    matrix = jax.jacfwd(network)(state) / (4 - 8 * state + 1e-300)
    np.testing.assert_allclose(matrix[0], [0.9, 0, 0.0333, 0.0333, 0.0333, 0], atol=4e-5)
    np.testing.assert_allclose(matrix[4], [0.02, 0.02, 0.02, 0.02, 0.9, 0.02], atol=1e-12)
    np.testing.assert_allclose(matrix[5], [0, 0.05, 0, 0, 0.05, 0.9], atol=1e-12)


@pytest.mark.parametrize("nodes", [4, 40])
def test_a_network_is_its_formula(henon, nodes):
    rng = np.random.default_rng(nodes)
    adjacency = rng.random((nodes, nodes)) * (rng.random((nodes, nodes)) < 0.5)
    adjacency[0], adjacency[1:, 0] = 0, 1
    states = rng.random((nodes, 2))
    free = np.asarray(henon(states))
    expected = free.copy()
    expected[1:] += 0.3 * (adjacency[1:] @ free / adjacency[1:].sum(1, keepdims=True) - free[1:])
    for given in (adjacency, scipy.sparse.csr_array(adjacency)):
        np.testing.assert_allclose(cx.Network(henon, given, 0.3)(states.ravel()), expected.ravel())


def test_fixed_points_and_multipliers(henon, goal):
    orbit = cx.fixed_point(henon, [0.6, 0.2])
    assert orbit.period == 1
    np.testing.assert_allclose(orbit.points, [goal], rtol=1e-14)
    np.testing.assert_allclose(orbit.multipliers, [-1.9237388581534, 0.1559463223028])

    equilibrium = cx.fixed_point(cx.systems.Lorenz(), [8, 8, 25])
    np.testing.assert_allclose(equilibrium.points, [[72**0.5, 72**0.5, 27]], rtol=1e-14)
    rates = np.roots([1, 41 / 3, 304 / 3, 1440])
    expected = np.sort_complex(np.exp(0.1 * rates))
    np.testing.assert_allclose(np.sort_complex(equilibrium.multipliers), expected, rtol=1e-8)


def test_a_fixed_point_is_found_in_any_units(henon, goal):
    units = np.array([1e-9, 1e-3])
    scaled = cx.Map(lambda s, _: units * henon(s / units))
    np.testing.assert_allclose(cx.fixed_point(scaled, units * [0.6, 0.2]).points[0], units * goal)
    assert abs(cx.fixed_point(cx.systems.Logistic(), 0.1).points.item()) < 1e-15
