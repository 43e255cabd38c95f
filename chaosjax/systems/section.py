"""The Poincaré section of a flow, as a system in its own right."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree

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
from ..core.modules import replaced
from ..core.precision import cast, in_float64
from ..core.types import ArrayLike, Flag, Index, Numbers, State
from .flow import Flow, tightened
from .integrate import Cursor, differentiable
from .space import Space
from .system import Sample, System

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
        component, value: The plane `state[component] = value`. If that component is an angle, the
            plane is crossed once in every turn.
        normal: In place of `component`, the plane `normal · state = value`.
        direction: +1 counts the crossings at which that left side grows, and -1 the others.

    Raises:
        ChaosError: If the orbit from the flow's `start` never crosses the plane, or an oblique
            plane leans on an angle.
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
            if np.count_nonzero(normal) > 1 and normal[list(flow.angles)].any():
                raise ChaosError(
                    "`normal` mixes an angle with other components, and such a plane does not meet "
                    "itself after a turn. Use the angle alone, or leave it out."
                )
            self.component = int(np.argmax(np.abs(normal)))
            lead = float(normal[self.component])
            self.slopes = -np.delete(normal, self.component) / lead
        self.offset = as_number("value", value) / np.asarray(lead)
        self.sign = np.asarray(direction * np.sign(lead))
        self.flow, self.start = flow.adaptive(), None
        if flow.start is not None:
            self.start = _first_crossing(self.stamped(len(flow.start) - 1))

    @property  # type: ignore[misc]
    def params(self) -> PyTree:  # type: ignore[override]
        return self.flow.params

    @property  # type: ignore[misc]
    def space(self) -> Space:  # type: ignore[override]
        return self.flow.space.without(self.component)

    @property
    def continuous(self) -> bool:
        return True

    def project(self, states: ArrayLike) -> Numbers:
        """From the flow's coordinates to the section's.

        Args:
            states: The flow's states, along the last axis.

        Returns:
            The same, without the plane's component.
        """
        array = jnp.asarray(states) if is_traced(states) else np.asarray(states)
        return array[..., np.delete(np.arange(array.shape[-1]), self.component)]

    def lift(self, states: ArrayLike) -> Array:
        """From the section's coordinates to the flow's.

        Args:
            states: The section's states, along the last axis.

        Returns:
            The flow's states on the plane that have these coordinates.
        """
        rest = jnp.atleast_1d(jnp.asarray(states))
        return self.flow.space.wrapped(self._with_component(rest, self._level(rest)))

    def offset_from_plane(self, states: Float[Numbers, "*n d"]) -> Float[Numbers, " *n"]:
        """The signed distance of the flow's states from the plane. A crossing makes it positive."""
        offset = states[..., self.component] - self._level(self.project(states))
        if self.component in self.flow.angles:
            low, high = self.flow.angles[self.component]
            offset = Space({0: high - low}).difference(offset[..., None], np.zeros(()))[..., 0]
        return self.sign * offset

    def _height(self, state: State) -> Array:
        """Like `offset_from_plane`, but with no jump. An angle's is also zero half a turn away."""
        if not self._half_turn():
            return self.offset_from_plane(state)
        return self.sign * jnp.sin(
            (state[self.component] - self.offset) * np.pi / self._half_turn()
        )

    def is_near_plane(self, states: Float[Numbers, "*n d"]) -> Flag | bool:
        """Whether a change of the offset's sign here is a crossing, and not half a turn off."""
        half = self._half_turn()
        return not half or abs(self.offset_from_plane(states)) < half / 2

    def _half_turn(self) -> float:
        """Half the period of the plane's component, or zero if that is no angle."""
        low, high = self.flow.angles.get(self.component, (0, 0))
        return (high - low) / 2

    def _level(self, rest: Numbers) -> Numbers:
        return self.offset if self.slopes is None else self.offset + rest @ self.slopes

    def _with_component(self, rest: Array, value: Numbers | float) -> Array:
        missing = jnp.broadcast_to(value, rest.shape[:-1])[..., None]
        parts = rest[..., : self.component], missing, rest[..., self.component :]
        return jnp.concatenate([part for part in parts if part.size], axis=-1)

    def advance(self, state: State, index: Index = 0, force: State | None = None) -> Sample:
        force = None if force is None else self._with_component(force, 0)
        lifted = self.lift(state)
        sample = _return(self.of(self.flow.explicit(lifted)), lifted, force)
        return sample._replace(state=self.space.wrapped(sample.state))

    def of(self, flow: Flow) -> Self:
        """The same plane, through another flow."""
        return replaced(self, flow=flow)

    def with_params(self, params: PyTree) -> Self:
        return self.of(self.flow.with_params(params))

    def refined(self, tolerance: Numbers | float) -> Self:
        return self.of(self.flow.refined(tolerance))

    def precise(self) -> Self:
        return self.of(self.flow.precise())

    def stamped(self, dimension: int) -> Self:
        return self.of(self.flow.stamped(dimension + 1))

    @in_float64
    def audited(self, states: Numbers, index: int = 0) -> Self:
        if not batch.is_eager():
            return self
        if self.flow.angles:
            self.flow.require_periodic_field(np.insert(states, self.component, self.offset, axis=1))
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
def _return(probed: bool, section: Section, state: State, force: State | None) -> Sample:
    """The next crossing after the flow's `state`."""
    integrator = section.flow.integrator(state, 0, force, section._height)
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
        crosses &= section.is_near_plane(to.point.state)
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
    return section.space.wrapped(_return(section, start, None).state)
