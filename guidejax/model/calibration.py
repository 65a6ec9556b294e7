"""Turning a surrogate's raw uncertainty into probabilities that come true on held-out runs."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Bool, Float
from scipy.special import expit

from guidejax.gaussian.covariance import LowRank
from guidejax.model.forecast import Forecast, Scoring
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments

# Standard deviations of the priors that hold a correction back where the runs are few. That of the
# tails is also their expected value.
LOG_SCALE_PRIOR, TAILS_PRIOR, SLOPE_PRIOR, INTERCEPT_PRIOR = 0.5, 0.3, 0.2, 0.4
CORRECTION_BOUNDS = [(0.5, 1.5), (-3.0, 3.0)]  # On the slope and the intercept of the log odds.


@stored_as("calibration")
class Calibration(eqx.Module):
    """From raw moments to a forecast.

    Attributes:
        gains: Factors on the surrogate's `std`, on its `spread` and on `floor`.
        floor: The typical held-out error at each point.
        shapes: A factor of the errors' correlation along the curve.
        varies: Where the runs differ at all. Elsewhere the curve is known.
    """

    gains: Float[Any, " 3"]
    floor: Float[Any, " k"]
    shapes: Float[Any, "rank k"]
    varies: Bool[Any, " k"]
    scoring: Scoring

    def __call__(self, moments: Moments, extra_variance: Any = 0.0) -> Forecast:
        variance = (self.gains[0] * moments.std) ** 2 + (self.gains[2] * self.floor) ** 2
        variance += extra_variance
        factor = jnp.concatenate([self.shapes * jnp.sqrt(variance), self.gains[1] * moments.spread])
        noise = variance * (1 - (self.shapes**2).sum(0))
        covariance = LowRank(factor * self.varies, noise * self.varies)
        return Forecast(moments.mean * self.varies, covariance, self.scoring, moments.jump)


def fit_log_odds(
    odds: Float[np.ndarray, " m"], outcomes: Any, evidence: float
) -> tuple[float, float]:
    """The slope and the intercept that make these log odds come true.

    A prior holds them near 1 and 0, against outcomes that are worth `evidence` independent ones.
    """
    odds = odds.clip(-12, 12)

    def cost(x: np.ndarray) -> float:
        penalty = ((x[0] - 1) / SLOPE_PRIOR) ** 2 + (x[1] / INTERCEPT_PRIOR) ** 2
        return log_loss(x[0] * odds + x[1], outcomes) + penalty / 2 / evidence

    slope, intercept = scipy.optimize.minimize(cost, np.array([1.0, 0]), bounds=CORRECTION_BOUNDS).x
    return float(slope), float(intercept)


def log_loss(odds: Float[np.ndarray, " m"], outcomes: Any) -> float:
    """The mean surprise at the outcomes, capped so that one wild run cannot rule the fit.

    An outcome may also be the share of several that came true.
    """
    chance = expit(odds.astype(float))
    surprise = outcomes * np.log(chance + 1e-4) + (1 - outcomes) * np.log(1 - chance + 1e-4)
    return float(-surprise.mean())
