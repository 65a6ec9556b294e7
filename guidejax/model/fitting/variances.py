"""Weighing several variances, so that their sum explains the errors that were seen."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize

MAX_POINTS = 256  # Of a longer curve, so many are enough.
HEAVY_TAIL = 8  # In Laplace scales. Past this, an error's size no longer counts in full.
TYPICAL = 0.75  # The quantile of the errors that counts as typical.
LEAST_ERROR = 1e-4  # In the runs' standard deviations. Float32 can promise no less.
FIRST_LOG_GAINS = -12, 5  # The range in which a gain starts. A term may be all 0.
# How far a log gain may fall and rise from where every term has an equal share.
MAX_FALL, MAX_RISE = 6, 3
# The first term, the ensemble's spread, alone grows away from the runs. So it keeps some weight.
SPREAD_FALL, LEAST_LOG_SPREAD_GAIN = 2, -1


def typical_errors(errors: Float[np.ndarray, "n k"]) -> Float[np.ndarray, " k"]:
    return np.maximum(np.quantile(abs(errors), TYPICAL, axis=0), LEAST_ERROR)


def some_points(unit: Float[np.ndarray, " k"], most: int) -> Int[np.ndarray, " m"]:
    """Evenly spaced indices of the points where `unit` is not 0."""
    indices = np.flatnonzero(unit)
    return indices[:: math.ceil(len(indices) / most)]


def fit_gains(
    errors: Float[np.ndarray, "n k"],
    terms: Float[np.ndarray, "terms n k"],
    unit: Float[np.ndarray, " k"],
    log_bounds: list[tuple[float, float]] | None = None,
) -> Float[np.ndarray, " terms"]:
    """The gains g under which the errors are likeliest, if their variance is Σ gᵢ² termᵢ.

    `unit` puts the points in one unit. By default any term may take any share.
    """
    indices = some_points(unit, MAX_POINTS)
    scale = unit[indices] / unit.max()
    errors = (errors[:, indices] * scale).ravel()
    terms = (terms[..., indices] * scale**2).reshape(len(terms), -1).astype(float)
    equal_share = np.log(np.mean(errors**2) / len(terms) + 1e-24) - np.log(terms.mean(1) + 1e-24)
    start = (equal_share / 2).clip(*FIRST_LOG_GAINS)
    log_bounds = log_bounds or _wide_bounds(start)
    start = start.clip(*np.transpose(log_bounds))

    def cost(log_gains: np.ndarray) -> tuple[float, np.ndarray]:
        squares = np.exp(2 * log_gains)
        variance = squares @ terms + 1e-30
        losses, by_log_std = _losses(errors, variance)
        return losses.mean(), squares * (terms @ (by_log_std / variance)) / len(errors)

    return np.exp(minimize(cost, start, jac=True, bounds=log_bounds, options={"ftol": 1e-6}).x)


def _wide_bounds(start: Float[np.ndarray, " terms"]) -> list[tuple[float, float]]:
    spread = max(start[0] - SPREAD_FALL, LEAST_LOG_SPREAD_GAIN), max(start[0], 0) + MAX_RISE
    return [spread, *((own - MAX_FALL, own + MAX_RISE) for own in start[1:])]


def _losses(errors: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minus the log likelihood, log σ + T log(1 + z / T) with z = √2 |e| / σ, and its derivative.

    The derivative is by log σ. This is Laplace's likelihood with heavier tails, which is led
    neither by outliers nor by errors of exactly zero.
    """
    z = abs(errors) * np.sqrt(2 / variance)
    losses = np.log(variance) / 2 + HEAVY_TAIL * np.log1p(z / HEAVY_TAIL)
    return losses, 1 - z / (1 + z / HEAVY_TAIL)
