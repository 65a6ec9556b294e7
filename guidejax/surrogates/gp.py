"""A Gaussian process on the curves' principal components, for small or noisy data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, PRNGKeyArray

from guidejax.errors import require_count
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.seeds import generator
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor, Runs, Surrogate
from guidejax.surrogates.matern import ITERATIONS, LEAST_NOISE, matern, nystrom_basis, tune

TUNING_RUNS = 300  # The cost of tuning grows with the cube of this.
CLEAR_TREND = 5  # In standard errors: the correlation with a feature from which noise follows it.
REPLICATE_SPREAD = 0.3  # In standard deviations of a feature. A wider group is not merged.
FAINTEST_COMPONENT = 1e-4  # Of the leading one's size.
FULL_SVD_UP_TO = 256  # Runs or points. Beyond that, an iterative method is faster.
LEAST_PADDED_COMPONENTS = 16
JITTER = 0.1 * LEAST_NOISE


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
    steps: int = ITERATIONS

    def __check_init__(self) -> None:
        require_count("components", self.components, 1, 1024)
        require_count("inducing", self.inducing, 2, 8192)
        require_count("steps", self.steps)

    def train(self, runs: Runs, key: PRNGKeyArray) -> TrainedGP:
        return self.retrain(runs, key, None)

    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: TrainedGP | None) -> TrainedGP:
        rng, runs = generator(key), _merge_replicates(runs)
        centre, loadings, scores, sizes = _principal_components(runs, self.components, rng)
        some = rng.permutation(len(scores))[:TUNING_RUNS]
        start = None if previous is None else previous.rates
        rates, noise, signal = tune(runs.features[some], scores[some], sizes, self.steps, start)

        inputs = runs.features * rates
        anchors = inputs[farthest_first(inputs, self.inducing)]
        basis, whiten = nystrom_basis(inputs, anchors, JITTER)
        # The share of the signal that the anchors cannot represent counts as noise.
        noise = noise + max(1 - (basis**2).sum(1).mean(), 0)
        fit = _regress(basis, scores, noise)
        errors = np.linalg.norm(fit.left_out_errors(basis, scores) * sizes, axis=1)
        if (run_weights := _inverse_noise(runs.features, errors)) is not None:
            fit = _regress(run_weights * basis, run_weights * scores, noise)

        # Zeros change no prediction, and let fits to nearby sizes share their compiled code.
        m = min(_power_of_two(len(anchors)), self.inducing)
        c = max(_power_of_two(len(sizes)), LEAST_PADDED_COMPONENTS)
        c = min(c, self.components, len(centre))
        return TrainedGP(
            rates=_padded(rates),
            anchors=_padded(anchors, m),
            whiten=_padded(whiten @ fit.rotation, m, m),
            weights=_padded(fit.weights, m, c),
            explained=_padded(1 - noise / fit.precision, m, c),
            signal=_padded(signal, c),
            noise=_padded(noise, c),
            loadings=_padded(loadings, c),
            centre=_padded(centre),
            unexplained=_padded((runs.responses - centre - scores @ loadings).var(0)),
        )


@stored_as("gp")
class TrainedGP(Predictor):
    """A curve is `centre + scores @ loadings`, and each score is a process.

    With b = kernel(design, anchors) @ whiten, the scores have the mean `b @ weights` and the
    variance `signal * (1 - b² @ explained)`.

    Attributes:
        rates: One over each feature's length.
        anchors: The inducing points: features times their rates.
        noise: Each score's variance from run to run, over its `signal`.
        unexplained: The variance at each point that lies outside the components.
    """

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
            variance = self.signal * jnp.maximum(1 - basis**2 @ self.explained, 1e-7)
            noise = (self.signal * self.noise) @ self.loadings**2 + self.unexplained
        # The scores' variance grows away from the runs. As `spread`, it cannot be traded for a
        # constant by the calibration.
        return Moments(mean, jnp.sqrt(noise + 1e-12), jnp.sqrt(variance)[:, None] * self.loadings)


class _Regression(NamedTuple):
    """The posterior of a linear regression, in a `rotation` of the basis that makes it diagonal."""

    rotation: Float[np.ndarray, "m m"]
    precision: Float[np.ndarray, "m c"]
    weights: Float[np.ndarray, "m c"]

    def left_out_errors(
        self, basis: Float[np.ndarray, "n m"], scores: Float[np.ndarray, "n c"]
    ) -> Float[np.ndarray, "n c"]:
        """Each run's error if it were left out, which is its residual over 1 − its leverage."""
        rotated = basis @ self.rotation
        leverage = rotated**2 @ (1 / self.precision)
        return (scores - rotated @ self.weights) / np.maximum(1 - leverage, 1e-3)


def _regress(
    basis: Float[np.ndarray, "n m"],
    scores: Float[np.ndarray, "n c"],
    noise: Float[np.ndarray, " c"],
) -> _Regression:
    eigenvalues, rotation = np.linalg.eigh(basis.T @ basis)
    precision = np.maximum(eigenvalues, 0)[:, None] + noise
    return _Regression(rotation, precision, rotation.T @ (basis.T @ scores) / precision)


def _principal_components(
    runs: Runs, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The mean curve, the components' loadings, the runs' standardised scores, and their sizes."""
    centre = runs.responses.mean(0)
    curves = (runs.responses - centre) * runs.emphasis
    if min(curves.shape) > max(FULL_SVD_UP_TO, 2 * most):
        _, values, axes = scipy.sparse.linalg.svds(curves, most, rng=rng)
    else:
        _, values, axes = np.linalg.svd(curves, full_matrices=False)
    order = np.argsort(-values)[:most]
    axes = axes[order[values[order] >= FAINTEST_COMPONENT * values.max()]]
    sizes = np.maximum((curves @ axes.T).std(0), 1e-12)
    return centre, axes * sizes[:, None] / runs.emphasis, curves @ axes.T / sizes, sizes


def _inverse_noise(
    features: Float[np.ndarray, "n features"], errors: Float[np.ndarray, " n"]
) -> Float[np.ndarray, "n 1"] | None:
    """One over each run's relative noise, if the errors clearly grow with some feature."""
    logs = np.log(errors + 0.1 * np.median(errors) + 1e-12)  # An error near 0 is only luck.
    logs, features = logs - logs.mean(), features - features.mean(0)
    norms = np.linalg.norm(features, axis=0) * np.linalg.norm(logs)
    if not (clear := abs(logs @ features) * len(logs) ** 0.5 > CLEAR_TREND * norms).any():
        return None
    noise = np.exp(features[:, clear] @ np.linalg.lstsq(features[:, clear], logs)[0])
    return np.sqrt(np.mean(noise**2)) / noise[:, None]


def _merge_replicates(runs: Runs) -> Runs:
    """One mean run for each group whose designs all but coincide.

    They share their specimen's own error, which the process would otherwise take for fine detail.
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


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _padded(array: np.ndarray, *sizes: int) -> np.ndarray:
    """In float32, with zeros that bring its leading axes to these sizes."""
    padded = np.zeros(sizes + array.shape[len(sizes) :], np.float32)
    padded[tuple(map(slice, array.shape))] = array
    return padded
