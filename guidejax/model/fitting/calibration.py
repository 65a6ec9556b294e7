"""Fitting a calibration to held-out runs."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.optimize import minimize

from guidejax.model.bands import Trials
from guidejax.model.calibration import (
    LOG_SCALE_PRIOR,
    TAILS_PRIOR,
    Calibration,
    fit_log_odds,
    log_loss,
)
from guidejax.model.fitting.sizing import fit_gains, typical_errors
from guidejax.model.forecast import Scoring, log_odds
from guidejax.model.pivots import choose_pivots
from guidejax.model.sizing import branch_errors
from guidejax.problem.band import Band
from guidejax.runtime.batching import batch_map
from guidejax.surrogates.base import Moments

RANK = 20
LEAST_NUGGET = 0.004
MAX_PIVOTS = 64
POINTS = 64
TUNING_POINTS = 256  # Of a longer curve, about so many are enough to tune on.
# On the logarithms of `gains`. The moments are already sized, and the floor guards against that.
GAIN_BOUNDS = [(-1.0, 1.0), (-1.0, 1.0), (-3.0, 1.0)]
PIVOT_TOLERANCE = 0.04  # The change of a probability that fewer pivots may make.
BANDS_A_RUN = 3  # How many independent outcomes all the practice bands of one run are worth.
FIRST_TAILS = 0.35


class HeldOut(NamedTuple):
    """Predictions for runs that training did not see, their true curves, and practice bands."""

    moments: Moments
    responses: Float[np.ndarray, "n k"]
    trials: Trials
    scale: Float[np.ndarray, " k"]  # 0 where the runs never differ.

    @property
    def errors(self) -> Float[np.ndarray, "n k"]:
        return self.responses - self.moments.mean

    @property
    def outcomes(self) -> Bool[np.ndarray, " m"]:
        return self.trials.band.contains(self.responses[self.trials.rows])

    def only(self, runs: Bool[np.ndarray, " n"]) -> "HeldOut":
        """The practice bands of some runs alone. Shapes stay, so nothing recompiles."""
        return self._replace(trials=self.trials.take(runs[self.trials.rows]))

    def first(self, bands: int) -> "HeldOut":
        return self._replace(trials=self.trials.take(np.arange(len(self.trials.rows))[:bands]))

    def thin(self, curves: Any) -> Any:
        """Evenly spaced points of each array of curves, unless they miss where the runs differ."""
        stride = max(len(self.scale) // TUNING_POINTS, 1)
        stride = stride if 2 * self.scale[::stride].max() >= self.scale.max() else 1
        return jax.tree.map(lambda leaf: leaf[..., ::stride], curves)

    def thinned(self) -> "HeldOut":
        whole = self.moments, self.responses, self.trials.band, self.scale
        moments, responses, band, scale = self.thin(whole)
        return HeldOut(moments, responses, self.trials._replace(band=band), scale)

    def log_probabilities(
        self, calibration: Calibration, points: int = POINTS, joined: Any = None
    ) -> np.ndarray:
        return batch_map(_score, self.trials, self.moments, calibration, points, joined, chunk=64)

    def log_odds(self, calibration: Calibration) -> Float[np.ndarray, " m"]:
        return batch_map(log_odds, self.log_probabilities(calibration), chunk=4096).astype(float)


def _score(
    trial: Any, moments: Moments, calibration: Calibration, points: int, joined: Any
) -> Array:
    forecast = calibration(jax.tree.map(lambda leaf: leaf[trial.rows], moments))
    return forecast.log_probability(Band(*trial.band), points, joined)


def calibrate(
    held: HeldOut, correlation: np.ndarray | None, half: Bool[np.ndarray, " n"], least_pivots: int
) -> tuple[Calibration, Float[np.ndarray, " m"]]:
    """The calibration, and each practice band's claim by one made on the other half of the runs."""
    first = with_pivots(size_errors(held, correlation), held, least_pivots)
    claims = np.empty(len(held.trials.rows))
    for side in (half, ~half):
        other = held.only(~side)
        own = fit_bands(replace(size_errors(other, correlation), scoring=first.scoring), other)
        claims[side[held.trials.rows]] = np.exp(held.only(side).log_probabilities(own))
    return fit_bands(first, held), claims


def size_errors(held: HeldOut, correlation: np.ndarray | None) -> Calibration:
    """A first calibration, point by point: the errors' size and their correlation."""
    rows, varies = np.unique(held.trials.rows), held.scale > 0
    moments = jax.tree.map(lambda leaf: np.asarray(leaf, float)[rows], held.moments)
    errors = branch_errors(held.responses[rows], moments) * varies
    floor = typical_errors(errors)
    parts = np.stack(np.broadcast_arrays(moments.std**2, (moments.spread**2).sum(1), floor**2))
    gains = fit_gains(errors, parts, held.scale, GAIN_BOUNDS)

    def using(curves: np.ndarray) -> Calibration:
        scoring = _scoring(min(len(varies), 8), FIRST_TAILS)
        return Calibration(gains, floor, _shapes(curves), varies, scoring)

    if correlation is None:
        items = held.moments, held.responses
        scores = batch_map(_normal_scores, items, using(errors[:1]), chunk=64)[rows]
        correlation = scores / np.maximum(np.sqrt((scores**2).mean(1, keepdims=True)), 1)
    return using(correlation)


def _normal_scores(run: tuple[Moments, Array], calibration: Calibration) -> Float[Array, " k"]:
    forecast = calibration(run[0])
    scores = forecast.residual(run[1]) / jnp.sqrt(forecast.covariance.variance)
    return jnp.where(calibration.varies, jnp.clip(scores, -5, 5), 0)


def with_pivots(calibration: Calibration, held: HeldOut, least: int) -> Calibration:
    """As many pivots as it takes. With an earlier fit's as `least`, a refit seldom recompiles."""
    few, most = held.first(256), min(len(calibration.floor), MAX_PIVOTS)

    def using(pivots: int) -> Calibration:
        return replace(calibration, scoring=replace(calibration.scoring, pivots=pivots))

    def probabilities(pivots: int) -> np.ndarray:
        return np.exp(few.log_probabilities(using(most), 256, np.int32(pivots)))

    # What is left of the error is a small, steady bias, which the correction below takes out.
    return using(
        most if least == most else max(least, choose_pivots(probabilities, most, PIVOT_TOLERANCE))
    )


def fit_bands(calibration: Calibration, held: HeldOut) -> Calibration:
    """Tune the overall scale, the tails and the final correction to the bands' outcomes."""
    outcomes, pivots = held.outcomes, calibration.scoring.pivots
    # The bands of one run rise and fall together, so it is the runs that count as evidence.
    evidence = BANDS_A_RUN * len(np.unique(held.trials.rows))
    some = held.first(max(1024, 2 * evidence)).thinned()
    floor, shapes, varies = held.thin((calibration.floor, calibration.shapes, calibration.varies))

    def candidate(x: np.ndarray) -> Calibration:
        gains = np.exp(x[0]) * calibration.gains
        return replace(calibration, gains=gains, scoring=_scoring(pivots, abs(x[1])))

    def cost(x: np.ndarray) -> float:
        penalty = (x[0] / LOG_SCALE_PRIOR) ** 2 + (x[1] / TAILS_PRIOR - 1) ** 2
        odds = some.log_odds(replace(candidate(x), floor=floor, shapes=shapes, varies=varies))
        return log_loss(odds, some.outcomes) + penalty / 2 / evidence

    options = {"initial_simplex": [[0, FIRST_TAILS], [0.25, FIRST_TAILS], [0.1, 0.6]], "maxfev": 16}
    best = minimize(cost, np.zeros(2), method="Nelder-Mead", options=options).x
    tuned = candidate(best)
    slope, intercept = fit_log_odds(held.log_odds(tuned), outcomes, evidence)
    return replace(tuned, scoring=_scoring(pivots, abs(best[1]), slope, intercept))


def _scoring(pivots: int, tails: float, slope: float = 1, intercept: float = 0) -> Scoring:
    return Scoring(pivots, *(np.array(value, np.float32) for value in (tails, slope, intercept)))


def _shapes(curves: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "rank k"]:
    """The leading principal axes of the curves' correlation. The rest counts as independent."""
    curves = curves / np.maximum(np.linalg.norm(curves, axis=0), 1e-30)
    _, values, axes = np.linalg.svd(curves, full_matrices=False)
    shapes = np.zeros((min(RANK, curves.shape[1]), curves.shape[1]))
    kept = min(len(shapes), len(values))
    shapes[:kept] = values[:kept, None] * axes[:kept] * np.sqrt(1 - LEAST_NUGGET)
    return shapes
