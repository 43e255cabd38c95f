"""`design`: a controller that captures in close to the least time that its bound allows."""

from typing import Any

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
            kick on every component, and else how far the actuator can move the state.
        observation_noise, process_noise: The standard deviations to plan for. By default they
            are zero for a model, and estimated for recordings.
        key: Seeds the planner's samples.
    """
    key = as_key(key)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    goal = as_orbit(goal, source.dimension if isinstance(source, System) else None)
    size = goal.dimension
    actuator = as_actuator(actuator, size)
    controls = spanning(
        actuator, size, 1 + max(8, min(2 ** (actuator.size(size) + 1), 32)), "design"
    )
    if not controls.any():
        raise ChaosError(f"The bound of {actuator!r} is zero.")
    given = [
        None
        if level is None
        else per_component(name, as_level(name, level, zero=name != "tol"), size)
        for name, level in zip(
            ("tol", "observation_noise", "process_noise"),
            (tol, observation_noise, process_noise),
            strict=True,
        )
    ]

    if isinstance(source, System):
        goal, model, judge = exact(source, goal), source, source
        cloud = np.asarray(sample_attractor(source, _CLOUD, key))
        images, noise, remedy = advance_batch(source, cloud).state, np.zeros((2, size)), ""
    else:
        recordings = as_recordings("source", source, size)
        cloud, images = (
            np.concatenate([r[part] for r in recordings]) for part in (np.s_[:-1], np.s_[1:])
        )
        fitted = estimate(recordings, goal, _kick_sizes(actuator, cloud), rng)
        model, judge, noise = (
            fitted.model,
            fitted.other,
            np.array([fitted.observation_noise, fitted.process_noise]),
        )
        remedy = (
            f" The recording predicts a step to within {_shown(fitted.error)}, and comes within "
            f"{fitted.gap:.2g} of the goal: more or cleaner data would help."
        )
    noise = np.array(
        [
            level if level is not None else default
            for level, default in zip(given[1:], noise, strict=True)
        ]
    )

    stride = _stride(cloud, images)
    law, natural = _hold(model, goal, actuator, stride)
    tol = natural if given[0] is None else given[0]
    box = _box(np.vstack([cloud, goal.points]), natural)
    task = Task(
        model, Orbit(goal.points), actuator, law, tol, controls, stride, box, 0 * stride, *noise
    )
    plan, mean = search(task, cloud, rng)
    arrays = map(jnp.asarray, (plan.choices, controls, plan.steps))
    controller = Hold(Planned(goal, actuator, plan.cells, *arrays, tol, *noise), law=law)

    # Noise keeps the state moving about the goal, which is no failure unless the user says so.
    loose = np.maximum(2 * tol, 30 * noise.sum(axis=0)) if given[0] is None else tol
    _require_success(
        judge, controller, cloud[rng.integers(len(cloud), size=_CHECKED)], mean, loose, remedy, key
    )
    return controller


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
    return law, limits if direct else linear.scale


def _box(states: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    margin = np.ptp(states, axis=0) / 4 + 4 * least
    return states.min(axis=0) - margin, states.max(axis=0) + margin


def _require_success(
    system: System,
    controller: Any,
    starts: np.ndarray,
    mean: float,
    tol: np.ndarray,
    remedy: str,
    key: Array,
) -> None:
    steps = int(min(200 + 15 * mean, 20_000))
    noise = {name: getattr(controller, name) for name in ("observation_noise", "process_noise")}
    result = simulate(
        system, controller, starts, steps=steps, tol=tol, key=key, check=False, **noise
    )
    held, captured, escaped = (
        np.mean(x) for x in (result.held, ~np.isnan(result.capture_time), result.escaped)
    )
    if held >= _LEAST_HELD:
        return
    limits = controller.actuator.limits(len(tol))
    if escaped > (1 - held) / 2:
        cause = f"{escaped:.1%} are thrown off the attractor: lower the noise, or change the bound."
    elif np.any(result.losses) or (
        any(level.any() for level in noise.values()) and mean < steps / 20
    ):
        cause = (
            f"Noise of {_shown(sum(noise.values()))} knocks the state out of a hold with a bound of "
            f"{_shown(limits)}: raise the bound, or `tol`."
        )
    else:
        nearest = np.abs(starts[:, None] - controller.goal.points).max(axis=2).min()
        cause = (
            f"Only {captured:.1%} reach the goal in {steps:,} steps, and the attractor comes within "
            f"{nearest:.2g} of it: the bound of {_shown(limits)} is too small, so raise it."
        )
    raise ChaosError(f"The design would hold only {held:.1%} of starts. {cause}{remedy}")


def _shown(levels: np.ndarray) -> str:
    return (
        f"{levels[0]:.2g}" if np.ptp(levels) == 0 else f"[{', '.join(f'{x:.2g}' for x in levels)}]"
    )
