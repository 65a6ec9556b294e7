"""Widening the distribution of a jump's place, which a network learns too narrow.

It learns the width from the runs that it was fitted to, and a search then finds the designs where
that width is narrowest by chance. Dividing the log odds that the jump has come by a factor widens
the distribution by that factor, and keeps its median.
"""

from typing import Any

import equinox as eqx
from jaxtyping import Float

from guidejax.problem.arrays import Values, namespace
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Jump, Moments

MAX_EXCESS = 3.0  # A place counts as at most so many times steeper than is typical.


@stored_as("place widening")
class PlaceWidening(eqx.Module):
    """The factor is `overall * excess**power`, where the excess is the steepness over `typical`.

    It is at least 1, so no place is made narrower than the surrogate says.

    Attributes:
        typical: The median `steepness` among the held-out runs that jump.
        power: At 1, every place gets the same width. At 0, the surrogate's differences stand.
        overall: The factor for every design.
    """

    typical: Float[Any, ""]
    power: Float[Any, ""]
    overall: Float[Any, ""]

    def __call__(self, moments: Moments) -> Moments:
        if moments.jump is None:
            return moments
        size, log_odds = moments.jump
        widened = self.log_odds(log_odds)
        mean = moments.mean + size * (chance(widened) - chance(log_odds))
        return moments._replace(mean=mean, jump=Jump(size, widened))

    def log_odds(self, log_odds: Float[Values, "*n k"]) -> Float[Values, "*n k"]:
        xp = namespace(log_odds)
        excess = xp.clip(steepness(log_odds) / self.typical, 1 / MAX_EXCESS, MAX_EXCESS)
        return log_odds / xp.maximum(self.overall * excess**self.power, 1)


def chance(log_odds: Float[Values, "*n"]) -> Float[Values, "*n"]:
    """The logistic function, in NumPy or in JAX."""
    return (1 + namespace(log_odds).tanh(log_odds / 2)) / 2


def steepness(log_odds: Float[Values, "*n k"]) -> Float[Values, "*n 1"]:
    """The log odds' expected rise in the step where the jump comes: one over a logistic's width."""
    xp = namespace(log_odds)
    return (xp.diff(chance(log_odds)) * xp.diff(log_odds)).sum(-1, keepdims=True)
