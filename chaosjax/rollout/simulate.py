"""`simulate`: check the arguments, then run the closed loop over a batch of starts."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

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
from ..core.types import ArrayLike, Numbers, State
from ..goals.orbit import GoalLike, as_goal
from ..systems.actuators import as_actuator
from ..systems.space import Space
from ..systems.system import System, as_system
from .controller import ControllerLike, as_controller, connected
from .loop import Loop, stamp_of_loop
from .noise import Noise
from .result import Result
from .runs import roll_out
from .sensor import Sensor
from .tally import DWELL, Criterion

NOISES = ("observation_noise", "process_noise")


@dataclasses.dataclass(frozen=True)
class Options:
    """The keywords of `simulate`, as given."""

    steps: int
    tol: ArrayLike
    dwell: int
    switch_on: int
    observe: Callable[[State], ArrayLike] | None
    observation_noise: ArrayLike
    process_noise: ArrayLike
    key: Array | None
    record: bool
    goal: GoalLike | None
    dtype: DTypeLike
    check: bool


def simulate(
    system: System,
    controller: ControllerLike,
    starts: ArrayLike,
    *,
    steps: int,
    tol: ArrayLike,
    dwell: int = DWELL,
    switch_on: int = 0,
    observe: Callable[[State], ArrayLike] | None = None,
    observation_noise: ArrayLike = 0,
    process_noise: ArrayLike = 0,
    key: Array | None = None,
    record: bool = False,
    goal: GoalLike | None = None,
    dtype: DTypeLike = float,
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

    Returns:
        The measures of each start.

    Raises:
        ChaosError: If the controller, the goal or the starts do not fit the system, a record would
            not fit the memory, or a `check` fails.

    Example:
        >>> snap = cx.Feedback(lambda s: 0.75 - s, goal=0.75)
        >>> result = cx.simulate(cx.systems.Logistic(), snap, [0.2, 0.75], steps=60, tol=0.01)
        >>> result.capture_time.tolist()
        [1.0, 0.0]
    """
    options = Options(
        steps, tol, dwell, switch_on, observe, observation_noise, process_noise, key, record, goal,
        dtype, check,
    )  # fmt: skip
    loop, states = prepare(system, controller, starts, options)
    result = roll_out(loop, states, np.arange(len(states), dtype=np.uint32), dtype)
    if check:
        loop.system.require_accuracy(result.inaccurate, states.shape[1])
    result = dataclasses.replace(result, switch_on=int(switch_on), space=Space(system.angles))
    return jax.device_put(result) if batch.is_eager() else result


def prepare(
    system: System, controller: ControllerLike, starts: ArrayLike, options: Options
) -> tuple[Loop, Numbers]:
    """The loop and the `(n, d)` starts, from `simulate`'s arguments once they are checked."""
    system, controller, observe = as_system(system), as_controller(controller), options.observe
    sees_state = observe is None
    if not sees_state:
        require_type("observe", observe, Callable, "a function of the state")
    if sees_state and (seen := controller.goal.dimension) < (system.dimension or 0):
        raise ChaosError(
            f"The controller's goal has shape ({seen},), and a state ({system.dimension},). If it "
            "takes a measurement, pass that as `observe`, such as `lambda s: s[0]`."
        )
    given = controller.goal if options.goal is None else options.goal
    goal = as_goal(given, system.dimension if sees_state else None)
    known = system.dimension or (goal.dimension if sees_state else None)
    states, _ = as_states("starts", starts, known)
    dimension = observed = states.shape[1]
    if not sees_state:
        observed = jax.eval_shape(Sensor(observe, None).measure, np.zeros(dimension)).size
    system = system.stamped(dimension)
    on_states = goal.dimension == dimension
    goal = goal.in_space(system.space) if on_states else as_goal(goal, observed)
    controller = connected(controller, system, sees_state)
    controls = as_actuator(controller.actuator, dimension).size(dimension)
    criterion = Criterion.of(goal, options.tol, options.dwell)
    steps, switch_on = _as_lengths(options, len(states), dimension + controls)

    eager, key = batch.is_eager(), as_key(options.key)
    if options.check and eager:
        system = system.audited(states)
        if on_states:
            goal.require_invariant(system, criterion.tol)

    sensor = Sensor(
        observe, as_noise("observation_noise", options.observation_noise, observed, key, 0)
    )
    as_steps = np.int32 if eager and not options.record else int
    loop = Loop(
        system,
        controller,
        criterion,
        sensor,
        process_noise=as_noise("process_noise", options.process_noise, dimension, key, 1),
        switch_on=as_steps(switch_on) if switch_on else None,
        steps=as_steps(steps - switch_on),
        record=bool(options.record),
        transformed=not eager,
        stamp=stamp_of_loop(system, controller, criterion, sensor, dimension, observed),
    )
    return loop, states


def _as_lengths(options: Options, count: int, recorded: int) -> tuple[int, int]:
    """`steps` and `switch_on`, for `count` starts with so many numbers in a recorded step."""
    steps, first = as_count("steps", options.steps), as_count("switch_on", options.switch_on, 0)
    if steps - first <= options.dwell:
        raise ChaosError(
            f"`steps` ({steps:,}) must exceed `dwell` ({options.dwell:,}) by more than `switch_on` "
            f"({first:,}), or no capture could be seen: run longer, or lower `dwell`."
        )
    size = max(count, batch.FEW) * steps * recorded * np.dtype(as_dtype(options.dtype)).itemsize
    if options.record:
        remedy = "record fewer starts or steps, or keep only the summary"
        require_memory(f"`record=True` for {count:,} starts of {steps:,} steps", size, remedy)
    return steps, first


def as_noise(name: str, levels: ArrayLike, size: int, key: Array, stream: int) -> Noise | None:
    deviations = as_levels(name, levels, size, zero=True)
    silent = not is_traced(deviations) and not deviations.any()
    return None if silent else Noise(deviations, key, stream)
