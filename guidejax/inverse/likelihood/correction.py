"""Calibrating a derived quantity on the held-out runs, each of which gives its true value.

A model is calibrated on bands, and that does not carry over. A predicted peak is too low, drawn
curves are rougher than true ones, and the errors near a limit may be unlike those elsewhere. So the
drawn margins are moved and scaled to match the runs, most of all those nearest to the limit, and
the log odds then get the same last correction as a band's.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import scipy
from jaxtyping import Float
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
NEAR_RUNS, NEAR_SHARE = 60, 0.25  # The runs nearest to the limit: at least so many.
FAR_WEIGHT = 0.3  # That of the other runs, when the errors' size is fitted.
LEAST_ERROR = 1e-3  # In the runs' standard deviations.
TINY = 1e-12
MOST_RAISE = 1.6  # The factor by which a search can find an error's size too small by chance.
CAUTION = 1.1  # A search also finds where predictions err in its favour, unlike held-out runs.
MOST_STRETCH = 8.0  # Draws that hardly differ get the rest of their spread as a kernel's width.
# The priors of `bias`, `shift`, log `gain`, log `floor` and `growth`. For the logarithms, 0 is the
# value at which that part alone explains the errors.
PRIOR_MEANS = np.array([0.7, 0.0, -0.2, -0.5, 0.2])
PRIOR_SPREADS = np.array([0.4, 0.3, 0.5, 0.5, 0.12])
BOUNDS = [(-4, 4)] * 4 + [(0, 1)]
# Practice limits, in errors from the prediction. Most lie below it, as they do for a good design.
PRACTICE_LIMITS = np.array([-3, -2.4, -1.8, -1.3, -0.8, -0.3, 0.3, 1.0])
PRACTICE_SMOOTHING = 0.2  # Of the spread.
LIMITS_A_RUN = 2  # One run's practice limits rise and fall together, and count as so many.
VALUES_A_STEP = 20  # A margin moves in steps if each of its values recurs so often on average.
WIDEST_STEP = 3  # Times the usual one, for a quantity to count as moving in steps at its limit.


class HeldMargins(NamedTuple):
    """One margin in some runs: as predicted, as drawn, and as it was, or NaN if that is unknown."""

    predicted: Float[Any, "runs 1"]
    drawn: Float[Any, "runs n"]
    truth: Float[Any, "runs 1"]
    remoteness: Float[Any, "runs 1"]

    def take(self, rows: np.ndarray) -> HeldMargins:
        return HeldMargins(*(part[rows] for part in self))


class Correction(eqx.Module):
    """The true margin is p + bias × mean(e) + shift × s, with a spread of s.

    Here p is the predicted margin and e the drawn errors, whose spread is σ. At a remoteness r,
    s = √((gain σ)² + floor²) exp(growth r). All are in `unit`s. The defaults change nothing.

    Attributes:
        unit: How much the margin differs from run to run.
        offset: For a quantity that moves in steps, it puts the limit midway between two of them.
        error: The usual s.
        most_raise: A search finds the designs whose s is smallest, mostly by chance. So an s under
            the usual one is raised toward it, by up to this factor.
        most_stretch: The largest factor on the drawn errors.
        slope, intercept: Of the last correction.
    """

    unit: Float[Any, ""] = 1.0
    offset: Float[Any, ""] = 0.0
    error: Float[Any, ""] = 1.0
    bias: Float[Any, ""] = 1.0
    shift: Float[Any, ""] = 0.0
    gain: Float[Any, ""] = 1.0
    floor: Float[Any, ""] = 0.0
    growth: Float[Any, ""] = 0.0
    most_raise: Float[Any, ""] = 1.0
    most_stretch: Float[Any, ""] = MOST_STRETCH
    slope: Float[Any, ""] = 1.0
    intercept: Float[Any, ""] = 0.0

    def standardise(self, margins: Float[Values, "*n"]) -> Float[Values, "*n"]:
        return (margins + self.offset) / self.unit

    def size(self, spread: Float[Values, "*n"], remoteness: Float[Values, "*n"]) -> Values:
        """s, without the raise."""
        variance = (self.gain * spread) ** 2 + self.floor**2
        return (variance + TINY**2) ** 0.5 * namespace(spread).exp(self.growth * remoteness)

    def __call__(
        self, predicted: Float[Values, "*r #n"], drawn: Float[Values, "*r n"], remoteness: Values
    ) -> Margins:
        xp, errors = namespace(drawn), drawn - predicted
        spread = typical_deviation(errors)[..., None]
        size = self.size(spread, remoteness)
        moved = (self.bias - 1) * errors.mean(-1, keepdims=True) + self.shift * size
        size = xp.maximum(size, xp.minimum(self.most_raise * size, self.error))
        # The draws are stretched rather than blurred, which keeps how the limits go together.
        stretch = xp.minimum(size / (spread + TINY), self.most_stretch)
        rest = xp.where(stretch < self.most_stretch, 0, size**2 - (stretch * spread) ** 2)
        draws = drawn + moved + (stretch - 1) * deviations(errors)
        return Margins(draws, xp.maximum(rest[..., 0], 0))


def fit_correction(held: HeldMargins) -> Correction:
    """The correction that these runs call for. Without their true margins, it only sets units."""
    runs = HeldMargins(*(part.astype(float) for part in held))
    runs = runs.take(np.isfinite(np.hstack(runs[:2])).all(1))
    return jax.tree.map(np.asarray, _fitted(runs) if len(runs.drawn) else Correction())


def _fitted(runs: HeldMargins) -> Correction:
    """Set the units, then move and scale the draws, and last correct the log odds."""
    unit = runs.drawn.std() or abs(runs.predicted).max() or 1.0
    error = max(np.median(typical_deviation(runs.drawn)) / unit, LEAST_ERROR)
    correction, runs = Correction(unit, error=error), runs.take(np.isfinite(runs.truth[:, 0]))
    margins = np.hstack(runs[:3])
    if len(margins) < LEAST_RUNS or not np.ptp(margins, axis=1).any():
        return correction
    if (steps := _steps(margins)) is not None:
        correction = replace(correction, offset=_offset(steps), most_stretch=1.0)
        steps = correction.standardise(steps)
    runs = runs.take(np.argsort(abs(runs.predicted[:, 0])))
    runs = HeldMargins._make([*map(correction.standardise, runs[:3]), runs.remoteness])
    is_near = np.arange(len(margins)) < max(NEAR_RUNS, NEAR_SHARE * len(margins))
    correction = _moved_and_scaled(correction, runs, np.where(is_near, 1, FAR_WEIGHT))
    return _with_caution(_with_log_odds(correction, runs.take(is_near), steps))


def _with_caution(correction: Correction) -> Correction:
    """Larger errors, for designs that a search has picked and not taken at random."""
    sizes = {name: CAUTION * getattr(correction, name) for name in ("gain", "floor", "error")}
    return replace(correction, most_raise=MOST_RAISE, **sizes)


def _moved_and_scaled(
    correction: Correction, runs: HeldMargins, weights: Float[np.ndarray, " runs"]
) -> Correction:
    """The most probable settings, if the true margins have a logistic distribution."""
    errors, truth = runs.drawn - runs.predicted, (runs.truth - runs.predicted)[:, 0]
    means, spreads, remoteness = errors.mean(1), typical_deviation(errors), runs.remoteness[:, 0]
    seen = np.average(abs(truth), weights=weights) * (np.pi / 2) ** 0.5
    drawn = np.average(spreads, weights=weights)
    # Where no run erred at all, as can be on a grid, the draws still say that one might.
    seen = max(seen, drawn / len(truth) ** 0.5, 1e-9)

    def using(settings: np.ndarray) -> Correction:
        bias, shift, log_gain, log_floor, growth = settings
        gain, floor = np.exp(log_gain) * seen / (drawn + 1e-9), np.exp(log_floor) * seen
        return replace(correction, bias=bias, shift=shift, gain=gain, floor=floor, growth=growth)

    def cost(settings: np.ndarray) -> float:
        tried = using(settings)
        sizes = tried.size(spreads, remoteness)
        scores = LOGISTIC_RATE * abs((truth - tried.bias * means) / sizes - tried.shift)
        negative_log_density = np.log(sizes) + scores + 2 * np.log1p(np.exp(-scores))
        return (
            weights @ negative_log_density
            + (((settings - PRIOR_MEANS) / PRIOR_SPREADS) ** 2).sum() / 2
        )

    best = using(scipy.optimize.minimize(cost, PRIOR_MEANS, bounds=BOUNDS).x)
    usual = np.average(np.log(best.size(spreads, remoteness)), weights=weights**2)
    return replace(best, error=np.exp(usual))


def _with_log_odds(
    correction: Correction, near: HeldMargins, steps: np.ndarray | None
) -> Correction:
    """Fit the last correction, on how often the runs meet practice limits near their own value."""
    margins = correction(near.predicted, near.drawn, near.remoteness)
    limits = margins.draws.mean(1, keepdims=True) + margins.spread[:, None] * PRACTICE_LIMITS
    if steps is not None:
        midway = (steps[1:] + steps[:-1]) / 2
        limits = midway[(np.searchsorted(steps, limits) - 1).clip(0, len(midway) - 1)]
    width = np.sqrt((PRACTICE_SMOOTHING * margins.spread) ** 2 + margins.variance)[:, None, None]
    claims = expit(LOGISTIC_RATE * (margins.draws[:, None] - limits[..., None]) / width).mean(-1)
    odds, outcomes = logit(claims.clip(1e-6, 1 - 1e-6)), near.truth >= limits
    slope, intercept = fit_log_odds(odds.ravel(), outcomes.ravel(), LIMITS_A_RUN * len(limits))
    return replace(correction, slope=slope, intercept=intercept)


def _steps(margins: Float[np.ndarray, "runs n"]) -> Float[np.ndarray, " steps"] | None:
    """The values of a margin that takes few, as that of a peak's place on a grid does."""
    values = np.unique(margins)
    return values if 1 < len(values) < margins.size / VALUES_A_STEP else None


def _offset(steps: Float[np.ndarray, " steps"]) -> float:
    """What puts a margin of 0 midway between the two steps around it."""
    if not 0 < (above := np.searchsorted(steps, 0)) < len(steps):
        return 0.0
    low, high = steps[above - 1 : above + 1]
    return -(low + high) / 2 if high - low <= WIDEST_STEP * np.median(np.diff(steps)) else 0.0
