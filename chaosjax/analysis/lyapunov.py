"""Lyapunov spectra, by repeated QR decomposition (Benettin, Galgani, Giorgilli and Strelcyn)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import ArrayLike, as_count, require_memory
from ..core.precision import cast
from ..core.scalarize import CARRIED
from ..rollout.free import as_starts, coast, is_bounded, require_bounded
from ..systems.flow import Flow
from ..systems.section import Section
from ..systems.system import System, as_system

# Between two decompositions, no two directions of a flow should part by more than e to this power.
_SPREAD = 5.0


def lyapunov(
    system: System, start: ArrayLike = None, steps: int = 10_000, discard: int = 200
) -> Array:
    """All the Lyapunov exponents, largest first: `(d,)`, or `(n, d)` for a batch of starts.

    They are per unit of time for a flow, and per step for a map or a section. Their sampling error
    falls as one over the square root of `steps`; the spread over a batch of starts measures it.

    Args:
        system: Any system.
        start: By default the system's own.
        steps: How many steps to average over.
        discard: How many steps to run first, for the orbit and the directions to settle.

    Example:
        >>> print(f"{cx.lyapunov(cx.systems.Logistic())[0]:.2f}")  # ln 2
        0.69
    """
    starts, single = as_starts(as_system(system), start)
    counts = as_count("steps", steps), as_count("discard", discard, least=0)
    size = starts.shape[1] ** 2
    require_memory("The Jacobian", 80.0 * size, "a full spectrum is for smaller systems")
    system.audit(starts)
    shared = cast(system), *(map(np.int32, counts) if batch.is_eager() else counts)
    if single:
        exponents, bounded, inaccurate = batch.run(_spectrum, *shared, cast(starts[0]))
    else:
        width = 4 * batch.FEW if system.continuous else batch.COSTLY
        exponents, bounded, inaccurate = batch.over_batch(
            _spectrum, shared, (cast(starts),), width, size
        )
    require_bounded(bounded, inaccurate)
    return jax.device_put(exponents)


def _spectrum(system: System, steps: Any, discard: Any, start: Array) -> tuple:
    if isinstance(system, Section):
        return _of_section(system, steps, discard, start)
    pieces: Any = 1
    unit: Any = 1.0
    if isinstance(system, Flow):
        unit = system.dt
        if system.substeps is None:
            pieces = _pieces(system, start)
            system = system.sampled(system.dt / pieces)

    def step(index: Array, carry: tuple) -> tuple:
        state, frame, total, inaccurate = carry

        def advance(state: Array) -> tuple:
            sample = system.advance(state, index)
            return sample.state, sample

        jacobian, sample = jax.jacfwd(advance, has_aux=True)(state)
        frame, growth = _orthonormal(jacobian @ frame)
        inaccurate |= sample.inaccurate is not None and sample.inaccurate
        return sample.state, frame, jnp.where(index < first, 0, total + jnp.log(growth)), inaccurate

    size, zeros = len(start), jnp.zeros_like(start)
    frame = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0].astype(start.dtype)
    first, init = discard * pieces, (start, frame, zeros, jnp.bool_(False))
    state, _, total, flag = lanes.repeat(step, init, first + steps * pieces)
    bounded = is_bounded(state, start)
    exponents = -jnp.sort(-total) / (steps * unit)
    return jnp.where(bounded & ~flag, exponents, jnp.nan), bounded, flag


def _orthonormal(matrix: Array) -> tuple[Array, Array]:
    """Q, and the size of R's diagonal. LAPACK's call would cost more than a small matrix's sums."""
    if matrix.size > CARRIED:
        q, r = jnp.linalg.qr(matrix)
        return q, jnp.abs(jnp.diagonal(r))
    columns: list[Array] = []
    lengths = []
    for column, spare in zip(
        matrix.T, np.cos(np.arange(matrix.size) ** 2).reshape(matrix.shape), strict=True
    ):
        spare = spare.astype(matrix.dtype)
        for earlier in columns:
            column, spare = (v - jnp.sum(v * earlier) * earlier for v in (column, spare))
        lengths.append(jnp.sqrt(jnp.sum(column * column)))
        # A direction that the Jacobian wipes out is replaced.
        column = jnp.where(lengths[-1] > 0, column, spare)
        columns.append(column / jnp.where(lengths[-1] > 0, lengths[-1], jnp.linalg.norm(spare)))
    return jnp.stack(columns, axis=1), jnp.stack(lengths)


def _pieces(flow: Flow, start: Array) -> Array:
    """How many parts to cut a sample into, from a measure of the rates that no units change."""

    def add(index: Array, carry: tuple) -> tuple:
        state, total = carry
        rates = jax.jacfwd(flow.velocity, 1)(index * flow.dt, state)
        spread = jnp.abs(jnp.trace(rates)) + jnp.sqrt(jnp.abs(jnp.sum(rates * rates.T)))
        return coast(flow, state, index, 1)[0], total + spread / 32

    spread = lanes.repeat(add, (start, jnp.zeros((), start.dtype)), 32)[1]
    return jnp.clip(jnp.nan_to_num(jnp.ceil(spread * flow.dt / _SPREAD)), 1, 1000).astype(np.int32)


def _of_section(section: Section, steps: Any, discard: Any, start: Array) -> tuple:
    """The flow's exponents without its zero, times the mean time of a return.

    One return can contract by more than a float resolves, so its own Jacobian will not do.
    """

    def add(_: Array, carry: tuple) -> tuple:
        sample = section.advance(carry[0])
        return sample.state, carry[1] + sample.elapsed

    _, total = lanes.repeat(add, (start, jnp.zeros((), start.dtype)), steps)
    mean = total / steps
    flow = section.flow.sampled(jnp.where(mean > 0, mean, section.flow.dt))
    exponents, bounded, inaccurate = _spectrum(flow, steps, discard, section.lift(start))
    rest = jnp.delete(exponents, jnp.argmin(jnp.abs(exponents)), assume_unique_indices=True)
    return rest * mean, bounded & jnp.isfinite(mean), inaccurate
