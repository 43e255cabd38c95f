"""Derivatives through the closed loop against finite differences, and `tune`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import slow_but

import chaosjax as cx
from chaosjax.tuning.parameters import Parameters

HENON, LORENZ = cx.systems.Henon(), cx.systems.Lorenz(tolerance=1e-10)
GOAL = cx.fixed_point(HENON, [0.6, 0.2])
SERIES = np.asarray(cx.trajectory(HENON, steps=300, discard=100))
EQUILIBRIUM = [72**0.5, 72**0.5, 27]


def learned(regressor):
    return cx.learn(
        cx.Nearest(cx.targets_from_series(SERIES, GOAL, 16, 5), cx.Kick(0.05)), SERIES, regressor
    )


def linear(goal, actuator):
    size = np.size(goal)
    layer = eqx.nn.Linear(size, actuator.size(size), key=jax.random.key(0))
    return cx.Feedback(jax.tree.map(lambda x: 0.01 * x, layer), goal, actuator)


CASES = {
    "map, kick, GP": lambda: (HENON, "a", learned(cx.GP(iterations=3)), 6),
    "map, kick, MLP": lambda: (HENON, "b", learned(cx.MLP(8, 2, 50)), 6),
    "map, knob, LQR": lambda: (
        HENON,
        "b",
        cx.LQR(HENON, GOAL, cx.Knob("a", 9), wait=False, control_cost=99),
        2,
    ),
    "flow, force, delay": lambda: (
        LORENZ,
        "rho",
        cx.Pyragas(LORENZ, EQUILIBRIUM, cx.Force(9, [1]), 0.2, 0.15),
        8,
    ),
    "section, knob": lambda: (cx.Section(LORENZ, 2, 27), "beta", linear([0, 0], cx.Knob("rho")), 2),
    "network, kick": lambda: (
        cx.systems.PaperNetwork(3.8),
        "r",
        linear(np.ones(6), cx.Kick(1, [0, 3])),
        4,
    ),
}


@pytest.mark.parametrize("case", slow_but(CASES, "map, kick, MLP"))
def test_gradients_equal_finite_differences(case):
    system, name, controller, steps = CASES[case]()
    start, knobs = np.asarray(cx.trajectory(system, steps=1, discard=33)), Parameters.of(controller)
    rng = np.random.default_rng(0)
    direction = [rng.normal(size=np.shape(x)) for x in knobs.read(controller)]

    def outcome(changes):
        plant = system.with_params({**system.params, name: system.params[name] + changes[0]})
        turned = knobs.changed(controller, [changes[1] * x for x in direction])
        run = cx.simulate(
            plant,
            turned,
            start + changes[2],
            steps=steps,
            tol=1e-9,
            dwell=1,
            record=True,
            check=False,
        )
        return jnp.sin(run.states).sum() + run.controls.sum() + run.effort.sum()

    differences = [(outcome(h) - outcome(-h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert np.all(differences)
    for mode in (jax.grad, jax.jacfwd) if case.endswith("GP") else (jax.grad,):
        np.testing.assert_allclose(jax.jit(mode(outcome))(np.zeros(3)), differences, rtol=2e-4)


def test_an_escape_and_the_goal_itself_leave_gradients_finite():
    def loss(rate, starts):
        system = cx.Map(lambda s, r: r * jnp.sqrt(s), rate)
        controller = cx.Hold(cx.Feedback(lambda s: -rate * 0.1 * jnp.log(s), 1.0), 0.01)
        run = cx.simulate(system, controller, starts, steps=70, tol=0.1, record=True)
        measures = run.states.sum((1, 2)) + run.effort + jnp.nan_to_num(run.holding)
        return jnp.where(run.escaped, 0, measures).sum()

    slope = jax.jit(jax.grad(loss))
    clean = slope(1.0, jnp.array([0.5, 1.0, 1.0])) - slope(1.0, jnp.array([1.0, 1.0, 1.0])) / 3
    assert slope(1.0, jnp.array([0.5, 1.0, -1.0])) == pytest.approx(clean.item())

    gp = learned(cx.GP(iterations=3)).inner
    assert np.isfinite(jax.vmap(jax.jacrev(gp))(SERIES)).all()


def test_reverse_mode_keeps_about_the_root_of_the_steps():
    def effort(gain, steps):
        controller = cx.Feedback(lambda s: gain * s, 0.0)
        return cx.simulate(
            cx.Map(lambda s, _: s), controller, np.ones(99), steps=steps, tol=1e-30
        ).effort.mean()

    def compiled(steps):
        return jax.jit(jax.grad(effort), static_argnums=1).lower(-1e-4, steps).compile()

    short, long = compiled(500), compiled(50_000)
    sizes = [each.memory_analysis().temp_size_in_bytes for each in (short, long)]
    assert sizes[1] < 15 * sizes[0]
    exact = jax.grad(lambda g: g * g * jnp.sum((1 + g) ** (2 * np.arange(500))))(-1e-4)
    assert short(-1e-4) == pytest.approx(exact.item())


def test_orbits_and_multipliers_are_differentiable():
    def found(a):
        point = cx.fixed_point(cx.systems.Henon(a), [0.6, 0.2])
        pair = cx.periodic_orbit(cx.systems.Henon(a), [1, -0.1], 2)
        return jnp.array(
            [point.points[0, 0], point.multipliers[0].real, pair.multipliers.sum().real]
        )

    def exact(a):
        x = (-0.7 + jnp.sqrt(0.49 + 4 * a)) / (2 * a)
        return jnp.array([x, -a * x - jnp.sqrt((a * x) ** 2 + 0.3), 4 * (0.49 - a) + 0.6])

    np.testing.assert_allclose(jax.jacrev(found)(1.4), jax.jacrev(exact)(1.4), rtol=1e-9)


@pytest.mark.slow
def test_a_cycles_period_is_differentiable():
    def period(speed):
        def field(t, s, w):
            return w * jnp.array([-s[1], s[0]]) + s * (s @ s - 1)

        return cx.periodic_orbit(cx.Flow(field, speed), [1.0, 0.01], period=1.0).period

    assert jax.jit(jax.grad(period))(6.0) == pytest.approx(-2 * np.pi / 36, rel=1e-7)


@pytest.mark.slow
def test_tune_speeds_up_capture_and_keeps_the_bound_and_the_hold(starts):
    given = learned(cx.GP(iterations=9))
    tuned = cx.tune(HENON, given, starts, iterations=150, progress=False)
    before, after = (
        cx.simulate(HENON, c, starts, steps=200, tol=0.02).summary() for c in (given, tuned)
    )
    assert after["held"] >= before["held"] and after["capture_mean"] < 0.85 * before["capture_mean"]
    assert after["peak_max"] <= 0.05 and eqx.tree_equal(tuned.law, given.law)
    assert type(tuned.model) is type(given.model)


def test_tune_finds_a_known_optimum_and_never_returns_worse():
    system, starts = cx.Map(lambda s, p: p["mu"] * s, {"mu": 1.5}), np.linspace(-1, 1, 50)
    given = cx.LQR(system, 0, cx.Kick(), wait=False, control_cost=0.1)
    best = cx.LQR(system, 0, cx.Kick(), wait=False, control_cost=9)
    options = {"steps": 30, "window": 30, "loss": lambda s, u: s @ s + 9 * u @ u, "progress": False}
    tuned = cx.tune(system, given, starts, iterations=100, **options)
    assert tuned(1.0).item() == pytest.approx(best(1.0).item(), rel=0.02)
    assert cx.tune(system, best, starts, iterations=5, optimizer=optax.sgd(1e3), **options) is best


def test_tune_against_a_spread_holds_more_over_it():
    system, starts = (
        cx.Map(lambda s, p: p["mu"] * s + p["c"], {"mu": 1.5, "c": 0.0}),
        np.linspace(-1, 1, 50),
    )
    given = cx.LQR(system, 0, cx.Kick(), wait=False, control_cost=99)
    tuned = cx.tune(
        system,
        given,
        starts,
        tol=0.15,
        iterations=60,
        spread={"c": 0.1},
        process_noise=1e-3,
        progress=False,
    )
    drifted = system.with_params({"mu": 1.5, "c": 0.1})
    held = [cx.simulate(drifted, c, starts, steps=99, tol=0.15).held.mean() for c in (given, tuned)]
    assert held == [0, 1]
