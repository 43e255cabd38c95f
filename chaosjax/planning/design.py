"""`design`: a controller that captures in close to the least time that its bound allows."""

from typing import Any

import jax
import numpy as np
from jax import Array

from ..control.history import History
from ..control.hold import Hold
from ..control.laws import Linear, LocalLaw, Snap
from ..control.linearise import exact, linearise
from ..control.region import verified
from ..core.checks import (
    ChaosError,
    as_key,
    as_levels,
    as_positive,
    as_recordings,
    as_rng,
    require_type,
)
from ..core.precision import in_float64
from ..core.scalarize import CARRIED
from ..core.types import ArrayLike
from ..rollout.free import sample_attractor
from ..rollout.result import Result
from ..rollout.simulate import simulate
from ..signals.identify import FittedModel
from ..systems.actuators import Actuator, Kick, Knob, as_actuator, spanning
from ..systems.delays import is_delayed, refuse_kicks
from ..systems.graph import Graph
from ..systems.network import Network
from ..systems.orbit import Goal, Orbit, as_orbit
from ..systems.system import System
from .basin import surveyed
from .network import design_network
from .planned import Planned
from .rounds import best_plan
from .sources import (
    LEAST_HELD,
    Knowledge,
    from_fitted,
    from_model,
    from_recordings,
    loose,
    network_from_recordings,
    shown,
)
from .task import Task, surroundings

_CHECKED, _LONGEST = 4096, 20_000


@in_float64
def design(
    source: Any,
    goal: Goal,
    actuator: Actuator,
    *,
    graph: Any = None,
    tol: ArrayLike | None = None,
    observation_noise: ArrayLike | None = None,
    process_noise: ArrayLike | None = None,
    delayed: bool | None = None,
    key: Array | None = None,
) -> Any:
    """A memoryless controller that keeps to its bound and captures in close to the least time.

    It cuts the attractor's surroundings into cells, finds each cell's best control by dynamic
    programming, and ends with an exact hold. A step costs one lookup, and needs no model. Its
    `steps_to_go(state)` predicts the capture time. It tests itself in closed loop, and raises if
    it expects to hold under 99% of starts. The attractor should have a dimension of about three
    or less.

    On a `Network`, each node follows a plan made for one node, from its own state and its
    neighbourhood's, and the goal must be synchronous: one node's orbit will do. Only a network of
    up to 16 components, with a knob or a kick on some of them, is planned for as a whole.

    On a model from `cx.fit_model`, the goal and `tol` are those of the measurement, and the
    controller takes one raw measurement at a time.

    Args:
        source: A system with a `start`; or one recording `(steps, d)`, or a list of them.
        goal: An `Orbit`, or its points.
        actuator: One with a bound. From recordings, it must be a `Kick`.
        graph: With recordings of a network, its adjacency. The nodes' map and their coupling are
            then learned from all the nodes pooled.
        tol: The distance from the goal that counts as capture. The default is the bound of a
            kick on every component, and else about the size of the hold's region.
        observation_noise, process_noise: The standard deviations to plan for. By default they
            are zero for a model, and estimated for recordings.
        delayed: Whether a recording's columns are delay coordinates, which cannot be kicked. By
            default they are if `cx.embed` made them, or they lag by more than one sample.
        key: Seeds the planner's samples.

    Example:
        >>> controller = cx.design(cx.systems.Logistic(), 0.75, cx.Kick(0.01))
        >>> print(f"{controller(0.745)[0]:.3f}", controller.steps_to_go(0.255))
        0.005 1.0
    """
    key = as_key(key)
    rng = as_rng(key)
    if isinstance(source, FittedModel):
        if observation_noise is not None or process_noise is not None:
            raise ChaosError("A fitted model's own error is the noise to plan for: state no other.")
        return _design_fitted(source, goal, actuator, tol, key, rng)
    if graph is not None:
        source, cloud = network_from_recordings(source, goal, actuator, Graph(graph, "graph"), rng)
    if isinstance(source, Network) and as_orbit(goal).dimension == source.node.dimension:
        goal = Orbit(np.tile(as_orbit(goal).points, source.nodes))
    goal = as_orbit(goal, source.dimension if isinstance(source, System) else None)
    size = goal.dimension
    source = source.stamped(size) if isinstance(source, System) else source
    actuator = as_actuator(actuator, size)
    if not spanning(actuator, size, 3, "design").any():
        raise ChaosError(f"The bound of {actuator!r} is zero.")
    tol = None if tol is None else as_levels("tol", tol, size)
    stated = {"observation_noise": observation_noise, "process_noise": process_noise}
    stated = {
        name: as_levels(name, level, size, zero=True)
        for name, level in stated.items()
        if level is not None
    }

    if isinstance(source, Network) and _is_nodewise(source, actuator):
        count = int(np.clip(_CHECKED * 64 // size, 4, _CHECKED // 2))
        if graph is None:
            starts = np.asarray(sample_attractor(source, count, key))
        else:
            starts = cloud[rng.integers(len(cloud), size=count)]
        return design_network(source, goal, actuator, tol, stated, starts, rng)
    if isinstance(source, System):
        goal = exact(source, goal)
        known = from_model(source, key)
    else:
        recordings = as_recordings("source", source, size)
        refuse_kicks(is_delayed(recordings) if delayed is None else delayed)
        known = from_recordings(recordings, goal, actuator, rng)
    return _design(known, goal, actuator, tol, stated, key, rng)


def _design_fitted(model: Any, goal: Any, knob: Any, tol: Any, key: Array, rng: Any) -> History:
    """Plan in delay coordinates, and keep them up from one measurement at a time."""
    fitted, size = model.params["forecast"], model.dimension
    refuse_kicks(isinstance(knob, Kick))
    require_type("actuator", knob, Knob, f"cx.Knob({fitted.name!r}, bound)")
    bound = spanning(knob, size, 3, "design").max()
    if bound > 1.5 * model.jiggle:
        raise ChaosError(
            f"The bound of {bound:g} is beyond the knob's jiggle of {model.jiggle:.3g} in the "
            "recording, where the model knows nothing. Lower it, or record with a larger jiggle."
        )
    points = as_orbit(goal).points
    goal = exact(model, Orbit(points if points.shape[1] == size else model.lift(points[:, 0])))
    # A miss of the model grows until a command can answer it.
    jitter = model.error * max(abs(goal.multipliers[0]) ** (1 / goal.period), 1) ** fitted.delay
    natural = max(0.01 * model.states[:, 0].std(), 12 * jitter)
    tol = natural if tol is None else as_positive("tol", tol)
    tol = np.where(np.arange(size) < fitted.measurements, tol, 2 * bound)
    known = from_fitted(model)
    return History(_design(known, goal, knob, tol, {}, key, rng), fitted.measurements)


def _is_nodewise(network: Network, actuator: Actuator) -> bool:
    """A small network with a knob, or with few sites, is planned for as a whole."""
    size = len(network.start)
    return size > CARRIED or (isinstance(actuator, Kick) and actuator.size(size) == size)


def _design(
    known: Knowledge, goal: Orbit, actuator: Actuator, tol: Any, stated: dict, key: Array, rng: Any
) -> Hold:
    controls = spanning(actuator, goal.dimension, 3, "design")
    noise = known.noise | stated
    stride = _stride(known.states, known.images)
    law, natural = _hold(known.model, goal, actuator, stride)
    box = surroundings(np.vstack([known.states, goal.points]), natural)
    aim = natural if tol is None else tol
    model, points, lookout = known.model, Orbit(goal.points), 0 * stride
    task = Task(model, points, actuator, law, aim, controls, stride, box, lookout, **noise)
    plan, mean = best_plan(task, known.states, rng)
    tables = {
        name: jax.device_put(getattr(plan, name)) for name in ("choices", "controls", "steps")
    }
    tables["box"], tables["basin"] = surveyed(task, plan, known.states)
    controller = Hold(Planned(goal, actuator, plan.cells, tol=aim, **tables, **noise), law=law)

    tol = loose(2 * aim, noise) if tol is None else tol
    # A plan that failed its own trial needs only a few starts to show why.
    starts = known.states[rng.integers(len(known.states), size=_CHECKED if mean < _LONGEST else 16)]
    options = {"steps": int(min(200 + 15 * mean, _LONGEST)), "tol": tol, "key": key, **noise}
    result = simulate(known.judge, controller, starts, check=False, **options)
    if np.mean(result.held) < LEAST_HELD:
        raise ChaosError(
            f"The design would hold only {np.mean(result.held):.1%} of starts. "
            f"{_cause(result, controller, known.states, options['steps'], mean)}{known.remedy}"
        )
    return controller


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
    bound = shown(controller.actuator.limits(starts.shape[1]))
    noise = np.hypot(controller.observation_noise, controller.process_noise)
    if np.mean(result.escaped) > np.mean(~result.held) / 2:
        return (
            f"Under noise of {shown(noise)} and a bound of {bound}, "
            f"{np.mean(result.escaped):.1%} are thrown off the attractor."
        )
    if noise.any() and (np.any(result.losses) or mean < steps / 20):
        return (
            f"Noise of {shown(noise)} knocks the state out of a hold with a bound of {bound}: "
            "raise the bound to about ten times the noise, or raise `tol`."
        )
    nearest = min(np.abs(starts - point).max(axis=1).min() for point in controller.goal.points)
    if isinstance(controller.law, Linear):
        shapes, widths = controller.law.shapes, controller.law.widths
        thinnest = np.linalg.eigvalsh(shapes * np.outer(widths, widths)).max() ** -0.5
        if thinnest < 0.02:
            return (
                f"{controller.actuator!r} can hold the goal only from within "
                f"{thinnest * widths.max():.1g} of it in the worst direction: "
                "act on more components or sites, or raise the bound."
            )
    return (
        f"The rest do not reach the goal in {steps:,} steps. The attractor comes within "
        f"{nearest:.2g} of it, and the bound of {bound} is too small: raise it, or choose an orbit "
        "nearer to the attractor."
    )
