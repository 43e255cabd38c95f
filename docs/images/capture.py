"""Draws the README's figure: `python docs/images/capture.py`."""

from pathlib import Path

import matplotlib.pyplot as plt

import chaosjax as cx

system = cx.systems.Henon()
controller = cx.design(system, cx.fixed_point(system, [0.6, 0.2]), cx.Kick(0.01))
starts = cx.sample_attractor(system, 20_000)
run = cx.simulate(
    system, controller, starts[0], steps=90, tol=0.01, dwell=10, switch_on=50, record=True
)

figure, panels = plt.subplot_mosaic(
    "ac;bc", figsize=(10, 3.6), layout="constrained", width_ratios=[4, 3], height_ratios=[3, 2]
)
cx.plot.states(run, ax=panels["a"]).set(title="The Hénon map, with control from step 50", xlabel="")
cx.plot.controls(run, ax=panels["b"]).get_legend().remove()
panels["b"].sharex(panels["a"])
cx.plot.steps_to_go(controller, starts, ax=panels["c"]).set_title("With kicks of at most 0.01")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
