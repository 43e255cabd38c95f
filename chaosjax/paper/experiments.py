"""The five experiments, at the paper's sizes."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from ..analysis.orbits import fixed_point
from ..control.learn import learn
from ..control.nearest import Nearest
from ..regression.forest import Forest
from ..regression.gp import GP
from ..regression.regressor import Regressor
from ..rollout.controller import Controller
from ..rollout.free import sample_attractor, trajectory
from ..rollout.result import Result
from ..rollout.simulate import simulate
from ..systems.catalogue import Henon, Logistic, Lorenz, PaperNetwork
from ..systems.system import System
from ..targets.series import targets_from_series
from ..targets.symbols import targets_from_symbols
from ..targets.target_set import TargetSet

# Each controller is judged on this many fresh starts from the attractor, each run for this many
# steps.
STARTS = 1000
STEPS = 600


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one experiment built and measured. `example` is one recorded run."""

    system: System
    series: Array
    targets: TargetSet
    teacher: Controller
    controller: Controller
    learned: Result
    hold_alone: Result
    example: Result


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One experiment's settings.

    Attributes:
        title: The title of its figure.
        system: Builds the system.
        guess: A state near the fixed point to hold.
        samples: The length of the recording.
        sizes: The paper's (k,) for targets from symbols, or its (q, l) for targets from a series.
        regressor: Learns the nearest-target rule.
        tol: The distance from the goal within which a state counts as captured.
    """

    title: str
    system: Callable[[], System]
    guess: tuple[float, ...]
    samples: int
    sizes: tuple[int, ...]
    regressor: Regressor
    tol: float

    def run(self, seed: int = 0, report: Callable[..., object] = lambda stage: None) -> Outcome:
        """Record a series, learn a controller from it, and simulate the controller.

        `seed` chooses the recording and the fresh starts. `report` is given each stage's name.
        """
        recording_key, fit_key, starts_key = jax.random.split(jax.random.key(seed), 3)
        system = self.system()
        report("recording")
        goal = fixed_point(system, self.guess)
        first = sample_attractor(system, STARTS, key=recording_key)[0]
        series = trajectory(system, first, steps=self.samples)

        report("learning")
        if len(self.sizes) == 1:
            targets = targets_from_symbols(system, goal, *self.sizes)
        else:
            targets = targets_from_series(series, goal, *self.sizes)
        teacher = Nearest(targets)
        controller = learn(teacher, series, self.regressor, key=fit_key)

        report("simulating")
        starts = sample_attractor(system, STARTS, key=starts_key)
        learned, hold_alone = (
            simulate(system, each, starts, steps=STEPS, tol=self.tol)
            for each in (controller, teacher.alone())  # type: ignore[attr-defined]
        )
        # One short run for the figure, which is free for its first half and controlled for its
        # second.
        example = simulate(
            system,
            controller,
            starts[:1],
            steps=100,
            tol=self.tol,
            dwell=10,
            switch_on=50,
            record=True,
        )
        return Outcome(system, series, targets, teacher, controller, learned, hold_alone, example)

    def summary(self, outcome: Outcome, seed: int) -> dict[str, object]:
        """The settings and the measures, ready for JSON: what never happened is `None`."""

        def finite(result: Result) -> dict[str, float | None]:
            return {k: v if np.isfinite(v) else None for k, v in result.summary().items()}

        names = ["length"] if len(self.sizes) == 1 else ["count", "depth"]
        return {
            "seed": seed,
            "samples": self.samples,
            **dict(zip(names, self.sizes, strict=True)),
            "regressor": type(self.regressor).__name__,
            "tol": self.tol,
            "steps": STEPS,
            "targets": len(outcome.targets),
            "hold_radius": outcome.targets.radius,
            "fit_error": float(outcome.controller.error),  # type: ignore[attr-defined]
            "learned": finite(outcome.learned),
            "hold_alone": finite(outcome.hold_alone),
        }


EXPERIMENTS = {
    "logistic-symbols": Experiment(
        "Logistic map, from symbols", Logistic, (0.7,), 500, (4,), GP(), 0.02
    ),
    "logistic-series": Experiment(
        "Logistic map, from a series", Logistic, (0.7,), 500, (16, 6), GP(), 0.02
    ),
    "henon": Experiment("Hénon map", Henon, (0.6, 0.2), 1000, (64, 9), GP(), 0.02),
    "lorenz": Experiment("Lorenz flow", Lorenz, (8, 8, 27), 12_000, (128, 10), Forest(), 0.5),
    "network": Experiment(
        "Six coupled logistic maps", PaperNetwork, (0.7,) * 6, 250_000, (8000, 7), Forest(), 0.02
    ),
}
