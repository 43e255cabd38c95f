"""Everything that a saved file may name. These names, and the classes' fields, are the format."""

from collections.abc import Callable

from ..control import classical, history, hold, laws, learn, nearest, pyragas, shooting
from ..planning import node, nodewise, planned, surrogate
from ..regression import cells, forest, gp, mlp, table
from ..rollout import controller
from ..signals.recurrences import RecordedOrbit
from ..systems import actuators, catalogue, graph, network, orbit, system

CLASSES: dict[str, type] = {
    "ByCell": node.ByCell,
    "Cells": cells.Cells,
    "Coasting": nearest.Coasting,
    "Cycle": orbit.Cycle,
    "Feedback": controller.Feedback,
    "Force": actuators.Force,
    "Graph": graph.Graph,
    "Grid": table.Grid,
    "History": history.History,
    "Hold": hold.Hold,
    "KernelSum": gp.KernelSum,
    "Kick": actuators.Kick,
    "Knob": actuators.Knob,
    "Lagged": history.Lagged,
    "Learned": learn.Learned,
    "Linear": laws.Linear,
    "Lookup": table.Lookup,
    "Map": system.Map,
    "Network": network.Network,
    "NoControl": controller.NoControl,
    "Nodewise": nodewise.Nodewise,
    "Orbit": orbit.Orbit,
    "Perceptron": mlp.Perceptron,
    "Planned": planned.Planned,
    "Pyragas": pyragas.Pyragas,
    "RecordedOrbit": RecordedOrbit,
    "Saturated": classical.Saturated,
    "Shots": shooting.Shots,
    "Snap": laws.Snap,
    "Surrogate": surrogate.Surrogate,
    "ToNearest": nearest.ToNearest,
    "Trees": forest.Trees,
}

FUNCTIONS: dict[str, Callable] = {
    "best_fit": surrogate.best_fit,
    "henon": catalogue.Henon().f,
    "ikeda": catalogue.Ikeda().f,
    "logistic": catalogue.Logistic().f,
    "tent": catalogue.Tent().f,
}
