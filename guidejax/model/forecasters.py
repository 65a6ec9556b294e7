"""From a design, as offsets from its space's origin, to a forecast."""

import abc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.gaussian.covariance import Dense
from guidejax.model.calibration import Calibration
from guidejax.model.extrapolation import Extent
from guidejax.model.forecast import Forecast, Scoring
from guidejax.model.sizing import Sizing
from guidejax.model.survival import Survival
from guidejax.problem.chart import Encoder
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor


class Forecaster(eqx.Module):
    @abc.abstractmethod
    def __call__(self, offsets: Float[Array, " d"]) -> Forecast: ...


@stored_as("fitted")
class Fitted(Forecaster):
    """A trained and calibrated surrogate."""

    encoder: Encoder
    predictor: Predictor
    calibration: Calibration
    extent: Extent
    survival: Survival | None = None
    sizing: Sizing | None = None

    def __call__(self, offsets: Float[Array, " d"]) -> Forecast:
        features = self.encoder(offsets)
        moments = Moments(*self.predictor(features))
        moments = moments if self.sizing is None else self.sizing(features, moments)
        forecast = self.calibration(*self.extent.doubt(features, moments))
        if self.survival is None:
            return forecast
        return replace(forecast, log_survival=self.survival(features))


class Stated(Forecaster):
    """A user's own function, taken at its word."""

    function: Callable[[Array], tuple[Any, Any]]
    origin: Float[Any, " d"]
    noise: Float[Any, " k"]
    scoring: Scoring

    def __call__(self, offsets: Float[Array, " d"]) -> Forecast:
        outputs = self.function(jnp.asarray(offsets + self.origin))
        mean, covariance = (jnp.asarray(output, offsets.dtype) for output in outputs)
        return Forecast(mean, Dense(covariance + jnp.diag(self.noise)), self.scoring)
