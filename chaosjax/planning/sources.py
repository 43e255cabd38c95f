"""What the planner knows of a system, from a model or from recordings."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from ..core.checks import ChaosError, as_recordings
from ..core.types import Numbers
from ..rollout.free import sample_attractor
from ..systems.actuators import Actuator, Kick, as_actuator
from ..systems.graph import Graph
from ..systems.network import Network
from ..systems.orbit import Orbit, as_orbit
from ..systems.system import Map, System, advance_batch
from .pooled import decoupled
from .surrogate import best_fit, estimate


def network_from_recordings(
    source: Any, goal: Any, kick: Any, graph: Graph, rng: Any
) -> tuple[Network, np.ndarray]:
    """The network that the recordings show, and their states."""
    if isinstance(source, System):
        raise ChaosError("`graph` goes with recordings: a cx.Network already has its own.")
    first = source[0] if isinstance(source, list | tuple) else source
    size = max(np.shape(first)[-1] // graph.nodes, 1)
    states, images = _steps(as_recordings("source", source, size * graph.nodes))
    shape = len(states), graph.nodes, size
    x, y, coupling = decoupled(states.reshape(shape), images.reshape(shape), graph, rng)
    reach = (
        _kick_sizes(as_actuator(kick, states.shape[1]), states)
        .reshape(graph.nodes, size)
        .max(axis=0)
    )
    fit = estimate(x, y, Orbit(as_orbit(goal).points[:, :size]), reach, rng)
    domain = np.minimum(x, y).min(axis=0), np.maximum(x, y).max(axis=0)
    return Network(Map(best_fit, fit.model, x[0], domain), graph, coupling), states


def silence(size: int) -> dict[str, np.ndarray]:
    return dict.fromkeys(["observation_noise", "process_noise"], np.zeros(size))


def loose(tol: np.ndarray, noise: dict) -> np.ndarray:
    """Noise keeps the state moving about the goal, which is no failure unless the user says so."""
    return np.maximum(tol, 30 * sum(noise.values()))


def _steps(recordings: list) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate([r[:-1] for r in recordings]), np.concatenate([r[1:] for r in recordings])


LEAST_HELD = 0.99
_CLOUD = 16_384


class Knowledge(NamedTuple):
    """A model to plan on, one to check on, states on the attractor, and where they lead."""

    model: System
    judge: System
    states: np.ndarray
    images: Numbers
    noise: dict[str, np.ndarray]
    remedy: str = ""


def from_model(system: System, key: Array) -> Knowledge:
    states = np.asarray(sample_attractor(system, _CLOUD, key))
    noise = silence(states.shape[1])
    return Knowledge(system, system, states, advance_batch(system, states).state, noise)


def from_fitted(model: Any) -> Knowledge:
    """A model in delay coordinates, whose misses enter as noise on each new measurement."""
    noise = silence(model.dimension) | {"process_noise": model.error * np.eye(model.dimension)[0]}
    remedy = f" The model predicts a measurement to {model.error:.2g}: cleaner data would help."
    return Knowledge(
        model, model, model.states, advance_batch(model, model.states).state, noise, remedy
    )


def from_recordings(recordings: list, goal: Orbit, actuator: Actuator, rng: Any) -> Knowledge:
    states, images = _steps(recordings)
    fit = estimate(states, images, goal, _kick_sizes(actuator, states), rng)
    noise = {"observation_noise": fit.observation_noise, "process_noise": fit.process_noise}
    remedy = (
        f" The recording predicts a step to within {shown(fit.error)}, and comes within "
        f"{fit.gap:.2g} of the goal: more or cleaner data would help."
    )
    return Knowledge(fit.model, fit.other, states, images, noise, remedy)


def _kick_sizes(actuator: Any, cloud: np.ndarray) -> np.ndarray:
    """The bound of each component, with a like share of its range for those that are not kicked."""
    if not isinstance(actuator, Kick):
        raise ChaosError(
            f"A recording does not show what {actuator!r} does: use a cx.Kick, or give a model."
        )
    if len(cloud) < 2 or not np.ptp(cloud, axis=0).all():
        raise ChaosError("The recording is too short, or one of its components never changes.")
    spans, limits = np.ptp(cloud, axis=0), actuator.limits(cloud.shape[1])
    sizes = spans * np.max(limits / actuator.select(spans))
    kicked = actuator.select(np.arange(len(spans)))
    sizes[kicked] = np.where(limits > 0, limits, sizes[kicked])
    return sizes


def shown(levels: np.ndarray) -> str:
    return (
        f"{levels[0]:.2g}" if np.ptp(levels) == 0 else f"[{', '.join(f'{x:.2g}' for x in levels)}]"
    )
