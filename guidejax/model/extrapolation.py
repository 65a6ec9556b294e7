"""Doubt beyond the data, where held-out runs say nothing and an ensemble agrees too readily.

With d the distance beyond the runs' ranges, in standard deviations of the parameters, the error
grows in proportion, and gains a part that no ensemble member foresees. `docs/methods.md` says
where the two rates come from.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Jump, Moments, Runs
from guidejax.surrogates.jumps import branch_frames

GROWTH = 0.6  # The error's factor is 1 + GROWTH d.
SURPRISE = 0.02  # The unforeseen part is SURPRISE d^1.5 of the spread of the runs' curves.
TAIL, STRAY = 0.05, 1.0  # A run strays if it lies this far from the box without these tails.


@stored_as("extent")
class Extent(eqx.Module):
    """The ranges of the runs' features, and their curves' spread on each side of any jump."""

    low: Float[Any, " features"]
    high: Float[Any, " features"]
    spread: Float[Any, "b k"]

    @classmethod
    def of(cls, runs: Runs) -> "Extent":
        """A few runs far out, as a closed loop makes, do not make their whole box known ground."""
        features = runs.features
        # A rare label, or a rare setting of a switch, is as well known as its runs make it.
        is_switch = ((features == features.min(0)) | (features == features.max(0))).all(0)
        bulk = np.quantile(features, [TAIL, 1 - TAIL], axis=0)
        bulk = np.where(is_switch, [features.min(0), features.max(0)], bulk)
        apart = np.linalg.norm(features - features.clip(*bulk), axis=1)
        near = features[apart <= max(STRAY, 2 * np.median(apart))]
        return cls(near.min(0), near.max(0), branch_frames(runs)[1])

    def doubt(
        self, features: Float[Array, " features"], moments: Moments
    ) -> tuple[Moments, Float[Array, " k"]]:
        """The moments widened, and the variance to add to them."""
        beyond = jnp.maximum(jnp.maximum(self.low - features, features - self.high), 0)
        distance = jnp.sqrt((beyond**2).sum() + 1e-12)
        factor, jump, size = 1 + GROWTH * distance, moments.jump, 1.0
        if jump is not None:
            first, jump = moments.mean - jump.mean, Jump(jump.size, jump.log_odds / factor)
            size = self.spread[0] + jax.nn.sigmoid(jump.log_odds) * (
                self.spread[-1] - self.spread[0]
            )
            moments = moments._replace(mean=first + jump.mean, jump=jump)
        widened = moments._replace(std=factor * moments.std, spread=factor * moments.spread)
        return widened, (SURPRISE * size) ** 2 * distance**3
