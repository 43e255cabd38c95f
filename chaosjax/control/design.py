"""`design`: a controller that captures in close to the least time that its bound allows."""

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
from ..planning.search import search
from ..planning.surrogate import estimate
from ..planning.task import Task
from ..planning.values import LOST
from ..regression.cells import Cells
from ..rollout.controller import Controller
from ..rollout.free import sample_attractor
from ..rollout.result import Result
from ..rollout.simulate import simulate
from ..systems.actuators import Actuator, Kick, as_actuator, spanning
from ..systems.orbit import Orbit, as_orbit
from ..systems.system import System, advance_batch
from .hold import Hold
from .laws import LocalLaw, Snap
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
    tol: Any = None,
    observation_noise: Any = None,
    process_noise: Any = None,
    key: Array | None = None,
) -> Hold:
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
    goal = as_orbit(goal, source.dimension if isinstance(source, System) else None)
    size = goal.dimension
    actuator = as_actuator(actuator, size)
    controls = spanning(actuator, size, 3, "design")
    if not controls.any():
        raise ChaosError(f"The bound of {actuator!r} is zero.")
    tol = None if tol is None else per_component("tol", as_level("tol", tol), size)
    stated = {"observation_noise": observation_noise, "process_noise": process_noise}
    stated = {
        name: per_component(name, as_level(name, level, zero=True), size)
        for name, level in stated.items()
        if level is not None
    }

    if isinstance(source, System):
        goal = exact(source, goal)
        known = _from_model(source, key)
    else:
        known = _from_recordings(as_recordings("source", source, size), goal, actuator, rng)
    noise = known.noise | stated
    stride = _stride(known.states, known.images)
    law, natural = _hold(known.model, goal, actuator, stride)
    box = _box(np.vstack([known.states, goal.points]), natural)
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

    # Noise keeps the state moving about the goal, which is no failure unless the user says so.
    tol = np.maximum(2 * aim, 30 * sum(noise.values())) if tol is None else tol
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
    noise = dict.fromkeys(["observation_noise", "process_noise"], np.zeros(states.shape[1]))
    return _Knowledge(system, system, states, advance_batch(system, states).state, noise)


def _from_recordings(recordings: list, goal: Orbit, actuator: Actuator, rng: Any) -> _Knowledge:
    states = np.concatenate([recording[:-1] for recording in recordings])
    images = np.concatenate([recording[1:] for recording in recordings])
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


def _box(states: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    margin = np.ptp(states, axis=0) / 4 + 4 * least
    return states.min(axis=0) - margin, states.max(axis=0) + margin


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
    return (
        f"The rest do not reach the goal in {steps:,} steps. The attractor comes within "
        f"{nearest:.2g} of it, and the bound of {bound} is too small: raise it."
    )


def _shown(levels: np.ndarray) -> str:
    return (
        f"{levels[0]:.2g}" if np.ptp(levels) == 0 else f"[{', '.join(f'{x:.2g}' for x in levels)}]"
    )
