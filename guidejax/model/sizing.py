"""A second model, of the size of the surrogate's error, by point and by design.

A search finds the designs where a surrogate is at its best, so one size for all would claim too
little there, and too much where noise grows. At a point, the variance is a weighted sum of five
terms. The whole error is then multiplied by a factor for the design, which comes from a regression
on the design and on its predicted curve.
"""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.special import expit

from guidejax.model.jump_place import PlaceWidening
from guidejax.problem.arrays import Values, namespace
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments

MAX_RAISE = 2.0  # The factor by which a search can find a spread too small by chance.
MAX_INPUT = 3  # In standard deviations. The regression's squares must not run away beyond them.
# Of a jump's size. It widens each branch's error, since a run may lie between the two.
BRANCH_BLUR = 1 / 8


@stored_as("sizing")
class Sizing(eqx.Module):
    """From raw moments to moments of the right size.

    Attributes:
        unit, centre: `centre + unit * mean` is a curve in one unit for all its points.
        floor: The typical held-out error at each point.
        levels: The median of `variance_levels` among the held-out runs.
        hats: Triangular weights on overlapping stretches of the curve, which add up to 1.
        gains: The square root of the weight of each of the `variance_terms`.
        axes: The predicted curves' leading principal axes.
        standard: The centre and the inverse scale of each of the `inputs`.
        effects: The coefficient of each of the `regressors` in the log of the design's factor.
        log_factors: The least, the median and the largest. The regression says nothing beyond them.
        optimism: A search finds the designs where the regression errs low. So a log factor
            under the median is raised by up to this much.
        place: If the curves jump, how the distribution of the jump's place is widened.
    """

    unit: Float[Any, " k"]
    centre: Float[Any, " k"]
    floor: Float[Any, " k"]
    levels: Float[Any, " 2"]
    hats: Float[Any, "stretches k"]
    gains: Float[Any, " terms"]
    axes: Float[Any, "components k"]
    standard: Float[Any, "2 inputs"]
    effects: Float[Any, " regressors"]
    log_factors: Float[Any, " 3"]
    optimism: Float[Any, ""]
    place: PlaceWidening | None = None

    def __call__(self, features: Float[Values, "*n features"], moments: Moments) -> Moments:
        xp, moments = namespace(moments.mean), self.raised(moments)
        least, median, most = self.log_factors
        log_factor = xp.clip(self.regressors(features, moments) @ self.effects, least, most)
        log_factor = log_factor + xp.clip(median - log_factor, 0, self.optimism)
        moments = self.sized(moments, log_factor)
        return moments if self.place is None else self.place(moments)

    def raised(self, moments: Moments) -> Moments:
        """Moments whose errors, if smaller than the typical ones, are raised toward them.

        Among a million designs, a search finds those where a few networks agree by chance.
        """
        xp, own = namespace(moments.mean), variance_levels(moments, self.unit)
        spread, std = (xp.clip(xp.sqrt(self.levels[i] / own[i]), 1, MAX_RAISE) for i in range(2))
        return moments._replace(std=std * moments.std, spread=spread[..., None] * moments.spread)

    def sized(self, moments: Moments, log_factor: Float[Values, "*n"]) -> Moments:
        """The weighted terms times the design's factor. The first keeps its form as `spread`."""
        xp = namespace(moments.mean)
        factor, terms = xp.exp(log_factor)[..., None], self.variance_terms(moments)
        variance = sum(self.gains[i] ** 2 * terms[i] for i in range(1, len(terms)))
        spread = self.gains[0] * factor[..., None] * moments.spread
        return moments._replace(std=factor * xp.sqrt(variance), spread=spread)

    def variance_terms(self, moments: Moments) -> list[Float[Values, "*n k"]]:
        """The variances of `spread`, `std` and `floor`, then the spread and the change nearby.

        The change is the square of the curve's step from point to point. If curves jump, it is the
        square of the jump times 4 p (1 − p), where p is the chance that it has come.
        """
        xp, spread = namespace(moments.mean), (moments.spread**2).sum(-2)
        curve = self.centre + self.unit * moments.mean
        change = xp.diff(curve, axis=-1, prepend=curve[..., :1]) ** 2
        if moments.jump is not None:
            size, log_odds = moments.jump
            change = (self.unit * size) ** 2 * (1 - xp.tanh(log_odds / 2) ** 2)
        nearby = [
            (term @ self.hats.T / self.hats.sum(1)) @ self.hats / xp.maximum(self.unit, 1e-6) ** 2
            for term in (spread * self.unit**2, change)
        ]
        return [spread, moments.std**2, xp.broadcast_to(self.floor**2, spread.shape), *nearby]

    def inputs(self, features: Values, moments: Moments) -> Float[Values, "*n inputs"]:
        """The design, its curve's principal components, and the logs of its `variance_levels`."""
        xp = namespace(moments.mean)
        levels = map(xp.log, variance_levels(moments, self.unit))
        components = (moments.mean * self.unit) @ self.axes.T
        return xp.concatenate([features, components, *levels], axis=-1)

    def regressors(self, features: Values, moments: Moments) -> Float[Values, "*n regressors"]:
        """A constant, the standardised inputs, their squares, and the sum of the design's squares.

        Errors grow toward every edge of the data, and the sum lets one coefficient say so.
        """
        xp, count = namespace(moments.mean), features.shape[-1]
        x = (self.inputs(features, moments) - self.standard[0]) * self.standard[1]
        x = xp.clip(x, -MAX_INPUT, MAX_INPUT)
        squares = x**2 - 1
        total = squares[..., :count].sum(-1, keepdims=True) / count**0.5
        return xp.concatenate([xp.ones_like(total), x, squares, total], axis=-1)


def variance_levels(moments: Moments, unit: Float[Values, " k"]) -> list[Float[Values, "*n 1"]]:
    """The means, over a curve, of the variances of `spread` and of `std`."""
    variances = (moments.spread**2).sum(-2), moments.std**2
    return [(variance * unit**2).mean(-1, keepdims=True) + 1e-12 for variance in variances]


def branch_errors(
    responses: Float[np.ndarray, "n k"], moments: Moments
) -> Float[np.ndarray, "n k"]:
    """The errors; if curves jump, each from the branch that the run most likely took there."""
    errors = responses - moments.mean
    if moments.jump is None:
        return errors
    size, log_odds = moments.jump
    from_first = errors + size * expit(log_odds)
    # Bayes's rule, with Laplace errors on each branch.
    log_ratio = (abs(from_first) - abs(from_first - size)) / (moments.std + BRANCH_BLUR * abs(size))
    return from_first - (log_odds + log_ratio > 0) * size
