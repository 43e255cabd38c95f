"""Read format 1, which held the fields of the first release's classes, as records of version 1."""

from collections.abc import Iterator, Mapping

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from ..control.laws import Linear
from ..planning.cells.policy import Planned
from ..planning.report import Designed
from .contents import FUNCTIONS, Record, UsersObject, UsersSystem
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
        match code:
            case None | bool() | int() | float() | str():
                return code
            case {"array": number, "device": device}:
                return (jax.device_put if device else np.asarray)(arrays[f"array_{number}"])
            case {"list": items}:
                return list(map(read, items))
            case {"tuple": items}:
                return tuple(map(read, items))
            case {"dict": items}:
                return {key: read(item) for key, item in items.items()}
            case {"function": name}:
                return FUNCTIONS[name]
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
                slack = 2e-6 * (
                    np.abs(image) if text.startswith("Map") else np.abs([state, image]).max()
                )
                return UsersSystem(text, Probe(state, [({}, image)], slack))
            case {"yours": name, "leaves": leaves}:
                return UsersObject(name, read(leaves), _places)
        raise KeyError(code)

    return read(code)


def _record(kind: str, fields: dict[str, PyTree]) -> Record:
    def kept(names: str) -> dict[str, PyTree]:
        return {name: fields[name] for name in names.split()}

    match kind:
        case "Knob":
            # One control shifted all the entries of a parameter that was an array.
            low, high = (
                (None, None) if fields["bound"] is None else (-fields["bound"], fields["bound"])
            )
            return Record(
                "knob", kept("name") | {"low": low, "high": high, "norm": np.inf, "shapes": ((),)}
            )
        case "RecordedOrbit":
            return Record(
                "recorded orbit", kept("points multipliers uncertainty multiplier_uncertainty")
            )
        case "Lookup" | "ByCell":
            return Record(
                "lookup", kept("values") | {"partition": fields.get("grid") or fields["cells"]}
            )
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


def _places(like: object) -> list[int | None]:
    """The places among a pytree's leaves of the numbers that format 1 kept, with `None` for those
    that have none now. It kept every number, also in the library's objects.
    """
    leaves, structure = jax.tree.flatten(like)

    def walk(tree: PyTree) -> Iterator[int | None]:
        for part in jax.tree.leaves(
            tree, lambda node: isinstance(node, Designed | Planned | Linear)
        ):
            if isinstance(part, Designed):
                yield from walk(part.inner)
            elif isinstance(part, Planned):
                tables = part.cells, part.choices, part.controls, part.steps, part.tol
                yield from walk((part.goal, part.actuator, tables))
                yield from (None, None)  # The two noises.
            elif isinstance(part, Linear):
                yield from walk((part.gains, part.shapes))
            elif eqx.is_array_like(leaves[part]):
                yield part

    return list(walk(jax.tree.unflatten(structure, range(len(leaves)))))
