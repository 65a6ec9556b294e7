"""Calibrating a derived quantity on the held-out runs, each of which gives its true value.

A model is calibrated on bands, and that does not carry over. A predicted peak is too low, drawn
curves are rougher than true ones, and the errors near a limit may be unlike those elsewhere. So the
drawn margins are moved and scaled to match the runs that lie nearest to the limit, and the log odds
then get the same last correction as a band's.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import expit, logit

from guidejax.inverse.likelihood.smoothing import (
    LOGISTIC_RATE,
    Margins,
    deviations,
    typical_deviation,
)
from guidejax.model.calibration import fit_log_odds
from guidejax.problem.arrays import Values, namespace

LEAST_RUNS = 20  # With fewer, the draws are taken as they are.
NEAR_RUNS, NEAR_SHARE = 60, 0.25  # The runs nearest to the limit that count: at least so many.
LEAST_ERROR = 1e-3  # In the runs' standard deviations.
MOST_STRETCH = 2.0  # Times the gain. Draws that hardly differ get the rest as a kernel's width.
# The priors' means and standard deviations: of `bias`, `shift`, log `gain` and log `floor`.
PRIOR_MEANS, PRIOR_SPREADS = np.array([0.7, 0, 0, -1.5]), np.array([0.4, 0.3, 0.5, 1.0])
# Practice limits, in errors from the prediction. Most lie below it, as they do for a good design.
PRACTICE_LIMITS = np.array([-3, -2.4, -1.8, -1.3, -0.8, -0.3, 0.3, 1.0])
PRACTICE_SMOOTHING = 0.2
WIDEST_STEP = 3  # Times the usual one, for a quantity to count as moving in steps at its limit.


class Rehearsal(NamedTuple):
    """One margin in some runs: as predicted, as drawn, and as it was, or NaN if that is unknown."""

    predicted: Float[Any, "runs 1"]
    drawn: Float[Any, "runs n"]
    truth: Float[Any, "runs 1"]


class Correction(eqx.Module):
    """The true margin is p + bias × mean(e) + shift × s, with a spread of s = |(gain σ, floor)|.

    Here p is the predicted margin, e the drawn errors, and σ their spread. All are in `unit`s.

    Attributes:
        unit: How much the margin differs from run to run.
        offset: For a quantity that moves in steps, it puts the limit midway between two of them.
        error: The usual s.
        log_odds: The slope and the intercept of the last correction.
    """

    unit: Float[Any, ""]
    offset: Float[Any, ""]
    error: Float[Any, ""]
    bias: Float[Any, ""]
    shift: Float[Any, ""]
    gain: Float[Any, ""]
    floor: Float[Any, ""]
    log_odds: Float[Any, " 2"]

    @classmethod
    def none(cls, unit: float = 1.0) -> "Correction":
        return cls(*map(np.array, (unit, 0.0, 1.0, 1.0, 0.0, 1.0, 0.0, [1.0, 0.0])))

    def standardise(self, margins: Float[Values, "*n"]) -> Float[Values, "*n"]:
        return (margins + self.offset) / self.unit

    def __call__(self, predicted: Float[Values, "*r #n"], drawn: Float[Values, "*r n"]) -> Margins:
        xp, errors = namespace(drawn), drawn - predicted
        own = typical_deviation(errors)[..., None]
        variance = (self.gain * own) ** 2 + self.floor**2
        size = (variance + 1e-30) ** 0.5
        # The draws are stretched rather than blurred, which keeps how the limits go together.
        ratio = xp.minimum(self.floor / (self.gain * own + 1e-15), MOST_STRETCH)
        stretch = self.gain * xp.minimum((1 + ratio**2) ** 0.5, MOST_STRETCH)
        rest = xp.where(stretch < MOST_STRETCH * self.gain, 0, variance - (stretch * own) ** 2)
        moved = (self.bias - 1) * errors.mean(-1, keepdims=True) + self.shift * size
        draws = drawn + moved + (stretch - 1) * deviations(errors)
        return Margins(draws, xp.maximum(rest[..., 0], 0))


def fit_correction(rehearsal: Rehearsal) -> Correction:
    """The correction that these runs call for. Without their true margins, it only sets units."""
    whole = np.hstack(rehearsal).astype(float)
    whole = whole[np.isfinite(whole[:, :-1]).all(1)]
    if not len(whole):
        return Correction.none()
    correction = Correction.none(whole[:, :-1].std() or abs(whole[:, 0]).max() or 1.0)
    spreads = typical_deviation(whole[:, 1:-1]) / correction.unit
    correction = replace(correction, error=np.array(max(np.median(spreads), LEAST_ERROR)))
    whole = whole[np.isfinite(whole[:, -1])]
    if len(whole) < LEAST_RUNS or not np.ptp(whole, axis=1).any():
        return correction
    steps = _steps(whole)
    if steps is not None:
        correction = replace(correction, offset=np.array(_offset(steps)))
        steps = correction.standardise(steps)
    nearest = np.argsort(abs(whole[:, 0]))[: max(NEAR_RUNS, round(NEAR_SHARE * len(whole)))]
    near = Rehearsal(*np.split(correction.standardise(whole[nearest]), [1, -1], axis=1))
    return _with_log_odds(_moved_and_scaled(correction, near), near, steps)


def _moved_and_scaled(correction: Correction, near: Rehearsal) -> Correction:
    """The most probable settings, if the true margins have a logistic distribution."""
    errors, truth = near.drawn - near.predicted, (near.truth - near.predicted)[:, 0]
    means, spreads = errors.mean(1), typical_deviation(errors)
    usual = max(np.median(spreads), abs(truth).mean() / 2, 1e-9)

    def cost(settings: np.ndarray) -> float:
        bias, shift, log_gain, log_floor = settings
        sizes = np.hypot(np.exp(log_gain) * spreads, np.exp(log_floor) * usual)
        scores = LOGISTIC_RATE * abs((truth - bias * means) / sizes - shift)
        surprise = np.log(sizes) + scores + 2 * np.log1p(np.exp(-scores))
        return surprise.sum() + (((settings - PRIOR_MEANS) / PRIOR_SPREADS) ** 2).sum() / 2

    bias, shift, log_gain, log_floor = minimize(cost, PRIOR_MEANS, bounds=[(-4, 4)] * 4).x
    gain, floor = np.exp(log_gain), np.exp(log_floor) * usual
    error = max(np.hypot(gain * np.median(spreads), floor), LEAST_ERROR)
    settings = {"bias": bias, "shift": shift, "gain": gain, "floor": floor, "error": error}
    return replace(correction, **{name: np.array(value) for name, value in settings.items()})


def _with_log_odds(correction: Correction, near: Rehearsal, steps: np.ndarray | None) -> Correction:
    margins = correction(near.predicted, near.drawn)
    limits = margins.draws.mean(1, keepdims=True) + margins.spread[:, None] * PRACTICE_LIMITS
    if steps is not None:
        midway = (steps[1:] + steps[:-1]) / 2
        limits = midway[(np.searchsorted(steps, limits) - 1).clip(0, len(midway) - 1)]
    width = np.sqrt((PRACTICE_SMOOTHING * margins.spread) ** 2 + margins.variance)[:, None, None]
    claims = expit(LOGISTIC_RATE * (margins.draws[:, None] - limits[..., None]) / width).mean(-1)
    odds, outcomes = logit(claims.clip(1e-6, 1 - 1e-6)), near.truth >= limits
    # The limits of one run rise and fall together, and are worth about two independent ones.
    log_odds = fit_log_odds(odds.ravel(), outcomes.ravel(), 2 * len(limits))
    return replace(correction, log_odds=np.array(log_odds))


def _steps(margins: Float[np.ndarray, "runs n"]) -> Float[np.ndarray, " steps"] | None:
    """The values of a margin that takes few, as that of a peak's place on a grid does."""
    values = np.unique(margins)
    return values if 1 < len(values) < margins.size / 20 else None


def _offset(steps: Float[np.ndarray, " steps"]) -> float:
    if not 0 < (above := np.searchsorted(steps, 0)) < len(steps):
        return 0.0
    low, high = steps[above - 1 : above + 1]
    return -(low + high) / 2 if high - low <= WIDEST_STEP * np.median(np.diff(steps)) else 0.0
