"""The prediction for one design: a pytree that scores a band."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.gaussian.box import log_probability
from guidejax.gaussian.covariance import Covariance
from guidejax.problem.target import Band
from guidejax.storage.trees import stored_as

IMPOSSIBLE = -1e15  # Stands in for −inf and NaN, which would poison a sampler's weights.


@stored_as("scoring")
class Scoring(eqx.Module):
    """How a mean and a covariance become the probability of a band.

    Attributes:
        pivots: How many points are integrated jointly.
        tails: The σ of the log of a random factor on the whole error; 0 is Gaussian.
        slope, intercept: A linear correction of the log odds.
    """

    pivots: int = eqx.field(static=True)
    tails: Float[Any, ""] | None = None
    slope: Float[Any, ""] | None = None
    intercept: Float[Any, ""] | None = None

    def correct(self, log_p: Float[Array, "*n"]) -> Float[Array, "*n"]:
        if self.slope is None:
            return log_p
        return jax.nn.log_sigmoid(self.slope * log_odds(log_p) + self.intercept)


def log_odds(log_p: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Capped where float32 can no longer tell the probability from 1."""
    return log_p - jnp.log(1e-7 - jnp.expm1(log_p))


class Forecast(eqx.Module):
    """The distribution of one standardised curve."""

    mean: Float[Array, " k"]
    covariance: Covariance
    scoring: Scoring

    def log_probability(self, band: Band, points: int) -> Float[Array, ""]:
        """log P(the whole curve lies in the band). It is always finite."""
        scoring = self.scoring
        value = log_probability(
            band.lower - self.mean,
            band.upper - self.mean,
            self.covariance,
            0.0 if scoring.tails is None else scoring.tails,
            points=points,
            pivots=scoring.pivots,
        )
        return scoring.correct(jnp.where(value > IMPOSSIBLE, value, IMPOSSIBLE))

    @property
    def inflation(self) -> Float[Array, ""]:
        """What the heavy tails multiply the covariance by."""
        tails = self.scoring.tails
        return jnp.ones(()) if tails is None else jnp.exp(2 * tails**2)
