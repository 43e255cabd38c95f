import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import chaosjax as cx
from chaosjax.regression.forest import Trees

REGRESSORS = [cx.GP(), cx.GP(sparse=True, inducing=700), cx.Forest(trees=20), None]


def smooth(state):
    return 0.01 * jnp.array([jnp.sin(3 * state[0]), state[0] * state[1]])


@pytest.mark.parametrize("regressor", REGRESSORS, ids=str)
def test_every_regressor_holds_and_keeps_the_hold(henon, goal, series, targets, starts, regressor):
    teacher = cx.Nearest(targets)
    controller = cx.learn(teacher, series, regressor)
    result = cx.simulate(henon, controller, starts, steps=150, tol=1e-9)
    assert result.held.mean() >= 0.999 and np.nanmean(result.capture_time) < 8
    np.testing.assert_allclose(controller(goal + 0.01), [-0.01, -0.01])
    error = np.sqrt(np.mean((controller.inner(starts) - teacher.inner(starts)) ** 2))
    assert 0.4 * error < controller.error < 2.5 * error
    np.testing.assert_allclose(jax.jit(jax.vmap(controller))(starts[:9]), controller(starts[:9]))


def test_the_gp_mean_is_that_of_an_independent_implementation(series):
    from chaosjax.regression import gp_fit

    x = series[:200]
    y = np.sign(x - 0.2) + x
    model = gp_fit._tuned(x, y, 5)
    variance, noise = model.prior.kernel.variance, model.likelihood.obs_stddev**2
    weights, lengths = gp_fit.posterior_mean(x, y, None, 5)
    kernel = float(variance) * kernels.Matern(lengths, nu=1.5)
    peer = GaussianProcessRegressor(kernel, alpha=float(noise), optimizer=None).fit(x, y)
    ours = cx.regression.gp.KernelSum(x * 3**0.5 / lengths, weights, 3**0.5 / lengths)
    np.testing.assert_allclose(jax.vmap(ours)(series[200:]), peer.predict(series[200:]), atol=1e-3)

    # The sparse mean, from its textbook formula.
    cross = kernel(x[:30], x)
    expected = np.linalg.solve(noise * kernel(x[:30]) + cross @ cross.T, cross @ y)
    sparse = gp_fit._sparse_weights(model, x, y, 30)
    np.testing.assert_allclose(cross.T @ sparse, cross.T @ expected, atol=2e-3)


def test_the_gp_is_smooth_and_survives_duplicates(series, goal):
    states = np.repeat(series, 3, axis=0)
    controller = cx.learn(cx.Feedback(smooth, goal), states, cx.GP())
    assert controller.error < 1e-5
    slope = jax.jacrev(controller)(series[3])
    step = 1e-6 * np.eye(2)
    differences = (controller(series[3] + step) - controller(series[3] - step)).T / 2e-6
    np.testing.assert_allclose(slope, differences, atol=1e-6)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (3, 2), (20, 3)])
def test_a_forest_equals_its_predict(inputs, outputs):
    rng = np.random.default_rng(inputs)
    x = rng.normal(size=(300, inputs))
    y = np.sin(x @ rng.normal(size=(inputs, outputs))).squeeze()
    forest = RandomForestRegressor(7, random_state=0).fit(x, y)
    # States on the thresholds, and one rounding either side of them, are the hard ones.
    edges = forest.estimators_[0].tree_.threshold[:, None] * np.ones(inputs)
    states = np.vstack(
        [x, rng.normal(size=(300, inputs)), *(edges * (1 + e) for e in (0, 6e-8, -6e-8))]
    )
    found = jax.jit(jax.vmap(Trees.from_sklearn(forest)))(states)
    np.testing.assert_allclose(found.squeeze(), forest.predict(states), atol=1e-14)


def test_a_forest_works_in_any_units(series, goal):
    errors = [
        cx.learn(
            cx.Feedback(lambda s, k=k: k * smooth(s / k), k * goal), k * series, cx.Forest(9)
        ).error
        / k
        for k in (1.0, 1e-9)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.2)


def test_a_tables_error_falls_with_its_cell_size(series, goal):
    teacher = cx.Feedback(smooth, goal)
    coarse, fine = (cx.learn(teacher, series, cx.Table(cells)) for cells in (50, (200, 200)))
    assert coarse.error / fine.error == pytest.approx(4, rel=0.2)
    assert np.isfinite(fine([1e30, -1e30])).all()


def test_a_learned_kick_never_lands_beyond_the_teachers():
    system = cx.systems.Logistic()
    series = cx.trajectory(system, steps=1000)
    targets = cx.targets_from_series(series, 0.75, 16, 6)
    controller = cx.learn(cx.Nearest(targets), series, cx.Table(64))
    states = np.linspace(targets.points.min(), targets.points.max(), 999)[:, None]
    landed = states + controller(states)
    assert states[0] - 1e-15 <= landed.min() and landed.max() <= states[-1] + 1e-15
