"""Target sets from recordings: the paper's model-free method."""

import dataclasses

import numpy as np

from ..core.checks import ChaosError, as_count, as_positive, as_recordings
from ..core.types import ArrayLike
from ..goals.orbit import GoalLike, Orbit, as_orbit
from ..systems.delays import is_delayed
from .target_set import TargetSet


def targets_from_series(
    series: ArrayLike,
    goal: GoalLike,
    count: int = 64,
    depth: int = 9,
    *,
    radius: float | None = None,
    closed: bool = True,
    delayed: bool | None = None,
) -> TargetSet:
    """The recorded states that led up to the closest approaches to the goal.

    Args:
        series: One recording, `(steps, d)`, or a list of them, of any lengths.
        goal: An `Orbit`, or its points. Distances go round any `angles` that the orbit has.
        count: The paper's q: how many of the samples nearest to the goal to start from.
        depth: The paper's l: how many steps to go back from each.
        radius: The hold takes over where every component is this close to the goal. The default
            is the Euclidean distance of the `count`-th nearest sample.
        closed: Keep each whole segment, which a memoryless controller needs. `False` gives the
            paper's set as printed, the `depth`-th predecessors alone, for use with `cx.Coast`.
        delayed: Whether the columns are delay coordinates, which `cx.Nearest` refuses to kick. By
            default they are if `cx.embed` made them, or they lag by more than one sample.

    Returns:
        The targets, with each one's steps to go.

    Raises:
        ChaosError: If the recording is too short, or shows that the goal is no orbit of it.
    """
    goal = as_orbit(goal)
    recordings = as_recordings("series", series, goal.dimension)
    count, depth = as_count("count", count), as_count("depth", depth)
    samples = goal.space.wrapped(np.concatenate(recordings))
    ages = np.concatenate([np.arange(len(recording)) for recording in recordings])
    candidates = np.flatnonzero(ages >= depth)
    if len(candidates) < count:
        raise ChaosError(
            f"`series` is too short: `count` asks for {count:,} samples with `depth` = {depth} "
            f"steps before them, and it has {len(candidates):,}. Record more, or lower those two."
        )

    tree = goal.space.tree(goal.points)
    distances, _ = tree.query(samples, workers=-1)
    closest = candidates[_least(distances[candidates], count)]
    ends = closest[np.argsort(distances[closest], kind="stable")]
    _require_orbit(samples, np.flatnonzero(ages[1:] > 0), goal, distances[ends[-1]])
    radius = float(distances[ends[-1]] if radius is None else as_positive("radius", radius))
    delayed = is_delayed(recordings) if delayed is None else bool(delayed)
    if not closed:
        return TargetSet(
            samples[ends - depth], np.full(count, depth), goal, radius, delayed=delayed
        )

    kept = np.zeros(len(samples), bool)
    for back in range(1, depth + 1):
        kept[ends - back] = True
    kept = np.flatnonzero(kept)
    kept = kept[tree.query(samples[kept], p=np.inf)[0] > radius]
    targets = _closed(samples[kept], samples[kept + 1], goal, radius)
    return dataclasses.replace(targets, delayed=delayed)


def _least(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the least `count` values, in their order."""
    return np.sort(np.argpartition(values, min(count, len(values)) - 1)[:count])


def _closed(points: np.ndarray, images: np.ndarray, goal: Orbit, radius: float) -> TargetSet:
    """Prune until "the nearest target to my image" leads from every point to the goal."""
    points, firsts = np.unique(points, axis=0, return_index=True)
    images = np.concatenate([np.roll(goal.points, -1, axis=0), images[firsts]])
    points = np.concatenate([goal.points, points])
    while True:
        gaps, successors = goal.space.tree(points).query(images, workers=-1)
        steps = steps_to_go(successors, np.arange(len(points)) < goal.period)
        if np.all(steps >= 0):
            return TargetSet(points, steps, goal, radius, successors)
        kept = ~_causes_of_cycles(successors, gaps > 0, steps < 0)
        points, images = points[kept], images[kept]


def _causes_of_cycles(successors: np.ndarray, jumps: np.ndarray, stuck: np.ndarray) -> np.ndarray:
    """The targets that a cycle jumps to, and the stretches of recording that lead up to them.

    Dropping every stuck point can empty the set, and dropping a target without its predecessors
    leaves those aiming at nothing.
    """
    ahead = successors
    for _ in range(len(ahead).bit_length()):
        ahead = ahead[ahead]
    cycles = np.unique(ahead[stuck])
    causes = np.zeros(len(ahead), bool)
    causes[successors[cycles[jumps[cycles]]] if jumps[cycles].any() else cycles] = True
    return steps_to_go(np.where(jumps, np.arange(len(jumps)), successors), causes) >= 0


def steps_to_go(successors: np.ndarray, arrived: np.ndarray) -> np.ndarray:
    """The steps along `successors` to a point that has `arrived`, or -1 if there is no way."""
    steps = (~arrived).astype(int)
    ahead = np.where(arrived, np.arange(len(arrived)), successors)
    for _ in range(len(ahead).bit_length()):
        steps, ahead = steps + steps[ahead], ahead[ahead]
    return np.where(arrived[ahead], steps, -1)


def _require_orbit(samples: np.ndarray, pairs: np.ndarray, goal: Orbit, reach: float) -> None:
    """Raise if the goal is far off the data, or a linear fit near it plainly leads elsewhere."""
    low, high = np.transpose([(column.min(), column.max()) for column in goal.beside(samples).T])
    beyond = np.abs(goal.beside(goal.points) - np.clip(goal.beside(goal.points), low, high))
    if np.any(beyond > np.max(high - low) / 4):
        raise ChaosError(
            f"`goal` lies {beyond.max():.3g} outside the range of the recording. Check the goal."
        )
    near = min(len(pairs), 8 * (goal.dimension + 1))
    if near < 4 * (goal.dimension + 1):
        return
    for point, following in zip(goal.points, np.roll(goal.points, -1, axis=0), strict=True):
        distances = goal.space.distances(samples, point)
        nearest = pairs[_least(distances[pairs], near)]
        inputs = np.column_stack([np.ones(near), goal.space.difference(samples[nearest], point)])
        outputs = goal.space.difference(samples[nearest + 1], following)
        fit = np.linalg.lstsq(inputs, outputs)[0]
        miss, scatter = np.abs(fit[0]).max(), np.abs(inputs @ fit - outputs).max()
        # Directions that the samples do not span leave the fit free, so they must agree with it.
        closest = np.abs(outputs).max(axis=1).min()
        if min(miss, closest) > max(reach, 3 * scatter):
            raise ChaosError(
                f"`goal` is no orbit of the recorded system: the samples near {point} lead to "
                f"about {miss:.3g} away from its next point. Check the goal."
            )
