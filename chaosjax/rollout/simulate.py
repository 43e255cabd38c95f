"""`simulate`: check the arguments, then run the closed loop over a batch of starts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch
from ..core.checks import (
    ChaosError,
    as_count,
    as_dtype,
    as_key,
    as_levels,
    as_states,
    is_traced,
    require_type,
)
from ..core.memory import require_memory
from ..core.types import ArrayLike
from ..systems.actuators import as_actuator
from ..systems.orbit import Goal, as_goal, require_orbit
from ..systems.sizes import rough_sizes
from ..systems.system import System, as_system
from .controller import Controller, as_controller
from .loop import Loop, stamp_of_loop
from .noise import Noise
from .result import Result
from .runs import roll_out
from .tally import DWELL, Criterion

NOISES = ("observation_noise", "process_noise")


def simulate(
    system: System,
    controller: Controller,
    starts: ArrayLike,
    *,
    steps: int,
    tol: ArrayLike,
    dwell: int = DWELL,
    switch_on: int = 0,
    observe: Callable[[Array], Array] | None = None,
    observation_noise: ArrayLike = 0,
    process_noise: ArrayLike = 0,
    key: Array | None = None,
    record: bool = False,
    goal: Goal | None = None,
    dtype: Any = float,
    check: bool = True,
) -> Result:
    """Run the controlled system from each start, and measure how it reaches and keeps the goal.

    At each step the controller sees `observe(s)` plus noise and returns u; the actuator applies
    u, within its bound; the system evolves one sample; and process noise is added.

    Args:
        system: The plant. It need not be the system that the controller was made for.
        controller: Any controller. `cx.NoControl(goal)` is the null baseline.
        starts: `(n, d)`. One state counts as a batch of one.
        steps: The length of the run, the steps before `switch_on` included.
        tol: A state is on the goal within this distance of it: one number, or one per component.
        dwell: How many states in a row on the goal make a capture.
        switch_on: The step at which control begins.
        observe: A function from a state to what the controller sees.
        observation_noise, process_noise: Gaussian standard deviations per sample: one number, or
            one per component.
        key: Seeds the noise, which depends only on it, the start's index and the step.
        record: Keep every state and control. Otherwise memory does not grow with `steps`.
        goal: The goal to measure against, if not the controller's. One with the dimension of an
            observation, and not of a state, is compared with `observe(s)`.
        dtype: `float32` for a rollout in single precision.
        check: Whether an eager call raises when the goal is far from any orbit of the system, or
            the integration is inaccurate. Without it, read `held` and `inaccurate`.

    Example:
        >>> snap = cx.Feedback(lambda s: 0.75 - s, goal=0.75)
        >>> result = cx.simulate(cx.systems.Logistic(), snap, [0.2, 0.75], steps=60, tol=0.01)
        >>> result.capture_time.tolist()
        [1.0, 0.0]
    """
    loop, starts = prepare(
        system, controller, starts, steps=steps, tol=tol, dwell=dwell, switch_on=switch_on,
        observe=observe, observation_noise=observation_noise, process_noise=process_noise, key=key,
        record=record, goal=goal, dtype=dtype, check=check,
    )  # fmt: skip
    result = roll_out(loop, starts, np.arange(len(starts), dtype=np.uint32), dtype)
    if check:
        loop.system.require_accuracy(result.inaccurate, starts.shape[1])
    result = dataclasses.replace(result, switch_on=int(switch_on))
    return jax.device_put(result) if batch.is_eager() else result


def prepare(
    system: System, controller: Controller, starts: Any, *, steps: Any, tol: Any, dwell: Any,
    switch_on: Any, observe: Any, observation_noise: Any, process_noise: Any, key: Any,
    record: Any, goal: Any, dtype: Any, check: Any,
) -> tuple[Loop, Any]:  # fmt: skip
    """The loop and the `(n, d)` starts, from `simulate`'s arguments once they are checked."""
    system, controller = as_system(system), as_controller(controller)
    if observe is not None:
        require_type("observe", observe, Callable, "a function of the state")
    seen = controller.goal.dimension
    if observe is None and seen < (system.dimension or 0):
        raise ChaosError(
            f"The controller's goal has shape ({seen},), and a state ({system.dimension},). If it "
            "takes a measurement, pass that as `observe`, such as `lambda s: s[0]`."
        )
    goal = as_goal(controller.goal if goal is None else goal, None if observe else system.dimension)
    starts, _ = as_states(
        "starts", starts, system.dimension or (None if observe else goal.dimension)
    )
    count, dimension = starts.shape
    observed = _observed_size(observe, dimension)
    if goal.dimension != dimension:
        as_goal(goal, observed)
    controls = as_actuator(controller.actuator, dimension).size(dimension)
    criterion, dtype = Criterion.of(goal, tol, dwell), as_dtype(dtype)
    steps, switch_on = as_count("steps", steps), as_count("switch_on", switch_on, least=0)
    if steps - switch_on <= criterion.dwell:
        raise ChaosError(
            f"`steps` ({steps:,}) must exceed `dwell` ({dwell:,}) by more than `switch_on` "
            f"({switch_on:,}), or no capture could be seen: run longer, or lower `dwell`."
        )
    if record:
        size = max(count, batch.FEW) * steps * (dimension + controls) * np.dtype(dtype).itemsize
        remedy = "record fewer starts or steps, or keep only the summary"
        require_memory(f"`record=True` for {count:,} starts of {steps:,} steps", size, remedy)

    eager, system = batch.is_eager(), system.stamped(dimension)
    if check and eager:
        system = system.audited(starts)
        if goal.dimension == dimension:
            # Loose, since the plant may have drifted from the one that the goal was found for.
            allowed = np.maximum(2 * criterion.tol, 0.05 * rough_sizes(goal.points))
            require_orbit(system, goal, allowed)

    as_steps = np.int32 if eager and not record else int
    key = as_key(key)
    loop = Loop(
        system,
        controller,
        criterion,
        observe,
        as_noise("observation_noise", observation_noise, observed, key, 0),
        as_noise("process_noise", process_noise, dimension, key, 1),
        as_steps(switch_on) if switch_on else None,
        as_steps(steps - switch_on),
        bool(record),
        not eager,
        stamp_of_loop(system, controller, observe, dimension, observed),
    )
    return loop, starts


def _observed_size(observe: Callable | None, dimension: int) -> int:
    if observe is None:
        return dimension
    return jax.eval_shape(lambda s: jnp.asarray(observe(s)), np.zeros(dimension)).size


def as_noise(name: str, levels: Any, size: int, key: Array, stream: int) -> Noise | None:
    levels = as_levels(name, levels, size, zero=True)
    silent = not is_traced(levels) and not levels.any()
    return None if silent else Noise(levels, key, stream)
