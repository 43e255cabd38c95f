"""Fitting a GP: GPJax tunes the kernel on a few samples, and SciPy gives the sparse weights."""

import warnings
from typing import TYPE_CHECKING, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import paramax
import scipy.linalg
from jax import Array
from jaxtyping import Float

from ..core import batch

with warnings.catch_warnings():
    # In a notebook GPJax warns about its progress bar, which we never show.
    warnings.filterwarnings("ignore", "IProgress not found")
    import gpjax as gpx

if TYPE_CHECKING:
    from gpjax.gps import ConjugateModel

# How many samples the kernel's hyperparameters are tuned on. Each step of the optimiser factorises
# their covariance matrix, at a cost that grows as the cube of this number.
_TUNING_POINTS = 500
# How many samples a sparse fit takes at a time, which bounds the size of its cross-covariance.
_BLOCK = 4096

Inputs: TypeAlias = Float[np.ndarray, "n d"]
Outputs: TypeAlias = Float[np.ndarray, "n m"]
Weights: TypeAlias = Float[np.ndarray, "centres m"]
Lengths: TypeAlias = Float[np.ndarray, " d"]


def posterior_mean(
    x: Inputs, y: Outputs, inducing: int | None, iterations: int
) -> tuple[Weights, Lengths]:
    """The weights and length scales of the mean, for standardised data in a random order.

    A sparse fit has weights for the first `inducing` inputs only.
    """
    model = batch.run(_tuned, x[:_TUNING_POINTS], y[:_TUNING_POINTS], iterations)
    weights = (
        _sparse_weights(model, x, y, inducing) if inducing else batch.run(_weights, model, x, y)
    )
    kernel = model.prior.kernel
    return np.asarray(weights) * np.asarray(kernel.variance), np.asarray(kernel.lengthscale)


def _tuned(x: Array, y: Array, iterations: int) -> "ConjugateModel":
    # The data are standardised, so the search begins at unit variance, with length scales and noise
    # of a tenth of the data's spread.
    kernel = gpx.kernels.Matern32(lengthscale=jnp.full(x.shape[1], 0.1), variance=jnp.ones(()))
    prior = gpx.gps.Prior(kernel=kernel, mean_function=gpx.mean_functions.Zero())
    model = prior * gpx.likelihoods.Gaussian(obs_stddev=jnp.asarray(0.1))
    return _smoothed(_optimised(model, x, y, optax.adam(0.1), iterations))


def smooth_mean(
    x: Inputs, y: Outputs, lengths: Lengths, inducing: int
) -> tuple[Float[np.ndarray, "centres d"], Weights, Lengths]:
    """The centres, weights and length scales of a sparse mean with a Gaussian kernel.

    `lengths` is where the search for the length scales begins. This is for smooth dynamics under
    little noise, which the Matérn kernel would need far more points to follow.
    """
    model = batch.run(_tuned_smooth, x[:_TUNING_POINTS], y[:_TUNING_POINTS], lengths)
    kernel = model.prior.kernel
    lengths = np.asarray(kernel.lengthscale)
    order = _spread_first(x / lengths, inducing)
    weights = _sparse_weights(model, x[order], y[order], inducing)
    return x[order[:inducing]], weights * np.asarray(kernel.variance), lengths


def _tuned_smooth(x: Array, y: Array, lengths: Array) -> "ConjugateModel":
    kernel = gpx.kernels.RBF(lengthscale=lengths, variance=jnp.ones(()))
    prior = gpx.gps.Prior(kernel=kernel, mean_function=gpx.mean_functions.Zero(), jitter=1e-10)
    model = prior * gpx.likelihoods.Gaussian(obs_stddev=jnp.asarray(0.02))
    # With its usual decay rates (0.9 and 0.999), Adam would take tiny steps for long after the huge
    # gradients of a poor first guess.
    adam = optax.adam(optax.cosine_decay_schedule(0.2, 120, 0.1), b1=0.7, b2=0.8)
    return _optimised(model, x, y, adam, 120)


def _spread_first(x: Inputs, count: int) -> np.ndarray:
    """An order of the rows whose first `count` are chosen by farthest-point sampling."""
    chosen, distances = [0], np.full(len(x), np.inf)
    for _ in range(count - 1):
        distances = np.minimum(distances, np.sum((x - x[chosen[-1]]) ** 2, axis=1))
        chosen.append(int(np.argmax(distances)))
    return np.append(chosen, np.setdiff1d(np.arange(len(x)), chosen))


def _optimised(
    model: "ConjugateModel",
    x: Array,
    y: Array,
    optimiser: optax.GradientTransformation,
    iterations: int,
) -> "ConjugateModel":
    """The model, with hyperparameters that maximise the marginal likelihood of the data."""

    def loss(model: "ConjugateModel", data: gpx.Dataset) -> Array:
        def likelihood(column: Array) -> Array:
            return gpx.objectives.conjugate_mll(model, gpx.Dataset(data.X, column[:, None]))

        # The columns share their inputs, so `vmap` factorises once.
        return -jax.vmap(likelihood)(data.y.T).sum()

    model, _ = gpx.fit(
        model=model,
        objective=loss,
        train_data=gpx.Dataset(x, y),
        optim=optimiser,
        num_iters=iterations,
        verbose=False,
    )
    return paramax.unwrap(model)


def _smoothed(model: "ConjugateModel") -> "ConjugateModel":
    """Raise the fitted noise variance towards 5% of the kernel's, by at most a factor of ten.

    The jumps of a teacher's control law are too rare to affect the likelihood, and a mean that
    follows them closely overshoots beside them. For a smooth teacher the fitted noise is almost
    zero, and so is ten times that.
    """
    noise = model.likelihood.obs_stddev**2
    raised = jnp.clip(0.05 * model.prior.kernel.variance, noise, 10 * noise)
    return eqx.tree_at(lambda m: m.likelihood.obs_stddev, model, jnp.sqrt(raised))


def _weights(model: "ConjugateModel", x: Array, y: Array) -> Array:
    def of_column(column: Array) -> Array:
        return model.condition(gpx.Dataset(x, column[:, None])).representer_weights.ravel()

    return jax.vmap(of_column, 1, 1)(y)


def _sparse_weights(model: "ConjugateModel", x: Inputs, y: Outputs, kept: int) -> Weights:
    """The collapsed posterior's weights, summed over blocks so that memory is not M × N."""
    kernel, inducing = model.prior.kernel, x[:kept]
    gram = np.asarray(batch.run(_covariance, kernel, inducing, inducing))
    root = scipy.linalg.cholesky(gram + model.prior.jitter * np.eye(kept), lower=True)
    normal = np.eye(kept) * (float(model.likelihood.obs_stddev) ** 2 + model.prior.jitter)
    moment = np.zeros((kept, y.shape[1]))
    for first in range(0, len(x), _BLOCK):
        cross = np.asarray(batch.run(_covariance, kernel, inducing, x[first : first + _BLOCK]))
        features = scipy.linalg.solve_triangular(root, cross, lower=True)
        normal += features @ features.T
        moment += features @ y[first : first + _BLOCK]
    return scipy.linalg.solve_triangular(root.T, np.linalg.solve(normal, moment))


def _covariance(kernel: gpx.kernels.AbstractKernel, left: Array, right: Array) -> Array:
    return kernel.cross_covariance(left, right)
