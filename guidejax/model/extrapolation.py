"""Larger errors beyond the data, where no held-out run lies and an ensemble agrees too readily.

Let d be the distance beyond the runs' ranges, in standard deviations of the parameters. The error
is multiplied by 1 + growth · d. Besides, surprise · d^1.5 times the spread of the runs' curves is
added, for what no member of an ensemble foresees. The two rates are measured as far as `reach`.
Farther out a search meets errors that no test showed, so there they are at least the cautious ones.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.problem.arrays import Values, namespace
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Jump, Moments

CAUTIOUS_GROWTH, CAUTIOUS_SURPRISE = 0.6, 0.02


class Rates(NamedTuple):
    """By default nothing was measured, as with few runs or in a file of format 1."""

    growth: float = CAUTIOUS_GROWTH
    surprise: float = CAUTIOUS_SURPRISE
    reach: float = 0.0


UNMEASURED = Rates()


@stored_as("extent")
class Extent(eqx.Module):
    """The ranges of the runs' features, their curves' spread on each branch, and the `Rates`."""

    low: Float[Any, " features"]
    high: Float[Any, " features"]
    spread: Float[Any, "b k"]
    growth: Float[Any, ""] = CAUTIOUS_GROWTH
    surprise: Float[Any, ""] = CAUTIOUS_SURPRISE
    reach: Float[Any, ""] = 0.0

    def distance(self, features: Float[Values, "*n features"]) -> Float[Values, "*n"]:
        """How far a design lies beyond the ranges."""
        xp = namespace(features)
        beyond = xp.maximum(xp.maximum(self.low - features, features - self.high), 0)
        return xp.sqrt((beyond**2).sum(-1) + 1e-12)

    def widen(
        self, features: Float[Array, " features"], moments: Moments
    ) -> tuple[Moments, Float[Array, " k"]]:
        """The moments with their growth, and the variance of the surprise."""
        distance = self.distance(features)
        # From `reach` to twice that, a lower rate rises to the cautious one.
        untested = jnp.clip(distance / jnp.maximum(self.reach, 1e-6) - 1, 0, 1)
        growth = self.growth + untested * jnp.maximum(CAUTIOUS_GROWTH - self.growth, 0)
        surprise = self.surprise + untested * jnp.maximum(CAUTIOUS_SURPRISE - self.surprise, 0)
        factor, size = 1 + growth * distance, jnp.ones(())
        if moments.jump is not None:  # Its place grows less sure too.
            jump = Jump(moments.jump.size, moments.jump.log_odds / factor)
            size = self.branch_spread(jax.nn.sigmoid(jump.log_odds))
            moments = moments._replace(mean=moments.mean - moments.jump.mean + jump.mean, jump=jump)
        widened = moments._replace(std=factor * moments.std, spread=factor * moments.spread)
        return widened, (surprise * size) ** 2 * distance**3

    def branch_spread(self, passed: Float[Values, "*n k"]) -> Float[Values, "*n k"]:
        """The curves' spread, where the jump has come with these probabilities."""
        return self.spread[0] + passed * (self.spread[-1] - self.spread[0])
