"""`design`: pose the problem, let a planner solve it, and try the result."""

import numpy as np
from jax import Array

from ..control.estimator import Estimated
from ..core.checks import ChaosError, as_key, as_level, as_number, as_rng, require_type
from ..core.precision import in_float64
from ..core.types import ArrayLike
from ..goals.orbit import GoalLike
from ..systems.actuators import Actuator, Kick
from ..systems.graph import Adjacency
from ..systems.network import Network
from .cells.planner import CellPlanner
from .cost import Cost, Time, TimeAndEffort
from .nodes.planner import NodewisePlanner
from .planner import Planner
from .problem import Problem, Request, Source
from .report import Designed, Report, runs_model
from .trial import closing_trial

# Cells can cover a network of up to this many components, if coupling keeps its attractor thin.
_SMALL_NETWORK = 16


@in_float64
def design(
    source: Source,
    goal: GoalLike,
    actuator: Actuator,
    *,
    planner: Planner | None = None,
    graph: Adjacency | None = None,
    tol: ArrayLike | None = None,
    observation_noise: ArrayLike | None = None,
    process_noise: ArrayLike | None = None,
    effort: float = 0,
    cost: Cost | None = None,
    delayed: bool | None = None,
    key: Array | None = None,
) -> Designed:
    """A controller that keeps to its bound and captures in close to the least time.

    By default it cuts the attractor's surroundings into cells, finds each cell's best control by
    dynamic programming, and ends with an exact hold. A step then costs one lookup, and needs no
    model and no memory. The attractor should have a dimension of about three or less.

    On a `Network`, each node follows a plan made for one node, and the goal must be synchronous:
    one node's orbit will do. Only a network of up to 16 components is planned for as a whole, if
    its actuator is anything but an even kick on all of them.

    On a model from `cx.fit_model`, the goal and `tol` are those of the measurement, and the
    controller takes one raw measurement at a time.

    Args:
        source: A system with a `start`; or one recording `(steps, d)`, or a list of them.
        goal: An `Orbit`, or its points. With a system as the source, any `Goal`.
        actuator: One with a bound. From recordings, it must be a `Kick`.
        planner: `cx.CellPlanner()`, `cx.NodewisePlanner()`, `cx.ShootingPlanner()`, or your own.
        graph: With recordings of a network, its adjacency. The nodes' map and their coupling are
            then learned from all the nodes pooled.
        tol: The distance from the goal that counts as capture. The default is the bound of a
            kick on every component, and else about the size of the hold's region.
        observation_noise, process_noise: The standard deviations to plan for. By default they
            are zero for a model, and estimated for recordings.
        effort: The weight of squared control beside time: a step costs `1 + effort |u|²`.
        cost: In place of `effort`, your own `Cost` of a step.
        delayed: Whether a recording's columns are delay coordinates, which cannot be kicked. By
            default they are if `cx.embed` made them, or they lag by more than one sample.
        key: Seeds the planner's samples. The same key gives the same controller.

    Returns:
        The controller. Its `report` says how it was made and tried, and its `steps_to_go(state)`
        predicts the capture time.

    Raises:
        ChaosError: If the arguments do not fit together, the planner cannot solve such a problem,
            or a closed-loop trial holds under 99% of starts. The message names the cause.

    Example:
        >>> controller = cx.design(cx.systems.Logistic(), 0.75, cx.Kick(0.01))
        >>> print(f"{controller(0.745)[0]:.3f}", controller.steps_to_go(0.255))
        0.005 1.0
    """
    if planner is not None:
        require_type("planner", planner, Planner, "a planner, such as cx.CellPlanner()")
    key = as_key(key)
    rng = as_rng(key)
    noise, starts = (observation_noise, process_noise), (planner or CellPlanner()).starts
    request = Request(goal, actuator, _as_cost(effort, cost), tol, *noise, starts)
    problem = request.posed(source, graph, delayed, key, rng)

    usual = _default_planner(problem)
    planner = planner or usual
    plan = planner.checked_plan(problem, rng)
    report = Report(
        repr(planner),
        plan.tol,
        problem.observation_noise,
        problem.process_noise,
        None if plan.steps is None else np.asarray(plan.steps),
        closing_trial(problem, plan, planner.trial_starts, planner == usual, key, rng),
        runs_model(plan.controller),
    )
    if problem.model.estimator is None:
        return Designed(plan.controller, report)
    return Designed(Estimated(plan.controller, problem.model.estimator), report)


def _as_cost(effort: float, cost: Cost | None) -> Cost:
    weight = as_level("effort", as_number("effort", effort), zero=True)
    if cost is None:
        return TimeAndEffort(weight) if weight else Time()
    require_type("cost", cost, Cost, "an instance of a cx.Cost")
    if weight:
        raise ChaosError("Give either `effort` or a `cost`, but not both.")
    return cost


def _default_planner(problem: Problem) -> Planner:
    if not isinstance(problem.model.system, Network):
        return CellPlanner()
    kick, size = problem.actuator, problem.dimension
    on_all = isinstance(kick, Kick) and kick.matrix is None and kick.size(size) == size
    plain = on_all and kick.bounds.is_even and not kick.bounds.rounded
    return NodewisePlanner() if plain or size > _SMALL_NETWORK else CellPlanner()
