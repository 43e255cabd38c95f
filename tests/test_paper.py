"""The paper's experiments, their figures and the command."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from typer.testing import CliRunner

import chaosjax as cx
from chaosjax.cli import app
from chaosjax.paper.experiments import EXPERIMENTS
from chaosjax.paper.figure import figure


@pytest.mark.slow
def test_the_henon_experiment_holds_and_beats_the_hold_alone():
    """CI also runs all five whole, through the command."""
    outcome = EXPERIMENTS["henon"].run(seed=11)
    learned, alone = outcome.learned.summary(), outcome.hold_alone.summary()
    assert learned["held"] >= 0.999 and learned["capture_mean"] < 6.9 < alone["capture_mean"]
    assert all(ax.has_data() for ax in figure(outcome, "Hénon").axes)


@pytest.mark.slow
def test_reproduce_runs_one_by_name_and_keeps_the_others(tmp_path):
    (tmp_path / "summary.json").write_text('{"henon": "from an earlier run"}')
    result = CliRunner().invoke(app, ["reproduce", "Logistic-Symbols", "--output", str(tmp_path)])
    assert result.exit_code == 0 and "hold alone" in result.stdout
    assert plt.imread(tmp_path / "logistic-symbols.png").std() > 0.05
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["henon"] == "from an earlier run"
    assert summary["logistic-symbols"]["learned"]["held"] == 1
    assert summary["logistic-symbols"]["learned"]["capture_mean"] < 3.3


def test_reproduce_refuses_bad_arguments_before_it_writes(tmp_path):
    (tmp_path / "summary.json").write_text("my notes")
    for arguments in (["duffing"], ["henon", "--output", str(tmp_path)]):
        assert CliRunner().invoke(app, ["reproduce", *arguments]).exit_code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my notes"]


def test_plots_draw_the_data_on_the_axes_given(henon, targets, series, starts):
    options = {"steps": 70, "tol": 0.02, "switch_on": 10, "record": True}
    result = cx.simulate(henon, cx.Nearest(targets), starts[:50], **options)
    _, ax = plt.subplots()
    assert cx.plot.states(result, 3, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), result.states[3, :, 1])
    kicks = cx.plot.controls(result).lines[0].get_ydata()
    np.testing.assert_array_equal(kicks, result.controls[0, :, 0])
    steps, shares = cx.plot.capture_times(result).lines[0].get_data()
    assert (steps[-1], shares[-1]) == (result.capture_time.max(), 1)
    excursion = cx.plot.targets(targets, series).lines[0].get_xydata()
    np.testing.assert_array_equal(excursion[-1], targets.goal.points[0])
    plt.close("all")
