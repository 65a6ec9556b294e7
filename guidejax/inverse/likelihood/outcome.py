"""What a model foresees of one run, in the forms that the terms of a likelihood ask for."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.gaussian.covariance import dot
from guidejax.inverse.likelihood.smoothing import deviations
from guidejax.inverse.likelihood.views import View
from guidejax.model.forecast import Forecast, Noise
from guidejax.problem.formulas import Inputs


class Sketch(NamedTuple):
    """A few made parts, their predicted curves, and n sets of normal weights that mix them."""

    parameters: Float[Array, "few D"]
    means: Sequence[Float[Array, "few k"]]
    weights: Float[Array, "n few"]


class Outcome(NamedTuple):
    """The distribution of a run's responses.

    Attributes:
        forecasts: One for each view. They include any sketch of the scatter.
        curves: Draws from them, standardised.
        drawn: The same in the user's units.
        predicted: The same draws without the model's error. Without scatter that is one run.
        remoteness: How much farther the run lies from the middle of the data than is usual.
    """

    forecasts: Sequence[Forecast]
    curves: Sequence[Float[Array, "n k"]]
    drawn: Inputs
    predicted: Inputs
    remoteness: Float[Array, ""]

    @classmethod
    def of(
        cls,
        views: Sequence[View],
        forecasts: Sequence[Forecast],
        offsets: Float[Array, " D"],
        origin: Float[Array, " D"],
        noise: Sequence[Noise] | None = None,
        sketch: Sketch | None = None,
    ) -> Outcome:
        """Without `noise`, the only draw is the prediction itself."""
        means, parameters = (
            [forecast.mean[None] for forecast in forecasts],
            (offsets + origin)[None],
        )
        errors = [
            forecast.errors(own) for forecast, own in zip(forecasts, noise or (), strict=False)
        ]
        if sketch is not None:
            parameters = _gaussian_like(sketch.parameters, sketch.weights)
            means = [_gaussian_like(few, sketch.weights) for few in sketch.means]
            forecasts = [
                forecast.widened(few.mean(0) - forecast.mean, _covariance_factor(few))
                for forecast, few in zip(forecasts, sketch.means, strict=True)
            ]
        curves = list(map(jnp.add, means, errors, strict=True)) if noise else means
        drawn, predicted = (in_units(views, parameters, each) for each in (curves, means))
        remoteness = views[0].forecaster.remoteness(offsets) if views else jnp.zeros(())
        return cls(forecasts, curves, drawn, predicted, remoteness)


def in_units(
    views: Sequence[View], parameters: Float[Array, "*n D"], curves: Sequence[Float[Array, "*n k"]]
) -> Inputs:
    """Standardised curves in the user's units, as a formula reads them."""
    pairs = zip(views, curves, strict=True)
    return Inputs(parameters, {view.name: view.in_units(curve) for view, curve in pairs})


def _covariance_factor(few: Float[Array, "few k"]) -> Float[Array, "few k"]:
    """Rows whose products add up to the covariance. They are exactly 0 where nothing varies."""
    return deviations(few.T).T / len(few) ** 0.5


def _gaussian_like(
    few: Float[Array, "few k"], weights: Float[Array, "n few"]
) -> Float[Array, "n k"]:
    """Gaussian draws with the mean and the covariance of these few rows."""
    return few[0] + (few - few[0]).mean(0) + dot(weights, _covariance_factor(few))
