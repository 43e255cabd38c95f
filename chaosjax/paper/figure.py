"""One page of figures for one experiment."""

from matplotlib.figure import Figure

from .. import plot
from ..systems.network import Network
from .experiments import Outcome


def figure(outcome: Outcome, title: str) -> Figure:
    page = Figure(figsize=(13, 7.5), layout="constrained")
    page.suptitle(title, fontsize="x-large")
    run: list = ["states"] * 3 + ["controls"] * 3
    rest: list = ["targets"] * 2 + ["policy"] * 2 + ["capture"] * 2
    panels = page.subplot_mosaic([run, rest])

    plot.states(outcome.example, ax=panels["states"]).set_title("One run")
    plot.controls(outcome.example, ax=panels["controls"]).set_title("Its kicks")
    if isinstance(outcome.system, Network):
        plot.network(outcome.system, ax=panels["targets"]).set_title("The graph")
    else:
        plot.targets(outcome.targets, outcome.series, ax=panels["targets"]).set_title("Target set")
    plot.policy(outcome.controller, outcome.series, outcome.teacher, ax=panels["policy"])
    panels["policy"].set_title("Learned kick, with the hold")
    plot.capture_times(outcome.learned, "learned", ax=panels["capture"])
    plot.capture_times(outcome.hold_alone, "hold alone", ax=panels["capture"])
    panels["capture"].set_title("Capture times")
    return page
