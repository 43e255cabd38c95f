"""What `design` returns: a controller, with a report of how it was made and tried."""

from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from ..control.hold import Hold
from ..control.laws import LocalLaw
from ..core.checks import ChaosError, brief_levels
from ..core.records import record
from ..core.types import ArrayLike, Control, Levels, Numbers, State
from ..rollout.controller import Controller, Wrapper
from ..rollout.result import percent
from ..systems.network import Network
from ..systems.system import System


@record("trial", "starts steps tol held capture_mean")
class Trial(eqx.Module):
    """The closed-loop trial that ends a design.

    Attributes:
        starts, steps: How many runs it had, and how long they were.
        tol: The distance that counted as capture. By default it is wider than the report's.
        held: The share of the starts that were held.
        capture_mean: Their mean steps to capture.
    """

    starts: Numbers
    steps: Numbers
    tol: Levels
    held: Numbers
    capture_mean: Numbers


@record("report", "planner tol observation_noise process_noise predicted_capture trial runs_model")
class Report(eqx.Module):
    """How a controller was designed. Print it for a summary.

    Attributes:
        planner: The planner and its settings, as text.
        tol: The distance from the goal that the plan counts as capture.
        observation_noise, process_noise: The levels that it was planned for, given or estimated.
        predicted_capture: The mean steps to capture that the planner expects, if it can tell.
        trial: The closing trial, with `starts`, `steps`, `tol`, `held` and `capture_mean`. A file
            of format 1 has none.
        runs_model: Whether the controller evaluates the model at each step.
    """

    planner: str = eqx.field(static=True)
    tol: Levels
    observation_noise: Levels
    process_noise: Levels
    predicted_capture: Numbers | None
    trial: Trial | None
    runs_model: bool = eqx.field(static=True)

    def __repr__(self) -> str:
        lines = {"planner": self.planner, "tol": brief_levels(self.tol)}
        if np.any(self.observation_noise) or np.any(self.process_noise):
            seen, moved = map(brief_levels, (self.observation_noise, self.process_noise))
            lines["noise"] = f"observation {seen}, process {moved}"
        if self.predicted_capture is not None:
            lines["predicted"] = f"capture in {self.predicted_capture:,.1f} steps on average"
        if (trial := self.trial) is not None:
            lines["trial"] = (
                f"held {percent(float(trial.held))} of {trial.starts:,} starts within "
                f"{brief_levels(trial.tol)}, in {trial.capture_mean:,.1f} steps on average"
            )
        lines["model"] = "evaluated at each step" if self.runs_model else "not needed to run"
        return "\n".join(f"{name:<10} {text}" for name, text in lines.items())


def runs_model(controller: Controller) -> bool:
    parts = jax.tree.leaves(controller, lambda part: isinstance(part, System))
    return any(isinstance(part, System) for part in parts)


@record("designed", "inner report")
class Designed(Wrapper):
    """The controller that `design` returns.

    Attributes:
        inner: The planner's controller, behind any estimator.
        report: The planner, its trial, the tolerance and the predicted capture time.
    """

    report: Report

    def __init__(self, inner: Controller, report: Report) -> None:
        self.inner, self.report = inner, report

    def step(self, memory: PyTree, observation: State) -> tuple[PyTree, Control]:
        # By way of the class, since binding an Equinox method takes as long as the step itself.
        return type(self.inner).step(self.inner, memory, observation)

    def __call__(self, state: ArrayLike) -> Float[Array, "*n m"]:
        # The report's arrays stay out of the call, which an experiment may be waiting for.
        return self.inner(state)

    def steps_to_go(self, state: ArrayLike) -> Float[Array, " *n"]:
        """The expected steps to capture.

        Args:
            state: One state `(d,)`, or a batch `(n, d)`.

        Returns:
            A number for each. It is infinite for a state that may be lost, or that is far from the
            attractor.

        Raises:
            ChaosError: If the planner makes no such prediction.
        """
        predict = getattr(self._layers()[-1], "steps_to_go", None)
        if predict is None:
            raise ChaosError(f"{self.report.planner} does not predict a state's steps to go.")
        return predict(state)

    @property
    def network(self) -> Network:
        """The network that a nodewise controller runs. From recordings, it is the fitted one."""
        return self._layers()[-1].network  # type: ignore[attr-defined]

    @property
    def tol(self) -> Levels:
        return self.report.tol

    @property
    def observation_noise(self) -> Levels:
        return self.report.observation_noise

    @property
    def process_noise(self) -> Levels:
        return self.report.process_noise

    @property
    def law(self) -> LocalLaw:
        """The law of its hold, to reuse in `cx.Hold`."""
        return self._hold().law

    def alone(self) -> Hold:
        """Its hold by itself, which shows what the planning gained.

        Returns:
            A controller that waits for the state to come by.
        """
        return self._hold().alone()

    def _hold(self) -> Hold:
        for layer in self._layers():
            if isinstance(layer, Hold):
                return layer
        raise AttributeError("This controller has no separate hold.")

    def _layers(self) -> list[Controller]:
        layers = [self.inner]
        while isinstance(layers[-1], Wrapper):
            layers.append(layers[-1].inner)
        return layers

    def inside_hold(self, change: Callable[[Controller], Controller]) -> Controller:
        """The report would no longer be true, so it is dropped."""
        return self.inner.inside_hold(change)

    def __repr__(self) -> str:
        return repr(self.inner)
