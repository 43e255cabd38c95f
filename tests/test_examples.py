"""Every example in the README, the docs and the docstrings runs, and does what it says."""

import doctest
import importlib
import itertools
import pkgutil
import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import slow_but
from typer.testing import CliRunner

import chaosjax as cx
from chaosjax.analysis.networks import pinned_growth
from chaosjax.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
CHECKS = {}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def after(page):
    """Registers a check, whose arguments are variables that the page's examples have set."""
    return lambda check: CHECKS.setdefault(page, check)


@pytest.mark.parametrize(
    "page", slow_but(sorted(page for page in PAGES if blocks(page, "python")), "README", "method")
)
def test_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), names)
    for line in re.findall(r"^chaosjax (.*)", "".join(blocks(page, "sh")), re.M):
        run = CliRunner().invoke(app, shlex.split(line, comments=True))
        assert run.exit_code == 0, run.output
    code = CHECKS[page].__code__
    CHECKS[page](*(names[name] for name in code.co_varnames[: code.co_argcount]))
    plt.close("all")


def test_the_docstrings():
    found = pkgutil.walk_packages(cx.__path__, "chaosjax.")
    modules = [importlib.import_module(m.name) for m in found if m.name != "chaosjax.__main__"]
    runs = [doctest.testmod(module, extraglobs={"cx": cx, "np": np}) for module in modules]
    assert sum(run.attempted for run in runs) > 20 and not any(run.failed for run in runs)


def test_the_reference_has_every_public_name():
    listed = re.findall(r":: chaosjax\.(\w+)", PAGES["reference"].read_text("utf-8"))
    assert sorted(listed) == sorted(cx.__all__)


@after("README")
def _(result):
    assert result.held.all() and result.capture_time.mean() < 8


@after("systems")
def _(point, orbits, spectrum, cycle, goal, result, kicked, rotating):
    np.testing.assert_allclose(rotating.points[0], [2 * np.pi - 0.033, 2.408], atol=1e-3)
    np.testing.assert_allclose(
        kicked, [11 * (1 - np.exp(-0.2)) * 10 - 19, 11 * np.exp(-0.2) - 10], atol=1e-3
    )
    np.testing.assert_allclose(point.points[0], np.array([1, 0.5]) / 2.2)
    assert {orbit.period for orbit in orbits} == {6}
    assert spectrum.sum() == pytest.approx(np.log(0.5))
    assert cycle.period == pytest.approx(5.88109, abs=1e-5)
    assert goal.period == 1 and goal.duration == pytest.approx(cycle.period, rel=1e-9)
    assert result.held.all() and result.capture_time.mean() < 10
    returns = result.capture_time.sum().item()
    assert result.capture_duration.sum() == pytest.approx(5.9 * returns, rel=0.05)


@after("architecture")
def _(logistic, kept_up, upwards, result, waiting):
    starts = cx.sample_attractor(logistic, 500)
    run = cx.simulate(logistic, kept_up, starts, steps=200, tol=0.01, record=True)
    assert run.held.all() and run.states[:, 50:].min() > 0.29
    assert np.mean(upwards(starts) < 0) < 0.05 and result.held.all()
    assert waiting.report.trial.capture_mean > 5 * upwards.report.trial.capture_mean


@after("simulate")
def _(result, system, controller, starts):
    assert result.held.all()
    assert cx.simulate(system, controller, starts[:999], steps=500, tol=0.02).held.mean() > 0.9


@after("choosing")
def _(rossler, cycle, delayed, starts):
    weak = cx.Pyragas(rossler, cycle, delayed.actuator, gain=0.1)
    options = {"steps": 4000, "tol": 0.02, "record": True}
    locked, loose = (cx.simulate(rossler, c, starts, **options) for c in (delayed, weak))
    assert locked.held.all() and not loose.held.any()
    assert np.abs(locked.controls[:, -100:]).max() < 1e-4  # Though the delay is between samples.


@after("design")
def _(henon, from_model, from_data, rough, u):
    starts = cx.sample_attractor(henon, 2000)
    for controller, most in ((from_model, 15), (from_data, 9), (rough, 9)):
        result = cx.simulate(henon, controller, starts, steps=150, tol=0.01)
        assert result.held.all() and result.capture_time.mean() < most
    assert np.abs(u).max() <= 0.01


@after("method")
def _(system, controller, words):
    result = cx.simulate(system, controller, cx.sample_attractor(system, 999), steps=200, tol=0.02)
    assert result.held.all() and "1111" in words


@after("networks")
def _(network, controller, starts, from_data, strong, sites, pinned):
    for each, some in ((controller, starts), (from_data, starts[:20])):
        result = cx.simulate(network, each, some, steps=100, tol=0.02)
        assert result.held.all() and result.capture_time.mean() < 9
    assert from_data.network.coupling == pytest.approx(0.1, abs=1e-4)

    changed = np.where(np.arange(40) == 20, 1 - starts / 2, starts)
    differs = np.any(controller(starts) != controller(changed), axis=0)
    assert {19, 20, 21} <= set(np.flatnonzero(differs)) <= set(range(18, 23))

    best = min(pinned_growth(strong, pair) for pair in itertools.combinations(range(6), 2))
    assert pinned_growth(strong, sites) == pytest.approx(best)
    result = cx.simulate(strong, pinned, cx.sample_attractor(strong, 500), steps=150, tol=0.01)
    assert result.held.all() and result.capture_time.mean() < 25


@after("gradients")
def _(henon, starts, learned, tuned, blank, robust):
    def summary(controller):
        return cx.simulate(henon, controller, starts, steps=200, tol=0.02).summary()

    for before, now in (map(summary, pair) for pair in ((learned, tuned), (blank, robust))):
        assert now["held"] >= before["held"] and now["capture_mean"] < before["capture_mean"]
        assert now["peak_max"] <= 0.05


@after("laboratory")
def _(plant, orbit, table):
    assert orbit.points[0, 0] == pytest.approx(0.63135, abs=1e-3) and table.held[0] == 1
    assert Path("run-map.png").exists() and Path("run-controller-report.png").exists()
    again = CliRunner().invoke(app, ["design", "run.csv", "--bound", "0.01"])
    assert again.exit_code == 1 and "--force" in again.output and again.output.count("\n") == 1

    controller, starts = cx.load("run-controller.npz"), cx.sample_attractor(plant, 1500)
    options = {"steps": 300, "tol": 0.01, "observe": lambda s: s[0], "observation_noise": 2e-4}
    result = cx.simulate(plant, controller, starts, **options)
    assert result.held.mean() >= 0.99 and np.nanmean(result.capture_time) < 30

    # The same controller in a plain loop, as beside an apparatus.
    (x, y), memory, seen, used = starts[0].tolist(), controller.init(starts[0, 0]), [], []
    for _ in range(200):
        memory, u = controller.step(memory, x)
        seen.append(x), used.append(u.item())
        x, y = 1 - (1.4 + used[-1]) * x * x + y, 0.3 * x
    assert cx.score(seen, used, controller.goal, tol=0.01).held.all()


@after("sweeps")
def _(table, best, tried, stored):
    assert stored.equals(table)
    assert (
        len(table) == 12
        and (table.held[table.observation_noise == 0] == 1).all()
        and table.held.min() < 0.9
    )
    allowed = tried[(tried.held >= 0.999) & (tried.peak_max <= 0.3)]
    assert best == allowed.loc[allowed.capture_mean.idxmin(), ["count", "depth"]].to_dict()
