"""From a design, as offsets from its space's origin, to a forecast."""

import abc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from guidejax.gaussian.box import FAR
from guidejax.gaussian.cholesky import factorise
from guidejax.gaussian.covariance import Dense, LowRank
from guidejax.model.calibration import Calibration
from guidejax.model.extrapolation import Extent
from guidejax.model.forecast import Forecast, Scoring, root
from guidejax.model.sizing import Sizing
from guidejax.model.survival import Survival
from guidejax.problem.chart import Encoder
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor

MAX_REMOTENESS = 2.0  # That of a corner of evenly filled ranges. Beyond them, `Extent` takes over.


class Forecaster(eqx.Module):
    """A pytree that predicts one response of one design."""

    @abc.abstractmethod
    def __call__(self, offsets: Float[Array, " d"]) -> Forecast: ...

    @property
    @abc.abstractmethod
    def parameter_count(self) -> int: ...

    def mean_at(
        self, offsets: Float[Array, " d"], indices: Int[np.ndarray, " m"]
    ) -> Float[Array, " m"]:
        """About the forecast's mean at some of its points, perhaps at less cost."""
        return self(offsets).mean[indices]

    def remoteness(self, offsets: Float[Array, " d"]) -> Float[Array, ""]:
        """How much farther a design lies from the middle of the runs than they do on average."""
        return jnp.zeros((), offsets.dtype)


@stored_as("fitted")
class Fitted(Forecaster):
    """A trained and calibrated surrogate. A file of format 1 has no `sizing`."""

    encoder: Encoder
    predictor: Predictor
    calibration: Calibration
    extent: Extent
    survival: Survival | None = None
    sizing: Sizing | None = None

    @property
    def parameter_count(self) -> int:
        return len(self.encoder.labels)

    def __call__(self, offsets: Float[Array, " d"]) -> Forecast:
        features = self.encoder(offsets)
        moments = Moments(*self.predictor(features))
        moments = moments if self.sizing is None else self.sizing(features, moments)
        forecast = self.calibration(*self.extent.widen(features, moments))
        if self.survival is None:
            return forecast
        return replace(forecast, log_survival=self.survival(features))

    def mean_at(
        self, offsets: Float[Array, " d"], indices: Int[np.ndarray, " m"]
    ) -> Float[Array, " m"]:
        mean = self.predictor.mean_at(self.encoder(offsets), indices)
        return mean * self.calibration.varies[indices]

    def remoteness(self, offsets: Float[Array, " d"]) -> Float[Array, ""]:
        """The mean square of its standardised numbers, less the runs' own, which is 1."""
        numbers = self.encoder(offsets)[: self.encoder.labels.count(0)]
        return jnp.clip((numbers**2).sum() / max(len(numbers), 1) - 1, 0, MAX_REMOTENESS)


class FromFunction(Forecaster):
    """One response of a user's own function, taken at its word.

    Attributes:
        function: Gives the mean and the covariance of all the responses, side by side.
        noise: A variance to add at each of those points.
        part: Where this response starts and stops among them.
        rank: How many directions of the covariance are drawn jointly.
    """

    function: Callable[[Array], tuple[Any, Any]]
    origin: Float[Any, " d"]
    noise: Float[Any, " size"]
    scoring: Scoring
    part: tuple[int, int] = eqx.field(static=True)
    rank: int = eqx.field(static=True)

    @property
    def parameter_count(self) -> int:
        return len(self.origin)

    def __call__(self, offsets: Float[Array, " d"]) -> Forecast:
        outputs = self.function(jnp.asarray(offsets + self.origin))
        mean, covariance = (jnp.asarray(output, offsets.dtype) for output in outputs)
        covariance, own = covariance + jnp.diag(self.noise), slice(*self.part)
        factor, rest = _factor(covariance, self.rank)
        factored = LowRank(factor[:, own], rest[own])
        return Forecast(mean[own], Dense(covariance[own, own]), self.scoring, factored=factored)


def _factor(
    covariance: Float[Array, "k k"], rank: int
) -> tuple[Float[Array, "rank k"], Float[Array, " k"]]:
    """A pivoted Cholesky factor, and the variance that it leaves at each point.

    Gradients pass through the standard deviations, and not through the correlation.
    """
    std = root(covariance.diagonal())
    unit = jnp.where(std > 0, std, 1)
    correlation = jax.lax.stop_gradient(covariance / unit / unit[:, None])
    far = jnp.full_like(std, FAR)
    order, loadings, scale, is_pivot = factorise(-far, far, lambda row: correlation[row], rank)
    own = order[:, None] == jnp.arange(len(std))
    return (loadings + own * scale) * std, jnp.where(is_pivot, 0, scale * std) ** 2
