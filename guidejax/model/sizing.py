"""A second model, of the size of the held-out errors, by point and by design.

A search finds the designs where a surrogate is at its best, so one size for all would claim too
little there, and too much where noise grows. At a point, the variance is a weighted sum of signs
of trouble. For the whole design it is then multiplied by a factor, from a sparse regression on the
design and on its predicted curve.
"""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.special import expit

from guidejax.problem.arrays import Values, namespace
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments

LUCK = 2.0  # The factor by which a search can find a spread too small by chance.


@stored_as("sizing")
class Sizing(eqx.Module):
    """From raw moments to moments of the right size.

    Attributes:
        unit, centre: `centre + unit * mean` is a curve in one unit for all its points.
        floor: The typical held-out error at each point.
        levels: The typical levels, over a curve, of the spread's variance and the surrogate's own.
        hats: Overlapping stretches of the curve, which add up to 1 at each point.
        gains: A factor on each of the `signs`.
        axes: The runs' leading principal axes.
        standard: The centre and the inverse scale of each of the `inputs`.
        effects: On the log factor: a constant, then each input's, then each square's.
        log_factors: The least, the median and the largest. The regression says nothing beyond them.
        optimism: A search finds the designs where the regression errs low. So a log factor
            under the usual one is raised by up to this much.
    """

    unit: Float[Any, " k"]
    centre: Float[Any, " k"]
    floor: Float[Any, " k"]
    levels: Float[Any, " 2"]
    hats: Float[Any, "stretches k"]
    gains: Float[Any, " signs"]
    axes: Float[Any, "components k"]
    standard: Float[Any, "2 inputs"]
    effects: Float[Any, " terms"]
    log_factors: Float[Any, " 3"]
    optimism: Float[Any, ""]

    def __call__(self, features: Float[Values, "*n features"], moments: Moments) -> Moments:
        xp, moments = namespace(moments.mean), self.unflattered(moments)
        signs = self.signs(moments)
        least, usual, most = self.log_factors
        log_factor = xp.clip(self.terms(features, moments) @ self.effects, least, most)
        log_factor = log_factor + xp.clip(usual - log_factor, 0, self.optimism)
        return self.sized(moments, signs, log_factor)

    def unflattered(self, moments: Moments) -> Moments:
        """Moments whose level is raised toward the typical one, by as much as luck can explain.

        Among a million designs, a search finds those where a few networks agree by chance.
        """
        xp, own = namespace(moments.mean), _levels(moments, self.unit)
        spread, std = (xp.clip(xp.sqrt(self.levels[i] / own[i]), 1, LUCK) for i in range(2))
        return moments._replace(std=std * moments.std, spread=spread[..., None] * moments.spread)

    def sized(self, moments: Moments, signs: list[Values], log_factor: Values) -> Moments:
        xp = namespace(moments.mean)
        factor = xp.exp(log_factor)[..., None]
        variance = sum(self.gains[i] ** 2 * sign for i, sign in enumerate(signs) if i)
        spread = self.gains[0] * factor[..., None] * moments.spread
        return moments._replace(std=factor * xp.sqrt(variance), spread=spread)

    def signs(self, moments: Moments) -> list[Float[Values, "*n k"]]:
        """Variances: the spread, the surrogate's own, the floor, and nearby spread and change.

        The change is the curve's slope, or if it jumps, the chance that it does so here.
        """
        xp, spread = namespace(moments.mean), (moments.spread**2).sum(-2)
        curve = self.centre + self.unit * moments.mean
        change = xp.diff(curve, axis=-1, prepend=curve[..., :1]) ** 2
        if moments.jump is not None:
            size, log_odds = moments.jump
            change = (self.unit * size) ** 2 * (1 - xp.tanh(log_odds / 2) ** 2)
        nearby = [
            (sign @ self.hats.T / self.hats.sum(1)) @ self.hats / xp.maximum(self.unit, 1e-6) ** 2
            for sign in (spread * self.unit**2, change)
        ]
        return [spread, moments.std**2, xp.broadcast_to(self.floor**2, spread.shape), *nearby]

    def inputs(self, features: Values, moments: Moments) -> Values:
        """The design, its curve's principal components, and the log levels of two signs."""
        xp = namespace(moments.mean)
        levels = map(xp.log, _levels(moments, self.unit))
        scores = (moments.mean * self.unit) @ self.axes.T
        return xp.concatenate([features, scores, *levels], axis=-1)

    def terms(self, features: Values, moments: Moments) -> Values:
        xp = namespace(moments.mean)
        x = (self.inputs(features, moments) - self.standard[0]) * self.standard[1]
        x = xp.clip(x, -3, 3)
        # Errors grow toward every edge of the data, so the squares also have one effect in common.
        squares = x**2 - 1
        common = squares[..., : features.shape[-1]].sum(-1, keepdims=True)
        common = common / features.shape[-1] ** 0.5
        return xp.concatenate([xp.ones_like(common), x, squares, common], axis=-1)


def branch_errors(
    responses: Float[np.ndarray, "n k"], moments: Moments
) -> Float[np.ndarray, "n k"]:
    """The errors; if curves jump, each from the branch that the run most likely took there."""
    errors = responses - moments.mean
    if moments.jump is None:
        return errors
    size, log_odds = moments.jump
    errors = errors + size * expit(log_odds)
    taken = log_odds + (abs(errors) - abs(errors - size)) / (moments.std + abs(size) / 8) > 0
    return errors - taken * size


def _levels(moments: Moments, unit: Float[Values, " k"]) -> list[Float[Values, "*n 1"]]:
    """The means, over a curve, of the spread's variance and of the surrogate's own."""
    variances = (moments.spread**2).sum(-2), moments.std**2
    return [(variance * unit**2).mean(-1, keepdims=True) + 1e-12 for variance in variances]
