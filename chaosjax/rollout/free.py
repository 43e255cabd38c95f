"""Orbits of the uncontrolled system."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import (
    ArrayLike,
    ChaosError,
    as_count,
    as_dtype,
    as_key,
    as_states,
    is_traced,
    require_memory,
)
from ..core.precision import cast
from ..systems.system import DIVERGED, System, as_system, require_accuracy
from .noise import Noise, displaced, threefry

_PILOT = 1000
_SEEDS = 1024


def trajectory(
    system: System, start: ArrayLike = None, steps: int = 1000, discard: int = 0, dtype: Any = float
) -> Array:
    """`steps` states of the free system: `(steps, d)`, or `(n, steps, d)` for a batch of starts.

    The first is the state after `discard` steps, so by default the start itself. Without a
    `start`, the system's own is used. An orbit that diverges, or that cannot be integrated
    accurately, raises; under `jit`, `vmap` or `grad` an inaccurate one is NaN from there on.

    Example:
        >>> cx.trajectory(cx.systems.Logistic(), 0.25, steps=3).tolist()
        [[0.25], [0.75], [0.75]]
    """
    starts, single = as_starts(as_system(system), start)
    steps, discard = as_count("steps", steps), as_count("discard", discard, least=0)
    dtype = as_dtype(dtype)
    lanes_used = 1 if single else max(len(starts), batch.FEW)
    size = lanes_used * steps * starts.shape[1] * np.dtype(dtype).itemsize
    require_memory(f"A trajectory of {steps:,} steps", size, "ask for fewer steps or starts")
    system.audit(starts)

    eager = batch.is_eager()
    # As an array, the count can change without compiling. Reverse mode needs an integer.
    discarded = np.int32(discard) if eager and discard else discard
    shared, starts = (cast(system, dtype), discarded, steps, not eager), cast(starts, dtype)
    if single:
        series, bounded, inaccurate = batch.run(_trajectory, *shared, starts[0])
    else:
        # Narrow chunks keep a long record in the cache while it is turned round.
        width = batch.FEW if steps > 256 and not system.continuous else 4 * batch.FEW
        series, bounded, inaccurate = batch.over_batch(
            _trajectory, shared, (starts,), width, starts.shape[1]
        )
    require_bounded(bounded, inaccurate)
    return jax.device_put(series)


def sample_attractor(system: System, count: int, key: Array | None = None) -> Array:
    """`count` states drawn from the attractor that the system's `start` leads to, `(count, d)`.

    A pilot orbit gives seeds all over the attractor. Each sample is a slightly displaced seed,
    run for a hundred of the system's own time scales so that it settles and forgets the seed.
    For a driven flow the samples are states at time zero.
    """
    (start,), _ = as_starts(as_system(system), None)
    count = as_count("count", count)
    require_memory(f"{count:,} samples", 8.0 * count * len(start), "ask for fewer")
    system = cast(system)
    seeds, jitter, settle, bounded, inaccurate = batch.run(_pilot, system, cast(start))
    require_bounded(bounded, inaccurate)
    system.audit(seeds if is_traced(seeds) else np.asarray(seeds))

    shared = system, seeds, Noise(jitter, as_key(key), stream=4), settle
    items = (np.arange(count, dtype=np.uint32),)
    width = batch.COSTLY if system.continuous else batch.CHEAP
    samples, bounded, inaccurate = batch.over_batch(_settle, shared, items, width, len(start))
    if not is_traced(bounded) and bounded.mean() < 0.9:
        raise ChaosError(
            f"{1 - bounded.mean():.0%} of the orbits near the one from `start` diverge, so it "
            "reaches no attractor. Check `start` and the parameters."
        )
    require_accuracy(inaccurate & bounded)
    return jax.device_put(samples)


def as_starts(system: System, start: Any) -> tuple[Any, bool]:
    """`(n, d)` starts, by default the system's own, and whether there is a single one."""
    if start is None and system.start is None:
        raise ChaosError("The system has no `start`: give it a point in the attractor's basin.")
    return as_states("start", system.start if start is None else start, system.dimension)


def require_bounded(bounded: Any, inaccurate: Any) -> None:
    """Raise, where the flags are known, if an orbit diverged or is inaccurate."""
    if is_traced(bounded):
        return
    require_accuracy(inaccurate)
    if not np.all(bounded):
        which = f" number {np.argmin(bounded)}" if np.ndim(bounded) else ""
        raise ChaosError(
            f"The orbit from start{which} diverges or goes non-finite (or never returns to the "
            "section). Choose a start in the attractor's basin, or check the parameters."
        )


def _step(system: System, index: Array, carry: tuple) -> tuple:
    state, inaccurate = carry
    sample = system.advance(state, index)
    return sample.state, inaccurate if sample.inaccurate is None else inaccurate | sample.inaccurate


def coast(system: System, state: Array, first: Any, steps: Any) -> tuple[Array, Array]:
    """The state after `steps` steps that begin with number `first`, and the `inaccurate` flag."""
    init = state, jnp.bool_(False)
    return lanes.repeat(lambda index, carry: _step(system, first + index, carry), init, steps)


def is_bounded(state: Array, start: Array) -> Array:
    """Whether an orbit from `start` that came to `state` has not diverged."""
    return jnp.all(jnp.abs(state) < DIVERGED * lanes.larger(lanes.norm(start), 1.0))


def _trajectory(system: System, discard: Any, steps: int, checkpoint: bool, start: Array) -> tuple:
    def body(index: Array, carry: tuple) -> tuple:
        shown = jnp.where(carry[1], jnp.nan, carry[0]) if system.continuous else carry[0]
        return _step(system, discard + index, carry), shown

    (_, inaccurate), series = lanes.scan(body, coast(system, start, 0, discard), steps, checkpoint)
    # The flag of the step beyond the last state counts only if that state is already lost.
    bounded = is_bounded(series[-1], start)
    return series, bounded, inaccurate & ~bounded


def _pilot(system: System, start: Array) -> tuple:
    """Seeds along one orbit, how far to displace them, and how many steps they must then settle.

    It coasts, measures the time scale step by step, and then takes a seed once a time scale. These
    are the legs of one loop, so that the system is compiled once.
    """
    count = min(_SEEDS, max(2**22 // len(start), 2))
    # Half as many legs again let a finely sampled flow reach its attractor.
    legs = 1 + _PILOT + count // 2 + count

    def time_scale(low: Array, high: Array, path: Array) -> Array:
        """The steps that a component takes to cross a quarter of its range."""
        steps = jnp.max((high - low) / 4 * _PILOT / jnp.where(path > 0, path, 1))
        return jnp.clip(jnp.nan_to_num(jnp.ceil(steps)), 1, _PILOT).astype(np.int32)

    def leg(number: Array, carry: tuple) -> tuple:
        before, inaccurate, time, (low, high, path), seeds = carry
        steps = jnp.where(number <= _PILOT, 1, time_scale(low, high, path))
        steps = jnp.where(number == 0, _PILOT, steps)
        state, flag = coast(system, before, time, steps)
        wider = jnp.minimum(low, state), jnp.maximum(high, state), path + jnp.abs(state - before)
        measures = jax.tree.map(
            lambda first, new, old: jnp.where(
                number == 0, first, jnp.where(number <= _PILOT, new, old)
            ),
            (state, state, 0 * state),
            wider,
            (low, high, path),
        )
        seeds = seeds.at[jnp.maximum(number - legs + count, 0)].set(state)
        return state, inaccurate | flag, time + steps, measures, seeds

    init = start, jnp.bool_(False), jnp.int32(0), (start,) * 3, jnp.tile(start, (count, 1))
    state, inaccurate, _, measures, seeds = lanes.repeat(leg, init, legs)
    settle = 100 * time_scale(*measures)
    return seeds, 1e-3 * seeds.std(axis=0), settle, is_bounded(state, start), inaccurate


def _settle(system: System, seeds: Array, jitter: Noise, steps: Array, lane: Array) -> tuple:
    word, _ = threefry(jitter.keys, lane, np.uint32(1))
    seed = lanes.take(seeds, word[0] % np.uint32(len(seeds)))
    start = displaced(seed, jitter(lane, jnp.int32(0)), system.domain)
    state, inaccurate = coast(system, start, -steps, steps)
    # The displacement can cross the basin's edge where the attractor touches it.
    bounded = is_bounded(state, seed)
    return jnp.where(bounded, state, seed), bounded, inaccurate
