"""A network's controller in which every node looks one step ahead for itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core import lanes
from ..core.types import Numbers
from ..rollout.controller import Controller, live
from ..systems.actuators import Kick, stopped_at
from ..systems.network import Network
from ..systems.orbit import Orbit


class Nodewise(Controller):
    """Each node takes the kick that leaves it the fewest steps to go, given its neighbours' pull.

    It first expects the neighbours to run free or be held, and then to take the kicks that they
    chose on that basis. So a node's kick depends on nodes at most two edges away. For a periodic
    goal the nodes also count the steps, which keeps them in one phase.

    Attributes:
        value: A node's steps to go, from its state plus `shift` times the phase.
        controls: The `(k, d)` kicks that a node tries, beside that which lands on the goal.
        limits: `(nodes, d)`: the bounds, which are zero where nothing is kicked.
        offsets: `(p, d, d)`: at each point of the goal, the kick that cancels a unit of pull.
        isolated: The nodes that nothing pulls, if any, and the `value` of their own map.
    """

    goal: Orbit
    actuator: Kick
    network: Network
    value: Callable[[Array], Array]
    shift: Numbers
    controls: Numbers
    limits: Numbers
    offsets: Numbers
    isolated: tuple[Numbers, Callable[[Array], Array]] | None

    @property
    def costly(self) -> bool:
        return True

    def init(self, observation: Array) -> Array | None:
        return None if self.goal.period == 1 else jnp.int32(0)

    @live
    def step(self, memory: Any, observation: Array) -> tuple[Any, Array]:
        states = jnp.reshape(observation, self.limits.shape)
        phase: Any = 0 if memory is None else memory
        ahead: Any = 0 if memory is None else jnp.where(phase + 1 < self.goal.period, phase + 1, 0)
        here, there = (self.goal.point(p)[: states.shape[1]] for p in (phase, ahead))
        node, coupling = self.network.node, self.network.coupling
        reach, offset = jnp.abs(self.controls).max(axis=0), lanes.take(self.offsets, phase)

        def kicked(state: Array, limits: Array, u: Array) -> tuple[Array, Array]:
            u = lanes.clip(u, -limits, limits)
            u = u if node.domain is None else stopped_at(node.domain, state, u)
            return u, node.advance(state + u).state

        def rate(value: Callable, state: Array) -> Array:
            distance = lanes.norm((state - there) / reach)
            steps = value(state if memory is None else state + ahead * self.shift)
            return jnp.where(distance < 1, distance / 2, 0.5 + steps.reshape(())).astype(
                state.dtype
            )

        def expect(state: Array, limits: Array) -> Array:
            near = jnp.all(jnp.abs(here - state) <= reach)
            return kicked(state, limits, jnp.where(near, here - state, 0))[1]

        def choose(value: Callable, pulled: int, state: Array, limits: Array, pull: Array) -> tuple:
            def tried(u: Array) -> tuple[Array, Array]:
                u, image = kicked(state, limits, u)
                return u, rate(value, image + pulled * coupling * (pull - image))

            best, least = tried(here - state - pulled * offset @ (pull - there))
            for number in range(len(self.controls)):
                u, score = tried(self.controls[number])
                best, least = (
                    jnp.where(score < least, u, best),
                    jnp.where(score < least, score, least),
                )
            return kicked(state, limits, lanes.stored(best))

        def each_node(function: Callable, *arguments: Array) -> Any:
            return jax.vmap(lambda *own: lanes.call(function, *own))(*arguments)

        def planned() -> Array:
            images = each_node(expect, states, self.limits)
            for _ in range(2):
                given = states, self.limits, self.network.graph.mean(images)
                u, images = each_node(partial(choose, self.value, 1), *given)
                if self.isolated is not None:
                    nodes, value = self.isolated
                    own = each_node(
                        partial(choose, value, 0), *(lanes.take(x, nodes) for x in given)
                    )
                    u, images = u.at[nodes].set(own[0]), images.at[nodes].set(own[1])
            return u

        # Once every node can land on the goal, that is what each would choose.
        landing = jnp.all(jnp.abs(here - states) <= self.limits)
        u = jnp.where(landing, here - states, lanes.if_any(~landing, planned))
        return None if memory is None else ahead, self.actuator.select(u.ravel())

    def __repr__(self) -> str:
        return f"Nodewise({self.network.nodes:,} nodes, {self.actuator!r})"
