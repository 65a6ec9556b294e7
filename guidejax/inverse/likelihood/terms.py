"""The terms of a likelihood: each gives the probability of one limit, in one run."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.inverse.likelihood.correction import LEAST_ERROR, Correction
from guidejax.inverse.likelihood.outcome import Outcome
from guidejax.inverse.likelihood.smoothing import Margins, log_mean_exp, typical_deviation
from guidejax.model.forecast import Scoring, root
from guidejax.problem.band import Band, Limits
from guidejax.problem.formulas import Formula, Inputs

# Stands in for the tolerance of a one-sided limit, in the runs' standard deviations.
OPEN_WIDTH = 0.1
ROOM = 1.0  # In errors: how far inside a one-sided limit a design is wanted.
FARTHEST = 1e6  # In the runs' standard deviations: stands in for an infinite margin.
UNDEFINED = -3.0  # The margin of a draw in which a quantity is NaN.


class Effort(NamedTuple):
    """Quasi-random points for a band, and the smoothing of draws, where 0 counts them."""

    points: int
    smoothing: float


class Chance(NamedTuple):
    """The log probability that a limit holds if the run ends well, and that in each draw."""

    log_probability: Float[Array, "*terms"]
    log_holds: Float[Array, "*terms n"]


class BandTerm(eqx.Module):
    """A box on one curve, which Genz's method integrates.

    Attributes:
        units: For each edge at each place, a standardised unit in the user's units.
    """

    limits: Limits
    units: Float[Any, "2 places"]
    view: int = eqx.field(static=True)

    def chance(self, outcome: Outcome, effort: Effort) -> Chance:
        forecast = outcome.forecasts[self.view].extended(self.limits.between)
        # In units of each point's own error, so that smoothing treats all points alike.
        precision = jax.lax.rsqrt(forecast.covariance.variance + 1e-12)
        margins = Margins(self._margins(outcome, precision), jnp.zeros(()))
        log_probability = forecast.log_probability(self.limits.band, effort.points)
        return Chance(log_probability - forecast.log_survival, margins.log_holds(effort.smoothing))

    def shortfall(self, outcome: Outcome) -> Float[Array, ""]:
        """About how far the band would have to give, in the user's units."""
        margins = self._margins(outcome, self.units)
        return ROOM * typical_deviation(margins) - margins.mean()

    def residuals(self, outcome: Outcome) -> Float[Array, " places"]:
        """How far each point is from its band's middle, or from a σ inside a lone limit."""
        forecast = outcome.forecasts[self.view].extended(self.limits.between)
        lower, upper = self.limits.band
        variance = jax.lax.stop_gradient(forecast.total_variance()) + 1e-12
        closed, room = jnp.isfinite(upper - lower), ROOM * root(variance)
        half = jnp.where(closed, upper - lower, 0) / 2
        nearest = jax.lax.stop_gradient(forecast.mean).clip(lower + room, upper - room)
        wanted = jnp.where(closed, lower + half, nearest)
        gaps = jnp.where(wanted == forecast.mean, 0, forecast.mean - wanted)
        return gaps / jnp.sqrt(half**2 + variance)

    def widened(self, slack: float) -> BandTerm:
        lower, upper = self.limits.band
        half = (upper - lower) / 2
        return self._moved(slack * np.where(np.isfinite(half) & (half > 0), [half] * 2, OPEN_WIDTH))

    def loosened(self, amount: Any) -> BandTerm:
        return self._moved(amount / self.units)

    def _moved(self, outward: Float[np.ndarray, "2 places"]) -> BandTerm:
        (lower, upper), between = self.limits
        return replace(self, limits=Limits(Band(lower - outward[0], upper + outward[1]), between))

    def _margins(
        self, outcome: Outcome, units: Float[Array, "*#edges places"]
    ) -> Float[Array, " n"]:
        curves = self.limits.between.extend(outcome.curves[self.view])[:, None]
        edges = jnp.stack(self.limits.band)
        bounded = jnp.isfinite(edges)
        inside = np.array([[1], [-1]]) * (curves - jnp.where(bounded, edges, 0)) * units
        return jnp.where(bounded, jnp.nan_to_num(inside, nan=-FARTHEST), jnp.inf).min((1, 2))


class DerivedTerm(eqx.Module):
    """A limit on a derived quantity, whose probability is the share of drawn curves that meet it.

    Attributes:
        slack: Is added to the margin, in the user's units.
    """

    formula: Formula = eqx.field(static=True)
    bound: Float[Any, ""]
    correction: Correction
    slack: Float[Any, ""]

    def chance(self, outcome: Outcome, effort: Effort) -> Chance:
        log_holds = self._corrected(outcome).log_holds(effort.smoothing)
        scoring = Scoring(0, None, self.correction.slope, self.correction.intercept)
        return Chance(scoring.correct(log_mean_exp(log_holds)), log_holds)

    def shortfall(self, outcome: Outcome) -> Float[Array, ""]:
        margins = self._corrected(outcome)
        return self.correction.unit * (ROOM * margins.spread - margins.draws.mean())

    def residuals(self, outcome: Outcome) -> Float[Array, " 1"]:
        error = jnp.maximum(self.correction.error, LEAST_ERROR)
        return jnp.minimum(self._margins(outcome.predicted) / error - ROOM, 0)

    def widened(self, slack: float) -> DerivedTerm:
        return self.loosened(slack * OPEN_WIDTH * self.correction.unit)

    def loosened(self, amount: Any) -> DerivedTerm:
        return replace(self, slack=self.slack + amount)

    def _corrected(self, outcome: Outcome) -> Margins:
        predicted, drawn = self._margins(outcome.predicted), self._margins(outcome.drawn)
        return self.correction(predicted, drawn, outcome.remoteness)

    def _margins(self, inputs: Inputs) -> Float[Array, " n"]:
        margins = self.correction.standardise(self.formula(inputs, self.bound) + self.slack)
        return jnp.where(jnp.isnan(margins), UNDEFINED, margins.clip(-FARTHEST, FARTHEST))


Term = BandTerm | DerivedTerm
