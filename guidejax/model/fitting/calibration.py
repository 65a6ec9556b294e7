"""Fitting a `Calibration`, so that its probabilities come true on held-out runs.

First the errors are fitted point by point, which gives their size and their correlation. Then the
whole is tuned on practice bands, whose outcomes are known.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.optimize import minimize

from guidejax.model.bands import PracticeBands
from guidejax.model.calibration import Calibration, fit_log_odds, log_loss
from guidejax.model.fitting.variances import fit_gains, typical_errors
from guidejax.model.forecast import Scoring, log_odds
from guidejax.model.pivots import choose_pivots
from guidejax.model.sizing import branch_errors
from guidejax.problem.band import Band
from guidejax.runtime.batching import batch_map
from guidejax.surrogates.base import Moments

RANK = 20  # Of the errors' correlation along the curve.
LEAST_NUGGET = 0.004  # The share of each point's variance that always counts as its own.
MAX_SCORE = 5  # In standard deviations, so that one stray run makes no correlation.
# On the logarithms of `gains`. The moments are already sized, so these need change little.
LOG_GAIN_BOUNDS = [(-1.0, 1.0), (-1.0, 1.0), (-3.0, 1.0)]

MAX_PIVOTS = 64
PIVOT_TOLERANCE = 0.04  # The change of a probability that fewer pivots may make.
PIVOT_BANDS, PIVOT_SAMPLES = 256, 256  # So many bands choose the pivots, with so many samples each.

SAMPLES = 64  # Of each band's integral. Its noise averages out over the bands.
TUNING_POINTS = 256  # Of a longer curve, about so many are enough to tune on.
LEAST_TUNING_BANDS = 1024
# The bands of one run rise and fall together. They are worth so many independent outcomes.
OUTCOMES_A_RUN = 3
FIRST_TAILS = 0.35
# Standard deviations of the priors that hold the tuning back where the runs are few. That of the
# tails is also their expected value.
LOG_SCALE_PRIOR, TAILS_PRIOR = 0.5, 0.3
# Nelder–Mead over the log scale and the tails. Each evaluation scores every tuning band.
TUNING = {"initial_simplex": [[0, FIRST_TAILS], [0.25, FIRST_TAILS], [0.1, 0.6]], "maxfev": 16}
# The runs are repeated up to a power of two, and short curves' to this many, so that a fit to a few
# more runs compiles nothing anew.
PADDED_RUNS, MAX_PADDED_VALUES = 512, 2**20


class Practice(NamedTuple):
    """Predictions for held-out runs, their true curves, and practice bands that are put to them.

    Only the runs that a band names count. `scale` is 0 where the runs never differ.
    """

    moments: Moments
    responses: Float[np.ndarray, "n k"]
    bands: PracticeBands
    scale: Float[np.ndarray, " k"]

    @classmethod
    def of(
        cls, moments: Moments, responses: np.ndarray, bands: PracticeBands, scale: np.ndarray
    ) -> Practice:
        count, each = len(responses), sum(leaf[0].size for leaf in jax.tree.leaves(moments))
        least = PADDED_RUNS if PADDED_RUNS * each <= MAX_PADDED_VALUES else 1
        rows = np.arange(max(1 << (count - 1).bit_length(), least)) % count
        padded = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32)[rows], moments)
        return cls(padded, responses[rows], bands, scale)

    @property
    def outcomes(self) -> Bool[np.ndarray, " m"]:
        return self.bands.band.contains(self.responses[self.bands.rows])

    def only(self, runs: Bool[np.ndarray, " n"]) -> Practice:
        """With the bands of these runs alone."""
        return self._replace(bands=self.bands.take(runs[self.bands.rows]))

    def first(self, count: int) -> Practice:
        """With the first so many bands alone."""
        return self._replace(bands=self.bands.take(slice(count)))

    def log_probabilities(
        self, calibration: Calibration, samples: int = SAMPLES, used_pivots: Any = None
    ) -> Float[np.ndarray, " m"]:
        shared = self.moments, calibration, samples, used_pivots
        return batch_map(_score, self.bands, *shared, chunk=64)

    def log_odds(self, calibration: Calibration) -> Float[np.ndarray, " m"]:
        return log_odds(self.log_probabilities(calibration).astype(float))


def _score(
    item: Any, moments: Moments, calibration: Calibration, samples: int, used_pivots: Any
) -> Array:
    forecast = calibration(jax.tree.map(lambda leaf: leaf[item.rows], moments))
    return forecast.log_probability(Band(*item.band), samples, used_pivots)


def calibrate(practice: Practice, correlation: np.ndarray | None, least_pivots: int) -> Calibration:
    """`correlation` is the predictor's own, if it has one.

    With an earlier fit's pivots as `least_pivots`, a refit seldom recompiles.
    """
    calibration = _fit_errors(practice, correlation)
    return _fit_outcomes(_with_pivots(calibration, practice, least_pivots), practice)


def unseen_claims(
    practice: Practice, correlation: np.ndarray | None, pivots: int, half: Bool[np.ndarray, " n"]
) -> Float[np.ndarray, " m"]:
    """Each band's probability, by a calibration that was fitted to the other half of the runs."""
    claims = np.empty(len(practice.bands.rows))
    for side in (half, ~half):
        other = practice.only(~side)
        calibration = _fit_outcomes(_using(pivots, _fit_errors(other, correlation)), other)
        log_probabilities = practice.only(side).log_probabilities(calibration)
        claims[side[practice.bands.rows]] = np.exp(log_probabilities)
    return claims


def _fit_errors(practice: Practice, correlation: np.ndarray | None) -> Calibration:
    """A first calibration, point by point: the errors' size, and their correlation."""
    rows, varies = np.unique(practice.bands.rows), practice.scale > 0
    runs = jax.tree.map(lambda leaf: leaf[rows], (practice.moments, practice.responses))
    moments, responses = jax.tree.map(np.float64, runs)
    errors = branch_errors(responses, moments) * varies
    floor = typical_errors(errors)
    terms = np.stack(np.broadcast_arrays(moments.std**2, (moments.spread**2).sum(1), floor**2))
    gains = fit_gains(errors, terms, practice.scale, LOG_GAIN_BOUNDS)
    # The shapes move variance between the covariance's two parts, and change no point's total.
    no_shapes = np.zeros((min(RANK, len(floor)), len(floor)))
    calibration = Calibration(gains, floor, no_shapes, varies, _scoring(1, FIRST_TAILS))
    if correlation is None:
        scores = batch_map(_normal_scores, runs, calibration, chunk=64)
        # A run with large errors counts no more than a usual one.
        correlation = scores / np.maximum(np.sqrt((scores**2).mean(1, keepdims=True)), 1)
    return replace(calibration, shapes=_leading_shapes(correlation))


def _normal_scores(run: tuple[Moments, Array], calibration: Calibration) -> Float[Array, " k"]:
    """A run's errors over their standard deviations."""
    moments, curve = run
    forecast = calibration(moments)
    scores = forecast.residual(curve) / jnp.sqrt(forecast.covariance.variance)
    return jnp.where(calibration.varies, jnp.clip(scores, -MAX_SCORE, MAX_SCORE), 0)


def _leading_shapes(curves: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "rank k"]:
    """The leading principal axes of the curves' correlation. The rest counts as independent."""
    curves = curves / np.maximum(np.linalg.norm(curves, axis=0), 1e-30)
    _, values, axes = np.linalg.svd(curves, full_matrices=False)
    shapes = np.zeros((min(RANK, curves.shape[1]), curves.shape[1]))
    kept = min(len(shapes), len(values))
    shapes[:kept] = values[:kept, None] * axes[:kept] * np.sqrt(1 - LEAST_NUGGET)
    return shapes


def _with_pivots(calibration: Calibration, practice: Practice, least: int) -> Calibration:
    """With as many pivots as it takes. The small, steady bias that is left is tuned away later."""
    most = min(len(calibration.floor), MAX_PIVOTS)
    few, full = practice.first(PIVOT_BANDS), _using(most, calibration)

    def probabilities(pivots: int) -> np.ndarray:
        return np.exp(few.log_probabilities(full, PIVOT_SAMPLES, np.int32(pivots)))

    if least == most:
        return full
    return _using(max(least, choose_pivots(probabilities, most, PIVOT_TOLERANCE)), calibration)


def _fit_outcomes(calibration: Calibration, practice: Practice) -> Calibration:
    """Tune the overall scale and the tails to the bands' outcomes, then correct the log odds."""
    independent = OUTCOMES_A_RUN * len(np.unique(practice.bands.rows))
    some = practice.first(max(LEAST_TUNING_BANDS, 2 * independent))
    some, thin = _thinned(some, calibration)

    def cost(x: np.ndarray) -> float:
        prior = (x[0] / LOG_SCALE_PRIOR) ** 2 + (x[1] / TAILS_PRIOR - 1) ** 2
        return log_loss(some.log_odds(_tuned(thin, *x)), some.outcomes) + prior / 2 / independent

    log_scale, tails = minimize(cost, np.zeros(2), method="Nelder-Mead", options=TUNING).x
    tuned = _tuned(calibration, log_scale, tails)
    line = fit_log_odds(practice.log_odds(tuned), practice.outcomes, independent)
    return replace(tuned, scoring=_scoring(tuned.scoring.pivots, abs(tails), *line))


def _thinned(practice: Practice, calibration: Calibration) -> tuple[Practice, Calibration]:
    """Both at evenly spaced points of a long curve, unless those miss where the runs differ."""
    stride = max(len(practice.scale) // TUNING_POINTS, 1)
    if 2 * practice.scale[::stride].max() < practice.scale.max():
        stride = 1

    def thin(*curves: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[..., ::stride], curves)

    moments, responses, bands, scale = practice
    moments, responses, band, scale = thin(moments, responses, bands.band, scale)
    floor, shapes, varies = thin(calibration.floor, calibration.shapes, calibration.varies)
    return (
        Practice(moments, responses, bands._replace(band=band), scale),
        replace(calibration, floor=floor, shapes=shapes, varies=varies),
    )


def _tuned(calibration: Calibration, log_scale: float, tails: float) -> Calibration:
    scoring = _scoring(calibration.scoring.pivots, abs(tails))
    return replace(calibration, gains=np.exp(log_scale) * calibration.gains, scoring=scoring)


def _using(pivots: int, calibration: Calibration) -> Calibration:
    return replace(calibration, scoring=replace(calibration.scoring, pivots=pivots))


def _scoring(pivots: int, tails: float, slope: float = 1, intercept: float = 0) -> Scoring:
    return Scoring(pivots, *(np.array(value, np.float32) for value in (tails, slope, intercept)))
