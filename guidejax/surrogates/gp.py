"""A Gaussian process on the curves' principal components, for small or noisy data."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, PRNGKeyArray

from guidejax.errors import require_count
from guidejax.problem.spacing import farthest_first, squared_distances
from guidejax.runtime.seeds import generator
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor, Runs, Surrogate

TUNING_RUNS = 300
CLEAR_TREND = 5  # Standard errors.
REPLICATE_SPREAD = 0.3  # In standard deviations of a feature.
LEAST_NOISE = 1e-5  # Of the signal's variance. With less, float32 cannot evaluate the mean.


@stored_as("gp settings")
class GP(Surrogate):
    """A Matérn 5/2 process with a length for each feature, and a noise level for each component.

    Args:
        components: The most principal components of the curves to model.
        inducing: Past this many runs, that many of them become inducing points.
        steps: The most L-BFGS iterations on the marginal likelihood.
    """

    components: int = 32
    inducing: int = 384
    steps: int = 40

    def __check_init__(self) -> None:
        require_count("components", self.components, 1, 1024)
        require_count("inducing", self.inducing, 2, 8192)
        require_count("steps", self.steps)

    def train(self, runs: Runs, key: PRNGKeyArray) -> "TrainedGP":
        return self.retrain(runs, key, None)

    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: "TrainedGP | None") -> "TrainedGP":
        rng, runs = generator(key), _merge_replicates(runs)
        centre = runs.responses.mean(0)
        curves = (runs.responses - centre) * runs.emphasis
        axes = _principal_axes(curves, self.components, rng)
        size = np.maximum((curves @ axes.T).std(0), 1e-12)
        scores = curves @ axes.T / size
        tuning = rng.permutation(len(scores))[:TUNING_RUNS]
        start = None if previous is None else previous.rates
        rates, noise, signal = _tune(runs.features[tuning], scores[tuning], size, self.steps, start)

        # Bayesian linear regression on Nyström features, which is exact if every run induces.
        inputs = runs.features * rates
        anchors = inputs[farthest_first(inputs, self.inducing)]
        values, vectors = np.linalg.eigh(matern(squared_distances(anchors, anchors), np))
        whiten = vectors / np.sqrt(np.maximum(values, 0) + 0.1 * LEAST_NOISE)
        basis = matern(squared_distances(inputs, anchors), np) @ whiten
        noise = noise + max(1 - (basis**2).sum(1).mean(), 0)
        rotation, precision, weights = _solve(basis, scores, noise)
        rotated = basis @ rotation
        left_out = (scores - rotated @ weights) / np.maximum(1 - rotated**2 @ (1 / precision), 1e-3)
        if (trust := _trust(runs.features, np.linalg.norm(left_out * size, axis=1))) is not None:
            rotation, precision, weights = _solve(trust * basis, trust * scores, noise)
        whiten = whiten @ rotation
        loadings = axes * size[:, None] / runs.emphasis
        unexplained = (runs.responses - centre - scores @ loadings).var(0)
        explained = 1 - noise / precision
        # Zeros change no prediction, and let fits to nearby sizes share their compiled code.
        m = min(1 << (len(anchors) - 1).bit_length(), self.inducing)
        c = min(max(1 << (len(size) - 1).bit_length(), 16), self.components, len(centre))
        return TrainedGP(
            _padded(rates),
            _padded(anchors, m),
            _padded(whiten, m, m),
            *(_padded(array, m, c) for array in (weights, explained)),
            *(_padded(array, c) for array in (signal, noise, loadings)),
            *map(_padded, (centre, unexplained)),
        )


@stored_as("gp")
class TrainedGP(Predictor):
    rates: Float[Any, " features"]
    anchors: Float[Any, "m features"]
    whiten: Float[Any, "m m"]
    weights: Float[Any, "m components"]
    explained: Float[Any, "m components"]
    signal: Float[Any, " components"]
    noise: Float[Any, " components"]
    loadings: Float[Any, "components k"]
    centre: Float[Any, " k"]
    unexplained: Float[Any, " k"]

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        with jax.default_matmul_precision("highest"):
            squared = ((features * self.rates - self.anchors) ** 2).sum(-1)
            basis = matern(squared, jnp) @ self.whiten
            mean = self.centre + basis @ self.weights @ self.loadings
            doubt = self.signal * jnp.maximum(1 - basis**2 @ self.explained, 1e-7)
            noise = (self.signal * self.noise) @ self.loadings**2 + self.unexplained
        # The doubt grows away from the runs. As spread, calibration cannot trade it for a constant.
        return Moments(mean, jnp.sqrt(noise + 1e-12), jnp.sqrt(doubt)[:, None] * self.loadings)


def _solve(
    basis: Float[np.ndarray, "n m"],
    scores: Float[np.ndarray, "n c"],
    noise: Float[np.ndarray, " c"],
) -> tuple[Float[np.ndarray, "m m"], Float[np.ndarray, "m c"], Float[np.ndarray, "m c"]]:
    """The rotation that makes the weights independent, and then their precisions and means."""
    strengths, rotation = np.linalg.eigh(basis.T @ basis)
    precision = np.maximum(strengths, 0)[:, None] + noise
    return rotation, precision, rotation.T @ (basis.T @ scores) / precision


def _trust(
    features: Float[np.ndarray, "n features"], errors: Float[np.ndarray, " n"]
) -> Float[np.ndarray, "n 1"] | None:
    """One over each run's relative noise, if the errors clearly grow with some feature."""
    logs = np.log(errors + 0.1 * np.median(errors) + 1e-12)
    logs, features = logs - logs.mean(), features - features.mean(0)
    norms = np.linalg.norm(features, axis=0) * np.linalg.norm(logs)
    if not (clear := abs(logs @ features) * len(logs) ** 0.5 > CLEAR_TREND * norms).any():
        return None
    noise = np.exp(features[:, clear] @ np.linalg.lstsq(features[:, clear], logs)[0])
    return np.sqrt(np.mean(noise**2)) / noise[:, None]


def _merge_replicates(runs: Runs) -> Runs:
    """One mean run for each group whose designs all but coincide.

    They share their specimen's luck, which the process would otherwise take for fine detail.
    """
    _, first, group = np.unique(runs.groups, return_index=True, return_inverse=True)
    apart = abs(runs.features - runs.features[first[group]]).max(1) > REPLICATE_SPREAD
    labels = np.where(np.isin(group, group[apart]), np.arange(len(group)), first[group])
    _, first, merged, counts = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) == len(group):
        return runs
    averaging = scipy.sparse.csr_array((1 / counts[merged], (merged, np.arange(len(merged)))))
    return runs.take(first)._replace(
        features=averaging @ runs.features, responses=averaging @ runs.responses
    )


def _padded(array: np.ndarray, *sizes: int) -> np.ndarray:
    padded = np.zeros(sizes + array.shape[len(sizes) :], np.float32)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def matern(squared: Any, xp: ModuleType) -> Any:
    distance = xp.sqrt(5 * squared + 1e-12)
    return (1 + distance + distance**2 / 3) * xp.exp(-distance)


def _principal_axes(curves: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    if min(curves.shape) > max(256, 2 * most):
        _, values, axes = scipy.sparse.linalg.svds(curves, most, rng=rng)
    else:
        _, values, axes = np.linalg.svd(curves, full_matrices=False)
    order = np.argsort(-values)[:most]
    return axes[order[values[order] >= 1e-4 * values.max()]]


def tune_rates(
    features: Float[np.ndarray, "n features"], values: Float[np.ndarray, " n"]
) -> Float[np.ndarray, " features"]:
    """The inverse lengths with which a process explains these values best."""
    scores = (values - values.mean()) / (values.std() or 1)
    return _tune(features, scores[:, None], np.ones(1), GP.steps, None)[0]


def _tune(
    features: np.ndarray, scores: np.ndarray, size: np.ndarray, steps: int, rates: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inverse lengths, and each component's noise ratio and signal variance.

    One eigendecomposition serves all components, and gives the exact gradient in closed form.
    """
    count, width = features.shape
    # The components share their lengths, so those that carry the curve get the most say.
    say = size / size.sum() * min(len(size), 3)
    usual = -0.5 * np.log(width) - 0.5

    def cost(logs: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        inputs, noise = features * np.exp(logs[:width]), np.exp(logs[width:])
        squared = squared_distances(inputs, inputs)
        values, vectors = np.linalg.eigh(matern(squared, np))
        inverse = 1 / (np.maximum(values, 0)[:, None] + noise)
        rotated = vectors.T @ scores
        signal = (rotated**2 * inverse).mean(0) + 1e-12
        total = (count * np.log(signal) - np.log(inverse).sum(0)) / 2
        solved = vectors @ (rotated * inverse) / np.sqrt(signal)
        by_kernel = (vectors * (inverse @ say)) @ vectors.T - (solved * say) @ solved.T
        distance = np.sqrt(5 * squared)
        by_squared = by_kernel * (1 + distance) * np.exp(-distance) * (-5 / 12)
        by_rates = 4 * (by_squared.sum(1) @ inputs**2 - (inputs * (by_squared @ inputs)).sum(0))
        by_noise = noise * (inverse.sum(0) - (solved**2).sum(0)) / 2
        away = logs[:width] - usual  # A weak prior keeps the lengths sane on few runs.
        return total @ say + away @ away / 4, np.append(by_rates + away / 2, say * by_noise), signal

    first = np.full(width, usual) if rates is None else np.log(rates)
    start = np.append(first, np.log(np.minimum(0.03 * size[0] / size, 10)))
    bounds = [(-7, 3)] * width + [(np.log(LEAST_NOISE), 7)] * len(size)
    # In these units the faint components' noise levels converge as fast as the rest.
    unit = np.append(np.ones(width), say**-0.5)

    def scaled_cost(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope, _ = cost(x * unit)
        return value / count, slope * unit / count

    limits = np.array(bounds) / unit[:, None]
    options = {"maxiter": steps, "ftol": 1e-5}
    logs = (
        unit
        * scipy.optimize.minimize(
            scaled_cost, start / unit, jac=True, bounds=limits, options=options
        ).x
    )
    return np.exp(logs[:width]), np.exp(logs[width:]), cost(logs)[2]
