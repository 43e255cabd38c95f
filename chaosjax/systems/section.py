"""The Poincaré section of a flow, as a system in its own right."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import batch, lanes
from ..core.checks import (
    ArrayLike,
    ChaosError,
    Numbers,
    as_count,
    as_number,
    as_state,
    is_traced,
    require_choice,
    require_type,
)
from ..core.precision import cast, in_float64
from .flow import Flow, audit_against
from .integrate import MAX_STEPS, Cursor, Integrator, differentiable
from .system import Sample, System

# The share of the tolerance that one step may use, of the hundred or so in a return.
_STEP_SHARE = 1e-3
_NEWTON_STEPS = 4


class Section(System):
    """The return map of an autonomous flow to a plane.

    A state has one component less than the flow's: the plane's `component` (for an oblique plane,
    the one with the largest `normal`) is left out. `lift` and `project` convert. Kicks, forces,
    bounds and tolerances all refer to these coordinates, and a force or a knob is held for the
    whole return. A section always chooses its own integration steps.

    An orbit that does not return within 20,000 integration steps comes back as NaN, and
    `simulate` flags it as escaped.

    Args:
        flow: The flow.
        component, value: The plane `state[component] = value`.
        normal: In place of `component`, the plane `normal · state = value`.
        direction: +1 counts the crossings at which that left side grows, and -1 the others.
    """

    flow: Flow
    component: int = eqx.field(static=True)
    # The plane is `state[component] = offset + slopes · the rest`; `sign` orients its crossings.
    offset: Numbers
    slopes: Numbers | None
    sign: Numbers
    start: Numbers | None

    def __init__(
        self,
        flow: Flow,
        component: int | None = None,
        value: ArrayLike = 0.0,
        direction: int = 1,
        *,
        normal: ArrayLike = None,
    ) -> None:
        require_type("flow", flow, Flow, "a cx.Flow")
        if (component is None) == (normal is None):
            raise ChaosError("A section needs one plane: pass either `component` or `normal`.")
        require_choice("direction", direction, (1, -1), "1 or -1")
        if flow.dimension == 1:
            raise ChaosError("A section needs a flow of two dimensions or more.")
        lead, self.slopes = 1.0, None
        if normal is None:
            self.component = as_count("component", component, 0, (flow.dimension or 2**31) - 1)
        else:
            normal = as_state("normal", normal, flow.dimension)
            if not normal.any():
                raise ChaosError("`normal` must not be zero.")
            self.component = int(np.argmax(np.abs(normal)))
            lead = normal[self.component]
            self.slopes = -np.delete(normal, self.component) / lead
        self.offset = as_number("value", value) / np.asarray(lead)
        self.sign = np.asarray(direction * np.sign(lead))
        self.flow, self.start = flow.adaptive(), None
        if flow.start is not None:
            self.start = _first_crossing(self)

    @property  # type: ignore[misc]
    def params(self) -> Any:  # type: ignore[override]
        return self.flow.params

    @property  # type: ignore[misc]
    def domain(self) -> tuple[Numbers, Numbers] | None:  # type: ignore[override]
        if self.flow.domain is None:
            return None
        low, high = (edge if edge.size == 1 else self.project(edge) for edge in self.flow.domain)
        return low, high

    @property
    def continuous(self) -> bool:
        return True

    def project(self, states: Any) -> Numbers:
        """The section's coordinates of the flow's states, along the last axis."""
        states = states if is_traced(states) else np.asarray(states)
        return states[..., np.delete(np.arange(states.shape[-1]), self.component)]

    def lift(self, states: Any) -> Array:
        """The flow's states on the plane that have these coordinates, along the last axis."""
        states = jnp.atleast_1d(jnp.asarray(states))
        return self._with_component(states, self._level(states))

    def height(self, state: Any) -> Any:
        """A signed distance of the flow's state from the plane, which a crossing makes positive."""
        return self.sign * (state[..., self.component] - self._level(self.project(state)))

    def _level(self, rest: Any) -> Any:
        return self.offset if self.slopes is None else self.offset + rest @ self.slopes

    def _with_component(self, rest: Array, value: Any) -> Array:
        missing = jnp.broadcast_to(value, rest.shape[:-1])[..., None]
        parts = rest[..., : self.component], missing, rest[..., self.component :]
        return jnp.concatenate([part for part in parts if part.size], axis=-1)

    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        force = None if force is None else self._with_component(force, 0)
        lifted = self.lift(state)
        return _return(
            self.of(self.flow.explicit(lifted)), lifted, jnp.zeros((), state.dtype), force
        )

    def of(self, flow: Flow) -> "Section":
        """The same plane, through another flow."""
        return eqx.tree_at(lambda section: section.flow, self, flow)

    def with_params(self, params: Any) -> "Section":
        return self.of(self.flow.with_params(params))

    def refined(self, tolerance: Any) -> "Section":
        return self.of(self.flow.refined(tolerance))

    def precise(self) -> "Section":
        return self.of(self.flow.precise())

    @in_float64
    def audit(self, states: Numbers) -> None:
        # A return that all but grazes the plane is sensitive in itself, so the median decides.
        if batch.is_eager():
            tolerance, size = self.flow.tolerance, np.abs(self.offset)
            audit_against(
                self.refined(tolerance / 100), self, tolerance, states, size, np.nanmedian
            )

    def __repr__(self) -> str:
        if is_traced(self):
            return "Section(traced)"
        plane = f"s[{self.component}] = {self.offset:g}"
        if self.slopes is not None:
            plane += f" + {self.slopes} · the rest"
        return f"Section({self.flow}, {plane}, {'upwards' if self.sign > 0 else 'downwards'})"


class _Search(NamedTuple):
    """An integration that stops before the step that crosses. That step's size is `bracket`."""

    at: Cursor
    height: Array
    rate: Array
    bracket: Array
    beyond: Array  # The height after it.


@differentiable
def _return(probed: bool, section: Section, state: Array, height: Array, force: Any) -> Sample:
    """The next crossing after the flow's `state`, which is `height` above the plane."""
    integrator = section.flow.integrator(state, 0, force)
    horizon = jnp.sqrt(jnp.finfo(state.dtype).max)

    def rate(state: Array) -> Array:
        return jax.jvp(section.height, (state,), (integrator.field(height, state),))[1]

    def go_on(search: _Search) -> _Search:
        at, g0, r0 = search[:3]
        to = integrator.attempt(at, horizon, _STEP_SHARE)
        h, g1, r1 = to.time - at.time, section.height(to.state), rate(to.state)
        # A step may cross the plane twice if its two end tangents meet on the other side.
        apex = g0 + r0 * (g1 - g0 - r1 * h) / (r0 - r1)
        twice = (h > 1e-4 * at.time) & (r0 * r1 < 0) & (apex * g1 < 0) & (g0 * g1 >= 0)
        crosses = (h > 0) & (g0 < 0) & (g1 >= 0)
        again = lax.stop_gradient(jnp.where(crosses | (to.step_size == 0), 0, h / 2))
        stay = search._replace(
            at=at._replace(step_size=again, attempts=to.attempts),
            bracket=jnp.where(crosses, h, search.bracket),
            beyond=jnp.where(crosses, g1, search.beyond),
        )
        move = search._replace(at=to, height=jnp.where(h > 0, g1, g0), rate=r1)
        return jax.tree.map(lambda a, b: jnp.where(twice | crosses, a, b), stay, move)

    zero = jnp.zeros_like(height)
    search = _Search(integrator.begin(probed), height, rate(state), zero, zero)
    search = lanes.while_any(lambda search: search.at.step_size > 0, go_on, search)

    state, time = _on_plane(section, integrator, search, rate)
    returned = search.bracket > 0
    # Out of steps, an orbit that got nowhere was too stiff, and one that got far never returns.
    stuck = ~returned & (search.at.attempts > MAX_STEPS) & (search.at.time < integrator.span)
    return Sample(section.project(jnp.where(returned | stuck, state, jnp.nan)), time, stuck)


def _on_plane(section: Section, integrator: Integrator, search: _Search, rate: Any) -> tuple:
    """The state and the time of the crossing, by Newton's method inside its step."""
    at, bracket = search.at, search.bracket

    def improve(_: Array, carry: tuple) -> tuple:
        guess, low, high, _, _ = carry
        state = integrator.step(at.time, at.time + guess, at.state, at.memory)[0]
        height = section.height(state)
        low, high = jnp.where(height < 0, guess, low), jnp.where(height < 0, high, guess)
        better = guess - height / rate(state)
        better = jnp.where((better >= low) & (better <= high), better, (low + high) / 2)
        return *lax.stop_gradient((better, low, high)), guess, state

    share = search.height / jnp.where(bracket > 0, search.height - search.beyond, 1)
    guess, bracket = lax.stop_gradient((bracket * share, bracket))
    init = guess, jnp.zeros_like(guess), bracket, guess, at.state
    *_, guess, state = lanes.repeat(improve, init, _NEWTON_STEPS)
    # This last correction also carries the derivative of the crossing time.
    late = section.height(state) / jnp.where(rate(state) == 0, jnp.inf, rate(state))
    return state - late * integrator.field(at.time, state), at.time + guess - late


def _first_crossing(section: Section) -> Numbers:
    if section.flow.is_driven(section.flow.start):
        raise ChaosError(
            "A section needs an autonomous flow, and this one reads the time. With `dt` set to "
            "the period of its drive, the flow is already its own stroboscopic map."
        )
    start = batch.run(_from_start, cast(section))
    if is_traced(start):
        return lax.stop_gradient(start)
    if np.isnan(start).any():
        raise ChaosError(
            "The orbit from the flow's `start` never crosses this plane in this direction. "
            "Choose a plane that cuts the attractor."
        )
    return np.asarray(start, float)


def _from_start(section: Section) -> Array:
    start = jnp.asarray(section.flow.start)
    section = section.of(section.flow.explicit(start))
    return _return(section, start, section.height(start), None).state
