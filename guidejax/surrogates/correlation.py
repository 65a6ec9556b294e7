"""The paper's correlation along a curve, exp(−γ Δs²) (Eq. 1), and its fit (Eq. 2)."""

import numpy as np
import scipy
from jaxtyping import Float

MAX_NODES = 256  # Of a longer curve, so many points stand for the rest.
LOG_GAMMAS = np.arange(-7.0, 12)  # From a constant error to white noise, on a standardised grid.


def fit_gamma(grid: Float[np.ndarray, " k"], curves: Float[np.ndarray, "n k"]) -> float:
    """The γ whose covariance is nearest to that of the curves, in the Frobenius norm."""
    nodes = _nodes(grid)
    covariance = np.atleast_2d(np.cov(curves[:, nodes].T))
    scales = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    apart = (grid[nodes, None] - grid[nodes]) ** 2

    def distance(log_gamma: float) -> float:
        return float(np.linalg.norm(scales * np.exp(-np.exp(log_gamma) * apart) - covariance))

    start = min(LOG_GAMMAS, key=distance)
    return float(np.exp(scipy.optimize.minimize_scalar(distance, bounds=(start - 1, start + 1)).x))


def kernel_samples(grid: Float[np.ndarray, " k"], gamma: float) -> Float[np.ndarray, "m k"]:
    """Rows whose Gram matrix is the kernel: exactly, or by Nyström's method on a long grid."""
    nodes = _nodes(grid)
    across = np.exp(-gamma * (grid[nodes, None] - grid).astype(float) ** 2)
    values, vectors = np.linalg.eigh(across[:, nodes])
    kept = values > 1e-9 * values[-1]
    return (vectors[:, kept] / np.sqrt(values[kept])).T @ across


def _nodes(grid: np.ndarray) -> np.ndarray:
    return np.linspace(0, len(grid) - 1, min(len(grid), MAX_NODES)).round().astype(int)
