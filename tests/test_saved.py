"""Saved controllers. The files in `saved/` are of format 1, and must open in every release."""

import json
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import chaosjax as cx
from chaosjax.core import records

FOLDER = Path(__file__).with_name("saved")
FILES = sorted(FOLDER.glob("*.npz"))
OUTPUTS = json.loads((FOLDER / "outputs.json").read_text())


def header_of(path):
    with np.load(path) as file:
        return json.loads(file["header"].tobytes())


def outputs(controller, observations):
    def run(observations):
        return jax.lax.scan(
            lambda m, seen: controller.step(m, seen), controller.init(observations[0]), observations
        )[1]

    return np.asarray(jax.jit(run)(np.array(observations)))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_kept_file_gives_its_outputs_and_survives_saving_again(path, tmp_path):
    controller, kept = cx.load(path), OUTPUTS[path.stem]
    np.testing.assert_allclose(outputs(controller, kept["seen"]), kept["u"], rtol=1e-9, atol=1e-12)
    cx.save(tmp_path / "again", controller)
    assert eqx.tree_equal(cx.load(tmp_path / "again"), controller)
    assert header_of(tmp_path / "again")["chaosjax_format"] == 2


@pytest.mark.slow
def test_a_new_process_gives_identical_outputs(targets, series, tmp_path):
    controller = cx.learn(cx.Nearest(targets), series, cx.Forest(5))
    cx.save(tmp_path / "c.npz", controller)
    code = "import sys, chaosjax; print(chaosjax.load(sys.argv[1])([0.3, 0.1]).tolist())"
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "c.npz"], capture_output=True)
    assert json.loads(done.stdout) == controller([0.3, 0.1]).tolist()


def test_your_own_code_is_asked_for(goal, tmp_path):
    def own(a):
        return cx.Map(lambda s, p: p["r"] * s * (1 - s), {"r": a})

    path, controller = tmp_path / "c.npz", cx.Shooting(own(4), 0.75, cx.Kick(0.01))
    cx.save(path, controller)
    assert cx.load(path, own(4))(0.3) == controller(0.3)
    for system, message in ((None, "pass that as `system`"), (own(3.9), "steps differently")):
        with pytest.raises(cx.ChaosError, match=message):
            cx.load(path, system)

    trained, blank = (eqx.nn.Linear(2, 2, key=jax.random.key(seed)) for seed in (0, 1))
    cx.save(path, cx.Feedback(trained, goal))
    np.testing.assert_allclose(cx.load(path, like=blank)(goal), trained(goal))
    with pytest.raises(cx.ChaosError, match="your own Linear"):
        cx.load(path)


def test_a_bad_file_is_refused(tmp_path):
    def with_header(header):
        np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8))

    path = tmp_path / "c.npz"
    cases = {
        "truncated": lambda: path.write_bytes(FILES[0].read_bytes()[:-40]),
        "not a controller": lambda: np.savez(path, x=np.ones(3)),
        "is not a controller": lambda: np.savez(path, header=np.array([print], object)),
        "upgrade chaosjax": lambda: with_header({"chaosjax_format": 3}),
        "damaged": lambda: with_header({"chaosjax_format": 1, "controller": {"function": "eval"}}),
        "version 9, which this release does not know": lambda: with_header(
            {"chaosjax_format": 2, "controller": {"record": "hold", "version": 9, "arguments": {}}}
        ),
        "is damaged": lambda: with_header(
            {"chaosjax_format": 2, "controller": {"record": "hold", "version": 1, "arguments": {}}}
        ),
        "No such file": path.unlink,
    }
    for message, spoil in cases.items():
        spoil()
        with pytest.raises(cx.ChaosError, match=message):
            cx.load(path)


def test_a_failed_save_leaves_the_old_file(goal, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "c.npz").write_text("the old one")
    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(cx.ChaosError, match="No space"):
        cx.save(tmp_path / "c.npz", cx.NoControl(goal))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old one"]


def test_saving_keeps_a_link_and_the_permissions(goal, tmp_path):
    (tmp_path / "real.npz").touch(0o600)
    (tmp_path / "link.npz").symlink_to("real.npz")
    cx.save(tmp_path / "link.npz", cx.NoControl(goal))
    assert (tmp_path / "link.npz").is_symlink() and cx.load(tmp_path / "real.npz").goal.period == 1
    assert (tmp_path / "real.npz").stat().st_mode & 0o777 == 0o600


def test_a_kept_plan_knows_that_a_far_state_is_lost():
    plan = cx.load(FOLDER / "planned.npz")
    seen = np.array(OUTPUTS["planned"]["seen"])
    assert np.isfinite(plan.steps_to_go(seen)).all()
    assert np.isinf(plan.steps_to_go(seen + 100)).all()


def test_a_kept_design_has_what_its_report_can_know():
    report = cx.load(FOLDER / "planned.npz").report
    assert report.planner == "CellPlanner" and report.trial is None and not report.runs_model
    assert np.all(report.tol > 0) and "tol" in str(report)


class Halved(cx.Controller):
    goal: cx.Orbit
    actuator: cx.Kick
    inner: cx.Controller
    share: float

    def step(self, memory, observation):
        return None, self.share * self.inner.step(None, observation)[1]


def test_a_kept_class_of_yours_gets_back_the_design_inside_it():
    planner = cx.CellPlanner(rounds=[2**9], walkers=256, trial_starts=16)
    other = cx.design(cx.systems.Logistic(), 0.75, cx.Kick(0.05), planner=planner)
    like = Halved(other.goal, other.actuator, other, 1.0)
    kept = json.loads((FOLDER / "yours" / "outputs.json").read_text())["halved"]
    controller = cx.load(FOLDER / "yours" / "halved.npz", like=like)
    np.testing.assert_allclose(outputs(controller, kept["seen"]), kept["u"], atol=1e-12)
    assert not np.allclose(outputs(like, kept["seen"]), kept["u"])


def test_a_kept_class_of_yours_keeps_the_region_of_its_ogy(henon, goal):
    ogy = cx.OGY(henon, goal, cx.Knob("a", 0.2), anywhere=True)
    like = Halved(ogy.goal, ogy.actuator, ogy, 0.5)
    kept = json.loads((FOLDER / "yours" / "outputs.json").read_text())["ogy"]
    controller = cx.load(FOLDER / "yours" / "ogy.npz", like=like)
    np.testing.assert_allclose(outputs(controller, kept["seen"]), kept["u"], atol=1e-12)
    assert not np.allclose(outputs(like, kept["seen"]), kept["u"])


def test_a_kept_knob_still_shifts_all_of_an_array_of_a_system_of_yours():
    def system(b):
        def step(s, p):
            return 1 - p["a"].mean() * s[0] ** 2 + s[1], b * s[0]

        return cx.Map(step, {"a": np.array([1.3, 1.5])}, start=[0.1, 0.1])

    path = FOLDER / "yours" / "array-knob.npz"
    kept = json.loads((FOLDER / "yours" / "outputs.json").read_text())["array-knob"]
    controller = cx.load(path, system(0.3))
    np.testing.assert_allclose(outputs(controller, kept["seen"]), kept["u"], atol=1e-12)
    assert cx.simulate(system(0.3), controller, kept["seen"], steps=150, tol=0.01).held.all()
    with pytest.raises(cx.ChaosError, match="steps differently"):
        cx.load(path, system(0.31))


def test_a_class_of_yours_saves_the_librarys_parts_as_records(goal, tmp_path):
    inner = cx.Hold(cx.NoControl(goal, cx.Kick(low=-0.1, high=0.2)), 0.1)
    cx.save(tmp_path / "c.npz", Halved(inner.goal, inner.actuator, inner, 0.5))
    blank = cx.NoControl(0 * goal)
    loaded = cx.load(tmp_path / "c.npz", like=Halved(blank.goal, blank.actuator, blank, 1.0))
    np.testing.assert_allclose(loaded(goal - 0.05), [0.025, 0.025])


def test_several_things_of_yours_come_in_a_list(tmp_path):
    class Zero(cx.Goal):
        dimension = 1

        def offset(self, state, tol):
            return state

    cx.save(tmp_path / "c.npz", cx.Feedback(abs, Zero()))
    assert cx.load(tmp_path / "c.npz", like=[Zero(), abs])(-2.0) == 2
    cx.save(tmp_path / "zero.npz", cx.NoControl(Zero()))
    with pytest.raises(cx.ChaosError, match="your own Zero, but is a Other"):
        cx.load(tmp_path / "zero.npz", like=type("Other", (Zero,), {})())
    for like in (abs, Zero()):
        with pytest.raises(cx.ChaosError, match=r"pass a list of them|must be your own abs"):
            cx.load(tmp_path / "c.npz", like=like)


def test_a_system_must_be_the_one_that_the_file_itself_holds():
    network = cx.load(FOLDER / "network.npz").network
    assert cx.load(FOLDER / "network.npz", network).goal.period == 1
    others = {"network": cx.Network(network.node, np.ones((network.nodes,) * 2))}
    for name, other in (others | {"shooting": cx.systems.Henon(1.2)}).items():
        with pytest.raises(cx.ChaosError, match="steps differently"):
            cx.load(FOLDER / f"{name}.npz", other)


def logistic(s, p):
    return p["r"] * s * (1 - s)


# All of these have the fixed point 0.75.
IMPOSTORS = {
    "steps differently": cx.Map(lambda s, p: 0.75 - 2 * (s - 0.75), {"r": 4}, 0.3),
    "steps differently.": cx.Map(lambda s, p: logistic(s, p) - 1e-4 * (s < 0.2), {"r": 4}, 0.3),
    "answers 'r' differently": cx.Map(lambda s, p: p["r"] ** 2 / 4 * s * (1 - s), {"r": 4}, 0.3),
    "another `domain`": cx.Map(logistic, {"r": 4}, 0.3, (0, 1)),
    "other `angles`": cx.Map(logistic, {"r": 4}, 0.3, angles={0: 2}),
    "has 2 components": cx.Map(logistic, {"r": 4}, [0.3, 0.3]),
}


@pytest.mark.parametrize("message", IMPOSTORS)
def test_another_map_that_shares_the_goal_is_refused(message, tmp_path):
    system = cx.Map(logistic, {"r": 4}, 0.3)
    cx.save(tmp_path / "c.npz", cx.Shooting(system, 0.75, cx.Knob("r", 0.01), tries=5, horizon=2))
    cx.load(tmp_path / "c.npz", cx.Map(lambda s, p: p["r"] * (s - s * s), {"r": 4.0}))
    with pytest.raises(cx.ChaosError, match=message):
        cx.load(tmp_path / "c.npz", IMPOSTORS[message])


@pytest.mark.slow
def test_another_flow_that_shares_the_goal_is_refused(tmp_path):
    lorenz, path = cx.systems.Lorenz, tmp_path / "c.npz"
    cx.save(path, cx.Shooting(lorenz(), [72**0.5, 72**0.5, 27], cx.Kick(0.5), tries=9, horizon=2))
    cx.load(path, lorenz(tolerance=1e-4))
    for other in (lorenz(sigma=10.01), lorenz(dt=0.1001)):
        with pytest.raises(cx.ChaosError, match="steps differently"):
            cx.load(path, other)


def test_a_record_outlives_changes_to_its_class(goal, tmp_path, monkeypatch):
    monkeypatch.setitem(records.KINDS, "gain", None)

    @records.record("gain", "percent")
    class Before(eqx.Module):
        percent: float

    cx.save(
        tmp_path / "c.npz", eqx.tree_at(lambda c: c.function, cx.Feedback(abs, goal), Before(50.0))
    )

    @records.record("gain", "share offset", lambda old: {"share": old["percent"] / 100})
    class After(eqx.Module):
        share: float
        offset: float = 1.0

        def __call__(self, state):
            return self.share * state + self.offset

    np.testing.assert_allclose(cx.load(tmp_path / "c.npz")([2, 4]), [2, 3])
