"""The Poincaré section of a flow, as a system in its own right."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import batch, lanes
from ..core.checks import (
    ChaosError,
    as_count,
    as_number,
    as_state,
    is_traced,
    require_choice,
    require_type,
)
from ..core.precision import cast, in_float64
from ..core.types import ArrayLike, Numbers
from .flow import Flow, tightened
from .integrate import Cursor, differentiable
from .system import Sample, System, replaced

# The share of the tolerance that one step may use, of the hundred or so in a return.
_STEP_SHARE = 3e-3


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
        normal: ArrayLike | None = None,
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
            self.start = _first_crossing(self.stamped(len(flow.start) - 1))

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
        return _return(self.of(self.flow.explicit(lifted)), lifted, force)

    def of(self, flow: Flow) -> "Section":
        """The same plane, through another flow."""
        return replaced(self, flow=flow)

    def with_params(self, params: Any) -> "Section":
        return self.of(self.flow.with_params(params))

    def refined(self, tolerance: Any) -> "Section":
        return self.of(self.flow.refined(tolerance))

    def precise(self) -> "Section":
        return self.of(self.flow.precise())

    def stamped(self, dimension: int) -> "Section":
        return self.of(self.flow.stamped(dimension + 1))

    @in_float64
    def audited(self, states: Numbers, index: int = 0) -> "Section":
        if not batch.is_eager():
            return self
        # A return that all but grazes the plane is sensitive in itself, so the median decides.
        return self.of(tightened(self.flow, self.of, states, 0, np.median))

    def require_accuracy(self, inaccurate: Numbers, dimension: int) -> None:
        self.flow.require_accuracy(inaccurate, dimension + 1)

    def __repr__(self) -> str:
        if is_traced(self):
            return "Section(traced)"
        plane = f"s[{self.component}] = {self.offset:g}"
        if self.slopes is not None:
            plane += f" + {self.slopes} · the rest"
        return f"Section({self.flow}, {plane}, {'upwards' if self.sign > 0 else 'downwards'})"


@differentiable
def _return(probed: bool, section: Section, state: Array, force: Any) -> Sample:
    """The next crossing after the flow's `state`."""
    integrator = section.flow.integrator(state, 0, force, section.height)
    if integrator.survey.driven:
        raise ChaosError(
            "A section needs an autonomous flow, and this one reads the time. With `dt` set to "
            "the period of its drive, the flow is already its own stroboscopic map."
        )
    floats = jnp.finfo(state.dtype)

    def is_above(at: Cursor) -> Array:
        return at.point.approach.reading.jumps[0]  # type: ignore[union-attr]

    def go_on(carry: tuple[Cursor, Array]) -> tuple[Cursor, Array]:
        at, returned = carry
        to = integrator.attempt(at, np.sqrt(floats.max), _STEP_SHARE)
        # A start that rounding has put just below the plane has not yet left it.
        crosses = ~is_above(at) & is_above(to) & (to.point.time > floats.eps**0.5 * at.step_size)
        return to._replace(step_size=jnp.where(crosses, 0, to.step_size)), returned | crosses

    init = integrator.begin(probed), jnp.bool_(False)
    (end, _, _), returned = lanes.while_any(lambda carry: carry[0].step_size > 0, go_on, init)
    # An orbit that got nowhere was too stiff, or slid. One that got far or blew up never returns.
    early = (end.time < integrator.span) | end.approach.stalled  # type: ignore[union-attr]
    stuck = ~returned & early & ~integrator.has_blown_up(end)
    state = jnp.where(returned | stuck, end.state, jnp.nan)
    size = integrator.resolved_size(end)
    return Sample(section.project(state), end.time, stuck, section.project(size))


def _first_crossing(section: Section) -> Numbers:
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
    return _return(section, start, None).state
