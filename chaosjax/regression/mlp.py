"""A small neural network: smooth, cheap in any dimension, and the easiest model to tune."""

import dataclasses
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ..core import batch
from ..core.checks import as_count, as_rng
from ..core.memory import require_memory
from ..core.records import record
from ..core.types import Numbers
from .regressor import Regressor, Teacher, scale_of

# States in one step of Adam, which is few enough for a step to take well under a millisecond.
_BATCH = 256


@record("perceptron", "weights biases origin scale unit")
class Perceptron(eqx.Module):
    """`unit * net((state - origin) / scale)`, with `x / √(1 + x²)` between the layers."""

    weights: tuple[Numbers, ...]
    biases: tuple[Numbers, ...]
    origin: Numbers
    scale: Numbers
    unit: Numbers

    def __call__(self, state: Array) -> Array:
        x = (state - self.origin) / self.scale
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = x @ weights + biases
            # As tanh, at a fraction of its cost in float64.
            x = x / jnp.sqrt(1 + x * x)
        return self.unit * (x @ self.weights[-1] + self.biases[-1])

    def tunable(self, bound: Numbers | None) -> dict[str, Numbers | float | None]:
        """The layers, whose inputs and outputs are of order one."""
        return {"weights": 1.0, "biases": 1.0}

    def __repr__(self) -> str:
        return f"MLP of {' × '.join(str(len(biases)) for biases in self.biases[:-1])} units"


@dataclasses.dataclass(frozen=True)
class MLP(Regressor):
    """A multilayer perceptron, fitted by Adam. Its last layer begins at zero.

    So with a hold that acts alone as the teacher, it does nothing, and is ready for `cx.tune`.

    Args:
        width, depth: The units in a hidden layer, and the count of those layers.
        iterations: Steps of Adam, on 256 states each.
    """

    width: int = 32
    depth: int = 2
    iterations: int = 5000

    def __post_init__(self) -> None:
        as_count("iterations", self.iterations)
        size = as_count("depth", self.depth, most=100) * as_count("width", self.width) ** 2
        require_memory(f"An MLP of {size:,} weights", 64.0 * size, "lower `width`")

    def fit(self, teacher: Teacher, states: np.ndarray, key: Array) -> Perceptron:
        controls = teacher(states)
        rng = as_rng(key)
        sizes = [states.shape[1], *[int(self.width)] * int(self.depth)]
        weights = [rng.normal(0, 1.5 / a**0.5, (a, b)) for a, b in itertools.pairwise(sizes)]
        biases = [rng.normal(0, 0.7, size) for size in sizes[1:]]
        last = np.zeros((sizes[-1], controls.shape[1]))
        unit = np.sqrt(np.mean(controls**2, axis=0))
        layers = (*weights, last), (*biases, last[0])
        model = Perceptron(
            *layers, states.mean(axis=0), scale_of(states), np.where(unit > 0, unit, 1)
        )
        if not unit.any():
            return model
        return jax.tree.map(
            np.asarray, batch.run(_trained, model, states, controls, key, int(self.iterations))
        )


def _trained(model: Perceptron, x: Array, y: Array, key: Array, iterations: int) -> Perceptron:
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, iterations))

    def with_layers(layers: tuple) -> Perceptron:
        return dataclasses.replace(model, weights=layers[0], biases=layers[1])

    def loss(layers: tuple, rows: Array) -> Array:
        return jnp.mean(((jax.vmap(with_layers(layers))(x[rows]) - y[rows]) / model.unit) ** 2)

    def update(index: Array, carry: tuple) -> tuple:
        rows = jax.random.randint(jax.random.fold_in(key, index), (_BATCH,), 0, len(x))
        changes, state = optimiser.update(jax.grad(loss)(carry[0], rows), carry[1])
        return optax.apply_updates(carry[0], changes), state

    layers = model.weights, model.biases
    return with_layers(lax.fori_loop(0, iterations, update, (layers, optimiser.init(layers)))[0])
