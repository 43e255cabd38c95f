"""Read format 1, which held the fields of the first release's classes, as records of version 1."""

import itertools
from collections.abc import Mapping

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from ..control.laws import Linear
from ..core.modules import replaced
from ..planning.cells.policy import Planned
from ..planning.report import Designed
from ..regression.cells import Cells
from ..systems.space import Space
from .contents import Record, UsersObject, UsersSystem, in_place_of, read_value
from .probes import Probe

# The classes whose fields are a record's arguments as they stand.
_RENAMED = {
    "Cells": "tree",
    "Coasting": "coasting",
    "Cycle": "cycle",
    "Feedback": "feedback",
    "Force": "force",
    "Grid": "grid",
    "Hold": "hold",
    "KernelSum": "kernel sum",
    "Kick": "kick",
    "Lagged": "lagged",
    "Learned": "learned",
    "Linear": "linear law",
    "Map": "map",
    "NoControl": "no control",
    "Orbit": "orbit",
    "Perceptron": "perceptron",
    "Saturated": "saturated",
    "Shots": "shots",
    "Snap": "direct law",
    "ToNearest": "nearest",
    "Trees": "forest",
}


def migrated(code: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """The contents, from a value in the header."""

    def read(code: PyTree) -> PyTree:
        return read_value(code, arrays, read_other)

    def read_other(code: PyTree) -> PyTree:
        match code:
            case {"dict": items}:
                return {key: read(item) for key, item in items.items()}
            case {"kind": kind, "fields": fields}:
                record = _record(kind, {name: read(item) for name, item in fields.items()})
                if kind == "Hold" and fields["inner"].get("kind") == "Planned":
                    planned = fields["inner"]["fields"]
                    names = "tol", "observation_noise", "process_noise"
                    return _designed(record, "CellPlanner", *(read(planned[n]) for n in names))
                return record
            case {"system": text, "step": step}:
                # One step was kept. That of a flow was right to a millionth of its largest number.
                state, image = read(step)
                size = np.abs(image) if text.startswith("Map") else np.abs([state, image]).max()
                return UsersSystem(text, Probe(state, [({}, image)], 2e-6 * size))
            case {"yours": name, "leaves": leaves}:
                return UsersObject(name, read(leaves), _restored, named=False)
        raise KeyError(code)

    return read(code)


def _record(kind: str, fields: dict[str, PyTree]) -> Record:
    def kept(names: str) -> dict[str, PyTree]:
        return {name: fields[name] for name in names.split()}

    match kind:
        case "Knob":
            high = fields["bound"]
            bounds = {"low": None if high is None else -high, "high": high, "norm": np.inf}
            # One control shifted all the entries of a parameter that was an array.
            return Record("knob", kept("name") | bounds | {"shapes": ((),)})
        case "RecordedOrbit":
            known = kept("points multipliers uncertainty multiplier_uncertainty")
            return Record("recorded orbit", known)
        case "Lookup" | "ByCell":
            partition = fields["grid" if kind == "Lookup" else "cells"]
            return Record("lookup", kept("values") | {"partition": partition})
        case "Surrogate":
            return Record("local fits", kept("cells degree centres rates coefficients"))
        case "Graph":
            return Record("graph", {"edges": _edges(**fields)})
        case "Network":
            return Record("network", kept("node graph coupling"))
        case "Pyragas":
            steps = round(float(fields["weights"] @ np.array(fields["lags"])), 9)
            return Record("delayed feedback", kept("goal actuator gain memory") | {"steps": steps})
        case "Planned":
            box = _box(**fields["cells"].arguments, dimension=len(fields["tol"]))
            known = kept("goal actuator cells choices controls steps tol")
            return Record("planned", known | {"box": box, "basin": None, "angles": None})
        case "Nodewise":
            tol = np.where(fields["limits"] > 0, fields["limits"], fields["limits"].max()).ravel()
            return _designed(Record("nodewise", fields), "NodewisePlanner", tol, 0 * tol, 0 * tol)
        case "History":
            designed = fields["inner"].arguments
            commands = len(designed["report"].arguments["tol"]) - fields["measurements"]
            line = Record("delay line", kept("measurements") | {"commands": commands})
            estimated = Record("estimated", {"inner": designed["inner"], "estimator": line})
            return Record("designed", designed | {"inner": estimated})
    return Record(_RENAMED[kind], fields)


def _designed(
    inner: Record, planner: str, tol: np.ndarray, observation: np.ndarray, process: np.ndarray
) -> Record:
    report = {
        "planner": planner,
        "tol": tol,
        "observation_noise": observation,
        "process_noise": process,
        "predicted_capture": None,
        "trial": None,
        "runs_model": inner.name == "nodewise",
    }
    return Record("designed", {"inner": inner, "report": Record("report", report)})


def _edges(
    slots: np.ndarray,
    slot_weights: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, ...]:
    used, own = slot_weights != 0, np.broadcast_to(np.arange(slots.shape[1]), slots.shape)
    pairs = (slot_weights, weights), (own, rows), (slots, columns)
    return tuple(np.concatenate([first[used], further]) for first, further in pairs)


def _box(cuts: np.ndarray, axes: np.ndarray, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """About the box that a plan was made in, from its cuts. A handful of them show no range."""
    cuts, axes = np.asarray(cuts)[1:], np.asarray(axes)[1:]
    along = [
        cuts[axes == i] if np.sum(axes == i) > 8 else [-np.inf, np.inf] for i in range(dimension)
    ]
    low, high = np.array([np.min(x) for x in along]), np.array([np.max(x) for x in along])
    return low - (high - low) / 4, high + (high - low) / 4


def _restored(like: object, numbers: list) -> object:
    """Format 1 kept every number in a user's object, also those of the library's objects in it."""
    supply = iter(numbers)

    def filled(tree: PyTree) -> PyTree:
        return jax.tree.map(
            fill, tree, is_leaf=lambda x: isinstance(x, Designed | Planned | Linear)
        )

    def fill(part: PyTree) -> PyTree:
        if isinstance(part, Designed):
            report = replaced(part.report, predicted_capture=None, trial=None)
            return Designed(filled(part.inner), report)
        if isinstance(part, Planned):
            goal, actuator = filled((part.goal, part.actuator))
            cuts, axes, choices, controls, steps, tol, _, _ = itertools.islice(supply, 8)
            box, cells = _box(cuts, axes, len(tol)), Cells(cuts, axes)
            return Planned(goal, actuator, cells, choices, controls, steps, tol, box, None, Space())
        if isinstance(part, Linear):
            gains, shapes = filled((part.gains, part.shapes))
            return Linear(gains, shapes, part.saturates)
        return in_place_of(part, next(supply, None)) if eqx.is_array_like(part) else part

    restored = filled(like)
    if next(supply, None) is not None:
        raise ValueError
    return restored
