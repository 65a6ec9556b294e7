"""Fitting a `Sizing` to held-out errors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from guidejax.model.fitting.jump_place import fit_place_widening
from guidejax.model.fitting.variances import fit_gains, typical_errors
from guidejax.model.sizing import Sizing, branch_errors, variance_levels
from guidejax.surrogates.base import Moments, Runs

# A term is averaged over a stretch of the curve, since an error is seldom just where it shows.
POINTS_A_STRETCH, MAX_STRETCHES = 3, 40
COMPONENTS, COMPONENT_RUNS = 4, 256  # Of the predicted curves, and the runs that they come from.
ROUNDS = 2  # The designs' factors and the terms' gains each depend on the other.
MAX_RATIO = 4  # A run's error counts as at most so many times what was expected.
EXTREME_SHARE = 0.01  # No design gets a factor beyond those of all but this share of the runs.

SWEEPS = 12  # Of the regression.
USUAL_EFFECT = 0.015  # The scale of the prior on a coefficient.
FIRST_PRECISION, CONSTANT_PRECISION = 10.0, 1e-3  # Of that prior, which leaves the constant free.
LEAST_DISPERSION = 0.01  # The variance of the ratios about their fit.
MAX_LEVERAGE = 0.9


def fit_sizing(
    held: Runs, moments: Moments, varies: Bool[np.ndarray, " k"]
) -> tuple[Sizing, Moments]:
    """The model of the errors of these held-out predictions, and the predictions sized by it.

    Each run's factor is the one that the regression gives without that run. The guards against
    a search are left out of those predictions. The calibration would undo them, and would pay for
    a wider place with narrower errors along the rest of the curve.
    """
    errors = branch_errors(held.responses, moments) * varies
    sizing = _unfitted(held, moments, varies)
    moments = sizing.raised(moments)
    inputs = sizing.inputs(held.features, moments)
    scale = np.where(inputs.std(0) > 1e-6, inputs.std(0), np.inf)
    sizing = replace(sizing, standard=np.stack([inputs.mean(0), 1 / scale]))
    regressors = sizing.regressors(held.features, moments)

    log_factors = np.zeros(len(errors))
    for _ in range(ROUNDS):
        sizing, expected = _fit_terms(sizing, moments, errors / np.exp(log_factors)[:, None])
        size, expected_size = (np.linalg.norm(x * sizing.unit, axis=1) for x in (errors, expected))
        ratios = size / expected_size + 1e-12
        effects, log_factors, optimism = _regress(regressors, ratios, held.groups)

    least, _, most = limits = np.quantile(log_factors, [EXTREME_SHARE, 0.5, 1 - EXTREME_SHARE])
    sizing = replace(sizing, effects=effects, log_factors=limits, optimism=np.asarray(optimism))
    sizing = replace(sizing, place=fit_place_widening(held, moments))
    return sizing, sizing.sized(moments, log_factors.clip(least, most))


def _unfitted(held: Runs, moments: Moments, varies: Bool[np.ndarray, " k"]) -> Sizing:
    """The parts that the predictions alone settle."""
    unit, axes, later = held.emphasis * varies, np.zeros((COMPONENTS, len(varies))), np.zeros(0)
    leading = np.linalg.svd(moments.mean[:COMPONENT_RUNS] * unit, full_matrices=False)[2]
    axes[: len(leading)] = leading[:COMPONENTS]
    return Sizing(
        unit=unit,
        centre=(held.centre - held.centre.mean()) * held.emphasis / held.scale,
        levels=np.median(variance_levels(moments, unit), axis=(1, 2)),
        hats=_hats(len(unit)),
        axes=axes,
        place=None,
        **dict.fromkeys(
            ("floor", "gains", "standard", "effects", "log_factors", "optimism"), later
        ),
    )


def _hats(points: int) -> Float[np.ndarray, "stretches k"]:
    count = int(np.clip(points // POINTS_A_STRETCH, 1, MAX_STRETCHES))
    places = np.linspace(0, count - 1, points)
    return np.maximum(1 - abs(places - np.arange(count)[:, None]), 0)


def _fit_terms(
    sizing: Sizing, moments: Moments, errors: Float[np.ndarray, "n k"]
) -> tuple[Sizing, Float[np.ndarray, "n k"]]:
    """The sizing with its floor and its gains, and the standard deviations that they give."""
    sizing = replace(sizing, floor=typical_errors(errors))
    terms = np.stack(sizing.variance_terms(moments))
    gains = fit_gains(errors, terms, sizing.unit)
    return replace(sizing, gains=gains), np.sqrt(np.tensordot(gains**2, terms, 1))


class _Regression(NamedTuple):
    """The coefficients, each run's fitted log ratio without that run, and `Sizing.optimism`."""

    effects: Float[np.ndarray, " regressors"]
    left_out: Float[np.ndarray, " n"]
    optimism: float


def _regress(
    regressors: Float[np.ndarray, "n regressors"],
    ratios: Float[np.ndarray, " n"],
    groups: Int[np.ndarray, " n"],
) -> _Regression:
    """A Gamma regression with a log link, by iteratively reweighted least squares.

    Each coefficient has a Student-t prior, so that most stay near 0 and a real one is not held
    back. Its precision is updated with each sweep, as in automatic relevance determination.
    """
    x, fitted = regressors.astype(float), np.full(len(ratios), np.log(ratios.mean()))
    _, group, counts = np.unique(groups, return_inverse=True, return_counts=True)
    share = 1 / counts[group]  # The runs of a group err together, and count as one.
    precision = np.full(x.shape[1], FIRST_PRECISION)
    for _ in range(SWEEPS):
        residuals = np.minimum(ratios / np.exp(fitted), MAX_RATIO) - 1
        weights, working = share / max(np.mean(residuals**2), LEAST_DISPERSION), fitted + residuals
        precision[0] = CONSTANT_PRECISION
        covariance = np.linalg.inv((x.T * weights) @ x + np.diag(precision))
        effects = covariance @ (x.T @ (weights * working))
        fitted = x @ effects
        precision = (2 - precision * covariance.diagonal()) / (effects**2 + USUAL_EFFECT**2)

    variances = ((x @ covariance) * x).sum(1)
    leverage = np.minimum(variances * weights / share, MAX_LEVERAGE)
    left_out = fitted - leverage / (1 - leverage) * (working - fitted)
    # The optimism is the fit's standard error. It is less where the fit varies by over two of
    # those, since a search then follows the real effect and not the error.
    error = np.sqrt(variances.mean())
    return _Regression(effects, left_out, float(error * min(1, 2 * error / (fitted.std() + 1e-9))))
