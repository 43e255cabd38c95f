"""From one measured signal to a saved controller."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import quick_design
from typer.testing import CliRunner

import chaosjax as cx
from chaosjax.cli import app
from chaosjax.signals.reconstruct import oscillates

RNG = np.random.default_rng


def test_an_embedding_never_spans_a_gap_and_is_never_kicked(series, goal):
    parts = [np.arange(5.0), np.arange(10.0, 12), np.arange(20.0, 24)]
    states = cx.embed(parts, dimension=2, delay=2)
    assert np.concatenate(states).tolist() == [[2, 0], [3, 1], [4, 2], [22, 20], [23, 21]]
    assert cx.suggest_embedding(np.round(100 * series[:, 0])) == (2, 1)

    delayed, point = cx.embed(series[:, 0]), goal[[0, 0]]
    with pytest.raises(cx.ChaosError, match="cannot be kicked"):
        quick_design(delayed, point, cx.Kick(0.01))
    with pytest.raises(cx.ChaosError, match="cannot be kicked"):
        cx.Nearest(cx.targets_from_series(delayed, point))


@pytest.mark.parametrize(("step", "levels", "error"), [(0.6, 1e9, 0.01), (0.03, 40, 0.01)])
def test_peaks_lie_between_the_samples_and_survive_ties(step, levels, error):
    t = np.arange(0, 300, step)
    heights, places = cx.peaks(np.round(levels * np.sin(t) * (1 + t / 900)) / levels, places=True)
    times = np.pi / 2 + 2 * np.pi * np.arange(48)
    np.testing.assert_allclose(heights[:, 0], 1 + times / 900, atol=error)
    np.testing.assert_allclose(places * step, times, atol=0.05)


def test_orbits_are_found_in_data_within_their_uncertainty(henon):
    noisy = np.asarray(cx.trajectory(henon, steps=5000, discard=99)) + RNG(0).normal(
        0, 1e-3, (5000, 2)
    )
    assert cx.orbits_from_series(noisy, 3) == []
    for period in (1, 2, 4):
        found, *others = cx.orbits_from_series(noisy, period)
        assert len(others) == (period == 1)  # The second fixed point lies just off the attractor.
        exact = cx.periodic_orbit(henon, found.points)
        assert np.all(np.abs(found.points - exact.points) < 5 * found.uncertainty)
        assert found.uncertainty.max() < 2e-3
        assert found.multipliers[0] == pytest.approx(exact.multipliers[0], rel=0.15)


@pytest.mark.parametrize("period", [1, 2])
def test_noise_has_no_orbits(series, period):
    shuffled = RNG(1).permutation(series[:, 0])
    for noise in (RNG(2).normal(size=2000), shuffled, cx.embed(shuffled, 2, 1)):
        assert cx.orbits_from_series(noise, period) == []


@pytest.mark.slow
def test_a_stated_delay_is_planned_for():
    plant, knob = cx.systems.Logistic(3.8), cx.Knob("r", 0.03)
    states, applied = cx.jiggle(plant, knob, 1500)
    commands = np.roll(applied, -1)
    with pytest.raises(cx.ChaosError, match="no effect with a `delay` of 0"):
        cx.fit_model(
            states[:400] + RNG(0).normal(0, 0.01, (400, 1)), RNG(1).permutation(commands[:400]), "r"
        )
    model = cx.fit_model(states, commands, "r", delay=1)
    assert model.error < 1e-4
    with pytest.raises(cx.ChaosError, match="beyond the knob's jiggle"):
        quick_design(model, 0.737, cx.Knob("r", 0.1))
    controller = cx.Lagged(quick_design(model, 0.737, knob), 1)
    assert cx.simulate(plant, controller, states, steps=200, tol=0.005).held.mean() > 0.99


def test_a_recorded_run_scores_as_its_simulation(henon, targets, starts):
    options = {"tol": 0.02, "dwell": 9, "switch_on": 5}
    run = cx.simulate(henon, cx.Nearest(targets), starts[0], steps=40, record=True, **options)
    scored = cx.score(run.states[0], run.controls[0], targets.goal, **options)
    pd.testing.assert_frame_equal(scored.to_frame(), run.to_frame())


def test_inspect_finds_the_orbit_of_an_oscillating_signal(tmp_path):
    signal = cx.trajectory(cx.systems.Rossler(dt=0.3), steps=15_000, discard=300)[:, 1]
    np.save(tmp_path / "wave.npy", np.round(signal, 2))
    figure = tmp_path / "map.png"
    result = CliRunner().invoke(app, ["inspect", str(tmp_path / "wave.npy"), "-o", str(figure)])
    assert "peaks" in result.output and "period 1: 6.2" in result.output and figure.exists()
    missing = CliRunner().invoke(
        app, ["inspect", str(tmp_path / "none.csv"), "-o", str(tmp_path / "x.png")]
    )
    assert missing.exit_code == 1 and "No such file" in missing.output


def test_a_flows_signal_is_told_from_a_maps_that_lingers():
    lingering, x = [], 0.5
    for _ in range(3000):
        lingering.append(x := 2.63 * x - x**3)
    wave = np.sin(np.arange(3000) / 40) + RNG(0).normal(0, 0.1, 3000)
    assert np.corrcoef(lingering[1:], lingering[:-1])[0, 1] > 0.5
    assert oscillates(wave) and not oscillates(lingering)


def test_a_steep_map_is_fitted_closely():
    ricker = cx.Map(lambda s, p: s * jnp.exp(p["r"] - s), {"r": 3.0}, 0.5)
    states, shifts = cx.jiggle(ricker, cx.Knob("r", 0.02), 1500)
    assert cx.fit_model(states, 3 + shifts, usual=3).error < 1e-3
