import json
import os
import socket
import subprocess
import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import chaosjax as cx
from chaosjax.sweeps import job, trials

QUIET = {"steps": 80, "progress": False}


def waiting(bound):
    return cx.Hold(cx.NoControl(0.75, cx.Kick(bound)), bound)


def test_each_row_is_what_simulate_gives_and_the_grid_compiles_once(compilations):
    def f(state, p):
        return p["r"] * state * (1 - state)

    def swept(size):
        trial = {
            "r": np.linspace(3.98, 4, size),
            "process_noise": np.linspace(0, 0.01, size),
            "seed": [3],
        }
        design = {"bound": [0.05, -1, 0.1]}
        return cx.sweep(
            system, waiting, starts, design=design, trial=trial, tol=lambda bound: bound, **QUIET
        )

    system, starts = cx.Map(f, {"r": 4}, 0.3, domain=(0, 1)), np.linspace(0.1, 0.9, 200)
    table, count = swept(2), len(compilations)
    assert len(swept(32)) == 3 * 32 * 32 and len(compilations) == count
    assert (
        table["error"].str.contains("`bound` must be").tolist()
        == [False] * 4 + [True] * 4 + [False] * 4
    )
    assert table.attrs["jax"] == jax.__version__

    row = table.iloc[9]
    options = {"steps": 80, "tol": row.bound, "process_noise": row.process_noise}
    alone = cx.simulate(
        system.with_params({"r": row.r}),
        waiting(row.bound),
        starts,
        key=jax.random.key(3),
        **options,
    )
    assert row.key == "0:3"
    assert {name: row[name] for name in alone.summary()} == pytest.approx(alone.summary())

    good = table[table.error == ""]
    image = cx.plot.heat_map(good, "r", "bound", "held").images[0].get_array()
    assert image[1, 0] == pytest.approx(table.held[8:10].mean())
    band = cx.plot.lines(good, "process_noise", by="bound").collections[0].get_paths()[0].vertices
    assert band[:, 1].min() == table.held_low[:4].min()
    plt.close("all")


def test_blocks_add_up_to_the_whole(henon, targets, starts, monkeypatch):
    def swept(starts):
        options = {"tol": 0.02, "observation_noise": 0.005, **QUIET}
        return cx.sweep(henon, cx.Nearest(targets), starts, **options)

    starts = starts[np.argsort(starts[:, 0])][1:]  # So the blocks differ, and the median is one.
    whole = swept(starts)
    monkeypatch.setattr(trials, "_BLOCK", 800)
    pd.testing.assert_frame_equal(swept(starts), whole)
    drawn = swept(1001)
    assert drawn.starts[0] == 1001 and abs(drawn.capture_mean[0] - whole.capture_mean[0]) < 2


@pytest.mark.slow
def test_the_best_setting_keeps_to_the_peak(henon, goal, series):
    options = {"tol": 0.02, "grid": {"count": [64, 5000], "depth": [5, 9]}, "progress": False}
    best, table = cx.choose_targets(henon, goal, series, peak=1, **options)
    assert table.error.str.contains("too short").sum() == 2
    chosen = table[(table["count"] == best["count"]) & (table.depth == best["depth"])].iloc[0]
    assert chosen.capture_mean == table.capture_mean[table.held >= 0.999].min()
    with pytest.raises(cx.ChaosError, match="The least peak is"):
        cx.choose_targets(henon, goal, series, peak=1e-3, **options)

    best, table = cx.choose_targets(
        cx.systems.Logistic(),
        0.75,
        peak=0.02,
        tol=0.001,
        grid={"length": [5, 6, 7, 8]},
        progress=False,
    )
    assert best == {"length": table.length[table.peak_max <= 0.02].min()}


SWEEP = """
import os, sys, chaosjax as cx

def make(bound):
    print(bound, flush=True)
    if bound == 0.03 and len(sys.argv) > 2:
        os.kill(os.getpid(), 9)
    return cx.Hold(cx.NoControl(0.75, cx.Kick(bound)), bound)

def swept(folder, tol=0.02):
    axes = {"design": {"bound": [0.01, 0.02, 0.03]}, "trial": {"process_noise": [0, 0.001]}}
    system = cx.systems.Logistic()
    return cx.sweep(system, make, 99, steps=99, tol=tol, folder=folder, progress=False, **axes)
"""


@pytest.mark.slow
def test_a_killed_sweep_resumes_with_nothing_lost_or_repeated(tmp_path, capsys, monkeypatch):
    command = [sys.executable, "-c", SWEEP + "swept(sys.argv[1])", tmp_path, "die"]
    assert subprocess.run(command, capture_output=True).returncode == -9
    monkeypatch.setattr(sys, "argv", ["test"])
    exec(SWEEP, script := {"__name__": "__main__"})
    simulated, run = [], job.run_trials
    monkeypatch.setattr(job, "run_trials", lambda *given: simulated.extend(given[2]) or run(*given))
    resumed = script["swept"](tmp_path)
    assert capsys.readouterr().out.split() == ["0.01", "0.02", "0.03"] and len(simulated) == 2
    pd.testing.assert_frame_equal(resumed, script["swept"](None), check_exact=True)

    with pytest.raises(cx.ChaosError, match="different sweep, with another tol"):
        script["swept"](tmp_path, tol=0.003)
    exec(SWEEP.replace("bound)), bound)", "bound)), bound / 2)"), script)
    with pytest.raises(cx.ChaosError, match="another controller"):
        script["swept"](tmp_path)


ROLLOUT = """
import chaosjax as cx, numpy as np
controller = cx.Hold(cx.NoControl(0.75, cx.Kick(0.01)), 0.01)
starts, options = np.linspace(0.1, 0.9, 5003), {"steps": 99, "tol": 0.01, "process_noise": 1e-4}
final = cx.simulate(cx.systems.Logistic(), controller, starts, **options).final.ravel().tolist()
"""
JOIN = """
jax.distributed.initialize(
    "127.0.0.1:{0}", 2, {1}, coordinator_bind_address="127.0.0.1:{0}",
    cluster_detection_method="deactivate",
)
"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares with CPU devices")
@pytest.mark.slow
def test_results_are_the_same_on_four_devices_and_on_two_processes(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    setups = [
        "jax.config.update('jax_num_cpu_devices', 4)",
        JOIN.format(port, 0),
        JOIN.format(port, 1),
    ]
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    paths = [tmp_path / f"{number}.json" for number in range(3)]
    script = (
        "import jax, sys\n{}\n{}\nprint([jax.device_count(), final], file=open(sys.argv[1], 'w'))"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", script.format(setup, ROLLOUT), path], env=direct)
        for setup, path in zip(setups, paths, strict=True)
    ]
    try:
        assert [run.wait(timeout=200) for run in runs] == [0, 0, 0]
    finally:
        for run in runs:
            run.kill()
    found = [json.loads(path.read_text()) for path in paths]
    exec(ROLLOUT, here := {})
    assert found == [[4, here["final"]], [2, here["final"]], [2, here["final"]]]
