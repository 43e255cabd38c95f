"""What only a fresh process can show."""

import os
import subprocess
import sys

import numpy as np
import pytest


def python(code, **environment):
    inherited = {k: v for k, v in os.environ.items() if k not in ("JAX_ENABLE_X64", "XLA_FLAGS")}
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_importing_turns_on_64_bits_and_nothing_else():
    code = """
import sys, chaosjax, jax
jax.config.update("jax_num_cpu_devices", 3)  # Refused once the backend has started.
print(jax.numpy.ones(1).dtype, len(jax.devices("cpu")))
print(*(name in sys.modules for name in ("gpjax", "sklearn", "matplotlib", "pandas")))
"""
    assert python(code) == ["float64", "3"] + ["False"] * 4


@pytest.mark.slow
def test_32_bit_mode_is_respected_and_fits_stay_in_64():
    code = """
import chaosjax as cx
system = cx.systems.Henon()
goal = cx.fixed_point(system, [0.6, 0.2])
series = cx.trajectory(system, steps=1000, discard=500)
teacher = cx.Nearest(cx.targets_from_series(series, goal))
starts = cx.sample_attractor(system, 2000)
print(abs(goal.points[0, 0] - 0.6313544770895) < 1e-12)
for regressor in (cx.GP(iterations=9), cx.Forest(9), cx.Table()):
    controller = cx.learn(teacher, series, regressor)
    result = cx.simulate(system, controller, starts, steps=120, tol=0.02)
    print(result.final.dtype, controller(starts[0]).dtype, result.held.mean() > 0.99)
"""
    assert python(code, JAX_ENABLE_X64="0") == ["True"] + ["float32", "float32", "True"] * 3


@pytest.mark.slow
def test_a_million_starts_for_a_thousand_steps_stay_under_a_gigabyte():
    code = """
import threading, time, psutil, chaosjax as cx
peak = 0
def watch():
    global peak
    while True:
        peak = max(peak, psutil.Process().memory_info().rss)
        time.sleep(0.01)
threading.Thread(target=watch, daemon=True).start()
system = cx.systems.Henon()
series = cx.trajectory(system, steps=1000, discard=500)
targets = cx.targets_from_series(series, cx.fixed_point(system, [0.6, 0.2]))
controller = cx.learn(cx.Nearest(targets), series)
result = cx.simulate(system, controller, cx.sample_attractor(system, 10**6), steps=1000, tol=0.02)
print(result.held.mean() > 0.999, peak < 1e9)
"""
    assert python(code, JAX_PLATFORMS="cpu") == ["True", "True"]


@pytest.mark.slow
def test_inspect_writes_any_name_to_a_narrow_pipe(series, tmp_path):
    np.savetxt(tmp_path / "run.csv", series[:, 0], header="Ω$_$", comments="", encoding="utf-8")
    command = [sys.executable, "-m", "chaosjax", "inspect", "run.csv"]
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, cwd=tmp_path, env=narrow, capture_output=True)
    assert done.returncode == 0 and rb"\u03a9$_$" in done.stdout and b"period 2" in done.stdout
