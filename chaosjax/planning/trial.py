"""The closed-loop trial that ends every design, and the cause of a failure."""

import numpy as np
from jax import Array
from numpy.random import Generator

from ..control.hold import Hold
from ..control.laws import Linear
from ..core.checks import ChaosError, brief_levels
from ..core.types import Levels
from ..goals.orbit import Orbit
from ..models.model import affordable
from ..rollout.result import Result
from ..rollout.simulate import simulate
from .planner import Plan
from .problem import Problem
from .report import Trial

# A few starts in a thousand may be lost where the attractor touches the edge of its basin.
LEAST_HELD = 0.99
# No run is longer, which bounds the time that a hopeless case takes.
_LONGEST = 20_000
# The length of a run if the planner expects nothing.
_USUAL = 1500
# A held state strays by up to this many times the noise, which is no failure unless `tol` says so.
_NOISE_ALLOWED = 30


def trial_tol(problem: Problem, natural: Levels) -> Levels:
    """The `tol` that was asked for, or else the natural one with room for the noise."""
    if problem.tol is not None:
        return problem.tol
    return np.maximum(natural, _NOISE_ALLOWED * (problem.observation_noise + problem.process_noise))


def closing_trial(
    problem: Problem, plan: Plan, count: int, by_default: bool, key: Array, rng: Generator
) -> Trial:
    """Try the plan from `count` starts, and raise unless it holds nearly all of them.

    `by_default` says whether the planner was the default one, with its default settings.
    """
    expected, states = plan.steps, problem.model.states
    # A waiting time exceeds 15 times its mean once in 3 million. The rest is for the dwell.
    steps = _USUAL if expected is None else int(min(200 + 15 * expected, _LONGEST))
    # A plan that expects to fail needs only a few starts to show why.
    count = 16 if (expected or 0) >= _LONGEST else affordable(count, problem.dimension)
    starts, tol = states[rng.integers(len(states), size=count)], trial_tol(problem, 2 * plan.tol)
    result = simulate(
        problem.model.plant,
        plan.controller,
        starts,
        steps=steps,
        tol=tol,
        observation_noise=problem.observation_noise,
        process_noise=problem.process_noise,
        key=key,
        goal=problem.goal,
        check=False,
    )
    summary = result.summary()
    if summary["held"] < LEAST_HELD:
        others = "" if by_default else " The `planner` may also be the cause: try the default one."
        raise ChaosError(
            f"The design would hold only {summary['held']:.1%} of starts. "
            f"{_cause(problem, plan, result, steps)}{problem.model.advice}{others}"
        )
    return Trial(*map(np.asarray, (count, steps, tol, summary["held"], summary["capture_mean"])))


def _cause(problem: Problem, plan: Plan, result: Result, steps: int) -> str:
    bound = brief_levels(problem.actuator.limits(problem.dimension))
    noise = np.hypot(problem.observation_noise, problem.process_noise)
    if np.mean(result.escaped) > np.mean(~result.held) / 2:
        return (
            f"Under noise of {brief_levels(noise)} and a bound of {bound}, "
            f"{np.mean(result.escaped):.1%} are thrown off the attractor."
        )
    arrives = plan.steps is not None and plan.steps < steps / 20
    if noise.any() and (np.any(result.losses) or arrives):
        return (
            f"Noise of {brief_levels(noise)} knocks the state out of a hold with a bound of "
            f"{bound}: raise the bound to about ten times the noise, or raise `tol`."
        )
    if isinstance(plan.controller, Hold) and isinstance(law := plan.controller.law, Linear):
        # The ellipsoid's shortest axis, as a share of its widths. Cells cannot aim at a needle.
        thinnest = np.linalg.eigvalsh(law.shapes * np.outer(law.widths, law.widths)).max() ** -0.5
        if thinnest < 0.02:
            return (
                f"{problem.actuator!r} can hold the goal only from within "
                f"{thinnest * law.widths.max():.1g} of it in the worst direction: "
                "act on more components or sites, or raise the bound."
            )
    if not isinstance(goal := problem.goal, Orbit):
        return f"The rest do not reach the goal in {steps:,} steps, or do not stay on it."
    nearest = min(goal.space.distances(problem.model.states, point).min() for point in goal.points)
    if nearest < problem.actuator.limits(problem.dimension).min() / 10:
        return (
            f"The rest do not reach the goal in {steps:,} steps, though the attractor comes within "
            f"{nearest:.2g} of it. The cause is not known. A larger bound than {bound} may help."
        )
    return (
        f"The rest do not reach the goal in {steps:,} steps. The attractor comes within "
        f"{nearest:.2g} of it, and the bound of {bound} is too small: raise it, or choose an orbit "
        "nearer to the attractor."
    )
