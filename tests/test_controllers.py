"""What every controller must do: keep its bound and its memory's form, transform, and be saved."""

import functools
import json

import equinox as eqx
import jax
import numpy as np
import pytest
from support import slow_but

import chaosjax as cx
from chaosjax.core.records import KINDS

HENON, LOGISTIC, ROTOR = cx.systems.Henon(), cx.systems.Logistic(), cx.systems.DoubleRotor()
RING = cx.Network(LOGISTIC, np.roll(np.eye(5), 1, axis=0), 0.05)
GOAL = np.array([0.6313544770895, 0.1894063431269])
SERIES = np.asarray(cx.trajectory(HENON, steps=600, discard=500))
KICK, UNEVEN = cx.Kick(0.05), cx.Kick(low=-0.05, high=0.02)
SMALL = cx.CellPlanner(rounds=[2**12], walkers=1024, trial_starts=64)


def damping(state):
    return -0.3 * (state - GOAL)


def teacher(goal=GOAL):
    return cx.Nearest(cx.targets_from_series(SERIES, goal), KICK)


def from_one_signal():
    knob = cx.Knob("r", 0.05)
    states, shifts = cx.jiggle(cx.systems.Logistic(3.8), knob, 1000)
    return cx.design(cx.fit_model(states, shifts, "r"), 0.737, knob, planner=SMALL)


def on_a_cycle():
    flow = cx.systems.Rossler()
    return cx.Pyragas(flow, cx.periodic_orbit(flow, [0, -8.4, 0], 5.9), cx.Force(0.1, [1]), 0.2)


# Each makes a controller for the states of a system, or for the first of their components.
CASES = {
    "none": (HENON, lambda: cx.NoControl(GOAL, KICK)),
    "feedback": (HENON, lambda: cx.Feedback(damping, GOAL, cx.Kick(0.05, norm=2))),
    "nearest": (HENON, teacher),
    "coast": (HENON, lambda: cx.Coast(teacher(cx.orbits_from_series(SERIES)[0]), 3)),
    "table": (HENON, lambda: cx.learn(teacher(), SERIES, cx.Table(16))),
    "gp": (HENON, lambda: cx.learn(teacher(), SERIES[:99], cx.GP(iterations=2))),
    "forest": (HENON, lambda: cx.learn(teacher(), SERIES, cx.Forest(3))),
    "mlp": (HENON, lambda: cx.learn(teacher(), SERIES, cx.MLP(4, 1, 9))),
    "ogy": (HENON, lambda: cx.OGY(HENON, GOAL, cx.Knob(["a", "b"], [0.2, 0.1]), anywhere=True)),
    "lqr": (HENON, lambda: cx.LQR(HENON, GOAL, cx.Kick(0.2, matrix=[1, 0.5]))),
    "saturated": (HENON, lambda: cx.LQR(HENON, GOAL, UNEVEN, wait=False, state_cost=1)),
    "shooting": (HENON, lambda: cx.Shooting(HENON, GOAL, UNEVEN, tries=9, horizon=3)),
    "with angles": (
        ROTOR,
        lambda: cx.Shooting(ROTOR, [4.872, 2.369, -4.555, 10.374], cx.Knob("f0", 1), tries=5),
    ),
    "delayed feedback": (HENON, lambda: cx.Pyragas(HENON, GOAL, UNEVEN, 0.3, 2.5, 0.2)),
    "on a cycle": (cx.systems.Rossler(), on_a_cycle),
    "lagged": (HENON, lambda: cx.Lagged(cx.Hold(cx.NoControl(GOAL, KICK), 9), 2)),
    "designed": (LOGISTIC, lambda: cx.design(LOGISTIC, 0.75, KICK, planner=SMALL)),
    "from a recording": (
        HENON,
        lambda: cx.design(
            SERIES, cx.orbits_from_series(SERIES)[0], KICK, planner=cx.ShootingPlanner(tries=21)
        ),
    ),
    "from one signal": (cx.systems.Logistic(3.8), from_one_signal),
    "nodewise": (RING, lambda: cx.design(RING, 0.75, KICK, planner=cx.NodewisePlanner(node=SMALL))),
}
QUICK = "feedback", "coast", "table", "ogy", "saturated", "delayed feedback", "lagged", "designed"


@functools.cache
def made(name):
    return CASES[name][1]()


def controls(controller, observations):
    def step(memory, seen):
        return controller.step(memory, seen)

    return jax.lax.scan(step, controller.init(observations[0]), observations)[1]


@pytest.mark.parametrize("name", slow_but(CASES, *QUICK))
def test_a_controller_conforms(name, tmp_path):
    system, controller = CASES[name][0], made(name)
    runs = np.asarray(cx.trajectory(system, steps=210, discard=50)).reshape(3, 70, -1)
    batched = np.asarray(jax.jit(jax.vmap(functools.partial(controls, controller)))(runs))
    assert batched.any() == (name != "none")

    actuator = controller.actuator
    assert np.all((batched >= actuator.low) & (batched <= actuator.high))
    if actuator.norm == 2:
        assert np.linalg.norm(batched, axis=2).max() == pytest.approx(actuator.bound)

    # A plain loop gives the same, and its memory keeps its form.
    first = memory = controller.init(runs[0, 0])
    for seen, expected in zip(runs[0], batched[0], strict=True):
        memory, u = controller.step(memory, seen)
        memory = controller.applied(memory, u)
        np.testing.assert_allclose(u, expected, atol=1e-12)
    assert jax.tree.map(np.shape, memory) == jax.tree.map(np.shape, first)
    if jax.tree.leaves(first):
        with pytest.raises(cx.ChaosError, match="has memory"):
            controller(runs[0])
    else:
        np.testing.assert_allclose(controller(runs[0]), batched[0], atol=1e-12)

    cx.save(tmp_path / "c.npz", controller)
    loaded = cx.load(tmp_path / "c.npz", like=damping)
    again = eqx.filter_jit(controls)(loaded, runs[1])
    np.testing.assert_allclose(again, batched[1], atol=1e-12)
    assert repr(loaded) == repr(controller)
    assert str(getattr(loaded, "report", "")) == str(getattr(controller, "report", ""))


@pytest.mark.slow
def test_the_cases_hold_every_kind_of_record(tmp_path):
    headers = ""
    for name in CASES:
        cx.save(tmp_path / "c.npz", made(name))
        with np.load(tmp_path / "c.npz") as file:
            headers += file["header"].tobytes().decode()
            json.loads(file["header"].tobytes(), parse_constant=pytest.fail)  # It is strict JSON.
    assert [name for name in KINDS if f'"record": "{name}"' not in headers] == []
