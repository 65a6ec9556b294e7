"""The prediction for one design: a pytree that scores a band, and draws curves."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from guidejax.gaussian.box import FAR, log_probability
from guidejax.gaussian.covariance import Covariance, Dense, LowRank, dot
from guidejax.gaussian.interval import mixture_score
from guidejax.problem.arrays import namespace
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
        """The log probability after the linear correction of its log odds."""
        if self.slope is None:
            return log_p
        return jax.nn.log_sigmoid(self.slope * log_odds(log_p) + self.intercept)


def root(variance: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """A square root whose gradient at 0 is 0, and not NaN."""
    return jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)


def log_odds(log_p: Float[Any, "*n"]) -> Float[Any, "*n"]:
    """log p − log(1 − p), capped where float32 can no longer tell p from 1."""
    xp = namespace(log_p)
    return log_p - xp.log(1e-7 - xp.expm1(log_p))


class Noise(NamedTuple):
    """Standard normal numbers, from which n errors of one curve are made.

    Attributes:
        shared: One for each row of the covariance's factor.
        own: One for each point.
        size: Sets the factor on the whole error that gives the heavy tails.
        jump: Sets where the curve jumps.
    """

    shared: Float[Any, "*b n rank"]
    own: Float[Any, "*b n k"]
    size: Float[Any, "*b n"]
    jump: Float[Any, "*b n"]


class Forecast(eqx.Module):
    """The distribution of one standardised curve.

    With a `jump`, each point is a mixture of two Gaussians, and the covariance of either one is
    also the copula that joins the points. `log_survival` is the log probability that the run gives
    a curve at all. A covariance that is given in full comes with a `factored` form, for drawing.
    """

    mean: Float[Array, " k"]
    covariance: Covariance
    scoring: Scoring
    jump: Jump | None = None
    log_survival: Float[Any, ""] = 0.0
    factored: LowRank | None = None

    @property
    def low_rank(self) -> LowRank:
        return cast(LowRank, self.covariance) if self.factored is None else self.factored

    def at(self, indices: Int[Any, " m"]) -> Forecast:
        """The forecast of these points alone."""
        mean, jump, low_rank = jax.tree.map(
            lambda leaf: leaf[..., indices], (self.mean, self.jump, self.low_rank)
        )
        if isinstance(self.covariance, LowRank):
            return replace(self, mean=mean, jump=jump, covariance=low_rank)
        covariance = Dense(self.covariance.matrix[indices][:, indices])
        return replace(self, mean=mean, jump=jump, covariance=covariance, factored=low_rank)

    def widened(self, shift: Float[Array, " k"], rows: Float[Array, "m k"]) -> Forecast:
        """The forecast of the curve plus a Gaussian of mean `shift` and covariance rowsᵀ rows."""
        covariance: Covariance
        if isinstance(self.covariance, LowRank):
            factor = jnp.concatenate([self.covariance.factor, rows])
            covariance = LowRank(factor, self.covariance.noise)
        else:
            covariance = Dense(self.covariance.matrix + dot(rows.T, rows))
        return replace(self, mean=self.mean + shift, covariance=covariance, factored=None)

    def errors(self, noise: Noise) -> Float[Array, "n k"]:
        """Draws of the true curve less the mean."""
        factor, variance = self.low_rank.factor, self.low_rank.noise
        errors = dot(noise.shared, factor) + noise.own * root(variance)
        if self.scoring.tails is not None:
            errors *= jnp.exp(self.scoring.tails * noise.size)[:, None]
        if self.jump is None:
            return errors
        passed = jax.scipy.special.ndtr(noise.jump)[:, None] < jax.nn.sigmoid(self.jump.log_odds)
        return errors + passed * self.jump.size - self.jump.mean

    def extended(self, between: Between) -> Forecast:
        """The forecast of the curve and then of its values at these further places."""
        return replace(
            self,
            mean=between.extend(self.mean),
            covariance=self.covariance.extended(between.extend),
            jump=jax.tree.map(between.extend, self.jump),
        )

    def log_probability(
        self, band: Band, samples: int, used_pivots: Any = None
    ) -> Float[Array, ""]:
        """log P(the run ends well, and its whole curve lies in the band). It is always finite.

        The integral takes so many quasi-random `samples`. With `used_pivots` it gives what that
        many pivots would, without compiling for each number.
        """
        scoring = self.scoring
        tails = 0.0 if scoring.tails is None else scoring.tails
        lower, upper = self.residual(jnp.stack(band))
        value = log_probability(
            lower,
            upper,
            self.covariance,
            tails,
            points=samples,
            pivots=scoring.pivots,
            used_pivots=used_pivots,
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
        """The curve's variance, with the heavy tails and any jump counted in."""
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
        """What the heavy tails multiply the covariance by: the mean square of a log-normal."""
        tails = self.scoring.tails
        return jnp.ones(()) if tails is None else jnp.exp(2 * tails**2)
