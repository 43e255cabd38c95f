"""Where the planner needs samples: wherever controls can lead, and densely near the goal."""

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from ..regression.regressor import scale_of
from .task import Task

WALKERS = 32_768
_GAUGED, _GAUGE_MOVES = 2048, 4


def wander(task: Task, starts: np.ndarray, moves: int, rng: Generator) -> tuple[np.ndarray, bool]:
    """The `(moves, n, d)` states that random controls lead to, and whether any was lost.

    A walker that is lost begins again.
    """
    states, path, any_lost = starts, [], False
    for _ in range(moves):
        u = task.controls[rng.integers(len(task.controls), size=len(states))]
        move = task.move(states, u, task.luck(len(states), rng))
        states = np.where(move.lost[:, None], starts, move.state)
        any_lost |= bool(move.lost.any())
        path.append(states)
    return np.array(path), any_lost


def towards(
    points: np.ndarray, cloud: np.ndarray, least: np.ndarray, count: int, rng: Generator
) -> np.ndarray:
    """States between the goal and the nearest tenth of the attractor, which may keep away from it.

    Their distances are spread evenly on a logarithmic scale, down to `least`.
    """
    scale, phases = scale_of(cloud), rng.integers(len(points), size=count)
    share = max(len(cloud) // (10 * len(points)), 2)
    _, nearest = KDTree(cloud / scale).query(points / scale, share)
    offsets = cloud[nearest[phases, rng.integers(share, size=count)]] - points[phases]
    lengths = np.abs(offsets / least).max(axis=1, keepdims=True)
    shrunk = offsets / np.maximum(lengths, 1) ** rng.random((count, 1))
    return points[phases] + shrunk + least * rng.uniform(-1, 1, offsets.shape)


def enough_controls(task: Task) -> int:
    """How many controls it takes for a few of them to hit the hold's region from the goal."""
    fine = task.with_controls(257).controls
    states = np.resize(task.goal.points, (len(fine), task.goal.dimension))
    hits = task.move(states, fine, (np.zeros(len(fine), np.int32),)).arrived
    least = max(8, 2 ** min(fine.shape[1] + 1, 5))
    return 1 + least * int(np.clip(1.6 / max(hits.mean(), 1e-3) / least, 1, 32 / least))


def gauge(task: Task, cloud: np.ndarray, rng: Generator) -> np.ndarray:
    """The displacement of each component that changes the future as much as the largest control.

    This is the planner's unit of length, so the user's units do not matter.
    """
    states, scale = cloud[rng.integers(len(cloud), size=_GAUGED)], scale_of(cloud)
    members, rest = (np.zeros(_GAUGED, np.int32),), np.zeros((_GAUGED, task.controls.shape[1]))

    def future(states: np.ndarray, u: np.ndarray) -> np.ndarray:
        for move in range(_GAUGE_MOVES):
            states = task.move(states, rest if move else rest + u, members).state
        return states / scale

    free, small = future(states, rest), 1e-4

    def effect(states: np.ndarray, u: np.ndarray) -> float:
        return np.median(np.abs(future(states, u) - free).max(axis=1)).item()

    pushes = np.diag(np.abs(task.controls).max(axis=0))
    push = sum(effect(states, u / 100) for u in pushes) * 100
    shifts = np.array([effect(states + shift, rest) for shift in np.diag(small * scale)]) / small
    return scale * np.clip(push / (shifts + 1e-30), 1e-12, 1)
