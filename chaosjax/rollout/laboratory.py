"""The two ends of a laboratory run: a jiggled recording to fit, and the measures of a real run."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from ..core import batch, lanes
from ..core.checks import ChaosError, as_count, as_numbers, as_positive, as_rng, as_states
from ..core.memory import require_memory
from ..core.precision import cast
from ..core.types import ArrayLike, Scalar
from ..goals.orbit import GoalLike, Orbit, as_goal
from ..systems.actuators import Actuator, as_actuator
from ..systems.space import Space
from ..systems.system import System, as_system
from .floats import faithfully
from .free import as_starts, is_bounded
from .result import Result
from .tally import DWELL, Criterion, Tally


def jiggle(
    system: System, actuator: Actuator, steps: int, *, discard: int = 100, key: Array | None = None
) -> tuple[Float[Array, "steps d"], Float[Array, "steps m"]]:
    """A run under random controls, which stands in for the experiment that `cx.fit_model` needs.

    Args:
        system: Any system with a `start`.
        actuator: One with a bound. The controls are drawn evenly from within it.
        steps: How many states to return.
        discard: How many steps to run first.
        key: Seeds the controls.

    Returns:
        The states `(steps, d)`, and the control after each, `(steps, m)`.

    Raises:
        ChaosError: If the orbit diverges under these controls.
    """
    (start,), _ = as_starts(as_system(system), None)
    actuator = as_actuator(actuator, len(start), system)
    actuator.require_bound(len(start), "jiggle")
    total = as_count("steps", steps) + as_count("discard", discard, least=0)
    require_memory(f"A run of {total:,} steps", 32.0 * total * len(start), "ask for fewer steps")
    controls = actuator.bounds.drawn(actuator.size(len(start)), total, as_rng(key))
    system = system.stamped(len(start)).audited(start[None])

    def compute(system: System, dtype: DTypeLike) -> tuple:
        return batch.run(_driven, *cast((system, actuator, start, controls), dtype))

    states, applied, bounded, inaccurate = faithfully(compute, system, len(start))
    system.require_accuracy(inaccurate, len(start))
    if not bounded:
        raise ChaosError(
            f"The orbit diverges under random controls from {actuator!r}: lower the bound, or "
            "check the system's `start`."
        )
    return jax.device_put(tuple(np.asarray(part)[int(discard) :] for part in (states, applied)))


def _driven(system: System, actuator: Actuator, start: Array, controls: Array) -> tuple:
    def step(index: Array, state: Array) -> tuple:
        sample, u = actuator.apply(system, state, lanes.take(controls, index), index)
        inaccurate = jnp.bool_(sample.inaccurate is not None and sample.inaccurate)
        return sample.state, (state, u, inaccurate)

    states, applied, flags = lanes.scan(step, start, len(controls))[1]
    return states, applied, is_bounded(states[-1], start), flags.any()


def score(
    states: ArrayLike,
    controls: ArrayLike,
    goal: GoalLike,
    *,
    tol: ArrayLike,
    dwell: int = DWELL,
    switch_on: int = 0,
    dt: float | None = None,
) -> Result:
    """The measures of `simulate`, for one run that was recorded elsewhere.

    Args:
        states: `(steps + 1, d)`, or the measurements that the goal refers to.
        controls: The u applied after each state, `(steps, m)`. One after the last is ignored.
        goal, tol, dwell, switch_on: As for `simulate`.
        dt: The time between samples, if u is a force, whose effort counts that time.

    Returns:
        The measures, as for one start.

    Raises:
        ChaosError: If the lengths do not match, or the run is no longer than `dwell`.

    Example:
        >>> run = cx.score([0.2, 0.5, 0.75, 0.75], [0.1, 0.1, 0], goal=0.75, tol=0.01, dwell=2)
        >>> run.capture_time.tolist()
        [2.0]
    """
    goal = as_goal(goal)
    states, _ = as_states("states", states, goal.dimension)
    controls = np.atleast_1d(as_numbers("controls", controls))
    if len(controls) not in (len(states) - 1, len(states)) or controls.ndim > 2:
        raise ChaosError(
            f"`controls` needs a row for each step between the {len(states):,} states, "
            f"but has shape {controls.shape}."
        )
    controls = controls.reshape(len(controls), -1)[: len(states) - 1]
    first, criterion = (
        as_count("switch_on", switch_on, 0, len(states)),
        Criterion.of(goal, tol, dwell),
    )
    if len(controls) - first <= criterion.dwell:
        raise ChaosError(f"The run must have more than `dwell` ({dwell}) steps after `switch_on`.")
    elapsed = None if dt is None else as_positive("dt", dt)
    measures = batch.run(_measures, *cast((criterion, states[first:], controls[first:], elapsed)))
    no = np.False_
    measures |= {"escaped": no, "inaccurate": no, "final": states[-1], "states": states}
    fields = jax.tree.map(lambda x: np.array(x)[None], measures | {"controls": controls})
    space = goal.space if isinstance(goal, Orbit) else Space()
    return Result(**jax.device_put(fields), switch_on=first, space=space)


def _measures(criterion: Criterion, states: Array, controls: Array, elapsed: Scalar | None) -> dict:
    timed, steps = elapsed is not None, jnp.int32(len(controls))

    def step(index: Array, tally: Tally) -> Tally:
        tally = tally.saw(lanes.take(states, index), index, criterion)
        return tally.paid(lanes.take(controls, index), elapsed, timed)

    tally = lanes.repeat(step, Tally.begin(criterion.goal, timed, states.dtype), len(controls))
    tally = tally.saw(states[-1], steps, criterion)
    return tally.measures(steps, criterion.dwell, controls.shape[1], timed)
