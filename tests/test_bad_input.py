"""Every argument of every public function is sent wrong values, and must refuse each by name."""

import inspect

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import chaosjax as cx
from chaosjax.control.delay_line import DelayLine

HENON, LOGISTIC, LORENZ = cx.systems.Henon(), cx.systems.Logistic(), cx.systems.Lorenz()
NETWORK, KICK = cx.systems.PaperNetwork(), cx.Kick(0.01)
GOAL = np.array([0.6313544770895, 0.1894063431269])
SERIES = np.asarray(cx.trajectory(HENON, steps=1000, discard=500))
TARGETS = cx.targets_from_series(SERIES, GOAL)
TEACHER = cx.Nearest(TARGETS)
SIGNAL, SHIFTS = SERIES[:, 0], 0.01 * np.sin(np.arange(1000) ** 2)
RUN = {"system": HENON, "controller": TEACHER, "starts": SERIES, "steps": 60, "tol": 0.02}
MODEL = {"system": HENON, "goal": GOAL, "actuator": KICK}
RESULT = cx.score(SERIES, SHIFTS, GOAL, tol=0.02)
TABLE = {"table": pd.DataFrame({"a": [1], "b": [2], "c": [3]}), "x": "a", "value": "c"}


class Predicting(cx.NoControl):
    def steps_to_go(self, states):
        return np.ones(len(states))


# Arguments with which each call would work.
CALLS = {
    cx.Map: {"f": HENON.f},
    cx.Flow: {"field": LORENZ.field},
    cx.Section: {"flow": cx.Flow(LORENZ.field), "component": 2},
    cx.Network: {"node": LOGISTIC, "adjacency": np.eye(2)},
    cx.Knob: {"name": "a"},
    HENON: {"state": GOAL},
    TEACHER: {"state": GOAL},
    cx.trajectory: {"system": HENON},
    cx.sample_attractor: {"system": HENON, "count": 9},
    cx.lyapunov: {"system": HENON},
    cx.fixed_point: {"system": HENON, "guess": GOAL},
    cx.periodic_orbit: {"system": HENON, "guess": GOAL, "period": 1},
    cx.periodic_orbits: {"system": HENON, "period": 2},
    cx.choose_sites: {"network": NETWORK, "count": 2},
    cx.simulate: RUN,
    cx.sweep: RUN | {"progress": False},
    cx.tune: RUN | {"controller": cx.Pyragas(HENON, GOAL, KICK, 0.1), "progress": False},
    cx.score: {"states": SERIES, "controls": SHIFTS, "goal": GOAL, "tol": 0.02},
    cx.jiggle: {"system": HENON, "actuator": KICK, "steps": 9},
    cx.design: {"source": HENON, "goal": GOAL, "actuator": KICK},
    cx.OGY: MODEL,
    cx.LQR: MODEL,
    cx.Shooting: MODEL,
    cx.Pyragas: MODEL | {"gain": 0.1},
    cx.Feedback: {"function": abs, "goal": GOAL},
    cx.NoControl: {"goal": GOAL},
    cx.Hold: {"controller": TEACHER, "radius": 0.1},
    cx.Lagged: {"controller": TEACHER, "delay": 1},
    cx.Coast: {"controller": TEACHER, "steps": 2},
    cx.Nearest: {"targets": TARGETS},
    cx.targets_from_series: {"series": SERIES, "goal": GOAL},
    cx.targets_from_symbols: {"system": LOGISTIC, "goal": 0.75},
    cx.choose_targets: {"system": HENON, "goal": GOAL, "series": SERIES, "peak": 1, "tol": 0.02}
    | {"progress": False},
    cx.learn: {"teacher": TEACHER, "states": SERIES},
    cx.embed: {"signal": SIGNAL, "dimension": 2, "delay": 1},
    cx.suggest_embedding: {"signal": SIGNAL},
    cx.peaks: {"signal": SIGNAL},
    cx.orbits_from_series: {"series": SERIES},
    cx.fit_model: {"signal": SIGNAL, "controls": SHIFTS},
    cx.read: {"path": "run.npy"},
    cx.save: {"path": "new.npz", "controller": TEACHER},
    cx.load: {"path": "kept.npz"},
    cx.plot.states: {"result": RESULT},
    cx.plot.controls: {"result": RESULT},
    cx.plot.capture_times: {"result": RESULT},
    cx.plot.space_time: {"result": RESULT, "goal": 0.75}
    | {"network": cx.Network(LOGISTIC, np.eye(2))},
    cx.plot.targets: {"targets": TARGETS, "series": SERIES},
    cx.plot.policy: {"controller": TEACHER, "states": SERIES},
    cx.plot.steps_to_go: {"controller": Predicting(GOAL), "states": SERIES},
    cx.plot.return_map: {"series": SERIES},
    cx.plot.network: {"network": NETWORK},
    cx.plot.heat_map: TABLE | {"y": "b"},
    cx.plot.lines: TABLE,
    **{made: {} for made in (cx.Kick, cx.Force, cx.GP, cx.Forest, cx.MLP, cx.Table)},
    **{made: {} for made in (cx.CellPlanner, cx.NodewisePlanner, cx.ShootingPlanner)},
    cx.Estimated: {"inner": TEACHER, "estimator": DelayLine(2, 0)},
    **{getattr(cx.systems, name): {} for name in cx.systems.__all__},
}
# Modules, classes to derive from, and what the library returns.
NOT_CALLED = "plot systems ChaosError Controller Regressor System"
NOT_CALLED += " Cost Estimator Goal Planner Designed Plan Problem Report"
NOT_CALLED += " Cycle Orbit Recording Result TargetSet"

SHAPELESS = {"empty": [], "ragged": [[1, [2]], [3]], "4-d": np.ones((2, 3, 5, 7)), "text": "many"}
ARRAY = SHAPELESS | {"NaN": np.nan, "a NaN": [0.5, np.nan], "infinite": [np.inf, 0.5]}
COUNT = SHAPELESS | {"negative": -1, "fraction": 2.5, "NaN": np.nan, "huge": 10**18}
OBJECT = {"number": 7.5, "array": np.ones((2, 3))}
KINDS = {
    """adjacency components control_cost controls domain gain goal graph guess memory normal series
    signal source start starts state state_cost states usual value
    a alpha b beta c coupling delta gamma m0 m1 omega f0 matrix phase r rho sigma slope""": ARRAY,
    """dt effort observation_noise
    peak process_noise prominence radius tol tolerance within""": ARRAY | {"negative": -1},
    "bound high": SHAPELESS | {"NaN": np.nan, "negative": -1},
    "params": {"NaN": {"a": np.nan}, "empty": {"a": np.ones(0)}},
    "low": SHAPELESS | {"NaN": np.nan, "positive": 1},
    "angles": OBJECT | {"negative": {0: -1}, "name": {"x": 1}, "backwards": {0: (1, 0)}},
    "norm": ARRAY | {"other": 3},
    "direction": ARRAY | {"zero": 0},
    """cells component control count delay depth dimension discard dwell guesses horizon
    index inducing iterations length period samples steps substeps switch_on trees tries width
    window rounds samples_per_cell trial_starts walkers""": COUNT,
    """actuator ax branches by controller decimal design dtype f field flow folder function grid key
    law loss name network node observe optimizer orbits path regressor result solver spread system
    table targets cost estimator inner planner teacher trial x y""": OBJECT,
    # Any value will do for these.
    "anywhere check closed delayed hold label like options places progress record sparse wait": {},
}
SIZED = "guess observation_noise process_noise start starts state tol"
WRONG = {name: values for names, values in KINDS.items() for name in names.split()}


def wrong_values(function, name):
    if function.__module__.startswith("chaosjax.plot"):
        return {"start": COUNT, "value": OBJECT}.get(name, WRONG[name])
    if (function, name) == (cx.Pyragas, "delay"):  # It may fall between samples.
        return {label: value for label, value in COUNT.items() if label != "fraction"}
    if name in SIZED.split() and (function, name) not in [(cx.Map, "start"), (cx.Flow, "start")]:
        return WRONG[name] | {"too long": np.ones(7), "too wide": np.ones((9, 7))}
    return WRONG[name]


def test_the_table_has_every_public_function():
    left = [n for n in cx.__all__ if getattr(cx, n) not in CALLS]
    assert set(left) == set(NOT_CALLED.split())
    assert all(getattr(cx.plot, name) in CALLS for name in cx.plot.__all__)


@pytest.mark.parametrize("function", CALLS, ids=lambda f: getattr(f, "__name__", type(f).__name__))
def test_every_wrong_value_is_refused_by_name(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("run.npy", SERIES)
    cx.save("kept.npz", TEACHER)
    faults = []
    for name in inspect.signature(function).parameters:
        for label, value in wrong_values(function, name).items():
            try:
                function(**CALLS[function] | {name: value})
                faults.append(f"{name}, {label}: accepted")
            except Exception as error:
                if type(error) is not cx.ChaosError or f"`{name}" not in str(error):
                    faults.append(f"{name}, {label}: {error!r:.110}")
    assert not faults, "\n".join(faults)
    assert not plt.get_fignums()
