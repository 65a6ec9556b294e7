"""Doubt beyond the data, where held-out runs say nothing and an ensemble agrees too readily.

With d the distance beyond the runs' ranges, in standard deviations of the parameters, the error is
multiplied by 1 + growth d, and gains surprise d^1.5 of the spread of the runs' curves, which no
ensemble member foresees. Both rates are measured by holding out the outer shell of the runs. They
hold as far as that shell reached. Farther out a search meets errors that no shell shows, so there
the doubt grows at least at cautious rates.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.problem.arrays import Values, namespace
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Jump, Moments, Runs
from guidejax.surrogates.jumps import branch_frames

CAUTIOUS_GROWTH, CAUTIOUS_SURPRISE = 0.6, 0.02
EXTREME_SHARE = 0.05  # Of the runs, at each end of a feature. The others make up the bulk.
STRAY = 1.0  # In standard deviations: how far from the bulk a run lies that is not known ground.


class Rates(NamedTuple):
    """By default nothing was measured, as with few runs or in a file of format 1."""

    growth: float = CAUTIOUS_GROWTH
    surprise: float = CAUTIOUS_SURPRISE
    reach: float = 0.0


UNMEASURED = Rates()


@stored_as("extent")
class Extent(eqx.Module):
    """The ranges of the runs' features, and their curves' spread on each side of any jump."""

    low: Float[Any, " features"]
    high: Float[Any, " features"]
    spread: Float[Any, "b k"]
    growth: Float[Any, ""] = CAUTIOUS_GROWTH
    surprise: Float[Any, ""] = CAUTIOUS_SURPRISE
    reach: Float[Any, ""] = 0.0

    @classmethod
    def of(cls, runs: Runs, rates: Rates = UNMEASURED) -> "Extent":
        """A few runs far out, as a closed loop makes, do not make their whole box known ground."""
        features = runs.features
        # A rare label, or a rare setting of a switch, is as well known as its runs make it.
        is_switch = ((features == features.min(0)) | (features == features.max(0))).all(0)
        bulk = np.quantile(features, [EXTREME_SHARE, 1 - EXTREME_SHARE], axis=0)
        bulk = np.where(is_switch, [features.min(0), features.max(0)], bulk)
        apart = np.linalg.norm(features - features.clip(*bulk), axis=1)
        near = features[apart <= max(STRAY, 2 * np.median(apart))]
        return cls(near.min(0), near.max(0), branch_frames(runs)[1], *map(np.asarray, rates))

    def distance(self, features: Float[Values, "*n features"]) -> Float[Values, "*n"]:
        xp = namespace(features)
        beyond = xp.maximum(xp.maximum(self.low - features, features - self.high), 0)
        return xp.sqrt((beyond**2).sum(-1) + 1e-12)

    def widen(
        self, features: Float[Array, " features"], moments: Moments
    ) -> tuple[Moments, Float[Array, " k"]]:
        """The moments widened, and the variance to add to them."""
        distance = self.distance(features)
        # Over as far again as the shell reached, a rate rises to the cautious one.
        unknown = jnp.clip(distance / jnp.maximum(self.reach, 1e-6) - 1, 0, 1)
        growth = self.growth + unknown * jnp.maximum(CAUTIOUS_GROWTH - self.growth, 0)
        rate = self.surprise + unknown * jnp.maximum(CAUTIOUS_SURPRISE - self.surprise, 0)
        factor = 1 + growth * distance
        jump, size = moments.jump, jnp.ones(())
        if jump is not None:
            first, jump = moments.mean - jump.mean, Jump(jump.size, jump.log_odds / factor)
            size = self.branch_spread(jax.nn.sigmoid(jump.log_odds))
            moments = moments._replace(mean=first + jump.mean, jump=jump)
        widened = moments._replace(std=factor * moments.std, spread=factor * moments.spread)
        return widened, (rate * size) ** 2 * distance**3

    def branch_spread(self, passed: Float[Values, "*n k"]) -> Float[Values, "*n k"]:
        return self.spread[0] + passed * (self.spread[-1] - self.spread[0])
