"""From one noisy signal to a saved controller, and how the cost grows with the recording."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import jax
import numpy as np
from timing import show

import chaosjax as cx

HENON = cx.systems.Henon()


def recorded(plant, knob, samples, noise):
    states, shifts = cx.jiggle(plant, knob, samples)
    return np.asarray(states)[:, 0] + np.random.default_rng(0).normal(0, noise, samples), shifts


def black_box(name, plant, knob, samples, noise, tol, folder):
    """The plant's first component is measured. The goal is not given."""
    signal, shifts = recorded(plant, knob, samples, noise)
    began = time.perf_counter()
    goal = cx.orbits_from_series(cx.embed(signal, delay=1))[0].points[:, :1]
    model = cx.fit_model(signal, shifts, knob.name)
    cx.save(folder / "controller.npz", cx.design(model, goal, knob))
    seconds = round(time.perf_counter() - began)

    starts = cx.sample_attractor(plant, 5000, key=jax.random.key(7))
    options = {"steps": 200, "tol": tol, "observe": lambda s: s[0], "observation_noise": noise}
    s = cx.simulate(plant, cx.load(folder / "controller.npz"), starts, **options).summary()
    row = {"plant": name, "knob": knob, "samples": samples, "noise": noise, "tol": tol}
    return row | {"held": f"{s['held']:.2%}", "mean capture": s["capture_mean"], "seconds": seconds}


def growth(samples, folder):
    """Reading, embedding, finding orbits and fitting, from a CSV file."""
    path = folder / "run.csv"
    np.savetxt(
        path, np.column_stack(recorded(HENON, cx.Knob("a", 0.01), samples, 2e-4)), "%.7f", ","
    )

    def route():
        recording = cx.read(path)
        cx.orbits_from_series(cx.embed(recording.select(0)))
        cx.fit_model(recording.select(0), recording.select(1))

    began = time.perf_counter()
    route()
    seconds = time.perf_counter() - began
    tracemalloc.start()
    route()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"samples": samples, "seconds": round(seconds, 1), "peak, MB": round(peak / 1e6)}


if __name__ == "__main__":
    # y peaks where x + a y = 0.
    peaks = cx.Section(cx.systems.Rossler(), normal=[1, 0.2, 0], direction=-1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trials = [
            black_box("Hénon, x", HENON, cx.Knob("a", 0.01), 5000, 2e-4, 0.01, folder),
            black_box("Rössler, peaks of y", peaks, cx.Knob("c", 0.1), 2000, 1e-3, 0.05, folder),
        ]
        show(trials, black_box.__doc__)
        show([growth(samples, folder) for samples in (100_000, 1_000_000)], growth.__doc__)
