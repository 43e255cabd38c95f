"""Bad input gets an error in our own words, which names the cause."""

import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import chaosjax as cx
from chaosjax.core import memory

HENON, LOGISTIC = cx.systems.Henon(), cx.systems.Logistic()
GOAL = [0.6313544770895, 0.1894063431269]
SERIES = np.asarray(cx.trajectory(HENON, steps=1000, discard=500))
GAPPY = np.where(np.arange(1000)[:, None] == 17, np.nan, SERIES)
NULL = cx.NoControl(GOAL)
TARGETS = cx.targets_from_series(SERIES, GOAL)
TEACHER = cx.Nearest(TARGETS)


def run(system=HENON, controller=NULL, starts=SERIES, **options):
    return cx.simulate(system, controller, starts, **{"steps": 60, "tol": 0.01} | options)


CASES = {
    r"shape \(2,\) for one state.*\(5, 3\)": lambda: run(starts=np.zeros((5, 3))),
    r"`starts.T`": lambda: run(starts=SERIES.T),
    "`starts` is empty": lambda: run(starts=[]),
    "`starts` must be finite, but has NaN in row 17": lambda: run(starts=GAPPY),
    "rectangular array of real numbers": lambda: run(starts=[[1, 2], [3]]),
    "must exceed `dwell`": lambda: run(steps=50),
    "by more than `switch_on`": lambda: run(switch_on=20),
    "`steps` must be a whole number": lambda: run(steps=60.5),
    "`tol` must be positive": lambda: run(tol=0),
    r"`tol` must be one number or one per component \(2\)": lambda: run(tol=[1, 2, 3]),
    "`process_noise` must be zero or positive": lambda: run(process_noise=-1),
    "`key` must be one key": lambda: run(key=3),
    "`dtype` must be": lambda: run(dtype=int),
    "`record=True` .* needs": lambda: run(steps=10**9, record=True),
    "`system` must be a system": lambda: run(system=lambda s: s),
    "cx.NoControl": lambda: run(controller=None),
    "no orbit of this system": lambda: run(controller=cx.NoControl([0.5, 0.5])),
    "pass that as `observe`": lambda: run(controller=cx.NoControl(0.75)),
    r"`goal` must have shape \(2,\)": lambda: run(controller=cx.NoControl([1, 2, 3])),
    "diverges under random controls": lambda: cx.jiggle(HENON, cx.Kick(0.5), 99),
    r"returned u of shape \(3,\)": lambda: run(controller=cx.Feedback(lambda s: jnp.ones(3), GOAL)),
    "`bound` must be zero or positive": lambda: cx.Kick(-1),
    "`bound` must be one number or": lambda: run(controller=cx.NoControl(GOAL, cx.Kick([1, 2, 3]))),
    "`components` includes 2": lambda: run(controller=cx.NoControl(GOAL, cx.Kick(1, [2]))),
    "distinct indices": lambda: cx.Kick(1, [0, 0]),
    "a map has none": lambda: run(controller=cx.NoControl(GOAL, cx.Force(1))),
    r"parameters are \['a', 'b'\]": lambda: run(controller=cx.NoControl(GOAL, cx.Knob("c", 1))),
    r"returned shape \(1,\)": lambda: cx.trajectory(cx.Map(lambda s, p: s[:1]), [1, 2]),
    "uses jax.numpy": lambda: cx.trajectory(cx.Map(lambda s, p: np.sin(s)), 1),
    "low < high": lambda: cx.Map(lambda s, p: s, domain=(1, 0)),
    "`params` must be finite": lambda: cx.Map(HENON.f, {"a": np.nan}),
    "`dt` must be positive": lambda: cx.systems.Lorenz(dt=0),
    "square matrix": lambda: cx.Network(LOGISTIC, np.ones((2, 3))),
    "diverges": lambda: cx.trajectory(HENON, [5, 5]),
    "start number 1 diverges": lambda: cx.trajectory(HENON, [[0, 0], [5, 5]], steps=8),
    "no `start`": lambda: cx.sample_attractor(cx.Map(lambda s, p: s), 5),
    "from start diverges": lambda: cx.sample_attractor(cx.systems.Henon(a=2), 5),
    "A trajectory .* needs": lambda: cx.trajectory(HENON, SERIES, steps=10**9),
    "did not converge": lambda: cx.fixed_point(cx.Map(lambda s, p: s * s + 1), 0.3),
    "`guess` must be one state": lambda: cx.fixed_point(HENON, [1, 2, 3]),
    "`series.T`": lambda: cx.targets_from_series(SERIES.T, GOAL),
    "`series` must be finite.*row 17": lambda: cx.targets_from_series(GAPPY, GOAL),
    r"`series\[1\]` must be finite": lambda: cx.targets_from_series([SERIES, GAPPY], GOAL),
    "too short.* has 61": lambda: cx.targets_from_series(SERIES[:70], GOAL),
    "no orbit of the recorded system": lambda: cx.targets_from_series(SERIES, SERIES[5]),
    "outside the range of the recording": lambda: cx.targets_from_series(SERIES, [3, 3]),
    "misses by 0.14": lambda: cx.targets_from_symbols(LOGISTIC, 0.7),
    r"2\^60 words": lambda: cx.targets_from_symbols(LOGISTIC, 0.75, 60),
    "one-dimensional map": lambda: cx.targets_from_symbols(HENON, GOAL),
    "turns 2 times": lambda: cx.targets_from_symbols(
        cx.Map(lambda s, p: 4 * s**3 - 3 * s, domain=(-1, 1)), 0
    ),
    "has words": lambda: TARGETS.words,
    "needs a cx.Kick": lambda: cx.Nearest(TARGETS, cx.Knob("a", 1)),
    "`regressor` must be": lambda: cx.learn(TEACHER, SERIES, "gp"),
    "two different states": lambda: cx.learn(TEACHER, np.ones((9, 2))),
    "has memory": lambda: cx.learn(cx.Coast(TEACHER, 9), SERIES),
    "teacher gives a non-finite u": lambda: cx.learn(cx.Feedback(jnp.log, GOAL), SERIES),
    "A table of .* needs": lambda: cx.learn(TEACHER, SERIES, cx.Table(10**6)),
    "up to 3 dimensions": lambda: cx.learn(cx.NoControl(np.ones(4)), np.eye(4), cx.Table()),
    "A GP of 500,000 points needs": lambda: cx.learn(
        TEACHER, np.random.default_rng(0).random((500_000, 2)), cx.GP(sparse=False)
    ),
    "`trees` must be at least 1": lambda: cx.Forest(trees=0),
    "`period` is needed": lambda: cx.periodic_orbit(HENON, GOAL),
    "`period` must be a whole number": lambda: cx.periodic_orbits(HENON, 2.5),
    "A search with .* needs": lambda: cx.periodic_orbits(HENON, 9, guesses=10**9),
    "The orbit from start diverges": lambda: cx.lyapunov(HENON, [5, 5]),
    "`flow` must be a cx.Flow": lambda: cx.Section(HENON, 0),
    "either `component` or `normal`": lambda: cx.Section(cx.systems.Lorenz()),
    "needs an autonomous flow": lambda: cx.Section(cx.systems.Duffing(), 0),
    "either a `radius` or a `system`": lambda: cx.Hold(NULL),
    "`state_cost` must be positive definite": lambda: cx.LQR(
        HENON, GOAL, cx.Kick(1), state_cost=-1
    ),
    "at least one sample": lambda: cx.Pyragas(HENON, GOAL, cx.Kick(), 1, delay=0.5),
    r"`gain` must have shape \(1, 2\)": lambda: cx.Pyragas(HENON, GOAL, cx.Knob("a"), 1),
    "design needs an actuator with a bound": lambda: cx.design(HENON, GOAL, cx.Kick()),
    "does not show what Knob": lambda: cx.design(SERIES, GOAL, cx.Knob("a", 0.01)),
    "recording is too short": lambda: cx.design(SERIES[:9], GOAL, cx.Kick(0.01)),
    "no orbit of the recorded system: one step": lambda: cx.design(
        SERIES, SERIES[5], cx.Kick(0.01)
    ),
    "must be synchronous": lambda: cx.design(
        cx.Network(LOGISTIC, np.eye(2)), [0, 0.75], cx.Kick(1)
    ),
    "`params` lacks": lambda: HENON.with_params({"a": 1.2}),
    "pass `low` and `high`": lambda: cx.Knob("a", (-0.1, 0.2)),
    "'w' is an array": lambda: cx.sweep(
        cx.Map(lambda s, p: p["w"] * s, {"w": np.ones(2)}),
        cx.NoControl(GOAL),
        SERIES,
        trial={"w": [1]},
        steps=60,
        tol=1,
    ),
    "no negative weight": lambda: cx.Network(LOGISTIC, -np.eye(2)),
    "`count` must be at most 6": lambda: cx.choose_sites(cx.systems.PaperNetwork(), 7),
    "no useful gradient.*cx.learn": lambda: cx.tune(HENON, TEACHER, SERIES),
    "simulate with `record=True`": lambda: cx.plot.states(run()),
}


@pytest.mark.parametrize("message", CASES)
def test_the_error_names_the_cause(message):
    with pytest.raises(ValueError, match=message) as caught:
        CASES[message]()
    assert caught.type is cx.ChaosError


@pytest.mark.parametrize(
    ("own", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_memory_is_limited_by_any_control_group_above_ours(own, file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"1:cpu:/other\n{own}\n")
    (tmp_path / file).parent.joinpath("step").mkdir(parents=True)
    (tmp_path / file).write_text("200000000\n")
    (tmp_path / file).parent.joinpath("step", "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    with pytest.raises(cx.ChaosError, match=r"container's or job's memory, 0\.1 GB"):
        cx.trajectory(HENON, steps=10**7)


def test_memory_is_limited_by_slurm_and_by_ulimit(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_MEM_PER_CPU", "100")
        patch.setenv("SLURM_CPUS_ON_NODE", "2")
        with pytest.raises(cx.ChaosError, match="Slurm job's memory"):
            cx.trajectory(HENON, steps=10**7)
    resource, process = pytest.importorskip("resource"), psutil.Process()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + 10**9, before[1]))
    try:
        with pytest.raises(cx.ChaosError, match="`ulimit` leaves"):
            cx.trajectory(HENON, steps=5 * 10**7)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
