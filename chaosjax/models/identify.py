"""Learn what a knob does, from one signal that was recorded while the knob was jiggled."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ..core import batch, lanes
from ..core.checks import ChaosError, as_count, as_number, as_recordings, as_rng, require_type
from ..core.precision import in_float64
from ..core.types import ArrayLike, Numbers
from ..regression.regressor import scale_of
from ..signals.reconstruct import as_signals, forecast_error, lagged
from ..systems.system import Map

# Counts of past measurements and of earlier knob values to try, the simplest first.
_STRUCTURES = ((1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 2), (4, 3))
# Each kernel costs every step of planning, and this many follow a smooth map to well under its
# noise.
_KERNELS = 160
# More rows no longer improve so few kernels, and fewer cannot fix them.
_MOST_ROWS, _LEAST_ROWS = 100_000, 200


class Forecast(eqx.Module):
    """The next measurement: a sum of Gaussian kernels in the recent measurements and knob values.

    A state is the last `measurements` of the signal, then the last knob commands, each with the
    latest first. The first `delay` of those commands have not yet taken effect.
    """

    centres: Numbers
    weights: Numbers
    rates: Numbers
    mean: Numbers
    name: str = eqx.field(static=True)
    measurements: int = eqx.field(static=True)
    delay: int = eqx.field(static=True)

    def __call__(self, state: Array, u: Array) -> Array:
        """The next state, after the command `u`."""
        seen = state[: self.measurements]
        commands = jnp.concatenate([jnp.reshape(u, 1), state[self.measurements :]])
        scaled = jnp.concatenate([seen, commands[self.delay :]]) * self.rates

        def add(index: Array, total: Array) -> Array:
            offset = scaled - lanes.take(self.centres, index)
            return total + lanes.take(self.weights, index) * jnp.exp(-jnp.sum(offset * offset) / 2)

        following = self.mean + lanes.repeat(add, jnp.zeros((), scaled.dtype), len(self.weights))
        return jnp.concatenate([following[None], seen[:-1], commands[:-1]])


def forecast(state: Array, params: dict) -> Array:
    return params["forecast"](state, params[params["forecast"].name])


class FittedModel(Map):
    """A map in delay coordinates, with one knob. Its parameter is the shift from the usual value.

    Attributes:
        error: The RMS miss of the next measurement, on the last fifth of the recording, which the
            fit did not see.
        jiggle: The largest knob shift in the recording.
        shifts: The least and the greatest.
        states: Some of the recorded states.
    """

    error: Numbers
    shifts: Float[np.ndarray, " 2"]
    states: Numbers

    def __init__(
        self, fitted: Forecast, states: np.ndarray, error: float, shifts: np.ndarray
    ) -> None:
        super().__init__(forecast, {fitted.name: 0.0, "forecast": fitted}, states[0])
        self.error, self.shifts, self.states = np.asarray(error), shifts, states

    @property
    def jiggle(self) -> float:
        return np.abs(self.shifts).max()

    @property
    def forecast(self) -> Forecast:
        return self.params["forecast"]

    @property
    def delayed(self) -> bool:
        return len(self.states[0]) > 1

    def require_jiggled(self, low: Numbers, high: Numbers) -> None:
        """Raise unless the recording shows what shifts from `low` to `high` do."""
        # A smooth fit still holds a little way beyond its samples. A side that was jiggled at least
        # half as far as the other differs from it only by chance.
        sides, largest = self.shifts * [-1, 1], self.jiggle
        allowed = np.where(sides >= largest / 2, 1.5 * largest, sides + largest / 4)
        if np.any(np.append(-low, high) > allowed):
            raise ChaosError(
                f"The bound, from {low[0]:g} to {high[0]:g}, is beyond the knob's jiggle in the "
                f"recording, from {self.shifts[0]:.3g} to {self.shifts[1]:.3g}, where the model "
                "knows nothing. Lower it, or record with a larger jiggle."
            )

    def lift(self, measurements: ArrayLike) -> np.ndarray:
        """The `(p, d)` states of an orbit with these p measurements, and the knob at rest."""
        values, count = np.ravel(measurements), self.forecast.measurements
        seen = values[(np.arange(len(values))[:, None] - np.arange(count)) % len(values)]
        return np.pad(seen, ((0, 0), (0, self.states.shape[1] - count)))

    def __repr__(self) -> str:
        fitted = self.forecast
        return (
            f"FittedModel(knob {fitted.name!r}; {fitted.measurements} measurements and "
            f"{self.states.shape[1] - fitted.measurements} commands; error={self.error:.2g})"
        )


@in_float64
def fit_model(
    signal: ArrayLike,
    controls: ArrayLike,
    name: str = "knob",
    *,
    usual: float = 0.0,
    delay: int = 0,
    key: Array | None = None,
) -> FittedModel:
    """A fitted system with the knob `name`, for `cx.design(model, goal, cx.Knob(...))`.

    It chooses how many past measurements and knob values the next measurement depends on.

    Args:
        signal: One measurement a step, or a list of unbroken stretches. For a flow, its peaks.
        controls: For each measurement, the knob's value that was commanded after it. Its shifts
            from `usual` should be random, and as large as the controller's will be.
        name: What the knob is called.
        usual: The value that the knob rests at. The controller returns a shift from it.
        delay: The samples between a command and its effect.
        key: Seeds the fit.

    Returns:
        A `Map` in delay coordinates. Its `error` is the RMS miss of the next measurement, on the
        last fifth of the recording, which the fit did not see.

    Raises:
        ChaosError: If the recording has under 200 steps, or the knob shows no effect in it.
    """
    from ..regression.gp_fit import smooth_mean

    require_type("name", name, str, "the name of the knob")
    signals, delay = as_signals(signal), as_count("delay", delay, 0, 12)
    usual = float(as_number("usual", usual))
    knobs = [part[:, 0] - usual for part in as_recordings("controls", controls, 1)]
    if list(map(len, signals)) != list(map(len, knobs)):
        raise ChaosError(
            f"`controls` needs one value for each of `signal`'s, but the lengths are "
            f"{list(map(len, knobs))!s:.40} and {list(map(len, signals))!s:.40}."
        )
    every = np.concatenate(knobs)
    # A one-sided jiggle has `usual` at one end, which random values only come close to.
    if not every.min() - np.ptp(every) / 20 < 0 < every.max() + np.ptp(every) / 20:
        raise ChaosError(
            f"`controls` must vary about `usual` ({usual:g}), but have the mean "
            f"{usual + every.mean():.6g} and the standard deviation {every.std():.3g}. Pass the "
            "value that the knob rests at as `usual`."
        )

    def rows(seen: int, earlier: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """States, the inputs of the forecast, and the measurements that followed."""
        depth = max(seen, delay + earlier + 1)
        x, u = (np.concatenate([lagged(p, depth + 1) for p in parts]) for parts in (signals, knobs))
        states = np.hstack([x[:, 1 : seen + 1], u[:, 2 : delay + earlier + 2]])
        return (
            states,
            np.hstack([x[:, 1 : seen + 1], u[:, delay + 1 : delay + earlier + 2]]),
            x[:, 0],
        )

    states, inputs, outputs = rows(1, 0)
    if len(states) < _LEAST_ROWS:
        raise ChaosError(
            f"The recording is too short: it needs {_LEAST_ROWS} steps, and has {len(states)}."
        )
    errors = np.array([_structure_error(*rows(*each)[1:], each[0]) for each in _STRUCTURES])
    seen, earlier = _STRUCTURES[np.argmax(errors <= 1.5 * errors.min())]
    states, inputs, outputs = rows(seen, earlier)

    rng, split = as_rng(key), len(states) * 4 // 5
    train, test = rng.permutation(split)[:_MOST_ROWS], np.arange(split, len(states))[:_MOST_ROWS]
    scale, mean, unit = scale_of(inputs), outputs.mean(), outputs.std()
    # A small jiggle acts almost linearly, so the search for its length scales begins far out.
    guess = np.where(np.arange(inputs.shape[1]) < seen, 2.0, 50.0)
    x, y = inputs[train] / scale, (outputs[train, None] - mean) / unit
    centres, weights, lengths = smooth_mean(x, y, guess, _KERNELS)
    fitted = Forecast(
        centres / lengths,
        unit * weights[:, 0],
        1 / (scale * lengths),
        np.asarray(mean),
        name,
        seen,
        delay,
    )

    def misses(commands: np.ndarray) -> np.ndarray:
        bare = dataclasses.replace(fitted, delay=0)
        items = np.delete(inputs[test], seen, axis=1), commands
        return (
            batch.over_batch(Forecast.__call__, (bare,), items, batch.COSTLY, 1)[:, 0]
            - outputs[test]
        )

    error, blind = (
        np.sqrt(np.mean(misses(u) ** 2)) for u in (inputs[test, seen], np.zeros(len(test)))
    )
    if not blind > 1.05 * error:
        raise ChaosError(
            f"The knob shows no effect with a `delay` of {delay}: a measurement is predicted to "
            f"{error:.2g} with it, and to {blind:.2g} without. Jiggle harder, so that the effect "
            "stands out from that error, or check the delay."
        )
    return FittedModel(fitted, states[train[:16_384]], error, np.array([every.min(), every.max()]))


def _structure_error(inputs: np.ndarray, outputs: np.ndarray, seen: int) -> float:
    """Neighbours are sought in the measurements, with the knob values as a weak direction."""
    weights = np.where(np.arange(inputs.shape[1]) < seen, 1.0, 0.02)
    return forecast_error(inputs, outputs, 2, weights)
