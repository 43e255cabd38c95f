"""`learn`: regress a controller on a teacher."""

import dataclasses
import functools

import numpy as np
from jax import Array
from scipy.spatial import KDTree

from ..core.checks import ChaosError, as_key, as_recordings, require_type
from ..core.precision import in_float64
from ..core.records import record
from ..core.types import ArrayLike, Box, Control, Controls, Numbers, State, States
from ..goals.goal import Goal
from ..goals.orbit import Orbit
from ..regression.forest import Forest
from ..regression.gp import EXACT_UP_TO, GP, KernelSum
from ..regression.mlp import Perceptron
from ..regression.regressor import Model, Regressor, scale_of
from ..regression.table import Lookup, Table
from ..rollout.controller import Controller, Tunable, as_controller, controls, within
from ..rollout.feedback import NoControl
from ..rollout.live import live
from ..systems.actuators import Actuator, Kick, stopped_at
from ..systems.space import Angles, Space

# States at which the error is measured, which gives it to a few percent.
_PROBES = 2000
# So many states at each end of each component show where the teacher's outermost kicks land.
_EDGE = 2000


@record("learned", "goal actuator model landings error centre angles")
class Learned(Controller):
    """`u = model(s)`.

    Attributes:
        landings: For kicks, the box in which the teacher's land. A regressor overshoots, and the
            kick stops at this box so that it cannot strand the state beyond the attractor.
        error: The RMS difference from the teacher's u, at states that it was not fitted on:
            midway between neighbouring training states.
        centre, space: If it was fitted with angles, the model sees each within half a turn of this
            point of the goal, which is then far from any cut.
    """

    goal: Goal
    actuator: Actuator
    model: Model
    landings: Box | None
    error: Numbers
    centre: Numbers | None
    space: Space

    def __init__(
        self,
        goal: Goal,
        actuator: Actuator,
        model: Model,
        landings: Box | None,
        error: Numbers,
        centre: Numbers | None = None,
        angles: Angles | None = None,
    ) -> None:
        self.goal, self.actuator, self.model, self.landings = goal, actuator, model, landings
        self.error, self.centre, self.space = error, centre, Space(angles)

    @property
    def angles(self) -> Angles:
        return self.space.angles

    @property
    def costly(self) -> bool:
        return not isinstance(self.model, Lookup)

    @live
    def step(self, memory: None, observation: State) -> tuple[None, Control]:
        state = observation if self.centre is None else self.space.beside(observation, self.centre)
        u = self.model(state)
        if self.landings is not None and isinstance(self.actuator, Kick):
            u = stopped_at(self.landings, self.actuator.select(state), u)
        return None, self.actuator.clip(u)

    def tunable(self) -> Tunable:
        if not isinstance(self.model, KernelSum | Perceptron):
            return {}
        return within("model", self.model.tunable(self.actuator.bound))

    def __repr__(self) -> str:
        return f"Learned({self.model!r}, {self.actuator!r}, error={self.error:.2g})"


@in_float64
def learn(
    teacher: Controller,
    states: ArrayLike,
    regressor: Regressor | None = None,
    *,
    key: Array | None = None,
) -> Controller:
    """Regress a memoryless controller's u on the state. Its hold, if it has one, is kept exact.

    Args:
        teacher: Any memoryless controller, such as `cx.Nearest(targets)`.
        states: Where the controller must be good: `(n, d)`, or a list of recordings.
        regressor: `cx.GP()`, `cx.Forest()`, `cx.Table()` or `cx.MLP()`. The default is a table up
            to two dimensions, and above that a GP up to 2,000 states and a forest for more.
        key: Seeds the fit.

    Returns:
        A memoryless controller. Its `error` is its RMS difference from the teacher, away from the
        training states.

    Raises:
        ChaosError: If the teacher has memory, or the states are all alike.

    Example:
        >>> teacher = cx.Nearest(cx.targets_from_symbols(cx.systems.Logistic(), 0.75))
        >>> controller = cx.learn(teacher, np.linspace(0, 1, 500))
        >>> controller.model
        table of 16384 cells
    """
    teacher = as_controller(teacher, "teacher")
    states = np.concatenate(as_recordings("states", states, teacher.goal.dimension))
    if len(np.unique(states[:: max(len(states) // _PROBES, 1)], axis=0)) < 2:
        raise ChaosError("`states` must hold at least two different states to learn from.")
    regressor = _default(*states.shape) if regressor is None else regressor
    require_type("regressor", regressor, Regressor, "a regressor, such as cx.GP()")
    return teacher.inside_hold(lambda inner: _fitted(inner, states, regressor, as_key(key)))


def _default(count: int, dimension: int) -> Regressor:
    if dimension <= 2:
        return Table()
    return GP() if count <= EXACT_UP_TO else Forest()


def _fitted(teacher: Controller, states: States, regressor: Regressor, key: Array) -> Learned:
    def labels(controller: Controller, states: States) -> Controls:
        u = controls(controller, states).reshape(len(states), -1)
        if not np.isfinite(u).all():
            who = "teacher" if controller is teacher else f"fit of {regressor}"
            where = states[np.argmin(np.isfinite(u).all(axis=1))]
            raise ChaosError(f"The {who} gives a non-finite u at {where}.")
        return u

    goal, centre, angles = teacher.goal, None, None
    if isinstance(goal, Orbit) and goal.angles:
        states, centre, angles = goal.beside(states), goal.points[0], goal.angles
    model = regressor.fit(functools.partial(labels, teacher), states, key)
    landings, actuator, seen = None, teacher.actuator, states.shape[1]
    if isinstance(model, Perceptron) and isinstance(teacher, NoControl):
        # Nothing has shown it how large a control is.
        limits = np.broadcast_to(
            np.inf if actuator.bound is None else actuator.bound, model.unit.shape
        )
        model = dataclasses.replace(model, unit=np.where(np.isfinite(limits), limits, 1.0))
    elif (
        isinstance(actuator, Kick)
        and actuator.matrix is None
        and max(actuator.components or [0]) < seen
    ):
        # The box is set by the outermost states, and by where the teacher sends them.
        edges = states[
            np.union1d(np.argsort(states, axis=0)[:_EDGE], np.argsort(-states, axis=0)[:_EDGE])
        ]
        kicked, kicks = actuator.select(edges), labels(teacher, edges)
        if kicked.shape == kicks.shape:  # Otherwise it sees a measurement, and not what it kicks.
            landings = (kicked + kicks).min(axis=0), (kicked + kicks).max(axis=0)
    student = functools.partial(
        Learned, goal, actuator, model, landings, centre=centre, angles=angles
    )
    probes = _midpoints(states)
    differences = labels(student(np.zeros(())), probes) - labels(teacher, probes)
    return student(np.asarray(np.sqrt(np.mean(differences**2))))


def _midpoints(states: States) -> np.ndarray:
    states = np.unique(states, axis=0)
    chosen = np.random.default_rng(0).permutation(len(states))[:_PROBES]
    scaled = states / scale_of(states)
    _, neighbours = KDTree(scaled).query(scaled[chosen], k=[2])
    return (states[chosen] + states[neighbours[:, 0]]) / 2
