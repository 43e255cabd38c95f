"""A model of the plant, whichever source it came from."""

import dataclasses

import numpy as np
from jax import Array
from numpy.random import Generator

from ..control.delay_line import DelayLine
from ..control.estimator import Estimator
from ..core.checks import ChaosError, brief_levels
from ..core.types import Levels, States
from ..goals.orbit import Orbit
from ..rollout.free import sample_attractor
from ..systems.actuators import Actuator, Kick
from ..systems.graph import Graph
from ..systems.network import Network
from ..systems.system import Map, System
from .identify import FittedModel
from .pooled import decoupled
from .surrogate import Alternating, best_fit, estimate

# A batch of a network's states has at most this many numbers, but at least this many states.
_NUMBERS, _FEWEST = 2**18, 4


@dataclasses.dataclass(frozen=True)
class Model:
    """What is known of the plant.

    Attributes:
        system: The system to plan on. If it is uncertain, its `member`s differ.
        plant: The system for the closing trial. From recordings, it is a fresh draw of the fit.
        states: States on the attractor.
        observation_noise, process_noise: The standard deviations that the source itself shows.
        estimator: If the plant shows only a measurement, what makes the system's state of that.
        advice: What a refusal adds about the model's accuracy.
    """

    system: System
    plant: System
    states: States
    observation_noise: Levels | float = 0.0
    process_noise: Levels | float = 0.0
    estimator: Estimator | None = None
    advice: str = ""


def affordable(count: int, dimension: int) -> int:
    """Up to `count` states, and fewer if they are as long as a large network's."""
    return min(count, max(_NUMBERS // dimension, _FEWEST))


def from_equations(system: System, count: int, key: Array) -> Model:
    return Model(system, system, np.asarray(sample_attractor(system, count, key)))


def from_fitted(fitted: FittedModel) -> Model:
    """A model in delay coordinates, whose misses enter as noise on each new measurement."""
    size, measurements = fitted.states.shape[1], fitted.forecast.measurements
    return Model(
        fitted,
        fitted,
        fitted.states,
        process_noise=fitted.error * np.eye(size)[0],
        estimator=DelayLine(measurements, size - measurements),
        advice=f" The model predicts a measurement to {fitted.error:.2g}: cleaner data would help.",
    )


def from_recordings(
    recordings: list[States], goal: Orbit, actuator: Actuator, rng: Generator
) -> Model:
    """Local fits to recordings of the whole state, which are good within a kick of the samples."""
    states, images = map(goal.space.wrapped, _steps(recordings))
    hint = _undeclared_angle(states, goal)
    try:
        fit = estimate(states, images, goal, _reach(actuator, goal.space.centred(states)), rng)
    except ChaosError as error:
        raise ChaosError(f"{error}{hint}") from None
    advice = hint or (
        f" The recording predicts a step to within {brief_levels(fit.error)}, and comes within "
        f"{fit.gap:.2g} of the goal: more or cleaner data would help."
    )
    noise = fit.observation_noise, fit.process_noise
    return Model(fit.model, Alternating(fit.other), states, *noise, advice=advice)


def from_network_recordings(
    recordings: list[States], graph: Graph, goal: Orbit, actuator: Actuator, rng: Generator
) -> Model:
    """One map for all the nodes, and the coupling, from the recordings of all of them pooled."""
    if goal.angles:
        raise ChaosError(
            "The coupling of nodes with angles cannot be fitted, since it is not linear in their "
            "map. Pass a cx.Network as the source."
        )
    states, images = _steps(recordings)
    shape = len(states), graph.nodes, -1
    x, y, coupling = decoupled(states.reshape(shape), images.reshape(shape), graph, rng)
    reach = _reach(actuator, states).reshape(graph.nodes, -1).max(axis=0)
    fit = estimate(x, y, Orbit(goal.points[:, : x.shape[1]]), reach, rng)
    domain = np.minimum(x, y).min(axis=0), np.maximum(x, y).max(axis=0)
    network = Network(Map(best_fit, fit.model, x[0], domain), graph, coupling)
    return Model(network, network, states)


def _undeclared_angle(states: States, goal: Orbit) -> str:
    """A hint for a refusal, if some component spans just one turn, in radians or in degrees."""
    spans = states.max(axis=0, initial=-np.inf) - states.min(axis=0, initial=np.inf)
    turns = np.isclose(spans[:, None], [2 * np.pi, 360], 0.02).any(axis=1)
    for component in np.flatnonzero(turns & ~goal.space.is_angle(len(spans))):
        return (
            f" Component {component} spans one turn. If it is an angle, say so in the goal, with "
            "cx.Orbit(points, angles=...)."
        )
    return ""


def _steps(recordings: list[States]) -> tuple[States, States]:
    """Each recorded state that has a next one, and that next one."""
    return np.concatenate([r[:-1] for r in recordings]), np.concatenate([r[1:] for r in recordings])


def _reach(actuator: Actuator, states: States) -> Levels:
    """How far a kick moves each component, with a like share of its range where it does not."""
    if not isinstance(actuator, Kick):
        raise ChaosError(
            f"A recording does not show what {actuator!r} does: use a cx.Kick, or give a model."
        )
    if len(states) < 2 or not np.ptp(states, axis=0).all():
        raise ChaosError("The recording is too short, or one of its components never changes.")
    spans, reach = np.ptp(states, axis=0), actuator.reach(states.shape[1])
    return np.where(reach > 0, reach, spans * np.max(reach / spans))
