"""`tune`: improve a smooth controller by gradient descent through the closed loop."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from ..core import batch
from ..core.checks import (
    ChaosError,
    as_count,
    as_key,
    as_levels,
    as_positive,
    as_rng,
    as_states,
    require_type,
)
from ..core.jaxprs import trace
from ..core.precision import in_float64
from ..core.progress import progress_bar
from ..core.stamps import stamped
from ..core.types import ArrayLike, Control, Levels, Scalar, State
from ..goals.goal import Goal
from ..regression.regressor import scale_of
from ..rollout.controller import Controller, as_controller, connected
from ..rollout.loop import Loop, stamp_of_loop
from ..rollout.sensor import Sensor
from ..rollout.simulate import as_noise, simulate
from ..rollout.tally import Criterion
from ..systems.actuators import Kick
from ..systems.system import System, as_system
from .parameters import Parameters
from .windows import Descent, Trainer, predictable_steps

# How often the controller is scored, on at most so many starts, and the least steps after a run's
# own in which it must stay held.
_CHECKS, _HELD_OUT, _CHECK_STEPS = 20, 512, 150
# A loss that is worse than the best by this share is no scatter of the held-out starts.
_SETBACK = 0.05
# Plants across the `spread` to score on: its ends, its middle, and one between on each side.
_PLANTS = 5


class _Closeness(eqx.Module):
    """The default loss, `log(1 + distance² / tol²)`, from the nearest point of the goal."""

    goal: Goal
    tol: Levels

    def __call__(self, state: State, u: Control) -> Scalar:
        return jnp.log1p(jnp.sum((self.goal.offset(state, self.tol) / self.tol) ** 2))


class _Score(NamedTuple):
    """On the held-out starts: the share that is not held, and the mean time to capture and loss."""

    failed: float
    time: float
    loss: float


@in_float64
def tune(
    system: System,
    controller: Controller,
    starts: ArrayLike,
    *,
    steps: int = 100,
    key: Array | None = None,
    iterations: int = 500,
    window: int | None = None,
    tol: ArrayLike | None = None,
    loss: Callable[[State, Control], Scalar] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    observation_noise: ArrayLike = 0,
    process_noise: ArrayLike = 0,
    spread: dict[str, float] | None = None,
    progress: bool = True,
) -> Controller:
    """A better controller of the same kind, with the same bound and the same hold.

    It tunes a GP's weights, an MLP, the gains of a saturated LQR or of delayed feedback, or the
    float arrays of your own `Controller`. Gradients through chaos grow without bound, so runs are
    cut into short windows, and each trajectory's gradient is clipped.

    A fifth of the starts, up to 512, is held out. The result holds at least as many of them as
    the given controller, with no greater loss and, under the default loss, no later capture. If
    no such controller is found, the given one is returned.

    Args:
        system, controller: The model, and the controller to begin with.
        starts: `(n, d)`, at least ten.
        steps: The length of a run from a start.
        key: Seeds the batches and the noise.
        iterations: The count of updates.
        window: The steps that a gradient passes through. The default is three Lyapunov times.
        tol: The distance from the goal that counts as capture. The default is half a kick's bound,
            and at most 3% of the starts' standard deviation.
        loss: `loss(state, u)`, the cost of a step, from the state after it. The default is
            `log(1 + distance² / tol²)`.
        optimizer: Any optax optimiser. It sees each parameter in units of its natural size.
        observation_noise, process_noise: As for `simulate`.
        spread: Parameters to be robust to, such as `{"a": 0.02}` for a ± 0.02.
        progress: Whether to show a progress bar.

    Returns:
        A controller of the same kind.

    Raises:
        ChaosError: If the controller has no useful gradient, or `loss` returns more than a number.
    """
    system, given = as_system(system), as_controller(controller)
    controller = connected(given, system, sees_state=True)
    goal, key = controller.goal, as_key(key)
    starts, _ = as_states("starts", starts, system.dimension or goal.dimension)
    as_count("the number of `starts`", len(starts), 10)
    steps, iterations = as_count("steps", steps), as_count("iterations", iterations)
    parameters, size = Parameters.of(controller), starts.shape[1]
    system = system.stamped(size)
    tol = as_levels(
        "tol", _default_tol(controller, system.space.centred(starts)) if tol is None else tol, size
    )
    cost = _Closeness(goal.bare(), tol) if loss is None else loss
    require_type("loss", cost, Callable, "a function loss(state, u)")
    example = starts[0], np.zeros(controller.actuator.size(size))
    if np.shape(trace(cost, *example)[1]):
        raise ChaosError("`loss` must return one number for one state and one u.")
    cost = stamped(cost, *example)
    spread = {} if spread is None else spread
    require_type("spread", spread, Mapping, "a dict from parameters' names to widths")
    spread = {name: float(as_positive("spread", width)) for name, width in spread.items()}
    optimizer = _adam(iterations) if optimizer is None else optimizer
    require_type("optimizer", optimizer, optax.GradientTransformation, "an optax optimiser")
    noise = {"observation_noise": observation_noise, "process_noise": process_noise}

    rng = as_rng(key)
    held_out, starts = np.split(rng.permutation(starts), [min(len(starts) // 5, _HELD_OUT)])
    shares = np.linspace(-1, 1, _PLANTS) if spread else np.zeros(1)
    shifts = {name: width * rng.permutation(shares) for name, width in spread.items()}
    plants = [system.shifted({n: shifts[n][i] for n in shifts}) for i in range(len(shares))]

    def score(candidate: Controller) -> _Score:
        options = {"tol": tol, "key": key, **noise}
        scores = [_scored(plant, candidate, held_out, steps, cost, options) for plant in plants]
        return _Score(*np.mean(scores, axis=0))

    first = least = score(controller)
    window = (
        predictable_steps(system, starts, steps)
        if window is None
        else as_count("window", window, most=steps)
    )
    seen, moved = (
        as_noise(name, level, size, key, 2 + i) for i, (name, level) in enumerate(noise.items())
    )
    criterion = Criterion.of(goal, tol, 1)
    sensor = Sensor(None, seen)
    stamp = stamp_of_loop(system, controller, criterion, sensor, size, size)
    loop = Loop(system, controller, criterion, sensor, moved, None, window, False, False, stamp)
    descent = Descent(Trainer(loop, parameters, cost), optimizer, starts, steps, spread, rng)
    best, kept = given, descent.changes
    with progress_bar(iterations, "tuning", progress) as advance:
        for done in range(1, iterations + 1):
            descent.update()
            if done * _CHECKS // iterations > (done - 1) * _CHECKS // iterations:
                candidate = parameters.changed(controller, descent.changes)
                now = score(candidate)
                now = now if loss is None else now._replace(time=first.time)
                if np.all(np.less_equal(now, first)) and now[1:] < least[1:]:
                    best, least, kept = candidate, now, descent.changes
                elif least.failed < 0.5 and now.loss - least.loss > _SETBACK * abs(least.loss):
                    # A gradient is blind to jumps, such as that to the other side of a saddle.
                    descent.changes, descent.rate = kept, descent.rate / 2
            advance(f"held-out loss {first.loss:.4g} → {least.loss:.4g}")
    return best


@functools.cache  # A new optimiser would compile anew.
def _adam(iterations: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(0.015, iterations, 0.05))


def _default_tol(controller: Controller, starts: np.ndarray) -> np.ndarray:
    tol, actuator = 0.03 * scale_of(starts), controller.actuator
    if isinstance(actuator, Kick) and actuator.acts_on_all:
        limits = actuator.limits(len(tol))
        return np.where(limits > 0, np.minimum(tol, limits / 2), tol)
    return tol


def _scored(
    system: System,
    controller: Controller,
    starts: np.ndarray,
    steps: int,
    loss: Callable,
    options: dict,
) -> _Score:
    length = steps + max(steps // 2, _CHECK_STEPS)
    run = simulate(system, controller, starts, steps=length, record=True, check=False, **options)
    result = jax.device_get(run)
    items = result.states[:, 1 : steps + 1], result.controls[:, :steps]
    losses = batch.over_batch(_mean_loss, (loss,), items, batch.FEW, 1)
    # An escape costs as much as the worst run that stayed, beside counting as a failure.
    losses = np.where(
        np.isfinite(losses), losses, np.max(losses, where=np.isfinite(losses), initial=-np.inf)
    )
    times = np.where(result.held, result.capture_time, length)
    return _Score(
        1 - np.mean(result.held, dtype=float),
        times.mean(),
        np.nan_to_num(losses.mean(), neginf=np.inf),
    )


def _mean_loss(loss: Callable, states: Array, controls: Array) -> Array:
    return jax.lax.map(lambda pair: loss(*pair), (states, controls)).mean()
