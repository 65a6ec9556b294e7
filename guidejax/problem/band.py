"""Bounds on a curve: at the points of a grid, and on the straight lines between them."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from guidejax.problem.arrays import Values, namespace


class Band(NamedTuple):
    """Bounds on each point of a curve. Either may be infinite."""

    lower: Any
    upper: Any

    @property
    def binding(self) -> Any:
        """Which points have a bound."""
        return (self.lower > -np.inf) | (self.upper < np.inf)

    def contains(self, curves: Float[np.ndarray, "*n k"]) -> Bool[np.ndarray, "*n"]:
        return ((curves >= self.lower) & (curves <= self.upper)).all(-1)

    def miss(self, curves: Float[np.ndarray, "*n k"]) -> Float[np.ndarray, "*n k"]:
        """How far each point lies outside."""
        return np.maximum(np.maximum(self.lower - curves, curves - self.upper), 0)


class Between(NamedTuple):
    """Places off a grid, each a `share` of the way from the point `left` to the next."""

    left: Int[Values, " m"]
    share: Float[Values, " m"]

    def extend(self, curves: Float[Values, "*n k"], power: int = 1) -> Float[Values, "*n k+m"]:
        """The curves, and then their values at these places.

        Independent variances combine with the squares of the weights, so with a `power` of 2.
        """
        xp = namespace(curves, self.share)
        curves = xp.asarray(curves)
        first, second = curves[..., self.left], curves[..., self.left + 1]
        further = (1 - self.share) ** power * first + self.share**power * second
        return xp.concatenate([curves, further], axis=-1)


class Limits(NamedTuple):
    """All that a target asks of curves on one grid. `band` covers its points, then `between`."""

    band: Band
    between: Between

    def contains(self, curves: Float[np.ndarray, "*n k"]) -> Bool[np.ndarray, "*n"]:
        return self.band.contains(self.between.extend(curves))

    def miss(self, curves: Float[np.ndarray, "*n k"]) -> Float[np.ndarray, "*n k+m"]:
        return self.band.miss(self.between.extend(curves))

    @property
    def needed(self) -> Bool[np.ndarray, " k"]:
        """The points of the grid that have a bound, or lie beside a place that has one."""
        on_grid, off_grid = np.split(
            self.band.binding, [len(self.band.lower) - len(self.between.left)]
        )
        left = self.between.left[off_grid]
        return on_grid | np.isin(np.arange(len(on_grid)), [left, left + 1])

    def at(self, kept: Bool[np.ndarray, " k"]) -> Limits:
        """The same limits, for curves that hold only these points. All `needed` are among them."""
        chosen = np.append(kept, np.ones(len(self.between.left), bool))
        left = (np.cumsum(kept) - 1)[self.between.left]
        return Limits(
            Band(*(edge[chosen] for edge in self.band)), Between(left, self.between.share)
        )

    def padded(self, places: int) -> Limits:
        """With further places, at which nothing is asked, up to so many in all."""
        spare = (0, places - len(self.between.left))
        lower, upper = self.band
        band = Band(
            np.pad(lower, spare, constant_values=-np.inf),
            np.pad(upper, spare, constant_values=np.inf),
        )
        return Limits(band, Between(*(np.pad(part, spare) for part in self.between)))
