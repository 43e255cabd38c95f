"""A sweep's folder gives only the rows that the present call would give, and loses none."""

import json
import shutil
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pandas as pd
import pytest

import chaosjax as cx
from chaosjax.sweeps import job

FORMAT_1 = Path(__file__).with_name("saved") / "sweep"
SCRIPT = """
import argparse, jax, chaosjax as cx

options = argparse.Namespace(bound=1.0)

@jax.jit
def hump(s):
    return s * (1 - s)

def step(s, p, scale=1.0):
    return scale * p["r"] * hump(s)

class Pull(cx.Controller):
    goal: cx.Orbit
    actuator: cx.Kick

    def step(self, memory, seen):
        return memory, 0.5 * (0.75 - seen)

def make(bound):
    return Pull(cx.NoControl(0.75).goal, cx.Kick(bound * options.bound))

def swept(folder):
    system = cx.Map(step, {"r": 4.0}, 0.3, (0, 1))
    axes = {"design": {"bound": [0.05, 0.1]}, "trial": {"process_noise": [0, 0.001]}}
    return cx.sweep(system, make, 99, steps=70, tol=0.02, folder=folder, progress=False, **axes)
"""


def swept(folder, old="", new=""):
    assert old in SCRIPT
    exec(SCRIPT.replace(old, new, 1), names := {})
    return names["swept"](folder)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, swept(folder)


@pytest.fixture
def folder(finished, tmp_path):
    return Path(shutil.copytree(finished[0], tmp_path / "sweep"))


@pytest.fixture
def computed(monkeypatch):
    """The cells that are simulated."""
    cells, run = [], job.run_trials
    monkeypatch.setattr(job, "run_trials", lambda *given: cells.extend(given[2]) or run(*given))
    return cells


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("bound=1.0", "bound=0.5", "controller"),
        ("(1 - s)", "(0.999 - s)", "program"),
        ("0.5 * (0.75", "0.9 * (0.75", "program"),
        ("scale=1.0", "scale=0.999", "program"),
        ('"r": 4.0', '"r": 3.999', "system"),
        ("tol=0.02", "tol=0.001", "tol"),
        ("steps=70", "steps=80", "setting"),
        ("99,", "98,", "starts"),
        ("0.001]", "0.002]", "grid"),
    ],
)
def test_an_edit_that_changes_the_rows_is_refused(folder, old, new, named):
    before = contents(folder)
    with pytest.raises(cx.ChaosError, match=f"different sweep, with another .*{named}"):
        swept(folder, old, new)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def make(bound):", 'def make(bound):\n    "A docstring."\n    print(bound)'),
        ("    return scale", '    print("traced")\n    return scale'),
        ("hump(s)\n", "(lambda renamed: hump(renamed))(s)\n"),
    ],
)
def test_an_edit_that_builds_the_same_simulates_nothing(folder, finished, computed, old, new):
    pd.testing.assert_frame_equal(swept(folder, old, new), finished[1], check_exact=True)
    assert not computed


def test_another_program_with_the_same_results_is_checked_once(folder, finished, computed):
    for _ in range(2):
        table = swept(folder, "0.5 * (0.75 - seen)", "(0.75 - seen) / 2")
        pd.testing.assert_frame_equal(table, finished[1])
        assert len(computed) == 4


def test_load_gives_the_stored_table(folder, finished):
    pd.testing.assert_frame_equal(cx.load(folder), finished[1], check_exact=True)
    (folder / "cells-00000000.json").unlink()
    pd.testing.assert_frame_equal(cx.load(folder), finished[1].loc[[2, 3]], check_exact=True)
    with pytest.raises(cx.ChaosError, match="holds no sweep"):
        cx.load(folder.parent)


@pytest.mark.parametrize("name", ["cells-00000002.json", "sweep.json"])
def test_a_truncated_file_is_named_and_made_again(folder, finished, computed, name, caplog):
    (folder / name).write_bytes((folder / name).read_bytes()[:40])
    assert len(cx.load(folder)) == (4 if name == "sweep.json" else 2)
    pd.testing.assert_frame_equal(swept(folder), finished[1])
    assert caplog.text.count(name) == 2 and len(computed) == (0 if name == "sweep.json" else 2)
    pd.testing.assert_frame_equal(cx.load(folder), finished[1])


def test_a_failed_design_is_tried_again_and_loses_nothing(tmp_path, finished):
    failing = (
        "def make(bound):",
        "def make(bound):\n    if bound > 0.06: raise RuntimeError('full')",
    )
    assert swept(tmp_path, *failing).error.tolist() == ["", "", "full", "full"]
    assert cx.load(tmp_path).error.tolist() == ["", "", "full", "full"]
    pd.testing.assert_frame_equal(swept(tmp_path), finished[1])
    with pytest.raises(cx.ChaosError, match=r"a finished design now fails \(full\)"):
        swept(tmp_path, *failing)
    pd.testing.assert_frame_equal(cx.load(tmp_path), finished[1])


def waiting(bound):
    return cx.Hold(cx.NoControl(0.75, cx.Kick(bound)), bound)


def of_format_1(folder, make=waiting, bounds=(0.02, -1, 0.05), **options):
    axes = {"design": {"bound": bounds}, "trial": {"process_noise": [0, 0.001]}}
    options = {"steps": 120, "tol": 0.02, "folder": folder, "progress": False} | options
    return cx.sweep(cx.systems.Logistic(), make, 300, **axes, **options)


@pytest.mark.parametrize(
    ("other", "refused"),
    [({}, False), ({"make": lambda bound: waiting(2 * bound)}, True), ({"bounds": [0.02]}, True)],
)
def test_of_two_sweeps_that_begin_together_only_one_goes_on(tmp_path, other, refused):
    def overtaken(bound):
        if not any(tmp_path.iterdir()):
            tables.append(of_format_1(tmp_path, **other))
        return waiting(bound)

    tables = []
    if refused:
        with pytest.raises(cx.ChaosError, match="different sweep"):
            of_format_1(tmp_path, overtaken)
    else:
        pd.testing.assert_frame_equal(of_format_1(tmp_path, overtaken), tables[0])
    pd.testing.assert_frame_equal(cx.load(tmp_path), tables[0])


def test_a_folder_of_format_1_opens_and_resumes(tmp_path, computed):
    folder = Path(shutil.copytree(FORMAT_1, tmp_path / "old"))
    stored = cx.load(folder)
    rows = json.loads((folder / "cells-00000004.json").read_text())["rows"]
    assert len(stored) == 6 and stored.loc[5, list(rows["5"])].to_dict() == rows["5"]
    assert "`bound` must be" in stored.error[2] and stored.attrs["chaosjax"] == "0.1.0"

    (folder / "cells-00000004.json").unlink()
    before = contents(folder)
    with pytest.raises(cx.ChaosError, match="come out differently"):
        of_format_1(folder, lambda bound: waiting(bound / 2))
    assert contents(folder) == before

    table = of_format_1(folder)
    pd.testing.assert_frame_equal(table, of_format_1(None))
    pd.testing.assert_frame_equal(cx.load(folder), table)
    assert contents(folder).items() >= before.items()
    computed.clear()
    of_format_1(folder)
    assert not computed


def test_other_samples_of_a_format_1_sweep_give_way_to_the_present_ones(tmp_path):
    """As when a release rounds differently."""
    folder = Path(shutil.copytree(FORMAT_1, tmp_path / "old"))
    table = of_format_1(folder, key=jax.random.key(5))
    pd.testing.assert_frame_equal(table, of_format_1(None, key=jax.random.key(5)))
    pd.testing.assert_frame_equal(cx.load(folder), table)
    assert contents(folder).items() >= contents(FORMAT_1).items()


def test_names_are_shown_as_they_are(capsys):
    names = ["[/a]", "gain [mV] :smile:", "run$1_$2"]
    options = {"design": {"_x$_$": names}, "steps": 60, "tol": 0.02}
    for name in names:
        options["design"] = {"_x$_$": [name]}
        table = cx.sweep(cx.systems.Logistic(), lambda **_: waiting(0.1), 99, **options)
        assert name in capsys.readouterr().err
    lines = cx.plot.lines(table, "_x$_$", by="_x$_$")
    for ax in (lines, cx.plot.heat_map(table, "_x$_$", "key", "held")):
        ax.figure.canvas.draw()
    assert lines.get_legend().get_texts()[0].get_text() == r"_x\$_\$ = run\$1_\$2"
    plt.close("all")
