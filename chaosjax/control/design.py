"""`design`: a controller that captures in close to the least time that its bound allows."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import lanes
from ..core.checks import (
    ChaosError,
    Numbers,
    as_key,
    as_level,
    as_recordings,
    as_states,
    per_component,
)
from ..core.precision import in_float64
from ..core.scalarize import CARRIED
from ..planning.pooled import decoupled
from ..planning.search import search
from ..planning.surrogate import best_fit, estimate
from ..planning.task import Task, surroundings
from ..planning.values import LOST
from ..regression.cells import Cells
from ..rollout.controller import Controller
from ..rollout.free import sample_attractor
from ..rollout.result import Result
from ..rollout.simulate import simulate
from ..systems.actuators import Actuator, Kick, as_actuator, spanning
from ..systems.graph import Graph
from ..systems.network import Network
from ..systems.orbit import Orbit, as_orbit
from ..systems.system import Map, System, advance_batch
from .design_network import design_nodewise
from .hold import Hold, require_kick
from .laws import Linear, LocalLaw, Snap
from .linearise import exact, linearise
from .region import verified

_CLOUD, _CHECKED = 16_384, 4096
_LEAST_HELD = 0.99


class Planned(Controller):
    """Looks up the state's cell, and returns that cell's control.

    Attributes:
        tol: The distance from the goal that counted as capture when planning.
        observation_noise, process_noise: The levels that it was planned for, given or estimated.
    """

    goal: Orbit
    actuator: Actuator
    cells: Cells
    choices: Numbers
    controls: Numbers
    steps: Numbers
    tol: Numbers
    observation_noise: Numbers
    process_noise: Numbers

    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        cell = self.cells(jnp.atleast_1d(jnp.asarray(observation)))
        return None, lanes.take(self.controls, lanes.take(self.choices, cell))

    def steps_to_go(self, state: Any) -> Array:
        """The expected steps to capture, for one state or a batch: infinite if it may be lost."""
        states, single = as_states("state", state, self.goal.dimension)
        steps = jnp.asarray(self.steps)[self.cells.locate(states)].astype(float)
        on_goal = (jnp.abs(states[:, None] - self.goal.points) <= self.tol).all(axis=2).any(axis=1)
        steps = jnp.where(on_goal, 0, jnp.where(steps < LOST / 100, steps, jnp.inf))
        return steps[0] if single else steps

    def __repr__(self) -> str:
        return f"Planned({len(self.cells):,} cells, {self.actuator!r})"


@in_float64
def design(
    source: Any,
    goal: Any,
    actuator: Actuator,
    *,
    graph: Any = None,
    tol: Any = None,
    observation_noise: Any = None,
    process_noise: Any = None,
    key: Array | None = None,
) -> Any:
    """A memoryless controller that keeps to its bound and captures in close to the least time.

    It cuts the attractor's surroundings into cells, finds each cell's best control by dynamic
    programming, and ends with an exact hold. A step costs one lookup, and needs no model. Its
    `steps_to_go(state)` predicts the capture time. It tests itself in closed loop, and raises if
    it expects to hold under 99% of starts. The attractor should have a dimension of about three
    or less.

    Args:
        source: A system with a `start`; or one recording `(steps, d)`, or a list of them.
        goal: An `Orbit`, or its points.
        actuator: One with a bound. From recordings, it must be a `Kick`.
        tol: The distance from the goal that counts as capture. The default is the bound of a
            kick on every component, and else about the size of the hold's region.
        observation_noise, process_noise: The standard deviations to plan for. By default they
            are zero for a model, and estimated for recordings.
        key: Seeds the planner's samples.
    """
    key = as_key(key)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    if graph is not None:
        source, cloud = _learned_network(source, goal, actuator, Graph(graph), rng)
    if isinstance(source, Network) and as_orbit(goal).dimension == source.node.dimension:
        goal = Orbit(np.tile(as_orbit(goal).points, source.nodes))
    goal = as_orbit(goal, source.dimension if isinstance(source, System) else None)
    size = goal.dimension
    actuator = as_actuator(actuator, size)
    if not spanning(actuator, size, 3, "design").any():
        raise ChaosError(f"The bound of {actuator!r} is zero.")
    tol = None if tol is None else per_component("tol", as_level("tol", tol), size)
    stated = {"observation_noise": observation_noise, "process_noise": process_noise}
    stated = {
        name: per_component(name, as_level(name, level, zero=True), size)
        for name, level in stated.items()
        if level is not None
    }

    if isinstance(source, Network) and _is_nodewise(source, actuator):
        count = int(np.clip(_CHECKED * 64 // size, 4, _CHECKED // 2))
        if graph is None:
            starts = np.asarray(sample_attractor(source, count, key))
        else:
            starts = cloud[rng.integers(len(cloud), size=count)]
        return _design_network(source, goal, actuator, tol, stated, starts, rng)
    if isinstance(source, System):
        goal = exact(source, goal)
        known = _from_model(source, key)
    else:
        known = _from_recordings(as_recordings("source", source, size), goal, actuator, rng)
    return _design(known, goal, actuator, tol, stated, key, rng)


def _is_nodewise(network: Network, actuator: Actuator) -> bool:
    """A small network with a knob, or with few sites, is planned for as a whole."""
    size = len(network.start)
    return size > CARRIED or (isinstance(actuator, Kick) and actuator.size(size) == size)


def _design_network(
    network: Network, goal: Orbit, kick: Any, tol: Any, stated: dict, starts: np.ndarray, rng: Any
) -> Controller:
    require_kick(kick, "`design` on a large network")
    nodes = np.reshape(goal.points, (goal.period, network.nodes, -1))
    if np.ptp(nodes, axis=1).max() > 1e-6 * np.abs(nodes).max():
        raise ChaosError("`goal` must be synchronous: the same orbit on every node.")
    orbit = exact(network.node, Orbit(nodes[:, 0]))
    goal = dataclasses.replace(goal, points=np.tile(orbit.points, network.nodes))
    noise = _silence(goal.dimension) | stated
    bound = kick.limits(goal.dimension)
    natural = bound if len(bound) == goal.dimension else bound.max()
    options = {"tol": _loose(natural, noise) if tol is None else tol, **noise}
    controller, held = design_nodewise(network, goal, kick, starts, options, rng)
    if held < _LEAST_HELD:
        pull = network.coupling * np.std(starts.reshape(len(starts), network.nodes, -1), axis=(0, 1)).max()
        raise ChaosError(
            f"The design would hold only {held:.1%} of starts. A free neighbour pulls a node by "
            f"about {pull:.2g} a step, which the bound of {bound.max():.2g} on {len(bound):,} "
            "components cannot overcome: raise the bound."
        )
    return controller


def _learned_network(
    source: Any, goal: Any, kick: Any, graph: Graph, rng: Any
) -> tuple[Network, np.ndarray]:
    """The network that the recordings show, and their states."""
    if isinstance(source, System):
        raise ChaosError("`graph` goes with recordings: a cx.Network already has its own.")
    first = source[0] if isinstance(source, list | tuple) else source
    size = max(np.shape(first)[-1] // graph.nodes, 1)
    states, images = _steps(as_recordings("source", source, size * graph.nodes))
    x, y, coupling = decoupled(*(part.reshape(len(part), graph.nodes, size) for part in (states, images)), graph, rng)
    reach = _kick_sizes(as_actuator(kick, states.shape[1]), states).reshape(graph.nodes, size).max(axis=0)
    fit = estimate(x, y, Orbit(as_orbit(goal).points[:, :size]), reach, rng)
    domain = np.minimum(x, y).min(axis=0), np.maximum(x, y).max(axis=0)
    return Network(Map(best_fit, fit.model, x[0], domain), graph, coupling), states


def _silence(size: int) -> dict[str, np.ndarray]:
    return dict.fromkeys(["observation_noise", "process_noise"], np.zeros(size))


def _loose(tol: np.ndarray, noise: dict) -> np.ndarray:
    """Noise keeps the state moving about the goal, which is no failure unless the user says so."""
    return np.maximum(2 * tol, 30 * sum(noise.values()))


def _steps(recordings: list) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate([r[:-1] for r in recordings]), np.concatenate([r[1:] for r in recordings])


def _design(
    known: "_Knowledge", goal: Orbit, actuator: Actuator, tol: Any, stated: dict, key: Array, rng: Any
) -> Hold:
    controls = spanning(actuator, goal.dimension, 3, "design")
    noise = known.noise | stated
    stride = _stride(known.states, known.images)
    law, natural = _hold(known.model, goal, actuator, stride)
    box = surroundings(np.vstack([known.states, goal.points]), natural)
    aim = natural if tol is None else tol
    task = Task(
        known.model,
        Orbit(goal.points),
        actuator,
        law,
        aim,
        controls,
        stride,
        box,
        0 * stride,
        **noise,
    )
    plan, mean = search(task, known.states, rng)
    tables = {name: jnp.asarray(getattr(plan, name)) for name in ("choices", "controls", "steps")}
    controller = Hold(Planned(goal, actuator, plan.cells, tol=aim, **tables, **noise), law=law)

    tol = _loose(aim, noise) if tol is None else tol
    starts = known.states[rng.integers(len(known.states), size=_CHECKED)]
    options = {"steps": int(min(200 + 15 * mean, 20_000)), "tol": tol, "key": key, **noise}
    result = simulate(known.judge, controller, starts, check=False, **options)
    if np.mean(result.held) < _LEAST_HELD:
        raise ChaosError(
            f"The design would hold only {np.mean(result.held):.1%} of starts. "
            f"{_cause(result, controller, starts, options['steps'], mean)}{known.remedy}"
        )
    return controller


class _Knowledge(NamedTuple):
    """A model to plan on, one to check on, states on the attractor, and where they lead."""

    model: System
    judge: System
    states: np.ndarray
    images: Numbers
    noise: dict[str, np.ndarray]
    remedy: str = ""


def _from_model(system: System, key: Array) -> _Knowledge:
    states = np.asarray(sample_attractor(system, _CLOUD, key))
    noise = _silence(states.shape[1])
    return _Knowledge(system, system, states, advance_batch(system, states).state, noise)


def _from_recordings(recordings: list, goal: Orbit, actuator: Actuator, rng: Any) -> _Knowledge:
    states, images = _steps(recordings)
    fit = estimate(states, images, goal, _kick_sizes(actuator, states), rng)
    noise = {"observation_noise": fit.observation_noise, "process_noise": fit.process_noise}
    remedy = (
        f" The recording predicts a step to within {_shown(fit.error)}, and comes within "
        f"{fit.gap:.2g} of the goal: more or cleaner data would help."
    )
    return _Knowledge(fit.model, fit.other, states, images, noise, remedy)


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


def _stride(states: np.ndarray, images: np.ndarray) -> np.ndarray:
    """The samples in which a state turns by about half a radian, which one decision can span."""
    turn = np.median((images - states).std(axis=0) / np.maximum(states.std(axis=0), 1e-300))
    return np.asarray(np.clip(0.5 / max(turn, 1e-3), 1, None), np.int32)


def _hold(
    model: System, goal: Orbit, actuator: Actuator, stride: Any
) -> tuple[LocalLaw, np.ndarray]:
    """The local law, and the distance from the goal that is natural for the actuator."""
    limits = actuator.limits(goal.dimension)
    direct = isinstance(actuator, Kick) and actuator.components is None and limits.all()
    if direct and stride == 1:
        return Snap(limits), limits
    linear = linearise(model, goal, actuator)
    law = verified(linear, *linear.regulator(10 * np.eye(goal.dimension)))
    return law, limits if direct else np.minimum(linear.scale, 4 * law.widths)


def _cause(result: Result, controller: Any, starts: np.ndarray, steps: int, mean: float) -> str:
    bound = _shown(controller.actuator.limits(starts.shape[1]))
    noise = np.hypot(controller.observation_noise, controller.process_noise)
    if np.mean(result.escaped) > np.mean(~result.held) / 2:
        return (
            f"Under noise of {_shown(noise)} and a bound of {bound}, "
            f"{np.mean(result.escaped):.1%} are thrown off the attractor."
        )
    if noise.any() and (np.any(result.losses) or mean < steps / 20):
        return (
            f"Noise of {_shown(noise)} knocks the state out of a hold with a bound of {bound}: "
            "raise the bound to about ten times the noise, or raise `tol`."
        )
    nearest = min(np.abs(starts - point).max(axis=1).min() for point in controller.goal.points)
    if isinstance(controller.law, Linear):
        thinnest = np.linalg.eigvalsh(controller.law.shapes / np.outer(*[1 / controller.law.widths] * 2)).max() ** -0.5
        if thinnest < 0.02:
            return (
                f"{controller.actuator!r} can hold the goal only from within "
                f"{thinnest * controller.law.widths.max():.1g} of it in the worst direction: act on "
                "more components or sites, or raise the bound."
            )
    return (
        f"The rest do not reach the goal in {steps:,} steps. The attractor comes within "
        f"{nearest:.2g} of it, and the bound of {bound} is too small: raise it."
    )


def _shown(levels: np.ndarray) -> str:
    return (
        f"{levels[0]:.2g}" if np.ptp(levels) == 0 else f"[{', '.join(f'{x:.2g}' for x in levels)}]"
    )
