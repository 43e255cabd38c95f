"""Rows A to D: controlled steps per second, on systems written as a user writes them."""

import baselines
import jax.numpy as jnp
import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from timing import compared, timed

import chaosjax as cx
from chaosjax.regression.forest import Trees


def henon(state, p):
    x, y = state
    return jnp.stack([1 - p["a"] * x**2 + y, p["b"] * x])


def lorenz(t, state, p):
    x, y, z = state
    return jnp.stack([p["sigma"] * (y - x), x * (p["rho"] - z) - y, x * y - p["beta"] * z])


HENON = cx.Map(henon, {"a": 1.4, "b": 0.3}, start=[0.1, 0.1])
LORENZ = {"sigma": 10, "rho": 28, "beta": 8 / 3}
TOL = 0.02


def _henon_targets():
    series = cx.trajectory(HENON, steps=1000, discard=500)
    goal = cx.fixed_point(HENON, [0.6, 0.2])
    return series, cx.targets_from_series(series, goal, count=64, depth=9)


def row_a():
    """Hénon under a bounded table. With the hold, both sides look nothing up while it acts."""
    series, targets = _henon_targets()
    bound, steps, goal = 0.2, 1000, targets.goal.points[0]
    table = cx.learn(cx.Nearest(targets, cx.Kick(bound), hold=False), series, cx.Table())
    grid = table.model.partition
    model = np.asarray(table.model.values).reshape(*grid.shape, 2), grid.low, grid.density
    starts = np.asarray(cx.sample_attractor(HENON, 100_000))
    count = len(starts) * steps

    def lines(work, radius, noise, plain=False):
        controller = cx.Hold(table, radius) if radius > 0 else table
        options = {"steps": steps, "tol": TOL, "observation_noise": noise}
        settings = goal, radius, bound, TOL
        ours = timed(lambda: cx.simulate(HENON, controller, starts, **options), count)
        loop = baselines.numba_henon_table
        theirs = timed(lambda: loop(starts, steps, model, *settings, noise), count)
        yield compared(work, ours, "Numba", theirs, 2)
        if plain:
            scan = baselines.plain_henon_table(steps, *model, *settings)
            yield compared(work, ours, "vmap of scan", timed(lambda: scan(starts), count, 3))

    yield from lines("A  Hénon, table at every step", -1.0, 0.0, plain=True)
    yield from lines("A  with the hold", targets.radius, 0.0)
    yield from lines("A  with the hold and noise", targets.radius, 1e-3)


def row_b():
    """Lorenz with no control, counted in integrator steps of 0.01."""
    null = cx.NoControl([72**0.5, 72**0.5, 27])
    starts, steps = np.asarray(cx.sample_attractor(cx.systems.Lorenz(), 32_768)), 1000
    count, few = len(starts) * steps, starts[:1024]
    solve = baselines.diffrax_solve(lorenz, LORENZ, steps)
    stock = timed(lambda: solve(few), len(few) * steps, 3)
    goal = null.goal.points[0]
    by_hand = timed(lambda: baselines.numba_lorenz(starts, steps // 10, 10, goal, 0.5), count)

    flows = {
        "B  Lorenz, Tsit5 at 0.01": cx.Flow(lorenz, LORENZ, 0.1, substeps=10),
        "B  adaptive, the default": cx.Flow(lorenz, LORENZ, 0.1),
    }
    for work, flow in flows.items():
        ours = timed(lambda f=flow: cx.simulate(f, null, starts, steps=steps // 10, tol=0.5), count)
        yield compared(work, ours, "vmap(diffeqsolve)", stock, 30)
        yield compared(work, ours, "Numba", by_hand, 2)


def row_c():
    """Hénon under an exact GP. The hold is off, so that every step evaluates the GP."""
    series, targets = _henon_targets()
    teacher = cx.Nearest(targets, hold=False)
    gp = cx.learn(teacher, series, cx.GP())
    starts, steps = np.asarray(cx.sample_attractor(HENON, 65_536)), 200
    few = starts[:4096]
    ours = timed(lambda: cx.simulate(HENON, gp, few, steps=steps, tol=TOL), len(few) * steps)

    kernel = kernels.Matern(3**0.5 / gp.model.rates, "fixed", nu=1.5)
    peer = GaussianProcessRegressor(kernel, alpha=0.05).fit(series, teacher(series))
    theirs = timed(lambda: baselines.numpy_henon(peer.predict, few, 10), len(few) * 10, 3)
    yield compared("C  Hénon, GP of 1,000", ours, "scikit-learn", theirs, 4)

    model = gp.model.centres.T.copy(), gp.model.weights.T.copy(), gp.model.rates
    settings = targets.goal.points[0], -1.0, np.inf, TOL, 0.0
    by_hand = timed(lambda: baselines.numba_henon_gp(few, 20, model, *settings), len(few) * 20, 3)
    yield compared("C  Hénon, GP of 1,000", ours, "Numba", by_hand)

    held = cx.Hold(gp, targets.radius)
    table = cx.learn(held, series, cx.Table())
    shares = (
        cx.simulate(HENON, c, starts, steps=steps, tol=TOL).held.mean() for c in (table, held)
    )
    work = "C  as a table (holds {:.2%}, the GP {:.2%})".format(*shares)
    ours = timed(lambda: cx.simulate(HENON, table, starts, steps=1000, tol=TOL), len(starts) * 1000)
    yield compared(work, ours, "scikit-learn", theirs, 1000)


def row_d():
    """A forest of 100 trees on Lorenz, alone, with the same trees on both sides."""
    flow = cx.systems.Lorenz()
    series = cx.trajectory(flow, steps=12_000, discard=500)
    targets = cx.targets_from_series(series, cx.fixed_point(flow, [8, 8, 27]), 128, 10)
    peer = RandomForestRegressor(100, n_jobs=-1, random_state=0)
    peer.fit(series, cx.Nearest(targets, hold=False)(series))
    forest = cx.Feedback(Trees.from_sklearn(peer), targets.goal)
    states = np.asarray(cx.sample_attractor(flow, 100_000))
    np.testing.assert_allclose(forest(states), peer.predict(states), atol=1e-12)
    ours, theirs = (timed(lambda f=f: f(states), len(states)) for f in (forest, peer.predict))
    yield compared("D  Lorenz, forest of 100", ours, "scikit-learn", theirs, 2)
