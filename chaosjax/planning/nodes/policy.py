"""A network's controller in which every node looks one step ahead for itself."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PyTree

from ...core import lanes
from ...core.records import record
from ...core.types import Control, Index, Levels, Numbers, Scalar, State
from ...goals.orbit import Orbit
from ...regression.table import Lookup
from ...rollout.controller import Controller, Tunable
from ...rollout.live import live
from ...systems.actuators import Kick, stopped_at
from ...systems.network import Network


@record("nodewise", "goal actuator network value shift controls limits offsets isolated")
class Nodewise(Controller):
    """Each node takes the kick that leaves it the fewest steps to go, given its neighbours' mean.

    It first expects the neighbours to run free or be held, and then to take the kicks that they
    chose on that basis. So a node's kick depends on nodes at most two edges away. For a periodic
    goal the nodes also count the steps, which keeps them in one phase.

    Attributes:
        value: A node's steps to go, from its state plus `shift` times the phase.
        controls: The kicks that a node tries, beside that which lands on the goal.
        limits: The bounds, which are zero where nothing is kicked.
        offsets: At each point of the goal, the kick that cancels the coupling term of neighbours
            whose mean is one unit off the goal.
        isolated: The nodes that have no neighbours, if any, and the `value` of their own map.
    """

    goal: Orbit
    actuator: Kick
    network: Network
    value: Lookup
    shift: Levels
    controls: Float[Numbers, "k d"]
    limits: Float[Numbers, "nodes d"]
    offsets: Float[Numbers, "p d d"]
    isolated: tuple[Int[Numbers, " some"], Lookup] | None

    @property
    def costly(self) -> bool:
        return True

    def init(self, observation: State) -> Array | None:
        return self.goal.first_phase(float)

    @live
    def step(self, memory: Array | None, observation: State) -> tuple[Array | None, Control]:
        states = jnp.reshape(observation, self.limits.shape)
        phase: Index = 0 if memory is None else memory
        ahead: Index = 0 if memory is None else self.goal.after(phase)
        first, here, there = (self.goal.point(p)[: states.shape[1]] for p in (0, phase, ahead))
        node, space, coupling = self.network.node, self.network.node.space, self.network.coupling
        reach, offset = jnp.abs(self.controls).max(axis=0), lanes.take(self.offsets, phase)

        def kicked(state: State, limits: State, u: State) -> tuple[State, State]:
            u = lanes.clip(u, -limits, limits)
            u = u if space.domain is None else stopped_at(space.edges(state), state, u)
            return u, node.advance(space.wrapped(state + u)).state

        def rate(value: Lookup, state: State) -> Scalar:
            """Within a kick of the goal, nearer is better, and any such state beats all others."""
            distance = lanes.norm(space.difference(state, there) / reach)
            place = space.beside(state, first)
            steps = value(place if memory is None else place + ahead * self.shift).reshape(())
            return jnp.where(distance < 1, distance / 2, 0.5 + steps).astype(state.dtype)

        def expect(state: State, limits: State) -> State:
            direct = space.difference(here, state)
            return kicked(state, limits, jnp.where(jnp.all(jnp.abs(direct) <= reach), direct, 0))[1]

        def choose(value: Lookup, coupled: int, state: State, limits: State, mean: State) -> tuple:
            def tried(u: State) -> tuple[State, Scalar]:
                u, image = kicked(state, limits, u)
                return u, rate(value, image + coupled * coupling * space.difference(mean, image))

            correction = coupled * offset @ space.difference(mean, there)
            best, least = tried(space.difference(here, state) - correction)
            for number in range(len(self.controls)):
                u, score = tried(self.controls[number])
                better = score < least
                best, least = jnp.where(better, u, best), jnp.where(better, score, least)
            return kicked(state, limits, lanes.stored(best))

        def each_node(function: Callable, *arguments: Array) -> PyTree:
            return jax.vmap(lambda *own: lanes.call(function, *own))(*arguments)

        def planned() -> Array:
            images = each_node(expect, states, self.limits)
            for _ in range(2):
                given = states, self.limits, self.network.graph.mean(images, space)
                u, images = each_node(partial(choose, self.value, 1), *given)
                if self.isolated is not None:
                    nodes, value = self.isolated
                    own = (lanes.take(each, nodes) for each in given)
                    u_own, images_own = each_node(partial(choose, value, 0), *own)
                    u, images = u.at[nodes].set(u_own), images.at[nodes].set(images_own)
            return u

        # Once every node can land on the goal, that is what each would choose.
        direct = space.difference(here, states)
        landing = jnp.all(jnp.abs(direct) <= self.limits)
        u = jnp.where(landing, direct, lanes.if_any(~landing, planned))
        return None if memory is None else jnp.asarray(ahead), self.actuator.select(u.ravel())

    def tunable(self) -> Tunable:
        return {}

    def __repr__(self) -> str:
        return f"Nodewise({self.network.nodes:,} nodes, {self.actuator!r})"
