"""Fitting the size of the errors."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from guidejax.model.sizing import Sizing, _levels, branch_errors
from guidejax.surrogates.base import Moments, Runs

OUTLIER = 8  # In σ. Past this, an error's size no longer counts in full.
MAX_POINTS = 256  # Of a longer curve, so many are enough to weigh the signs.
MAX_STRETCHES = 40  # A sign is averaged over a stretch, as an error is seldom just where it shows.
POINTS_A_STRETCH = 3
COMPONENTS = 4  # Of the predicted curve, as inputs of the regression.
USUAL_EFFECT = 0.015  # The prior's scale for an input's effect on the log of the factor.
SWEEPS = 12
LARGEST_RATIO = 4  # An error counts as at most so many times what was expected.
EXTREME_SHARE = (
    0.01  # No design gets a factor beyond those of all but this share of the held-out runs.
)


def fit_sizing(held: Runs, moments: Moments, varies: np.ndarray) -> tuple[Sizing, Moments]:
    """The model of the errors of these held-out predictions, and the predictions sized by it.

    Each run's factor is the one that the regression gives without that run.
    """
    unit, errors = held.emphasis * varies, branch_errors(held.responses, moments) * varies
    centre = (held.centre - held.centre.mean()) * held.emphasis / held.scale
    axes = np.zeros((COMPONENTS, len(unit)))
    leading = np.linalg.svd(moments.mean[:MAX_POINTS] * unit, full_matrices=False)[2][:COMPONENTS]
    axes[: len(leading)] = leading
    blank = np.zeros(0)
    levels = np.median(_levels(moments, unit), axis=(1, 2))
    sizing = Sizing(unit, centre, blank, levels, _hats(len(unit)), blank, axes, *[blank] * 4)
    moments = sizing.unflattered(moments)
    log_factor = np.zeros(len(errors))
    # The factors and the weights of the signs each depend on the other.
    for _ in range(2):
        even = errors / np.exp(log_factor)[:, None]
        sizing = replace(sizing, floor=typical_errors(even))
        signs = sizing.signs(moments)
        inputs = sizing.inputs(held.features, moments)
        scale = np.where(inputs.std(0) > 1e-6, inputs.std(0), np.inf)
        standard = np.stack([inputs.mean(0), 1 / scale])
        sizing = replace(sizing, gains=fit_gains(even, np.stack(signs), unit), standard=standard)
        expected = np.sqrt(np.tensordot(sizing.gains**2, np.stack(signs), 1))
        ratios = _ratios(abs(errors) / expected, (expected * unit) ** 2)
        terms = sizing.terms(held.features, moments)
        effects, log_factor, optimism = _regress(terms, ratios, held.groups)
    least, _, most = seen = np.quantile(log_factor, [EXTREME_SHARE, 0.5, 1 - EXTREME_SHARE])
    sizing = replace(sizing, effects=effects, log_factors=seen, optimism=np.asarray(optimism))
    return sizing, sizing.sized(moments, signs, log_factor.clip(least, most))


def deciding(size: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
    """A weight for each point. Where a curve is all but certain, no band is decided."""
    return np.minimum((size + 1e-30) / (size.mean(1, keepdims=True) + 1e-30), 1)


def typical_errors(errors: Float[np.ndarray, "n k"]) -> Float[np.ndarray, " k"]:
    return np.maximum(np.quantile(abs(errors), 0.75, axis=0), 1e-4)


def _surprise(errors: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minus the log likelihood, and its derivative by the log of the standard deviation.

    It is Laplace's, with heavier tails: led neither by outliers nor by errors of exactly zero.
    """
    score = abs(errors) * np.sqrt(2 / variance)
    value = np.log(variance) / 2 + OUTLIER * np.log1p(score / OUTLIER)
    return value, 1 - score / (1 + score / OUTLIER)


def fit_gains(
    errors: Float[np.ndarray, "n k"],
    variances: Float[np.ndarray, "parts n k"],
    unit: Float[np.ndarray, " k"],
    bounds: list[tuple[float, float]] | None = None,
) -> Float[np.ndarray, " parts"]:
    """The factors under which the sum of the variances explains the errors best.

    `bounds` are on their logarithms. By default each part may take any share, and the first, the
    spread, keeps some: it alone grows away from the runs.
    """
    columns = np.flatnonzero(unit)[:: -(-np.count_nonzero(unit) // MAX_POINTS)]
    scale = unit[columns] / unit.max()
    errors = (errors[:, columns] * scale).ravel()
    parts = (variances[..., columns] * scale**2).reshape(len(variances), -1).astype(float)
    even = np.log(np.mean(errors**2) / len(parts) + 1e-24) - np.log(parts.mean(1) + 1e-24)
    start = (even / 2).clip(-12, 5)
    if bounds is None:
        bounds = [
            (max(start[0] - 2, -1), max(start[0], 0) + 3),
            *((s - 6, s + 3) for s in start[1:]),
        ]
    start = start.clip(*np.transpose(bounds))
    weights = deciding(np.sqrt(np.exp(2 * start) @ parts).reshape(-1, len(columns))).ravel()
    weights /= weights.sum()

    def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
        squares = np.exp(2 * logs)
        variance = squares @ parts + 1e-30
        value, slope = _surprise(errors, variance)
        return weights @ value, squares * (parts @ (weights * slope / variance))

    return np.exp(minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x)


def _ratios(
    scores: Float[np.ndarray, "n k"], weights: Float[np.ndarray, "n k"]
) -> Float[np.ndarray, " n"]:
    """Each run's root mean square score. A few wild points, as beside a jump, do not rule it."""
    typical = np.average(np.sqrt(scores), axis=1, weights=weights, keepdims=True) ** 2
    capped = np.minimum(scores, LARGEST_RATIO * typical)
    return np.sqrt(np.average(capped**2, axis=1, weights=weights)) + 1e-12


def _hats(points: int) -> Float[np.ndarray, "stretches k"]:
    count = int(np.clip(points // POINTS_A_STRETCH, 1, MAX_STRETCHES))
    places = np.linspace(0, count - 1, points)
    return np.maximum(1 - abs(places - np.arange(count)[:, None]), 0)


def _regress(
    terms: Float[np.ndarray, "n terms"], ratios: Float[np.ndarray, " n"], groups: np.ndarray
) -> tuple[Float[np.ndarray, " terms"], Float[np.ndarray, " n"], float]:
    """A Gamma regression's effects, its fit of each log ratio without that run, and `optimism`.

    Each effect has a Student-t prior, so that most stay near 0 and a real one is not held back.
    """
    terms, fitted = terms.astype(float), np.full(len(ratios), np.log(ratios.mean()))
    _, group, counts = np.unique(groups, return_inverse=True, return_counts=True)
    share = 1 / counts[group]  # The runs of a group err together, and count as one.
    precision = np.full(terms.shape[1], 10.0)
    for _ in range(SWEEPS):
        residuals = np.minimum(ratios / np.exp(fitted), LARGEST_RATIO) - 1
        weights, working = share / max(np.mean(residuals**2), 0.01), fitted + residuals
        precision[0] = 1e-3
        covariance = np.linalg.inv((terms.T * weights) @ terms + np.diag(precision))
        effects = covariance @ (terms.T @ (weights * working))
        fitted = terms @ effects
        precision = (2 - precision * covariance.diagonal()) / (effects**2 + USUAL_EFFECT**2)
    variances = ((terms @ covariance) * terms).sum(1)
    leverage = np.minimum(variances * weights / share, 0.9)
    left_out = fitted - leverage / (1 - leverage) * (working - fitted)
    # Where a real effect dwarfs the fit's error, a search follows the effect and not the error.
    error = np.sqrt(variances.mean())
    return effects, left_out, float(error * min(1, 2 * error / (fitted.std() + 1e-9)))
