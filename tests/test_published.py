"""`design` at its default settings, against the capture times in docs/benchmarks.md."""

import re
from pathlib import Path

import jax
import networkx as nx
import numpy as np
import pytest

import chaosjax as cx

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[1] / "docs" / "benchmarks.md").read_text("utf-8")
LOGISTIC, HENON, LORENZ = cx.systems.Logistic(), cx.systems.Henon(), cx.systems.Lorenz()
PAPER, RING = cx.systems.PaperNetwork(), cx.Network(LOGISTIC, nx.cycle_graph(100))


def published(row):
    """The first figure after this beginning of a table's row or, of a range, its upper end."""
    rest = re.search(rf"^\| {re.escape(row)} \| ([^|]*)\|", PAGE, re.M)[1]
    return float(re.findall(r"[\d.]+", rest)[-1])


def assert_as_published(row, system, controller, count, scatter=0.02, **options):
    starts = cx.sample_attractor(system, count, jax.random.key(3))
    result = cx.simulate(system, controller, starts, steps=400, **options)
    assert result.held.mean() >= 0.999
    assert np.nanmean(result.capture_time) <= (1 + scatter) * published(row)


# The plant, a guess at the goal, the actuator, and the samples of a recording in place of the
# model.
ROWS = {
    "logistic, kick 0.001 (6.743) | model": (LOGISTIC, 0.7, cx.Kick(0.001), None),
    "Hénon, knob a ± 0.01 | model": (HENON, [0.6, 0.2], cx.Knob("a", 0.01), None),
    "Hénon, kick 0.01 | 1,000 samples": (HENON, [0.6, 0.2], cx.Kick(0.01), 1000),
    "Ikeda, kick 0.01 | 3,000 samples": (cx.systems.Ikeda(), [0.5, 0.25], cx.Kick(0.01), 3000),
    "Lorenz, kick 0.5 | model": (LORENZ, [8, 8, 27], cx.Kick(0.5), None),
    "the paper's six nodes | 0.02 | 20,000": (PAPER, 0.7, cx.Kick(0.02), None),
    "ring of 100 | 0.02 | 2,000": (RING, 0.7, cx.Kick(0.02), None),
}


@pytest.mark.parametrize("row", ROWS)
def test_a_row(row):
    system, guess, actuator, samples = ROWS[row]
    source = system if samples is None else cx.trajectory(system, steps=samples, discard=100)
    controller = cx.design(source, cx.fixed_point(system, guess), actuator)
    count = 2000 if system is RING else 20_000
    assert_as_published(row, system, controller, count, tol=actuator.bound)


def test_from_one_signal():
    knob = cx.Knob("a", 0.01)
    states, shifts = cx.jiggle(HENON, knob, 5000)
    signal = states[:, 0] + np.random.default_rng(0).normal(0, 2e-4, 5000)
    orbit = cx.orbits_from_series(cx.embed(signal))[0]
    controller = cx.design(cx.fit_model(signal, shifts, "a"), orbit.points[:, :1], knob)
    row = "Hénon, x alone | a ± 0.01 | 5,000 | 2e-4 | 0.01 | 100%"
    options = {"tol": 0.01, "observe": lambda s: s[0], "observation_noise": 2e-4}
    assert_as_published(row, HENON, controller, 5000, scatter=0.05, **options)
