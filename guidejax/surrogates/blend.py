"""A weighted mixture of trained surrogates."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from guidejax.problem.arrays import namespace
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Predictor


@stored_as("blend")
class Blend(Predictor):
    """`weights` add up to 1, and `gains` put the parts' own `std` on one scale."""

    parts: tuple[Predictor, ...]
    weights: Float[Any, " parts"]
    gains: Float[Any, " parts"]

    def __call__(self, features: Float[Array, " features"]) -> Moments:
        return mix([part(features) for part in self.parts], self.weights, self.gains)

    def mean_at(
        self, features: Float[Array, " features"], indices: Int[np.ndarray, " m"]
    ) -> Float[Array, " m"]:
        return self.weights @ jnp.stack([part.mean_at(features, indices) for part in self.parts])


def mix(parts: Sequence[Moments], weights: Any, gains: Any) -> Moments:
    """The mixture's moments. Each part's distance from the mean becomes a row of `spread`."""
    xp = namespace(parts[0].mean)
    mean: Any = sum(weights[i] * part.mean for i, part in enumerate(parts))
    variance = sum(
        weights[i] * ((gains[i] * part.std) ** 2 + (part.jump.variance if part.jump else 0))
        for i, part in enumerate(parts)
    )
    spreads = [
        weights[i] ** 0.5 * rows
        for i, part in enumerate(parts)
        for rows in (part.spread, (part.mean - mean)[..., None, :])
    ]
    return Moments(mean, xp.sqrt(variance), xp.concatenate(spreads, axis=-2))
