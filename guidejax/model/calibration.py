"""The last step of a prediction: from sized moments to a forecast whose probabilities come true."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Bool, Float

from guidejax.gaussian.covariance import LowRank
from guidejax.model.forecast import Forecast, Scoring
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments

# A linear correction of log odds: the standard deviations of its prior, and its bounds.
SLOPE_PRIOR, INTERCEPT_PRIOR = 0.2, 0.4
CORRECTION_BOUNDS = [(0.5, 1.5), (-3.0, 3.0)]
MAX_LOG_ODDS = 12  # Beyond this, the runs are too few to tell how sure a claim should be.
LEAST_CHANCE = 1e-4  # No outcome counts as less likely, so that one stray run cannot rule a fit.


@stored_as("calibration")
class Calibration(eqx.Module):
    """From moments to a forecast.

    With s² = (g₀ std)² + (g₂ floor)², the covariance of the error is

        s ⊙ (shapesᵀ shapes + D) ⊙ s  +  g₁² spreadᵀ spread,

    where the diagonal matrix D brings the correlation in brackets up to 1 at every point.

    Attributes:
        gains: The three factors g.
        floor: The typical held-out error at each point.
        shapes: The leading shapes that errors take along the curve.
        varies: Where the runs differ at all. Elsewhere the curve is known.
    """

    gains: Float[Any, " 3"]
    floor: Float[Any, " k"]
    shapes: Float[Any, "rank k"]
    varies: Bool[Any, " k"]
    scoring: Scoring

    def __call__(self, moments: Moments, extra_variance: Any = 0.0) -> Forecast:
        """`extra_variance` is added to s²."""
        variance = (self.gains[0] * moments.std) ** 2 + (self.gains[2] * self.floor) ** 2
        variance += extra_variance
        factor = jnp.concatenate([self.shapes * jnp.sqrt(variance), self.gains[1] * moments.spread])
        noise = variance * (1 - (self.shapes**2).sum(0))
        covariance = LowRank(factor * self.varies, noise * self.varies)
        return Forecast(moments.mean * self.varies, covariance, self.scoring, moments.jump)


def fit_log_odds(
    log_odds: Float[np.ndarray, " m"], outcomes: Any, independent_outcomes: float
) -> tuple[float, float]:
    """The slope and the intercept that make these log odds come true (Platt scaling).

    A prior holds them near 1 and 0, against outcomes that are worth so many independent ones.
    """
    log_odds = log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)

    def cost(line: np.ndarray) -> float:
        slope, intercept = line
        prior = ((slope - 1) / SLOPE_PRIOR) ** 2 + (intercept / INTERCEPT_PRIOR) ** 2
        return log_loss(slope * log_odds + intercept, outcomes) + prior / 2 / independent_outcomes

    slope, intercept = scipy.optimize.minimize(cost, [1.0, 0.0], bounds=CORRECTION_BOUNDS).x
    return float(slope), float(intercept)


def log_loss(log_odds: Float[np.ndarray, " m"], outcomes: Any) -> float:
    """Minus the mean log probability of the outcomes. Each may be the share of several."""
    chance = scipy.special.expit(log_odds.astype(float))
    if_true, if_false = np.log(chance + LEAST_CHANCE), np.log(1 - chance + LEAST_CHANCE)
    return float(-(outcomes * if_true + (1 - outcomes) * if_false).mean())
