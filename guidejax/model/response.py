"""The model of one response, and its predictions in the user's units."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.model.forecasters import Forecaster
from guidejax.model.scaling import compress, expand, slope
from guidejax.model.validation import Validation
from guidejax.problem.band import Band, Between, Limits
from guidejax.problem.responses import Response
from guidejax.runtime.batching import batch_map
from guidejax.runtime.memo import memoised
from guidejax.runtime.replaying import entry_for_trace
from guidejax.storage.trees import stored_as

# Quasi-random points for a reported probability. Samplers use fewer, and others.
REPORTED_POINTS = 1024


class ForecastShapes(NamedTuple):
    """The shapes of a forecast's mean, and of the factor of its covariance."""

    mean: tuple[int, ...]
    factor: tuple[int, ...]


@stored_as("response model")
@dataclass(frozen=True, eq=False)
class ResponseModel:
    """From a design to the distribution of one curve, or of a number as a curve of one point.

    Attributes:
        forecaster: The pytree that predicts. Its curves are `(curve - centre) / scale`, after
            `asinh(curve / knee)` if there is a `knee`.
    """

    response: Response
    forecaster: Forecaster
    centre: Float[np.ndarray, " k"]
    scale: Float[np.ndarray, " k"]
    knee: float | None = None
    validation: Validation | None = None

    @cached_property
    def forecast_shapes(self) -> ForecastShapes:
        """They take a trace, which is slow and may import Flax, so the memo keeps them."""
        entry = entry_for_trace(_trace_shapes, self.forecaster)
        shapes = memoised(entry, lambda: json.dumps(_trace_shapes(self.forecaster)).encode())
        return ForecastShapes(*map(tuple, json.loads(shapes)))

    @property
    def rank(self) -> int:
        """The number of rows in the factor of its errors' covariance."""
        return self.forecast_shapes.factor[0]

    def standardise(self, curves: Float[np.ndarray, "*n k"]) -> Float[np.ndarray, "*n k"]:
        """Curves in the user's units, as the forecaster's."""
        return (compress(curves, self.knee) - self.centre) / self.scale

    def standardise_limits(self, limits: Limits) -> Limits:
        """Limits in the user's units, as limits on the forecaster's curves."""
        band, between = limits
        # A line between two points is linear in their standardised values too, with other weights.
        # On a logarithmic scale that holds to first order about the runs' mean curve.
        typical = expand(self.centre, self.knee)
        units = self.scale * slope(typical, self.knee)
        typical, extended = between.extend(typical), between.extend(units)
        share = between.share * units[between.left + 1] / extended[len(units) :]
        centre = np.append(self.centre, compress(typical[len(units) :], self.knee))
        scale = extended / slope(typical, self.knee)
        edges = ((compress(edge, self.knee) - centre) / scale for edge in band)
        return Limits(Band(*edges), Between(between.left, share))

    def survival(self, offsets: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " n"]:
        """Each design's chance of a run that gives this response."""
        if getattr(self.forecaster, "survival", None) is None:
            return np.ones(len(offsets))
        return np.exp(batch_map(_log_survival, offsets, self.forecaster, chunk=64).astype(float))


class Prediction:
    """One response of n designs.

    For a curve, `mean` and `std` are `(n, k)`, and `covariance` is `(n, k, k)`. For a number, all
    three are `(n,)`. If it was learnt on a logarithmic scale, `mean` is the median, and the errors
    are those of the scale's tangent there.
    """

    def __init__(self, model: ResponseModel, offsets: Float[np.ndarray, "n d"]):
        self._model, self._offsets = model, offsets
        mean, std = batch_map(_mean_and_std, offsets, model.forecaster, chunk=64)
        mean = expand(model.centre + model.scale * mean, model.knee)
        self._units = model.scale * slope(mean, model.knee)
        self.mean: np.ndarray = model.response.shaped(mean)
        self.std: np.ndarray = model.response.shaped(self._units * std)

    @cached_property
    def covariance(self) -> np.ndarray:
        if not self._model.response.is_curve:
            return self.std**2
        standard = batch_map(_covariance, self._offsets, self._model.forecaster, chunk=8)
        return standard * self._units[:, None] * self._units[..., None]


def score_each(
    forecaster: Forecaster, offsets: Float[np.ndarray, "n d"], bands: Band, used_pivots: Any = None
) -> Float[np.ndarray, " n"]:
    """Each design's probability of meeting a standardised band of its own."""
    return np.exp(batch_map(_score_own, (offsets, bands), forecaster, used_pivots, chunk=8))


def _trace_shapes(forecaster: Forecaster) -> ForecastShapes:
    forecast = eqx.filter_eval_shape(forecaster, np.zeros(forecaster.parameter_count))
    return ForecastShapes(forecast.mean.shape, forecast.low_rank.factor.shape)


def _mean_and_std(offsets: Array, forecaster: Forecaster) -> tuple[Array, Array]:
    forecast = forecaster(offsets)
    return forecast.mean, jnp.sqrt(forecast.total_variance())


def _covariance(offsets: Array, forecaster: Forecaster) -> Array:
    return forecaster(offsets).total_covariance()


def _log_survival(offsets: Array, forecaster: Forecaster) -> Array:
    return forecaster(offsets).log_survival


def _score_own(item: tuple[Array, Band], forecaster: Forecaster, used_pivots: Any) -> Array:
    return forecaster(item[0]).log_probability(item[1], REPORTED_POINTS, used_pivots)
