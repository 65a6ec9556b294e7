"""A response's model, cut down to the points that a specification asks about."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from guidejax.model.forecast import Forecast
from guidejax.model.forecasters import Forecaster
from guidejax.model.response import ResponseModel
from guidejax.model.scaling import expand
from guidejax.problem.curves import Curve
from guidejax.runtime.batching import resident


class View(eqx.Module):
    """Some points of one response.

    Attributes:
        indices: Where they lie in the whole curve.
        x: Their places, or `None` for a number.
    """

    forecaster: Forecaster
    centre: Float[Any, " k"]
    scale: Float[Any, " k"]
    knee: Float[Any, ""] | None
    indices: tuple[int, ...] = eqx.field(static=True)
    name: str = eqx.field(static=True)
    x: tuple[float, ...] | None = eqx.field(static=True)

    @classmethod
    def of(cls, model: ResponseModel, kept: Bool[np.ndarray, " all"]) -> View:
        response = model.response
        return cls(
            resident(model.forecaster),
            model.centre[kept],
            model.scale[kept],
            None if model.knee is None else np.asarray(model.knee),
            tuple(np.flatnonzero(kept).tolist()),
            response.name,
            tuple(response.places[kept].tolist()) if response.is_curve else None,
        )

    def forecast(self, offsets: Float[Array, " d"]) -> Forecast:
        return self.cut(self.forecaster(offsets))

    def mean(self, offsets: Float[Array, " d"]) -> Float[Array, " k"]:
        """About the forecast's mean, at less cost."""
        return self.forecaster.mean_at(offsets, np.array(self.indices))

    def cut(self, whole: Forecast) -> Forecast:
        return whole if len(self.indices) == len(whole.mean) else whole.at(np.array(self.indices))

    def in_units(self, standardised: Float[Array, "*n k"]) -> Curve | Float[Array, "*n"]:
        values = expand(self.centre + self.scale * standardised, self.knee)
        return values[..., 0] if self.x is None else Curve(np.array(self.x), values)
