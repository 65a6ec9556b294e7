"""The Matérn 5/2 kernel, and the choice of its lengths by the marginal likelihood.

A feature's `rate` is one over its length, and the kernel sees features times their rates.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from guidejax.problem.spacing import squared_distances

ITERATIONS = 40  # Of L-BFGS.
LEAST_NOISE = 1e-5  # Of the signal's variance. With less, float32 cannot evaluate the mean.
LOG_RATE_BOUNDS, LOG_NOISE_BOUNDS = (-7, 3), (np.log(LEAST_NOISE), 7)
LOG_RATE_VARIANCE = 2  # Of a weak prior, which keeps the lengths sane on few runs.
FIRST_NOISE, MAX_FIRST_NOISE = 0.03, 10  # That of the leading output. Fainter ones start noisier.
# Principal components of one curve are far from independent, so they count as at most so many.
INDEPENDENT_OUTPUTS = 3


class Hyperparameters(NamedTuple):
    """Output c has the covariance `signal[c] * (kernel + noise[c] * I)`."""

    rates: Float[np.ndarray, " features"]
    noise: Float[np.ndarray, " c"]
    signal: Float[np.ndarray, " c"]


def matern(squared: Any, xp: ModuleType) -> Any:
    """(1 + s + s²/3) exp(−s), with s = √5 r, from the squared distance r²."""
    s = xp.sqrt(5 * squared + 1e-12)
    return (1 + s + s**2 / 3) * xp.exp(-s)


def nystrom_basis(
    inputs: Float[np.ndarray, "n features"], anchors: Float[np.ndarray, "m features"], jitter: float
) -> tuple[Float[np.ndarray, "n m"], Float[np.ndarray, "m m"]]:
    """A basis B with B Bᵀ ≈ the inputs' kernel, and W with B = kernel(inputs, anchors) W.

    A process is then a linear regression on B, with standard normal weights. It is exact if every
    input is an anchor.
    """
    values, vectors = np.linalg.eigh(matern(squared_distances(anchors, anchors), np))
    whiten = vectors / np.sqrt(np.maximum(values, 0) + jitter)
    return matern(squared_distances(inputs, anchors), np) @ whiten, whiten


def tune(
    features: Float[np.ndarray, "n features"],
    outputs: Float[np.ndarray, "n c"],
    importance: Float[np.ndarray, " c"],
    iterations: int = ITERATIONS,
    rates: Float[np.ndarray, " features"] | None = None,
) -> Hyperparameters:
    """The most likely hyperparameters for standardised outputs, searched from any given `rates`.

    The outputs share their rates, in which each counts by its `importance`.
    """
    count, width = features.shape
    weights = importance / importance.sum() * min(len(importance), INDEPENDENT_OUTPUTS)
    start = np.append(
        np.full(width, _usual_log_rate(width)) if rates is None else np.log(rates),
        np.log(np.minimum(FIRST_NOISE * importance[0] / importance, MAX_FIRST_NOISE)),
    )
    # In these units the faint outputs' noise levels converge as fast as the rest.
    unit = np.append(np.ones(width), weights**-0.5)
    bounds = np.array([LOG_RATE_BOUNDS] * width + [LOG_NOISE_BOUNDS] * len(weights)) / unit[:, None]

    def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient, _ = marginal_cost(x * unit, features, outputs, weights)
        return value / count, gradient * unit / count

    options = {"maxiter": iterations, "ftol": 1e-5}
    found = scipy.optimize.minimize(cost, start / unit, jac=True, bounds=bounds, options=options)
    logs = unit * found.x
    signal = marginal_cost(logs, features, outputs, weights)[2]
    return Hyperparameters(np.exp(logs[:width]), np.exp(logs[width:]), signal)


def marginal_cost(
    logs: Float[np.ndarray, " features+c"],
    features: Float[np.ndarray, "n features"],
    outputs: Float[np.ndarray, "n c"],
    weights: Float[np.ndarray, " c"],
) -> tuple[float, Float[np.ndarray, " features+c"], Float[np.ndarray, " c"]]:
    """Minus the log posterior of the log rates and log noises, its gradient, and the best signals.

    For an output y, let A = K + noise I. The best signal is yᵀA⁻¹y / n, and the cost is then
    (n log signal + log det A) / 2. With a = A⁻¹y / √signal, its derivative by A is
    (A⁻¹ − a aᵀ) / 2. The kernel's derivative by r² is −(5/6) (1 + s) exp(−s).

    One eigendecomposition of K gives every output's A⁻¹. The gradient is written out because JAX
    would compile afresh for each number of runs, which takes longer than the whole search.
    """
    count, width = features.shape
    inputs, noise = features * np.exp(logs[:width]), np.exp(logs[width:])
    squared = squared_distances(inputs, inputs)
    values, vectors = np.linalg.eigh(matern(squared, np))
    inverse = 1 / (np.maximum(values, 0)[:, None] + noise)  # The eigenvalues of each A⁻¹.
    rotated = vectors.T @ outputs
    signal = (rotated**2 * inverse).mean(0) + 1e-12
    costs = (count * np.log(signal) - np.log(inverse).sum(0)) / 2

    a, s = vectors @ (rotated * inverse) / np.sqrt(signal), np.sqrt(5 * squared)
    twice_by_kernel = (vectors * (inverse @ weights)) @ vectors.T - (a * weights) @ a.T
    by_squared = twice_by_kernel * (1 + s) * np.exp(-s) * (-5 / 12)
    by_rates = 4 * (by_squared.sum(1) @ inputs**2 - (inputs * (by_squared @ inputs)).sum(0))
    by_noise = noise * (inverse.sum(0) - (a**2).sum(0)) / 2

    unusual = logs[:width] - _usual_log_rate(width)
    value = costs @ weights + unusual @ unusual / (2 * LOG_RATE_VARIANCE)
    return value, np.append(by_rates + unusual / LOG_RATE_VARIANCE, weights * by_noise), signal


def _usual_log_rate(features: int) -> float:
    """At this rate, two typical designs lie about one length apart, however many the features."""
    return -0.5 * np.log(features) - 0.5
