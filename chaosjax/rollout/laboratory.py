"""The two ends of a laboratory run: a jiggled recording to fit, and the measures of a real run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import ChaosError, as_count, as_numbers, as_positive, as_rng, as_states
from ..core.memory import require_memory
from ..core.precision import cast
from ..core.types import ArrayLike
from ..systems.actuators import Actuator, as_actuator, spanning
from ..systems.orbit import Goal, as_goal
from ..systems.system import System, as_system
from .floats import faithfully
from .free import as_starts, is_bounded
from .result import Result
from .tally import DWELL, Criterion, Tally


def jiggle(
    system: System, actuator: Actuator, steps: int, *, discard: int = 100, key: Array | None = None
) -> tuple[Array, Array]:
    """The states `(steps, d)` of a run under random controls, and the control after each.

    The controls are drawn evenly from within the bound. This stands in for the experiment that
    `cx.fit_model` needs.
    """
    (start,), _ = as_starts(as_system(system), None)
    actuator = as_actuator(actuator, len(start))
    limits = np.abs(spanning(actuator, len(start), 3, "jiggle")).max(axis=0)
    total = as_count("steps", steps) + as_count("discard", discard, least=0)
    require_memory(f"A run of {total:,} steps", 32.0 * total * len(start), "ask for fewer steps")
    controls = as_rng(key).uniform(-limits, limits, (total, len(limits)))
    system = system.stamped(len(start)).audited(start[None])

    def compute(system: System, dtype: Any) -> tuple:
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
    goal: Goal,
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
    return Result(**jax.device_put(fields), switch_on=first)


def _measures(criterion: Criterion, states: Array, controls: Array, elapsed: Any) -> dict:
    timed, steps = elapsed is not None, jnp.int32(len(controls))

    def step(index: Array, tally: Tally) -> Tally:
        tally = tally.saw(lanes.take(states, index), index, criterion)
        return tally.paid(lanes.take(controls, index), elapsed, timed)

    tally = lanes.repeat(step, Tally.begin(criterion.goal, timed, states.dtype), len(controls))
    tally = tally.saw(states[-1], steps, criterion)
    return tally.measures(steps, criterion.dwell, controls.shape[1], timed)
