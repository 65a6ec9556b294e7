"""The prediction for one design: a pytree that scores a band."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.gaussian.box import FAR, log_probability
from guidejax.gaussian.covariance import Covariance
from guidejax.gaussian.interval import mixture_score
from guidejax.problem.band import Band, Between
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Jump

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


def log_odds(log_p: Float[Any, "*n"]) -> Float[Array, "*n"]:
    """Capped where float32 can no longer tell the probability from 1."""
    return log_p - jnp.log(1e-7 - jnp.expm1(log_p))


class Forecast(eqx.Module):
    """The distribution of one standardised curve.

    With a `jump`, each point is a mixture of two Gaussians, and the covariance of either one is
    also the copula that joins the points. `log_survival` is the log probability that the run gives
    a curve at all.
    """

    mean: Float[Array, " k"]
    covariance: Covariance
    scoring: Scoring
    jump: Jump | None = None
    log_survival: Float[Any, ""] = 0.0

    def extended(self, between: Between) -> "Forecast":
        """The forecast of the curve and then of its values at these further places."""
        return replace(
            self,
            mean=between.extend(self.mean),
            covariance=self.covariance.extended(between.extend),
            jump=jax.tree.map(between.extend, self.jump),
        )

    def log_probability(self, band: Band, points: int, joined: Any = None) -> Float[Array, ""]:
        """log P(the run ends well, and its whole curve lies in the band). It is always finite."""
        scoring = self.scoring
        tails = 0.0 if scoring.tails is None else scoring.tails
        lower, upper = self.residual(jnp.stack(band))
        value = log_probability(
            lower,
            upper,
            self.covariance,
            tails,
            points=points,
            pivots=scoring.pivots,
            joined=joined,
        )
        return scoring.correct(jnp.where(value > IMPOSSIBLE, value, IMPOSSIBLE)) + self.log_survival

    def residual(self, curves: Float[Array, "*n k"]) -> Float[Array, "*n k"]:
        """Curves less the mean; with a jump, the Gaussian residuals of the same quantiles."""
        residual = curves - self.mean
        if self.jump is None:
            return residual
        variance = self.covariance.variance
        mapped = jnp.isfinite(residual) & (variance > 0)
        std = jnp.sqrt(jnp.where(variance > 0, variance, 1))
        first = jnp.where(mapped, residual, 0) + self.jump.mean
        first, second = (jnp.clip(x / std, -FAR, FAR) for x in (first, first - self.jump.size))
        return jnp.where(mapped, std * mixture_score(first, second, self.jump.log_odds), residual)

    def total_variance(self) -> Float[Array, " k"]:
        jumps = 0 if self.jump is None else self.jump.variance
        return self._inflation() * self.covariance.variance + jumps

    def total_covariance(self) -> Float[Array, "k k"]:
        matrix = self._inflation() * self.covariance.matrix
        if self.jump is None:
            return matrix
        # Jumps are given the copula's correlation.
        scale = jnp.sqrt(self.total_variance() / jnp.maximum(matrix.diagonal(), 1e-30))
        return matrix * scale * scale[:, None]

    def _inflation(self) -> Float[Array, ""]:
        """What the heavy tails multiply the covariance by."""
        tails = self.scoring.tails
        return jnp.ones(()) if tails is None else jnp.exp(2 * tails**2)
