"""A goal, a cost, an estimator and a planner, each written outside the library as one class."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from support import QUICK, quick_design

import chaosjax as cx

LOGISTIC, KICK = cx.systems.Logistic(), cx.Kick(0.01)
STARTS = np.sin(np.linspace(0.01, 1.56, 2000)) ** 2


class Interval(cx.Goal):
    low: np.ndarray
    high: np.ndarray

    @property
    def dimension(self):
        return 1

    def offset(self, state, tol):
        return state - jnp.clip(state, self.low, self.high)


def test_a_goal_is_designed_for_measured_and_saved(tmp_path):
    # Free orbits leave it through x = 1/2, which leads to 1 and then to 0.
    goal = Interval(np.array([0.3]), np.array([0.92]))
    controller = quick_design(LOGISTIC, goal, cx.Kick(0.03), tol=0.005)
    options = {"steps": 300, "tol": 0.005, "record": True}
    run, free = (
        cx.simulate(LOGISTIC, c, STARTS, **options) for c in (controller, cx.NoControl(goal))
    )
    assert run.held.all() and run.capture_time.mean() < 5 and not free.held.any()
    assert run.states[:, 50:].min() >= 0.295 and run.states[:, 50:].max() <= 0.925

    cx.save(tmp_path / "c.npz", controller)
    loaded = cx.load(tmp_path / "c.npz", like=Interval(np.zeros(1), np.ones(1)))
    assert loaded.goal.low == 0.3
    np.testing.assert_array_equal(loaded(STARTS), controller(STARTS))
    with pytest.raises(cx.ChaosError, match="must be an orbit for this method"):
        cx.OGY(LOGISTIC, goal, KICK)


def test_a_change_to_what_a_goal_reads_is_followed():
    class Point(cx.Goal):
        dimension = 1

        def offset(self, state, tol):
            return state - place

    for place in (0.75, 0.5):
        run = cx.simulate(LOGISTIC, cx.NoControl(Point()), 0.75, steps=60, tol=0.01)
        assert run.held[0] == (place == 0.75)


class Upwards(cx.Cost):
    def __call__(self, state, u):
        return 1 + 20 * (u[0] < 0)


@pytest.mark.slow
def test_a_cost_shapes_the_plan():
    options = ({}, {"effort": 3e4}, {"cost": Upwards()})
    designs = [quick_design(LOGISTIC, 0.75, KICK, **each) for each in options]
    quick, thrifty, _ = (cx.simulate(LOGISTIC, c, STARTS, steps=200, tol=0.01) for c in designs)
    assert thrifty.effort.mean() < quick.effort.mean() / 2

    def total(run):
        return np.mean(run.capture_time + 3e4 * run.effort)

    assert total(thrifty) < total(quick) and quick.capture_time.mean() < thrifty.capture_time.mean()
    # It is the time that is predicted, whatever the cost.
    assert designs[1].steps_to_go(STARTS).mean() == pytest.approx(
        thrifty.capture_time.mean().item(), rel=0.1
    )
    assert np.mean(designs[2](STARTS) < 0) < 0.02 < 0.2 < np.mean(designs[0](STARTS) < 0)
    with pytest.raises(cx.ChaosError, match="cannot weigh another cost"):
        cx.design(LOGISTIC, 0.75, KICK, effort=1, planner=cx.ShootingPlanner())


class FromX(cx.Estimator):
    """Hénon's y is 0.3 times the x before, after its kick."""

    def init(self, measurement):
        return jnp.zeros(1), jnp.bool_(False)

    def update(self, memory, measurement, u):
        state = jnp.concatenate([measurement, 0.3 * (memory[0] + u)])
        return (measurement, jnp.bool_(True)), state, memory[1]


class Unclipped(cx.Controller):
    goal: cx.Orbit
    actuator: cx.Kick

    def step(self, memory, observation):
        return None, 9 * observation[1:]


def test_an_estimator_learns_the_control_that_took_effect(henon, goal, starts):
    inner = Unclipped(cx.Orbit(goal[None]), cx.Kick(0.01, components=[0]))
    options = {"steps": 60, "tol": 0.01, "record": True}
    run = cx.simulate(
        henon, cx.Estimated(inner, FromX()), starts, observe=lambda s: s[0], **options
    )
    expected = np.clip(9 * run.states[:, 1:-1, 1:], -0.01, 0.01)
    np.testing.assert_allclose(run.controls[:, 1:], expected, atol=1e-12)
    assert not run.controls[:, 0].any() and np.any(np.abs(expected) < 0.01)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Waiting(cx.Planner):
    share: float = 1.0

    def plan(self, problem, rng):
        radius = self.share * problem.actuator.limits(problem.dimension)
        return cx.Plan(cx.Hold(cx.NoControl(problem.goal, problem.actuator), radius), radius)


def test_a_planner_gets_the_checks_the_trial_and_the_report():
    report = cx.design(LOGISTIC, 0.7501, KICK, planner=Waiting(trial_starts=500)).report
    assert report.planner == repr(Waiting(trial_starts=500)) and report.trial.starts == 500
    assert report.trial.held == 1 and 30 < report.trial.capture_mean < 200
    with pytest.raises(cx.ChaosError, match=r"would hold only.*`planner` may also be the cause"):
        cx.design(LOGISTIC, 0.75, KICK, planner=Waiting(share=1e-4))


def test_the_report_predicts_the_capture_time():
    controller = quick_design(LOGISTIC, 0.75, KICK)
    report, run = controller.report, cx.simulate(LOGISTIC, controller, STARTS, steps=99, tol=0.01)
    assert report.predicted_capture == pytest.approx(run.capture_time.mean().item(), rel=0.05)
    assert report.planner == repr(QUICK) and report.tol == 0.01 and not report.runs_model
    assert "held 100% of 512 starts" in str(report)

    shooting = cx.design(LOGISTIC, 0.75, KICK, planner=cx.ShootingPlanner(tries=21, horizon=6))
    assert shooting.report.runs_model and shooting.report.trial.held == 1
    with pytest.raises(cx.ChaosError, match="does not predict"):
        shooting.steps_to_go(0.3)


@pytest.mark.slow
def test_mistakes_in_them_are_named(henon, goal):
    def planned(result):
        return cx.design(LOGISTIC, 0.75, KICK, planner=type("Mine", (Waiting,), {"plan": result})())

    def priced(call):
        return quick_design(
            LOGISTIC, 0.75, KICK, cost=type("Mine", (cx.Cost,), {"__call__": call})()
        )

    class Flat(Interval):
        def offset(self, state, tol):
            return state[0]

    estimated = cx.Estimated(cx.NoControl(goal, cx.Kick(1, [0])), FromX())
    flat, elsewhere = Flat(0, 1), cx.Hold(cx.NoControl(0, KICK), 0.01)
    calls = {
        "must return cx.Plan": lambda: planned(lambda _, p, rng: cx.Plan(elsewhere, p.tol)),
        "the problem's actuator": lambda: planned(lambda *_: cx.Plan(cx.NoControl(0.75), 0.01)),
        "would hold only 0.0%": lambda: planned(lambda *_: cx.Plan(elsewhere, 0.01)),
        r"one positive number, but gave \[": lambda: priced(lambda _, state, u: 1 + u**2),
        "but gave nan": lambda: priced(lambda _, state, u: 1 + jnp.sqrt(u[0])),
        "no Python `if`": lambda: priced(lambda _, state, u: 2 if u[0] > 0 else 1),
        "Flat.offset` must have the shape": lambda: quick_design(LOGISTIC, flat, KICK),
        "pass `observe`": lambda: cx.simulate(henon, estimated, goal, steps=60, tol=1),
    }
    for message, call in calls.items():
        with pytest.raises(cx.ChaosError, match=message):
            call()
