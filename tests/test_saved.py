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

FOLDER = Path(__file__).with_name("saved")
FILES = sorted(FOLDER.glob("*.npz"))
OUTPUTS = json.loads((FOLDER / "outputs.json").read_text())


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
